import os
import shutil

import numpy as np
import pytest

import yolodata
from tests.builders import CAT, encode_image, make_image, run_cli, write_files
from tests.dataset_files import (
    DOG,
    read_column,
    read_object_field,
    read_rows,
    run_yolodata,
    set_first_x2,
    write_dataset,
    write_labels,
    write_sample,
)


@pytest.fixture(autouse=True)
def splits(_change_to_temporary_directory):
    write_dataset("voc", range(4))
    yolodata.write_manifest(yolodata.convert("voc").manifest.with_splits(np.array([0, 0, 1, 2])))
    return read_column("split")


def test_merge_adds_once_and_survives_convert(splits):
    write_sample("more/0", 10, [("Cat", *CAT[1:]), DOG])
    for expected in [(1, 0), (0, 1)]:
        summary = run_yolodata("merge", "more")
        assert (summary["added"], summary["skipped"]) == expected
    assert read_object_field("label")["more/0"] == ["cat", "dog"]
    expected_rows = read_rows()
    for source in ("voc", "more"):
        run_yolodata("convert", source)
        assert read_rows() == expected_rows
    assert read_column("split") == splits | {"more/0": None}


def test_copy_of_the_dataset_replaces_labels_only_on_request(splits):
    shutil.copytree("voc", "copy")
    write_labels("copy/3", DOG)
    assert run_yolodata("merge", "copy")["skipped"] == 4
    assert read_object_field("label")["3"] == ["cat"]
    assert run_yolodata("merge", "copy", "--replace-labels")["relabeled"] == 1
    run_yolodata("convert", "voc")
    assert read_object_field("label")["3"] == ["dog"]
    assert read_column("split") == splits


def test_predicted_labels_are_for_training_only(splits):
    write_dataset("predicted/test", range(10, 14), [DOG], predicted=True)
    write_sample("predicted/train/copy", 3, [DOG], predicted=True)
    write_sample("predicted/train/resaved", 3, [DOG], predicted=True)
    write_files({"resaved.jpg": encode_image(make_image(3, (100, 80)), quality=80)}, "predicted/train")
    assert run_yolodata("merge", "predicted", "--replace-labels")["skipped"] == 1
    run_yolodata("split")
    new_splits = {f"test/{seed}": "train" for seed in range(10, 14)} | {"train/resaved": None}
    assert read_column("split") == splits | new_splits
    assert read_object_field("label")["3"] == ["cat"]
    assert read_object_field("score")["test/10"] == [0.5]


def test_labels_saved_by_a_person_replace_predicted_ones():
    write_dataset("predicted", [10, 11, 12], predicted=True)
    run_yolodata("merge", "predicted")
    write_labels("predicted/10", CAT)
    write_sample("labeled/renamed", 11, [DOG])
    assert run_yolodata("merge", "predicted")["relabeled"] == 1
    assert run_yolodata("merge", "labeled")["relabeled"] == 1
    write_labels("predicted/10", DOG, predicted=True)
    run_yolodata("merge", "predicted")
    assert [read_column("label_source")[image_id] for image_id in ("10", "11", "12")] == ["file", "file", "predicted"]
    assert [read_object_field("label")[image_id] for image_id in ("10", "11")] == [["cat"], ["dog"]]
    assert read_object_field("score")["10"] == [None]


def test_merged_manifest_brings_its_splits_and_edits(splits):
    write_dataset("team/voc", range(10, 13), [DOG])
    other = yolodata.convert("team/voc", "team/other.parquet").manifest
    yolodata.write_manifest(other.with_splits(np.array([0, 2, 0])), "team/other.parquet")
    run_yolodata("edit", "team/other.parquet", "--rename", "dog=wolf", "--drop-image", "12")
    set_first_x2("10", 99, "team/other.parquet")
    assert run_yolodata("merge", "team/other.parquet")["added"] == 2
    write_dataset("team/voc", [13], [DOG])
    run_yolodata("convert", "team/voc")
    assert read_column("split") == splits | {"10": "train", "11": "test", "13": None}
    assert read_column("path")["10"] == "team/voc/10.jpg"
    assert read_object_field("x2")["10"] == [99]
    assert yolodata.read_manifest().classes == ("cat", "wolf")


@pytest.mark.parametrize("label_format", ["voc", "yolo"])
def test_export_merges_back_into_its_own_rows(label_format):
    write_labels("voc/0", (*CAT, "<difficult>1</difficult>"), DOG)
    run_yolodata("convert", "voc")
    run_yolodata("edit", "--rename", "cat=dog", "--rename", "dog=cat")
    expected = read_rows()
    run_yolodata("export", "--to", label_format, "-o", "exported")
    assert run_yolodata("merge", "exported", "--replace-labels")["skipped"] == 4
    assert read_rows() == expected


def test_missing_manifest_exits_1_without_output():
    assert run_cli("yolodata", "merge", "voc", "--into", "absent/m.parquet").code == 1
    assert not os.path.exists("absent")
