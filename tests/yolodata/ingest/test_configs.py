"""What a dataset declares in data.yaml, Darknet files and lists wins over what its names suggest."""

from pathlib import Path

import pytest

import yolodata
from tests.builders import get_boxes_by_stem, get_problem_codes, make_voc_files, write_files
from tests.yolodata.ingest.helpers import CAT_LINE, JPEG, NAMES_YAML, get_splits, make_yolo_files, read_files

TWO_DAYS = {f"{day}/{name}": content for day in ("day1", "day2") for name, content in make_yolo_files("a").items()}
TWO_DAYS_SPLITS = {"day1/images/a.jpg": "train", "day2/images/a.jpg": "val"}
DECLARATIONS = {
    "directories": {"data.yaml": "train: day1/images\nval: day2/images"},
    "parent directories": {"data.yaml": "train: day1\nval: [day2/]"},
    "Roboflow": {"data.yaml": "train: ../day1/images\nval: ../day2/images"},
    "foreign path key": {"data.yaml": "path: /home/someone/pets\ntrain: day1/images\nval: day2/images\ntest:"},
    "foreign absolute paths": {"pets.yml": "train: /content/pets/day1/images\nval: D:\\pets\\day2\\images"},
    "letter case of Windows": {"data.yaml": "train: Day1/Images\nval: DAY2/images"},
    "empty test list": {"data.yaml": "train: day1\nval: day2\ntest: []"},
    "config directory": {"cfg/pets.yaml": "path: ..\ntrain: day1/images\nval: day2/images"},
    "single images": {"data.yaml": "train: [day1/images/a.jpg]\nval: [day2/images/a.jpg]"},
    "list files": {
        "data.yaml": "train: one.txt\nval: [two.txt]",
        "one.txt": "./day1/images/a.jpg",
        "two.txt": "./day2/images/a.jpg",
    },
    "lists against their names": {
        "data.yaml": "train: test.txt\nval: train.txt",
        "test.txt": "day1/images/a.jpg",
        "train.txt": "day2/images/a.jpg",
    },
    "Darknet": {
        "obj.data": "classes = 2\ntrain = data/one.txt\nvalid = /home/someone/two.txt\nbackup = backup/",
        "one.txt": "/home/someone/day1/images/a.jpg\r\n",
        "two.txt": "C:\\darknet\\day2\\images\\a.jpg\r\n",
    },
    "autosplit": {"autosplit_train.txt": "./day1/images/a.jpg", "autosplit_val.txt": "./day2/images/a.jpg"},
    "VOC years": {"2007_train.txt": "/voc/day1/images/a.jpg", "2007_val.txt": "/voc/day2/images/a.jpg"},
    "lists in a directory": {"splits/train.txt": "day1/images/a.jpg", "splits/val.txt": "day2/images/a.jpg"},
}


@pytest.mark.parametrize("declaration", DECLARATIONS)
def test_declared_splits(declaration):
    manifest = read_files(TWO_DAYS | DECLARATIONS[declaration])
    assert get_splits(manifest) == TWO_DAYS_SPLITS
    assert manifest.problems == ()


def test_config_of_a_copied_dataset_applies_to_the_copy():
    original = write_files(TWO_DAYS, "original").resolve()
    manifest = read_files(TWO_DAYS | {"data.yaml": f"path: {original}\ntrain: day1/images\nval: day2/images"})
    assert get_splits(manifest) == TWO_DAYS_SPLITS


def test_declared_directory_behind_a_link():
    write_files({"first/a.jpg": JPEG, "second/b.jpg": JPEG}, "store")
    directory = write_files({"labels/first/a.txt": CAT_LINE, "labels/second/b.txt": CAT_LINE})
    (directory / "images").symlink_to("../store")
    manifest = read_files({"data.yaml": "train: images/first\nval: images/second"})
    assert get_splits(manifest) == {"images/first/a.jpg": "train", "images/second/b.jpg": "val"}


def test_missing_declared_directory_is_reported_and_matches_no_other():
    manifest = read_files(make_yolo_files("a") | {"data.yaml": "train: images\ntest: ../test/images"})
    assert get_splits(manifest) == {"images/a.jpg": "train"}
    assert get_problem_codes(manifest) == ["stale-list"]


@pytest.mark.parametrize(("source", "unlisted_splits"), [(".", {"images/test/c.jpg": "test"}), ("data.yaml", {})])
def test_unlisted_images_are_kept_only_if_the_directory_is_the_source(source, unlisted_splits):
    files = make_yolo_files("val2007/a", "test2007/b", "test/c")
    manifest = read_files(files | {"data.yaml": "train: images/val2007\nval: images/test2007"}, source)
    assert get_splits(manifest) == {"images/val2007/a.jpg": "train", "images/test2007/b.jpg": "val"} | unlisted_splits


def test_named_config_reaches_a_dataset_elsewhere():
    config = {"cfg/pets.yaml": "path: ../datasets/pets\ntrain: day1/images\nval: day2/images\n" + NAMES_YAML}
    manifest = read_files({f"datasets/pets/{name}": content for name, content in TWO_DAYS.items()} | config, *config)
    assert list(get_splits(manifest).values()) == ["train", "val"]
    assert manifest.classes == ("cat", "dog")


def test_named_config_whose_paths_are_all_missing_is_an_error():
    with pytest.raises(yolodata.YoloError, match="none of the paths"):
        read_files(TWO_DAYS | {"data.yaml": "train: day3/images"}, "data.yaml")


