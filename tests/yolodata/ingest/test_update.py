import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import yolodata
from tests.builders import CAT, encode_image, run_cli
from tests.dataset_files import (
    DOG,
    encode_seeded_image,
    read_column,
    read_object_field,
    read_rows,
    run_yolodata,
    set_first_x2,
    write_dataset,
    write_labels,
    write_sample,
)

KITTEN = ("kitten", *CAT[1:])
WIDE_CAT = ("cat", 10, 20, 90, 60)


@pytest.fixture
def splits():
    """Convert and split eight images, and return each id's split."""
    write_dataset("voc", range(8))
    manifest = yolodata.convert("voc").manifest
    yolodata.write_manifest(manifest.with_splits(np.array([0, 0, 0, 0, 1, 1, 2, 2])))
    return read_column("split")


def test_update_keeps_splits_and_resets_fitted_anchors(splits):
    manifest = yolodata.read_manifest()
    yolodata.write_manifest(manifest.with_anchors(yolodata.fit_anchors(manifest)))
    assert yolodata.convert("voc").manifest.targets is not None
    write_dataset("voc", [8])
    result = yolodata.convert("voc")
    assert read_column("split") == splits | {"8": None}
    assert result.manifest.anchors is None
    assert "Reset the anchors" in result.notes[-1]
    run_yolodata("convert", "voc", "--reset-splits")
    assert set(read_column("split").values()) == {None}


def test_class_edits_and_drops_apply_to_new_files():
    write_dataset("voc", range(3), [KITTEN, DOG])
    write_sample("voc/copy", 0, [KITTEN, DOG])
    run_yolodata("convert", "voc")
    run_yolodata("edit", "--rename", "kitten=feline", "--drop", "dog", "--drop-duplicates", "--drop-tiny", 4)
    run_yolodata("edit", "--rename", "feline=cat", "--drop-image", "1.jpg")
    write_sample("voc/3", 3, [KITTEN, DOG, ("kitten", 1, 1, 3, 3)])
    write_sample("voc/tiny", 4, [("kitten", 1, 1, 3, 3)])
    write_labels("voc/1", WIDE_CAT)
    for expected_added in (1, 0):
        summary = run_yolodata("convert", "voc")
        assert (summary["added"], summary["classes"]) == (expected_added, ["cat"])
        assert read_object_field("label") == {"0": ["cat"], "2": ["cat"], "3": ["cat"]}
    assert set(read_column("label_source").values()) == {"file"}


def test_swapped_classes_stay_swapped():
    write_dataset("voc", [0], [CAT, DOG])
    run_yolodata("convert", "voc")
    run_yolodata("edit", "--rename", "cat=dog", "--rename", "dog=cat")
    write_dataset("voc", [1], [CAT, DOG])
    run_yolodata("convert", "voc")
    assert read_object_field("label") == {"0": ["dog", "cat"], "1": ["dog", "cat"]}


def test_correction_survives_until_its_label_file_changes(splits):
    set_first_x2("0", 70)
    set_first_x2("1", 70)
    write_labels("voc/1", WIDE_CAT)
    write_labels("voc/2", WIDE_CAT)
    Path("voc/0.xml").write_text(Path("voc/0.xml").read_text() + "\n")
    summary = run_yolodata("convert", "voc")
    assert [read_object_field("x2")[image_id] for image_id in "0123"] == [[70], [90], [90], [50]]
    assert [read_column("label_source")[image_id] for image_id in "01"] == ["edited", "file"]
    assert (summary["conflicts"], summary["relabeled"]) == (["1"], 2)
    assert [problem["file"] for problem in summary["problems"]] == ["voc/1.xml"]
    assert run_yolodata("convert", "voc")["problems"] == []


def test_one_changed_image_in_a_coco_file_keeps_the_other_corrections():
    def write_coco(second_width):
        images = [{"id": seed, "file_name": f"{seed}.jpg", "width": 100, "height": 80} for seed in range(2)]
        annotations = [
            {"id": seed, "image_id": seed, "category_id": 7, "bbox": [10, 20, width, 40]}
            for seed, width in enumerate((40, second_width))
        ]
        document = {"images": images, "annotations": annotations, "categories": [{"id": 7, "name": "cat"}]}
        Path("coco/labels.json").write_text(json.dumps(document))

    Path("coco").mkdir()
    for seed in range(2):
        Path(f"coco/{seed}.jpg").write_bytes(encode_seeded_image(seed))
    write_coco(40)
    run_yolodata("convert", "coco")
    set_first_x2("0", 70)
    run_yolodata("edit", "--rename", "cat=feline")
    write_coco(80)
    assert run_yolodata("convert", "coco")["conflicts"] == []
    assert read_object_field("x2") == {"0": [70], "1": [90]}
    assert yolodata.read_manifest().category_ids == {"feline": 7}


def test_unrelated_source_is_refused_unless_overwritten(splits):
    write_dataset("other", range(20, 22))
    expected = read_rows()
    result = run_cli("yolodata", "convert", "other")
    assert result.code == 1
    for remedy in ("yolodata merge", "-o", "--overwrite"):
        assert remedy in result.err
    assert read_rows() == expected
    assert run_yolodata("convert", "other", "--overwrite")["images"] == 2
    assert run_yolodata("convert", "voc")["images"] == 8, "a manifest with no splits or edits is replaced"


