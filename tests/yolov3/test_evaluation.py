import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolodata
import yolov3
from tests.builders import run_cli
from yolodata.core import arrow

RELEASED_KEYS = {"map50", "map50_voc07", "map50_coco", "map50_95", "split", "images", "threshold", "unreadable"}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A run on 40 of 60 sample images. Rows 40 to 49 are val, and 50 to 59 test."""
    directory = tmp_path_factory.mktemp("evaluated")
    yolodata.make_sample(directory / "voc", 60)
    manifest = yolodata.convert(directory / "voc", path := directory / "manifest.parquet").manifest
    yolodata.write_manifest(manifest.with_splits(np.repeat([0, 1, 2], [40, 10, 10])), path)
    settings = yolov3.TrainSettings(
        "test_resnet", pretrained=False, epochs=8, batch=4, size=96, augment=False, device="cpu"
    )
    return yolov3.train(path, settings, directory / "run").run.folder


@pytest.fixture(scope="module")
def detector(run_directory):
    return yolov3.Detector(run_directory, device="cpu")


@pytest.fixture
def manifest(run_directory):
    return yolodata.read_manifest(run_directory.parent / "manifest.parquet")


def replace_image(manifest, row, path):
    paths = [str(Path(path).resolve()) if index == row else name for index, name in enumerate(manifest.paths)]
    return manifest.with_column("path", arrow.from_strings(paths))


def test_command_agrees_with_yolodata_eval(run_directory):
    result = run_cli("yolov3", "eval", "--weights", run_directory, "--json", "--out", "scores").json
    assert result.keys() >= RELEASED_KEYS
    assert (result["split"], result["images"], result["excluded_training_images"]) == ("test", 10, 0)
    assert result["training_images_verified"]
    assert 0 < result["map50_95"] < result["map50"]
    assert {"precision-recall.png", "confusion.png"} <= set(os.listdir("scores"))
    rescored = run_cli("yolodata", "eval", "scores", run_directory.parent / "manifest.parquet", "--json").json
    for key in ("map50", "map50_95", "map50_interval"):
        assert rescored[key] == pytest.approx(result[key])


def test_threshold_comes_from_val(detector, manifest):
    on_test, on_val = yolov3.evaluate(detector), yolov3.evaluate(detector, split="val")
    assert on_test.thresholds.source == "val"
    assert on_test.threshold == pytest.approx(on_val.threshold, abs=1e-4)
    without_val = yolov3.evaluate(detector, manifest.where(manifest.in_split("test")))
    assert without_val.thresholds.source == "checkpoint"


def test_training_images_are_excluded_by_content(detector, manifest):
    shutil.copy(manifest.image_file(0), "renamed.jpg")
    evaluation = yolov3.evaluate(detector, replace_image(manifest, 55, "renamed.jpg"))
    assert (evaluation.excluded_training_images, len(evaluation.manifest)) == (1, 9)

    all_training = manifest.with_splits(np.repeat([2, 0], [10, 50]))
    with pytest.raises(yolodata.YoloError, match="All 10 images of split 'test' were trained on"):
        yolov3.evaluate(detector, all_training)
    assert len(yolov3.evaluate(detector, split="train").manifest) == 40
    assert yolov3.evaluate(detector, split="all").excluded_training_images == 40


def test_ap_is_also_given_without_overlapping_images(detector, manifest):
    with Image.open(manifest.image_file(0)) as image:
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).resize(tuple(manifest.sizes[55])).save("mirrored.jpg")
    score = yolov3.evaluate(detector, replace_image(manifest, 55, "mirrored.jpg")).without_overlaps
    expected = yolov3.evaluate(detector, manifest.where(np.arange(60) != 55))
    assert score.overlapping_images == 1
    assert score.map50 == pytest.approx(expected.mean("ap50"), abs=1e-3)
    assert expected.without_overlaps is None


def test_unmatched_classes_and_unreadable_images_are_reported(detector, manifest):
    Path("damaged.jpg").write_bytes(b"not an image")
    changed = replace(replace_image(manifest, 52, "damaged.jpg"), classes=("wolf", *manifest.classes[1:]))
    document = json.loads(json.dumps(yolov3.evaluate(detector, changed).to_json()))
    assert document["unmatched_classes"] == ["wolf", manifest.classes[0]]
    assert [Path(path).name for path in document["unreadable"]] == ["damaged.jpg"]
    assert document["images"] == 9


def test_compare_with_a_model_and_with_predictions(run_directory):
    result = run_cli("yolov3", "eval", "--weights", run_directory, "--compare", run_directory, "--out", "first")
    assert "VOC12 AP50 +0.000" in result.out
    assert f"Next: yolov3 detect --weights {run_directory} --conf 0." in result.out
    comparison = run_cli("yolov3", "eval", "--weights", run_directory, "--compare", "first", "--json").json[
        "comparison"
    ]
    assert comparison["map50_difference_interval"] == pytest.approx([0, 0], abs=1e-6)
