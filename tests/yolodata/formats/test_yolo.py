"""YOLO text: the layouts of a line, and the writer."""

import math

import pytest

from tests.builders import CAT, get_boxes_by_stem, get_problem_codes
from tests.yolodata.ingest.helpers import CAT_LINE, NAMES_YAML, get_column_by_path, make_yolo_files, read_files
from yolodata.formats.protocol import LabeledBox
from yolodata.formats.yolo import write_yolo

BOX, POLYGON = CAT_LINE.strip(), "0 0.1 0.25 0.5 0.25 0.5 0.75 0.1 0.75"
LINES = {
    "box": (BOX, None),
    "tabs, CRLF and a BOM": ("\ufeff0\t0.3\t0.5\t0.4\t0.5\r\n\r\n", None),
    "UTF-16": (BOX.encode("utf-16"), None),
    "float class": ("0.0 3e-1 .5 .4 .5", None),
    "comment": (f"# cats\n{BOX} # one", None),
    "commas": ("0,0.3,0.5,0.4,0.5", None),
    "commas and spaces": ("0, 0.3, 0.5, 0.4, 0.5", None),
    "decimal commas": ("0 0,3 0,5 0,4 0,5", None),
    "confidence": (f"{BOX} 0.91", 0.91),
    "track id": (f"{BOX} 7", None),
    "first track id": (f"{BOX} 1", None),
    "confidence and track id": (f"{BOX} 0.91 7", 0.91),
    "confidence and first track id": (f"{BOX} 0.91 1", 0.91),
    "polygon": (POLYGON, None),
    "triangle": ("0 0.1 0.25 0.5 0.25 0.5 0.75", None),
    "polygon and confidence": (f"{POLYGON} 0.87", 0.87),
    "polygon and track id": (f"{POLYGON} 12", None),
    "polygon, confidence and track id": (f"{POLYGON} 0.87 12", 0.87),
    "undeclared key points": (f"{BOX} 0.2 0.3 2 0 0 0", None),
}


@pytest.mark.parametrize("layout", LINES)
def test_line_layouts_give_the_same_box(layout):
    text, expected_score = LINES[layout]
    manifest = read_files(make_yolo_files("a", text=text) | {"data.yaml": NAMES_YAML})
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert manifest.boxes.score.tolist() == pytest.approx([expected_score or math.nan], nan_ok=True)
    assert manifest.images["label_source"].to_pylist() == ["predicted" if expected_score else "file"]


def test_triangle_with_a_vertex_on_the_edge_is_not_a_tracked_box():
    manifest = read_files(make_yolo_files("a", text="0 0.1 0.25 0.5 0.25 0.5 1"))
    assert get_boxes_by_stem(manifest) == {"a": [("0", 10, 20, 50, 80)]}


def test_declared_key_points_are_skipped_and_their_confidence_is_read():
    files = make_yolo_files("a", text=f"{BOX} 0.9 0.9 0.8 0.8 0.6") | {"data.yaml": NAMES_YAML + "kpt_shape: [2, 2]"}
    manifest = read_files(files)
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert manifest.boxes.score.tolist() == pytest.approx([0.6])


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("5 .5 .5 .1 .1", "no-name"),
        ("-1 .5 .5 .1 .1", "no-name"),
        ("0 .5 .5 .1", "not-a-number"),
        ("0 nan .5 .1 .1", "not-a-number"),
        ("0 .5 .5 inf .1", "not-a-number"),
        ("cat .5 .5 .1 .1", "not-a-number"),
    ],
)
def test_invalid_line_is_dropped_alone(line, code):
    manifest = read_files(make_yolo_files("a", text=CAT_LINE + line) | {"data.yaml": NAMES_YAML})
    assert get_boxes_by_stem(manifest) == {"a": [CAT]}
    assert get_problem_codes(manifest) == [code]


def test_predicted_labels_get_no_held_out_split():
    files = make_yolo_files("train/a", "val/b") | make_yolo_files("val/c", text=f"{BOX} 0.5")
    manifest = read_files(files)
    assert list(get_column_by_path(manifest, "split").values()) == ["train", "val", None]
    assert get_problem_codes(manifest) == ["predicted-split"]


def test_writer_appends_scores_and_omits_crowd_boxes():
    boxes = [LabeledBox(*CAT, score=1.0), LabeledBox(*CAT, crowd=True), LabeledBox(None, *CAT[1:], crowd=True)]
    assert write_yolo((100, 80), boxes, {"cat": 3}) == b"3 0.30000000 0.50000000 0.40000000 0.50000000 1.000000\n"