def test_config_whose_paths_are_all_missing_is_reported():
    manifest = read_files(TWO_DAYS | {"data.yaml": "train: day3/images\n" + NAMES_YAML})
    assert get_problem_codes(manifest) == ["stale-list"]


def test_val_that_repeats_train_does_not_discard_the_test_split():
    manifest = read_files(TWO_DAYS | {"data.yaml": "train: day1\nval: day1\ntest: day2"})
    assert list(get_splits(manifest).values()) == ["train", "test"]


def test_second_config_with_other_splits_is_reported():
    configs = {"data.yaml": "train: day1\nval: day2", "fold2.yaml": "train: day2\nval: day1"}
    manifest = read_files(TWO_DAYS | configs)
    assert get_splits(manifest) == TWO_DAYS_SPLITS
    assert [(problem.file, problem.code) for problem in manifest.problems] == [("data/fold2.yaml", "ambiguous-config")]


CLASS_LISTS = {
    "names file": {"obj.names": "cat\r\ndog\r\n"},
    "beside the labels": {"labels/classes.txt": "cat\ndog"},
    "mapping": {"data.yaml": "names: {1: dog, 0: cat}"},
    "stock list beside a config": {"coco.names": "person", "data.yaml": NAMES_YAML},
    "stock list beside a list": {"coco.names": "person", "pets.names": "cat\ndog"},
    "nearer stock list": {"labels/coco.names": "person", "classes.txt": "cat\ndog"},
    "stock list alone": {"coco.names": "cat\ndog"},
    "config that declares the images": {"labels/classes.txt": "person", "pets.yaml": "train: images\n" + NAMES_YAML},
    "Darknet": {"obj.data": "names = data/z.names", "a.names": "person", "z.names": "cat\ndog"},
    "unrelated YAML": {"k8s.yaml": "kind: Job\n---\nkind: Pod", "classes.txt": "cat\ndog"},
}


@pytest.mark.parametrize("layout", CLASS_LISTS)
def test_class_names(layout):
    manifest = read_files(make_yolo_files("a") | CLASS_LISTS[layout])
    assert manifest.classes == ("cat", "dog")
    assert manifest.problems == ()


def test_malformed_config_with_another_name_is_reported():
    manifest = read_files(make_yolo_files("a") | {"pets.yaml": "names: [cat"})
    assert [(problem.file, problem.code) for problem in manifest.problems] == [("data/pets.yaml", "bad-syntax")]


def test_each_dataset_has_its_own_class_names():
    files = TWO_DAYS | {"day1/coco.names": "person", "day2/classes.txt": "cat"}
    manifest = read_files(files)
    assert [manifest.classes[label] for label in manifest.boxes.label] == ["person", "cat"]


def test_named_config_decides_the_class_names():
    files = make_yolo_files("a") | {"data.yaml": "train: images\nnames: [person]", "pets.yaml": NAMES_YAML}
    assert read_files(files, "pets.yaml").classes == ("cat", "dog")


@pytest.mark.parametrize(
    "content", ["names: [cat", "names: " + "[" * 5000 + "]" * 5000, "names: [[cat]]"], ids=range(3)
)
def test_malformed_config_stops_only_labels_that_need_it(content):
    with pytest.raises(yolodata.YoloError, match=r"data\.yaml"):
        read_files(make_yolo_files("a") | {"data.yaml": content})
    Path("data/labels/a.txt").unlink()
    assert len(read_files(make_voc_files("b"))) == 1


@pytest.mark.parametrize(
    "declaration", [{"data.yaml": "train: images"}, {"train.txt": "data/images/a.jpg\ndata/images/b.jpg"}]
)
def test_declared_image_without_a_label_file_is_background(declaration):
    manifest = read_files(make_yolo_files("a") | {"images/b.jpg": JPEG, "other/c.jpg": JPEG} | declaration)
    assert get_splits(manifest) == {"images/a.jpg": "train", "images/b.jpg": "train"}
    assert get_boxes_by_stem(manifest)["b"] == []
    expected = [("data/images/b.jpg", "assumed-background"), ("data/other/c.jpg", "no-labels")]
    assert [(problem.file, problem.code) for problem in manifest.problems] == expected


def test_declared_split_without_any_label_file_is_not_background():
    files = make_yolo_files("train/a") | {"images/test/b.jpg": JPEG}
    manifest = read_files(files | {"data.yaml": "train: images/train\ntest: images/test"})
    assert get_splits(manifest) == {"images/train/a.jpg": "train"}
    assert get_problem_codes(manifest) == ["no-labels"]


def test_damaged_label_file_is_not_background():
    manifest = read_files(make_yolo_files("a") | make_yolo_files("b", text="\0" * 40) | {"data.yaml": "train: images"})
    assert list(get_splits(manifest)) == ["images/a.jpg"]
    assert get_problem_codes(manifest) == ["bad-syntax"]


def test_label_file_is_known_by_its_image_and_not_by_its_name():
    stems = ["classes", "license_plate_0", "readme", "test"]
    others = {"data.yaml": NAMES_YAML, "labels/notes.txt": "To do", "README.txt": "2 classes"}
    manifest = read_files(make_yolo_files(*stems) | others)
    assert get_splits(manifest) == {f"images/{stem}.jpg": None for stem in stems}
    assert manifest.problems == ()


def test_directory_of_empty_label_files_is_background():
    manifest = read_files(make_yolo_files("train/a") | make_yolo_files("val/b", "val/c", text=""))
    assert [len(boxes) for boxes in get_boxes_by_stem(manifest).values()] == [1, 0, 0]
