import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import yolodata
from tests.builders import run_cli, write_files
from tests.yolov3.inference.helpers import copy_checkpoint, parse_hint, parse_json_lines
from yolodata.structures.class_names import DARKNET_TO_COCO_NAMES
from yolov3.checkpoint.darknet_weights import COCO_NAMES
from yolov3.inference.job import detect_and_save
from yolov3.inference.sources import Inputs
from yolov3.inference.table_sinks import get_category_ids


def test_no_arguments_runs_the_newest_run_on_held_out_images(trained_run, sample):
    assert "yolov3 train" in run_cli("yolov3", "detect").err
    shutil.copytree(trained_run, "runs/train-1")
    outcome = run_cli("yolov3", "detect")
    assert outcome.code == 0
    assert sorted(path.name for path in Path("runs/detect-1").glob("*.jpg")) == ["000007.jpg", "000017.jpg"]
    assert parse_hint(outcome.out) == [
        "yolov3",
        "eval",
        "--weights",
        "runs/train-1/best.safetensors",
        "--split",
        "test",
    ]


def test_classes_and_conf_filter_the_detections(run_detect, image_paths):
    def get_labels(*options):
        results = parse_json_lines(
            run_detect(image_paths[0].parent / "*.jpg", "--json", "--save", "none", *options).out
        )
        assert len(results) == 8
        return {detection["label"] for result in results for detection in result["detections"]}

    assert len(get_labels("--conf", "auto")) == 3
    assert get_labels("--classes", "square") == {"square"}
    assert get_labels("--conf", 1) == set()
    assert "Nothing scored above --conf 1. --conf auto uses" in run_detect(image_paths[0], "--conf", 1).out


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--classes", "zebra"),
        ("--size", 100),
        ("--device", "tpu"),
        ("--conf", "high"),
        ("--conf", "nan"),
        ("--save", "gif"),
    ],
)
def test_invalid_option_exits_2_without_output(run_detect, image_paths, option, value):
    outcome = run_detect(image_paths[0], option, value)
    assert outcome.code == 2
    assert str(value) in outcome.err
    assert not Path("runs").exists()


def test_unreadable_files_are_named_and_no_file_is_replaced(run_detect, image_paths):
    files = {
        name: path.read_bytes() for name, path in zip(["one/a.jpg", "two/a.jpg", "a.jpg"], image_paths, strict=False)
    }
    write_files(files | {"truncated.jpg": files["a.jpg"][:900]})
    outcome = run_detect("data", "--out", "data", "--save", "pictures,voc")
    assert outcome.code == 1
    assert "truncated.jpg" in outcome.err
    assert all(Path("data", name).read_bytes() == data for name, data in files.items())
    assert len(list(Path("data").glob("a-*.jpg"))) == 3
    assert list(Path("data").rglob(".yolodata-output")) == [Path("data/voc/.yolodata-output")]


def test_every_output_holds_the_same_boxes(run_detect, trained_run):
    from pycocotools.coco import COCO

    manifest_path = trained_run.parent / "manifest.parquet"
    outcome = run_detect(manifest_path, "--json", "--save", "voc,yolo,crops,jsonl,coco,parquet", "--out", "out")
    results = parse_json_lines(outcome.out)
    detections = [detection for result in results for detection in result["detections"]]
    expected_boxes = np.array([detection["box"] for detection in detections])
    expected_scores = [detection["score"] for detection in detections]
    expected_labels = [detection["label"] for detection in detections]
    assert len(detections) > 10
    assert Path("out/detections.jsonl").read_text() == outcome.out
    parquet_detections = np.concatenate(pd.read_parquet("out/detections.parquet").detections)
    assert np.stack([detection["box"] for detection in parquet_detections]) == pytest.approx(expected_boxes)

    voc = yolodata.convert("out/voc").manifest
    assert voc.boxes.xyxy == pytest.approx(expected_boxes, abs=0.5)
    assert voc.boxes.score == pytest.approx(expected_scores, abs=1e-4)
    assert [voc.classes[label] for label in voc.boxes.label] == expected_labels

    yolodata.export_manifest(manifest_path, "coco", "coco")
    coco = COCO("coco/annotations/instances_val.json").loadRes("out/detections.json")
    entries = list(coco.anns.values())
    assert [coco.cats[entry["category_id"]]["name"] for entry in entries] == expected_labels
    assert all(coco.imgs[entry["image_id"]]["file_name"].startswith(Path(entry["file_name"]).stem) for entry in entries)

    class_names = Path("out/yolo/classes.txt").read_text().splitlines()
    for result in results:
        stem, size = Path(result["path"]).stem, (result["width"], result["height"])
        rows = np.loadtxt(f"out/yolo/{stem}.txt", ndmin=2)
        for index, (row, detection) in enumerate(zip(rows, result["detections"], strict=True)):
            center, box_size = row[1:3] * size, row[3:5] * size
            assert class_names[int(row[0])] == detection["label"]
            assert [*(center - box_size / 2), *(center + box_size / 2)] == pytest.approx(detection["box"], abs=0.01)
            assert row[5] == pytest.approx(detection["score"], abs=1e-4)
            assert Image.open(f"out/crops/{detection['label']}/{stem}_{index}.jpg").size == pytest.approx(
                box_size, abs=2
            )


