"""COCO JSON: the reader, the writer, and the ids that they preserve."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

import yolodata
from tests.builders import CAT, encode_image, get_boxes_by_stem, get_problem_codes, write_files
from tests.yolodata.ingest.helpers import JPEG, make_coco_entry, make_coco_json, read_files
from yolodata.formats.coco import CocoFormat
from yolodata.formats.coco_ids import get_coco_ids
from yolodata.formats.protocol import ExportDataset, ExportImage, LabeledBox

CLEAN = make_coco_json("a.jpg")


def read_entries(*entries, **fields):
    return read_files({"a.jpg": JPEG, "labels.json": make_coco_json("a.jpg", entries=entries, **fields)})


EQUIVALENT_FILES = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "indented": json.dumps(json.loads(CLEAN), indent=4).replace("\n", "\r\n"),
    "ids as strings": make_coco_json("a.jpg", entries=[make_coco_entry("1", "1")]),
    "ids as floats": make_coco_json("a.jpg", entries=[make_coco_entry(1.0, 1.0)]),
    "numbers as strings": make_coco_json("a.jpg", entries=[make_coco_entry(bbox=["10", "20", "40", "40,0"])]),
    "NaN in another field": make_coco_json("a.jpg", entries=[make_coco_entry(area=math.nan)]),
    "lone surrogate": make_coco_json("a.jpg", categories=[{"id": 1, "name": "cat", "supercategory": "\ud800"}]),
    "annotations as an object": make_coco_json("a.jpg", entries={"7": make_coco_entry()}),
    "repeated image entry": make_coco_json("a.jpg", "a.jpg", image_ids=[1, 1], entries=[make_coco_entry()]),
    "Windows path": make_coco_json("C:\\photos\\a.jpg"),
    "score of 1": make_coco_json("a.jpg", entries=[make_coco_entry(score=1.0)]),
    "no rotation": make_coco_json("a.jpg", entries=[make_coco_entry(attributes={"rotation": 0.0})]),
    "long preamble": json.dumps({"info": {"description": "x" * 100_000}} | json.loads(CLEAN)),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_row(variant):
    manifest = read_files({"a.jpg": JPEG, "labels.json": EQUIVALENT_FILES[variant]})
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert manifest.has_ground_truth.all()
    assert manifest.problems == ()


def test_invalid_entries_are_dropped_alone():
    entries = [
        make_coco_entry(bbox=[5, 5, 0, 0]),
        make_coco_entry(1, 9),
        make_coco_entry(2),
        make_coco_entry(bbox=None),
    ]
    manifest = read_entries(make_coco_entry(), *entries, make_coco_entry(bbox=[math.nan, 1, 2, 3]), "text")
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert get_problem_codes(manifest) == ["no-area", "no-name", "no-size", "not-a-number"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"bbox": [], "segmentation": [[10, 20, 30, 25, 20, 30], [50, 60, 40, 50, 45, 55]]}, CAT),
        ({"bbox": [0, 0, 0, 0], "segmentation": [10, 20, 50, 25, 30, 60]}, CAT),
        ({"bbox": [20, 35, 60, 10], "attributes": {"rotation": 90}}, ("cat", 45, 10, 55, 70)),
    ],
)
def test_other_shapes_become_their_enclosing_box(fields, expected):
    manifest = read_entries(make_coco_entry(**fields))
    assert get_boxes_by_stem(manifest) == {"a": [expected]}
    assert get_problem_codes(manifest) == ["enclosed"]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (CLEAN[:-9], "bad-syntax"),
        ("", "bad-syntax"),
        ('{"name": "package"}', "other-format"),
        (CLEAN.replace('"cat"', '"汽车"').encode("gbk"), "bad-encoding"),
        (CLEAN.replace("100", "[" * 200_000 + "]" * 200_000), "too-large"),
    ],
    ids=["truncated", "empty", "other JSON", "GBK", "nested"],
)
def test_unusable_file_is_reported(content, code):
    manifest = read_files({"a.jpg": JPEG, "good.json": CLEAN, "bad.json": content})
    assert [(problem.file, problem.code) for problem in manifest.problems] == [("data/bad.json", code)]


def test_id_of_two_files_loses_those_two_and_never_makes_them_background():
    entries = [make_coco_entry(1), make_coco_entry(2)]
    document = make_coco_json("a.jpg", "b.jpg", "c.jpg", image_ids=[1, 2, 2], entries=entries)
    manifest = read_files({"labels.json": document} | {f"{stem}.jpg": JPEG for stem in "abc"}, background=True)
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert [(problem.code, problem.dropped) for problem in manifest.problems] == [
        ("ambiguous-id", 1),
        ("ambiguous-id", 0),
    ]


@pytest.mark.parametrize("root_name", ["pets", "cat"])
def test_root_category_without_boxes_is_not_a_class(root_name):
    categories = [{"id": 0, "name": root_name, "supercategory": "none"}]
    categories += [{"id": index, "name": name, "supercategory": root_name} for index, name in ((1, "cat"), (2, "dog"))]
    manifest = read_entries(make_coco_entry(), categories=categories)
    assert manifest.classes == ("cat", "dog")
    assert get_coco_ids(manifest).category_ids == {"cat": 1, "dog": 2}


@pytest.mark.parametrize("task", ["image_info", "stuff", "captions", "panoptic", "person_keypoints"])
def test_other_tasks_beside_instances_are_skipped(task):
    other = make_coco_json("a.jpg", entries=[make_coco_entry(1, 2)])
    manifest = read_files({"a.jpg": JPEG, "instances_x.json": CLEAN, f"{task}_x.json": other})
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert manifest.problems == ()


def test_key_point_file_alone_is_read():
    assert get_boxes_by_stem(read_files({"a.jpg": JPEG, "person_keypoints_x.json": CLEAN})) == {"a": [CAT]}


def test_image_list_without_annotations_is_unlabeled_and_not_background():
    listing = json.dumps({"images": [{"id": 1, "file_name": "b.jpg"}], "categories": [{"id": 1, "name": "cat"}]})
    files = {"a.jpg": JPEG, "b.jpg": JPEG, "labels.json": CLEAN, "test-dev.json": listing}
    assert read_files(files).paths == ["data/a.jpg"]
    assert read_files(files, unlabeled=True).is_labeled.tolist() == [True, False]


def test_boxes_that_fit_only_the_other_exif_frame_overrule_the_declared_size():
    document = make_coco_json("a.jpg", entries=[make_coco_entry(bbox=[10, 60, 40, 35])])
    manifest = read_files({"a.jpg": encode_image(orientation=6), "labels.json": document})
    assert get_boxes_by_stem(manifest) == {"a": [("cat", 10, 60, 50, 95)]}
    assert get_problem_codes(manifest) == ["exif-ambiguous"]


def test_reader_agrees_with_pycocotools():
    rng = np.random.default_rng(0)
    image_ids = rng.permutation(1000)[:20].tolist()
    entries = [
        make_coco_entry(
            image_ids[rng.integers(20)],
            int(rng.integers(1, 3)),
            id=index,
            bbox=rng.uniform(1, 40, 4).round(2).tolist(),
            iscrowd=int(rng.random() < 0.1),
        )
        for index in range(5000)
    ]
    filenames = [f"{image_id}.jpg" for image_id in image_ids]
    manifest = read_files({"labels.json": make_coco_json(*filenames, image_ids=image_ids, entries=entries)})
    oracle, ids = COCO("data/labels.json"), get_coco_ids(manifest)
    assert ids.image_ids == oracle.getImgIds()
    for row, image_id in enumerate(ids.image_ids):
        expected, rows = oracle.imgToAnns[image_id], manifest.get_box_slice(row)
        xyxy = manifest.boxes.xyxy[rows]
        assert np.allclose(
            np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]), [e["bbox"] for e in expected], atol=1e-4
        )
        assert manifest.boxes.crowd[rows].tolist() == [bool(entry["iscrowd"]) for entry in expected]
        assert (manifest.boxes.label[rows] + 1).tolist() == [entry["category_id"] for entry in expected]
    assert not manifest.boxes.difficult.any()


def test_writer_round_trips_crowd_boxes_ignore_regions_and_predictions():
    boxes = [
        LabeledBox(*CAT, True),
        LabeledBox("dog", 1, 2, 30, 40, crowd=True),
        LabeledBox(None, 5, 5, 9, 9, crowd=True),
    ]
    images = [
        ExportImage("a.jpg", (100, 80), boxes, image_id=7),
        ExportImage("b.jpg", (100, 80), [LabeledBox(*CAT, score=0.25)], image_id="b", label_source="predicted"),
        ExportImage("c.jpg", (100, 80), [], image_id=9, label_source="predicted"),
        ExportImage("d.jpg", (100, 80), [], image_id=10, label_source="unlabeled"),
    ]
    files = dict(CocoFormat().write(ExportDataset(images, ["cat", "dog"], {"cat": 17, "dog": 18})))
    manifest = read_files(files)
    assert manifest.boxes.label.tolist() == [0, 1, -1, 0]
    assert manifest.boxes.crowd.tolist() == [False, True, True, False]
    assert manifest.boxes.difficult.tolist() == [True, False, False, False]
    assert manifest.boxes.score[3] == 0.25
    assert manifest.has_ground_truth.tolist() == [True, False, False]
    assert get_coco_ids(manifest) == ([7, "b", 9], {"cat": 17, "dog": 18})
    oracle = COCO(Path("data", *files))
    assert [entry["category_id"] for entry in oracle.loadAnns(oracle.getAnnIds(iscrowd=True))] == [18, 17, 18]


def test_ids_survive_the_manifest_file_and_stay_unique_within_a_split():
    files = {
        "train/labels.json": make_coco_json("a.jpg", image_ids=[40]),
        "train/more.json": make_coco_json("b.jpg", image_ids=[40]),
        "val/labels.json": make_coco_json("c.jpg", image_ids=[40], categories=[{"id": 1, "name": "bird"}]),
    }
    yolodata.convert(write_files(files))
    assert get_coco_ids(yolodata.read_manifest("manifest.parquet")) == ([40, 41, 40], {"cat": 1, "dog": 2, "bird": 3})
