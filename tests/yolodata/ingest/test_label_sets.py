"""Several label sets in one directory, and the images that label files name."""

import json
from pathlib import Path

import pytest

import yolodata
from tests.builders import CAT, get_boxes_by_stem, make_voc_files, make_voc_xml, write_files
from tests.yolodata.ingest.helpers import (
    DOG,
    JPEG,
    PNG,
    get_column_by_path,
    get_splits,
    make_coco_entry,
    make_coco_json,
    make_yolo_files,
    read_files,
)
from yolodata.core.errors import UsageError
from yolodata.io.output_marker import mark_output_directory

DOG_ENTRY = make_coco_entry(1, 2, bbox=[60, 8, 30, 32])


def get_label_suffixes(manifest):
    return [Path(path).suffix for path in get_column_by_path(manifest, "label_path").values()]


def test_each_image_takes_voc_then_the_format_that_covers_most():
    files = make_yolo_files("a", "b", "c") | {"images/d.jpg": JPEG, "xml/a.xml": make_voc_xml(CAT)}
    manifest = read_files(files | {"coco/labels.json": make_coco_json("c.jpg", "d.jpg")})
    suffixes = dict(zip(get_splits(manifest), get_label_suffixes(manifest), strict=True))
    assert suffixes == {"images/a.jpg": ".xml", "images/b.jpg": ".txt", "images/c.jpg": ".txt", "images/d.jpg": ".json"}
    expected = {("data/labels/a.txt", "superseded-labels"), ("data/coco/labels.json", "superseded-labels")}
    assert {(problem.file, problem.code) for problem in manifest.problems} == expected


def test_format_option_selects_one_format():
    files = make_yolo_files("a") | {"a.xml": make_voc_xml(CAT)}
    assert get_label_suffixes(read_files(files, format="yolo")) == [".txt"]
    with pytest.raises(UsageError, match="voc, "):
        read_files(files, format="yolov99")


def test_superseded_file_supplies_a_missing_split():
    manifest = read_files(make_yolo_files("a", "b") | {"val.json": make_coco_json("b.jpg")})
    assert get_splits(manifest) == {"images/a.jpg": None, "images/b.jpg": "val"}


def test_predictions_never_supersede_labels():
    files = make_yolo_files("a", "b", text="0 .5 .5 .2 .2 0.9") | {"labels.json": make_coco_json("a.jpg")}
    sources = get_column_by_path(read_files(files), "label_source")
    assert sources == {"images/a.jpg": "file", "images/b.jpg": "predicted"}


def test_predictions_are_not_joined_to_labels():
    predictions = make_coco_json("a.jpg", entries=[DOG_ENTRY | {"score": 0.5}])
    manifest = read_files({"a.jpg": JPEG, "detections.json": predictions, "labels.json": make_coco_json("a.jpg")})
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert get_column_by_path(manifest, "label_source") == {"a.jpg": "file"}


def test_predictions_add_no_rows_to_labels_without_images():
    predictions = make_coco_json("a.jpg", entries=[DOG_ENTRY | {"score": 0.5}])
    manifest = read_files({"detections/results.json": predictions, "truth/labels.json": make_coco_json("a.jpg")})
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert len(manifest) == 1


def test_stray_file_of_another_dataset_adds_no_rows_or_classes():
    stray = make_coco_json("x.jpg", categories=[{"id": 1, "name": "person"}])
    manifest = read_files(make_voc_files("a") | {"instances.json": stray})
    assert (manifest.paths, manifest.classes) == (["data/a.jpg"], ("cat",))


@pytest.mark.parametrize("has_images", [True, False])
def test_files_that_name_one_image_give_one_row(has_images):
    files = {
        "all.json": make_coco_json("a.jpg", "b.jpg"),
        "trainval.json": make_coco_json("a.jpg", "b.jpg"),
        "val.json": make_coco_json("a.jpg", entries=[make_coco_entry(), DOG_ENTRY]),
    }
    manifest = read_files(files | ({"a.jpg": JPEG, "b.jpg": JPEG} if has_images else {}))
    assert get_boxes_by_stem(manifest) == {"a": [CAT, DOG], "b": [CAT]}
    assert list(get_splits(manifest).values()) == ["val", "train"]
    assert sum(problem.dropped for problem in manifest.problems if problem.code == "joined-labels") == 3


@pytest.mark.parametrize("directories", [("labels/cats", "labels/dogs"), ("Annotations", "images")])
def test_per_image_files_of_one_image_are_joined(directories):
    first, second = directories
    files = {f"{first}/a.xml": make_voc_xml(CAT), f"{second}/a.xml": make_voc_xml(CAT, DOG), "images/a.jpg": JPEG}
    manifest = read_files(files)
    assert manifest.paths == ["data/images/a.jpg"]
    assert get_boxes_by_stem(manifest) == {"a": [CAT, DOG]}