def test_coco_category_ids_follow_the_manifest_not_the_model(trained_run, detector):
    manifest_path = trained_run.parent / "manifest.parquet"
    weights = copy_checkpoint(trained_run, "reversed.safetensors", classes=detector.classes[::-1])
    run_cli("yolov3", "detect", manifest_path, "--weights", weights, "--save", "coco", "--out", "out")
    yolodata.export_manifest(manifest_path, "coco", "coco")
    categories = json.loads(Path("coco/annotations/instances_val.json").read_text())["categories"]
    entries = json.loads(Path("out/detections.json").read_text())
    actual = {(entry["category_id"], entry["category_name"]) for entry in entries}
    assert actual == {(category["id"], category["name"]) for category in categories}


def test_category_ids_of_darknet_and_official_coco_names():
    official_names = [DARKNET_TO_COCO_NAMES.get(name, name) for name in COCO_NAMES]
    official_ids = get_category_ids(official_names, {})
    assert dict(zip(official_names, official_ids, strict=True)).items() >= {"couch": 63, "toothbrush": 90}.items()
    assert get_category_ids(COCO_NAMES, {}) == official_ids
    assert get_category_ids(["sofa", "yak", "tvmonitor"], {"tv": 1, "couch": 7}) == [7, 8, 1]


def test_voc_hint_merges_predicted_labels_into_the_runs_manifest(trained_run, image_paths, sample):
    shutil.copytree(trained_run, "my run")
    Path("new").mkdir()
    Image.open(image_paths[0]).transpose(Image.Transpose.ROTATE_90).save("new/objects.png")
    Image.new("RGB", (200, 100), "gray").save("new/blank.png")
    outcome = run_cli("yolov3", "detect", "new", "--weights", "my run", "--save", "voc", "--out", "it's; here")
    assert parse_hint(outcome.out) == ["yolodata", "merge", "it's; here/voc"]
    assert run_cli(*parse_hint(outcome.out)).code == 0
    merged = yolodata.read_manifest("manifest.parquet")
    assert merged.has_ground_truth.sum() == len(sample)
    assert merged.has_label_source("predicted").sum() == len(merged) - len(sample) > 0


def test_hints_name_a_manifest_that_is_not_the_default(run_detect, trained_run, image_paths):
    *command, manifest_path = parse_hint(run_detect(image_paths[0], "--save", "voc").out)
    assert command == ["yolodata", "merge", "runs/detect-1/voc", "--into"]
    assert Path(manifest_path).samefile(trained_run.parent / "manifest.parquet")
    assert "--size 160 --device cpu" in run_detect(image_paths[0], "--size", 160).out


def test_hint_for_a_far_larger_image_names_a_size_that_finds_its_objects(trained_run, image_paths):
    image = Image.open(image_paths[0])
    weights = copy_checkpoint(trained_run, "a.safetensors", image_size=max(image.size))
    large_image = Image.new("RGB", (12 * max(image.size), image.height), image.getpixel((0, 0)))
    large_image.paste(image)
    large_image.save("large.png")
    outcome = run_cli("yolov3", "detect", "large.png", "--weights", weights, "--conf", 0.4, "--save", "none")
    assert "far larger" in outcome.out
    assert "--size 1536" in outcome.out
    assert run_cli(*parse_hint(outcome.out), "--json").json["detections"]
    assert "far larger" not in run_cli("yolov3", "detect", image_paths[0], "--weights", weights, "--conf", 1).out


@pytest.mark.filterwarnings("error")
def test_class_names_without_glyphs_or_with_separators(trained_run, image_paths):
    weights = copy_checkpoint(trained_run, "a.safetensors", classes=("\U00013000", "../up", "\U00013001\n"))
    outcome = run_cli(
        "yolov3", "detect", *image_paths, "--weights", weights, "--save", "pictures,crops", "--out", "out"
    )
    assert (outcome.code, outcome.err) == (0, "")
    assert len(list(Path("out").glob("*.jpg"))) == len(image_paths)
    assert len([path for path in Path("out/crops").iterdir() if path.is_dir()]) == 3


@pytest.mark.parametrize("kind", ["pictures", "voc", "jsonl", "parquet"])
@pytest.mark.parametrize("result_count", [1, 2])
def test_deleted_output_directory_is_reported(detector, image_paths, kind, result_count):
    results = detect_and_save(detector, Inputs(list(map(str, image_paths[:2]))), Path("out"), [kind], pytest.fail)
    for _ in range(result_count):
        next(results)
    shutil.rmtree("out")
    with pytest.raises(yolodata.YoloError, match="out was deleted"):
        list(results)
