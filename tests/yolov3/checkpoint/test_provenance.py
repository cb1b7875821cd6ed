import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ImageDraw

import yolodata
from tests.builders import CAT, encode_image, make_image, make_voc_xml, write_files
from tests.dataset_files import DOG, write_dataset, write_sample
from yolov3.checkpoint.provenance import (
    PROVENANCE_KEY,
    find_training_images,
    read_training_record,
    record_training_images,
)


def convert_directory(directory):
    return yolodata.convert(directory, f"{directory}.parquet").manifest


def find_ids(record, manifest):
    """Go through JSON, as a checkpoint does."""
    record = read_training_record(Path("weights"), json.loads(json.dumps({PROVENANCE_KEY: record.to_json()})))
    return {manifest.ids[row] for row in np.flatnonzero(find_training_images(record, manifest))}


def test_copies_are_recognized_in_another_manifest():
    write_dataset("train", range(6))
    write_dataset("other", range(6, 9))
    write_sample("other/renamed", 0, [DOG])
    images = {
        "resaved.jpg": encode_image(make_image(1, (100, 80)), quality=70),
        "exported.png": encode_image(make_image(2, (100, 80)), "PNG"),
        "resized.jpg": encode_image(make_image(3, (100, 80)).resize((200, 160))),
        "relabeled.jpg": encode_image(make_image(4, (100, 80)), quality=80),
    }
    objects = {"resized.jpg": ("cat", 20, 40, 100, 120), "relabeled.jpg": DOG}
    labels = {f"{name[:-4]}.xml": make_voc_xml(objects.get(name, CAT), size=None) for name in images}
    other = convert_directory(write_files(images | labels, "other"))
    expected = {"renamed", "resaved", "exported", "resized", "relabeled"}
    assert find_ids(record_training_images(convert_directory("train")), other) == expected


@pytest.mark.parametrize("time_limit", [None, 0])
@pytest.mark.parametrize("kind", ["BMP", "JPEG"])
def test_other_frames_of_a_fixed_camera_are_not_excluded(kind, time_limit):
    files = {}
    for index in range(6):
        image, box = make_image(0, (640, 480)), (100 + 20 * index, 50, 104 + 20 * index, 54)
        ImageDraw.Draw(image).rectangle(box, fill="red")
        files[f"{index}.{kind.lower()}"] = encode_image(image, kind)
        files[f"{index}.xml"] = make_voc_xml(("defect", *box), size=None)
    manifest = convert_directory(write_files(files))
    for train_ids in ({"0"}, {"0", "1", "2"}):
        record = record_training_images(manifest.where(manifest.has_id(train_ids)), time_limit=time_limit)
        assert find_ids(record, manifest) == train_ids


def test_record_includes_its_ancestors_once():
    write_dataset("voc", range(5))
    manifest = convert_directory("voc")
    first = record_training_images(manifest.where(manifest.has_id("01")))
    second = record_training_images(manifest.where(manifest.has_id("12")), first)
    assert (len(second), second.warning) == (3, None)
    assert find_ids(second, manifest) == set("012")


def test_run_without_a_record_uses_the_manifest_that_it_started_from():
    write_dataset("voc", range(5))
    manifest = yolodata.convert("voc").manifest
    yolodata.write_manifest(manifest.with_splits(np.array([0, 0, 0, 2, 2])))
    settings = json.dumps({"settings": {}, "manifest": "../manifest.parquet", "held_out": ["2"]})
    write_files({"settings.json": settings}, "run")
    started = os.stat("manifest.parquet").st_mtime_ns
    os.utime("run/settings.json", ns=(started, started))
    yolodata.write_manifest(manifest.with_splits(np.array([2, 2, 2, 0, 0])))
    os.utime("manifest.parquet", ns=(started + 10**9, started + 10**9))
    record = read_training_record(Path("run/best.safetensors"), {})
    assert find_ids(record, manifest) == set("01")
    assert "Cannot verify" in record.warning
    assert "Cannot verify" in record_training_images(manifest, record).warning
    assert "Cannot verify" in read_training_record(Path("copied.safetensors"), {}).warning