def test_predicted_labels_never_replace_a_manifest():
    write_dataset("voc", range(3))
    write_dataset("predicted", range(3), [DOG], predicted=True)
    run_yolodata("convert", "voc")
    assert run_cli("yolodata", "convert", "predicted").code == 1
    assert read_object_field("label") == {image_id: ["cat"] for image_id in "012"}


@pytest.mark.parametrize("relocate", [os.rename, shutil.copytree])
def test_moved_directory_keeps_ids_splits_and_edits(splits, relocate):
    run_yolodata("edit", "--drop-image", "3")
    set_first_x2("0", 70)
    Path("deep").mkdir()
    relocate("voc", "deep/pets")
    write_labels("deep/pets/1", WIDE_CAT)
    Path("deep/pets/2.jpg").write_bytes(encode_seeded_image(22))
    run_yolodata("convert", "deep/pets")
    del splits["3"]
    assert read_column("split") == splits
    assert read_column("path") == {image_id: f"deep/pets/{image_id}.jpg" for image_id in splits}
    assert [read_object_field("x2")[image_id] for image_id in "01"] == [[70], [90]]


def test_renumbered_files_keep_their_splits(splits):
    for seed in reversed(range(8)):
        for suffix in ("jpg", "xml"):
            os.rename(f"voc/{seed}.{suffix}", f"voc/{seed + 1}.{suffix}")
    run_yolodata("convert", "voc")
    assert read_column("split") == splits
    assert read_column("path") == {str(seed): f"voc/{seed + 1}.jpg" for seed in range(8)}


def test_second_source_changes_no_id_and_is_kept_when_omitted(splits):
    write_sample("more/0", 30)
    run_yolodata("convert", "voc", "more")
    assert read_column("split") == splits | {"more/0": None}
    run_yolodata("convert", "voc")
    assert read_column("split") == splits | {"more/0": None}


def test_image_that_returns_gets_its_split_back(splits):
    Path("voc/7.xml").write_text("<annotation><object>")
    assert run_yolodata("convert", "voc")["removed"] == 1
    write_labels("voc/7", CAT)
    run_yolodata("convert", "voc")
    assert read_column("split") == splits


def test_dropped_images_return_when_restored_or_repaired(splits):
    Path("voc/6.jpg").write_bytes(encode_seeded_image(6)[:-800])
    run_yolodata("convert", "voc")
    run_yolodata("edit", "--drop-unreadable", "--drop-image", "7")
    assert run_yolodata("convert", "voc")["images"] == 6
    write_dataset("voc", [6])
    run_yolodata("edit", "--restore-image", "7")
    run_yolodata("convert", "voc")
    assert read_column("split") == splits


def test_new_copy_joins_the_split_of_its_original(splits):
    write_sample("voc/train/copy", 7)
    run_yolodata("convert", "voc")
    assert read_column("split") == splits | {"train/copy": "test"}


def test_changed_directory_split_is_followed_without_user_splits():
    write_dataset("voc/train", range(3))
    write_dataset("voc/val", [3])
    run_yolodata("convert", "voc")
    for suffix in ("jpg", "xml"):
        os.rename(f"voc/train/2.{suffix}", f"voc/val/2.{suffix}")
    run_yolodata("convert", "voc")
    assert read_column("split") == {"train/0": "train", "train/1": "train", "train/2": "val", "val/3": "val"}


@pytest.mark.parametrize("path", ["manifest.parquet", "copy.parquet"])
def test_update_of_a_file_that_pandas_saved(splits, path):
    run_yolodata("edit", "--rename", "cat=feline")
    frame = pd.read_parquet("manifest.parquet").assign(camera="left")
    frame.objects[0][0]["x2"] = 70
    frame[frame.id != "1"].to_parquet(path)
    write_dataset("voc", [8])
    run_yolodata("convert", "voc", "-o", path)
    assert {label for labels in read_object_field("label", path).values() for label in labels} == {"feline"}
    assert read_object_field("x2", path)["0"] == [70]
    assert [read_column("camera", path)[image_id] for image_id in "08"] == ["left", None]
    assert ("1" in read_rows(path)) == (path == "copy.parquet"), "only the original knows its removed rows"


def test_rows_removed_in_python_stay_removed(splits):
    manifest = yolodata.read_manifest()
    yolodata.write_manifest(manifest.where(~manifest.has_id(["2"])))
    assert "2" not in yolodata.convert("voc").manifest.ids


def test_uncompressed_frames_with_one_checksum_keep_their_ids():
    def write_frame(index):
        image = np.zeros((80, 100, 3), np.uint8)
        image[0, index] = 255
        Path(f"voc/{index}.bmp").write_bytes(encode_image(Image.fromarray(image), "BMP"))
        write_labels(f"voc/{index}", ("cat", index, 0, index + 5, 5))

    Path("voc").mkdir()
    for index in range(3):
        write_frame(index)
    run_yolodata("convert", "voc")
    assert len(set(read_column("image_crc").values())) == 1
    os.remove("voc/2.bmp")
    os.remove("voc/2.xml")
    write_frame(3)
    run_yolodata("convert", "voc")
    assert list(read_rows()) == ["0", "1", "3"]