@pytest.mark.parametrize(
    "files",
    [
        make_voc_files("clip1/0", labels="Annotations/", images="images/")
        | {"Annotations/clip2/0.xml": make_voc_xml(DOG)},
        make_voc_files("train/0") | {"val/0.xml": make_voc_xml(DOG)},
        {
            "train/0.jpg": JPEG,
            "train.json": make_coco_json("0.jpg"),
            "val.json": make_coco_json("0.jpg", entries=[DOG_ENTRY]),
        },
        {
            "one/0.jpg": JPEG,
            "labels.json": make_coco_json("two/0.jpg", "one/0.jpg", entries=[DOG_ENTRY, make_coco_entry(2)]),
        },
        {
            "one/0.jpg": JPEG,
            "one/labels.json": make_coco_json("0.jpg"),
            "two/labels.json": make_coco_json("0.jpg", entries=[DOG_ENTRY]),
        },
    ],
    ids=["VOC clips", "VOC splits", "COCO splits", "COCO paths", "COCO directories"],
)
def test_labels_of_a_missing_image_are_not_joined_to_its_namesake(files):
    manifest = read_files(files)
    assert manifest.has_image.tolist() == [True, False]
    assert [manifest.classes[label] for label in manifest.boxes.label] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("filenames", "other_images", "expected"),
    [
        (["a.png"], ["a.jpg"], ["a.png"]),
        (["a.jpg"], ["annotations/a.png", "annotations/masks/a.png"], ["photos/2019/a.jpg"]),
        (["a.png"], ["annotations/panoptic/a.png"], ["images/a.png"]),
        (["/mnt/set/two/a.jpg", "one/a.jpg"], [], ["images/one/a.jpg", "images/two/a.jpg"]),
        (["A%20b.JPG"], [], ["a b.jpg"]),
        (["a.v1"], [], ["a.v1.jpg"]),
        (["a.jpg", "b.jpg"], [], ["a.png", "b.png"]),
        (["a.jpg", "b.jpg"], ["b.png"], ["a.jpg", None]),
        (["a.jpg"], ["masks/a.png"], [None]),
    ],
)
def test_declared_name_selects_the_image(filenames, other_images, expected):
    images = {name: PNG if name.endswith("png") else JPEG for name in [*other_images, *filter(None, expected)]}
    manifest = read_files(images | {"annotations/labels.json": make_coco_json(*filenames)})
    assert {path and path.removeprefix("data/") for path in manifest.paths} == set(expected)


def test_equal_names_pair_within_their_split():
    files = {f"annotations/instances_{split}2017.json": make_coco_json("1.jpg") for split in ("train", "val")}
    manifest = read_files(files | {"train2017/1.jpg": JPEG, "val2017/1.jpg": JPEG})
    assert get_splits(manifest) == {"train2017/1.jpg": "train", "val2017/1.jpg": "val"}
    assert manifest.problems == ()


def test_union_file_leaves_the_split_to_the_image_directories():
    files = {"trainval.json": make_coco_json("a.jpg", "b.jpg"), "images/a.jpg": JPEG, "val/b.jpg": JPEG}
    assert get_splits(read_files(files)) == {"images/a.jpg": "train", "val/b.jpg": "val"}


def test_masks_are_not_background_images():
    files = {"labels.json": make_coco_json("a.jpg"), "images/a.jpg": JPEG, "masks/a.png": PNG, "mask/a.jpg": JPEG}
    assert set(get_splits(read_files(files, background=True))) == {"images/a.jpg", "mask/a.jpg"}


def test_output_directories_are_skipped_unless_named():
    write_files(make_voc_files("a", "export/b", "run/c") | {"run/settings.json": "{}", "run/last.safetensors": ""})
    mark_output_directory(Path("data/export"))
    conversion = yolodata.convert("data")
    assert conversion.manifest.paths == ["data/a.jpg"]
    assert "data/export/" in conversion.notes[0]
    assert read_files({}, "export").paths == ["data/export/b.jpg"]


def test_sanitized_upload_name_finds_its_image():
    value = {"x": 10, "y": 25, "width": 40, "height": 50, "rectanglelabels": ["cat"]}
    result = {"type": "rectanglelabels", "original_width": 100, "original_height": 80, "value": value}
    task = {"id": 1, "data": {"image": "/data/upload/1/0a1b2c3d-my_cat_1.jpg"}, "annotations": [{"result": [result]}]}
    assert read_files({"export.json": json.dumps([task]), "my cat (1).jpg": JPEG}).paths == ["data/my cat (1).jpg"]
