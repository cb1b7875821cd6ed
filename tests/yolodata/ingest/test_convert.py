"""Whole directories: layouts, pairing, split lists, and the `convert` command."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import yolodata
from tests.builders import CAT, get_problem_codes, make_voc_files, make_voc_xml, run_cli, write_files
from tests.yolodata.ingest.helpers import (
    CAT_LINE,
    JPEG,
    NAMES_YAML,
    PNG,
    get_column_by_path,
    get_splits,
    make_coco_entry,
    make_coco_json,
    make_yolo_files,
    read_files,
)


def get_images_by_label(manifest):
    columns = manifest.images.select(["label_path", "path"]).to_pydict().values()
    return {label[5:]: image and image[5:] for label, image in zip(*columns, strict=True)}


@pytest.mark.parametrize(
    "expected",
    [
        {"Annotations/a.xml": "JPEGImages/a.jpg"},
        {"annots/a.xml": "images/a.JPG"},
        {"a.rgb.xml": "a.rgb.jpeg", "a b.xml": "a b.png", "c%20d.xml": "c%20d.jpg", "猫.xml": "猫.jpg"},
        {"IMG_1.XML": "img_1.jpg", "b.jpg.xml": "b.jpg"},
        {f"VOC{year}/Annotations/a.xml": f"VOC{year}/JPEGImages/a.jpg" for year in (2007, 2012)},
        {f"Annotations/clip{index}/0.xml": f"JPEGImages/clip{index}/0.jpg" for index in (1, 2)},
        {"alone.xml": None},
    ],
)
def test_layouts(expected):
    files = dict.fromkeys(expected, make_voc_xml(CAT)) | dict.fromkeys(filter(None, expected.values()), JPEG)
    assert get_images_by_label(read_files(files)) == expected


def test_stem_takes_precedence_over_declared_filename():
    files = {"a.xml": make_voc_xml(CAT, filename="b.jpg"), "c.xml": make_voc_xml(CAT, filename="b")}
    manifest = read_files(files | {"a.jpg": JPEG, "b.jpg": JPEG})
    assert get_images_by_label(manifest) == {"a.xml": "a.jpg", "c.xml": "b.jpg"}


def test_declared_filename_selects_among_images_with_one_stem():
    manifest = read_files({"a.xml": make_voc_xml(CAT, filename="a.png"), "a.jpg": JPEG, "a.png": PNG})
    assert get_images_by_label(manifest) == {"a.xml": "a.png"}


def test_masks_and_system_files_are_skipped():
    system_files = dict.fromkeys(("._a.xml", "__MACOSX/a.xml", ".ipynb_checkpoints/a.xml"), "junk")
    manifest = read_files({"Annotations/a.xml": make_voc_xml(CAT), "SegmentationClass/a.png": PNG} | system_files)
    assert manifest.paths == [None]
    assert get_problem_codes(manifest) == ["no-image"]


@pytest.mark.parametrize(
    ("files", "source"),
    [
        (make_voc_files("a", labels="Annotations/", images="JPEGImages/"), "Annotations"),
        ({"annotations/instances_val.json": make_coco_json("a.jpg"), "val2017/a.jpg": JPEG}, "annotations"),
        ({"labels.json": make_coco_json("a.jpg"), "data/a.jpg": JPEG}, "labels.json"),
    ],
)
def test_images_beside_the_source_are_found(files, source):
    assert read_files(files, source).has_image.tolist() == [True]


def test_image_without_labels_is_kept_only_on_request():
    files = make_voc_files("train/a") | {"val/b.jpg": JPEG}
    assert get_problem_codes(read_files(files)) == ["no-labels"]
    background = read_files(files, background=True)
    assert get_splits(background) == {"train/a.jpg": "train", "val/b.jpg": "val"}
    assert background.has_ground_truth.all()
    unlabeled = read_files(files, unlabeled=True)
    assert get_splits(unlabeled) == {"train/a.jpg": "train", "val/b.jpg": None}
    assert get_column_by_path(unlabeled, "label_source") == {"train/a.jpg": "file", "val/b.jpg": "unlabeled"}
    assert background.problems == unlabeled.problems == ()


def test_directory_without_labels_converts_on_request():
    write_files({"a.jpg": JPEG, "b.png": PNG})
    refusal = run_cli("yolodata", "convert", "data")
    assert refusal.code == 1
    assert "--unlabeled" in refusal.err
    assert run_cli("yolodata", "convert", "data", "--unlabeled", "--background").code == 2
    assert "2 unlabeled" in run_cli("yolodata", "convert", "data", "--unlabeled").out
    assert yolodata.read_manifest("manifest.parquet").is_labeled.tolist() == [False, False]


def test_links_are_followed_and_cycles_end():
    write_files(make_voc_files("a"), "elsewhere")
    write_files(make_voc_files("b"))
    Path("data/link").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../data")
    assert yolodata.convert("data").manifest.paths == ["data/b.jpg", "data/link/a.jpg"]


def test_several_sources_get_distinct_ids():
    manifest = yolodata.convert([write_files(make_voc_files("a"), name) for name in ("one", "two")]).manifest
    assert manifest.ids == ["one/a", "two/a"]


@pytest.mark.parametrize(
    ("lists", "expected", "codes"),
    [
        ({"train": "\ufeffa.jpg\r\n\r\n", "val": "b c\r\n"}, ["train", "val", None], []),
        ({"trainval": "a\nb c", "val": "b c", "test": "d"}, ["train", "val", "test"], []),
        ({"cat_train": "a  1\nb c -1", "cat_test": "d 1"}, ["train", "train", "test"], []),
        ({"train": "a\nb c\nd", "val": "b c\nd", "test": "d"}, ["train", "val", "test"], ["split-overlap"]),
        ({"train": "a\ngone"}, ["train", None, None], ["stale-list"]),
        ({"test": "a\nb c\nd"}, [None, None, None], ["splits-ignored"]),
    ],
)
def test_split_lists(lists, expected, codes):
    files = make_voc_files("a", "b c", "d", labels="Annotations/", images="JPEGImages/")
    manifest = read_files(files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    assert list(get_splits(manifest).values()) == expected
    assert get_problem_codes(manifest) == codes


def test_listed_ids_are_matched_by_their_whole_path():
    files = make_voc_files("one/frames/0", "two/frames/0", labels="Annotations/", images="JPEGImages/")
    lists = {"ImageSets/Main/train.txt": "one/frames/0", "ImageSets/Main/val.txt": "two/frames/0"}
    assert list(get_splits(read_files(files | lists)).values()) == ["train", "val"]


def test_lists_apply_to_their_own_dataset():
    files = make_voc_files("a", labels="one/Annotations/", images="one/JPEGImages/") | make_voc_files("two/a")
    manifest = read_files(files | {"one/ImageSets/Main/val.txt": "a"})
    assert get_splits(manifest) == {"one/JPEGImages/a.jpg": "val", "two/a.jpg": None}


@pytest.mark.parametrize(
    "expected",
    [
        {"test": "test", "train": "train", "valid": "val"},
        {"pets-2019-test-dev": "test", "pets-2019-train": "train", "pets-2019-val": "val"},
        {"toy_car": None, "toy_train": None},
    ],
)
def test_split_directories(expected):
    manifest = read_files(make_voc_files(*(f"{directory}/a" for directory in expected)))
    assert get_splits(manifest) == {f"{directory}/a.jpg": split for directory, split in expected.items()}


def test_error_without_usable_labels_lists_what_was_found():
    result = run_cli("yolodata", "convert", write_files({"a.jpg": JPEG, "a.xml": "<"}))
    assert result.code == 1
    assert "1 xml" in result.err
    assert "a.xml" in result.err
    assert not Path("manifest.parquet").exists()


def test_json_and_strict():
    write_files(make_voc_files("a") | {"b.xml": make_voc_xml(CAT, CAT), "b.jpg": JPEG})
    result = run_cli("yolodata", "convert", "data", "--json")
    assert (result.code, result.json["boxes_read"], result.json["boxes_kept"]) == (0, 3, 2)
    assert [(entry["file"], entry["code"]) for entry in result.json["problems"]] == [("data/b.xml", "repeated-box")]
    assert run_cli("yolodata", "convert", "data", "--strict").code == 1


def test_only_a_manifest_is_overwritten():
    files = make_voc_files("a")
    result = run_cli("yolodata", "convert", write_files(files), "-o", "data/a.xml")
    assert result.code == 1
    assert Path("data/a.xml").read_text() == files["a.xml"]
    assert sorted(path.name for path in Path("data").iterdir()) == ["a.jpg", "a.xml"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_failed_write_leaves_the_previous_manifest(error, monkeypatch):
    yolodata.convert(write_files(make_voc_files("a")))
    expected = Path("manifest.parquet").read_bytes()

    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write_table", raise_error)
    with pytest.raises((KeyboardInterrupt, yolodata.YoloError)):
        yolodata.convert(write_files(make_voc_files("b")))
    assert Path("manifest.parquet").read_bytes() == expected
    assert list(Path().rglob("*.partial")) == []


def test_manifest_moves_with_its_images():
    yolodata.convert(write_files(make_voc_files("a"), "here/data"), "here/manifest.parquet")
    shutil.move("here", "there")
    assert yolodata.read_manifest("there/manifest.parquet").image_file(0).is_file()


def test_workers_start_without_numpy_or_pyarrow():
    code = "import sys, yolodata.ingest.convert; sys.exit(str({'numpy', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == "set()\n"


POLYGON_ENTRY = make_coco_entry(bbox=[], segmentation=[[1, 2, 30, 4, 5, 60]], attributes={"rotation": 5}, score=0.5)
VALID_FILES = {
    "x.xml": make_voc_xml(CAT, CAT, filename="x.jpg"),
    "x.txt": CAT_LINE + "1 0.1 0.2 0.5 0.2 0.5 0.7 0.9\n",
    "labels.json": make_coco_json("x.jpg", entries=[make_coco_entry(iscrowd=1), POLYGON_ENTRY]),
    "data.yaml": "path: .\ntrain: [images]\nval: val.txt\nkpt_shape: [2, 3]\n" + NAMES_YAML,
    "obj.data": "train = images\nnames = obj.names\n",
    "train.txt": "./images/a.jpg\n/other/x.jpg\n",
}
FRAGMENTS = [
    b"",
    b"\0",
    b"\xff",
    b"-",
    b"null",
    b"[]",
    b"{}",
    b'"',
    b"1e999",
    b"9" * 400,
    b"NaN",
    b"\\ud800",
    b"/",
    b"\n",
]
MUTATIONS = st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(FRAGMENTS))


@pytest.mark.parametrize("filename", VALID_FILES)
@given(mutations=st.lists(MUTATIONS, min_size=1, max_size=3))
def test_damaged_file_gives_a_problem_or_a_message(filename, mutations):
    data = VALID_FILES[filename].encode()
    for fraction, length, fragment in mutations:
        start = int(fraction * len(data))
        data = data[:start] + fragment + data[start + length :]
    try:
        manifest = read_files(make_yolo_files("a") | {"x.jpg": JPEG, filename: data})
    except yolodata.YoloError as error:
        assert filename == "data.yaml"
        assert filename in str(error)
    else:
        assert (manifest.boxes.xyxy[:, 2:] > manifest.boxes.xyxy[:, :2]).all()
        assert (manifest.boxes.xyxy[:, 2:] <= manifest.sizes[manifest.boxes.image]).all()
