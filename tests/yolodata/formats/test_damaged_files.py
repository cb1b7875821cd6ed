"""Every reader gets damaged versions of valid files, and answers with problem codes."""

import json
import random
import re
from pathlib import Path

import pytest

import yolodata
from tests.builders import encode_image, make_voc_xml, write_files
from tests.yolodata.formats import samples
from tests.yolodata.formats.samples import CAT, DOG, SAMPLES
from yolodata.core.errors import FileError
from yolodata.core.problems import PROBLEM_TYPES
from yolodata.formats import shapes
from yolodata.formats.protocol import ReadContext
from yolodata.formats.registry import FORMATS

COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],
    "annotations": [
        {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], "attributes": {"rotation": 30}},
        {"id": 2, "image_id": 1, "category_id": 1, "segmentation": [[10, 20, 50, 25, 30, 60]], "iscrowd": 1},
    ],
    "categories": [{"id": 1, "name": "cat", "supercategory": "pet"}],
}
VIA_SHAPES = (
    {"name": "polygon", "all_points_x": [10, 50, 30], "all_points_y": [20, 25, 60]},
    {"name": "ellipse", "cx": 50, "cy": 40, "rx": 9, "ry": 5, "theta": 1},
)
VALID_FILES = {name: next(iter(files.items())) for name, files in SAMPLES.items()} | {
    "voc": ("a.xml", make_voc_xml(CAT, DOG)),
    "coco": ("l.json", json.dumps(COCO)),
    "yolo": ("a.txt", "0 0.3 0.5 0.4 0.5\n1 0.1 0.25 0.5 0.25 0.5 0.75 0.87\n"),
    "visdrone": ("a.txt", "10,20,40,40,1,4,1,0\n60,8,30,32,0,0,0,0\n"),
    "cvat-shapes": (
        "l.xml",
        samples.make_cvat(
            '<polygon label="a" points="1,2;50,25;30,60"/>',
            '<ellipse label="a" cx="30" cy="40" rx="9" ry="5" rotation="4"/>',
        ),
    ),
    "label-studio-rotated": (
        "l.json",
        json.dumps([samples.make_label_studio_task(samples.make_label_studio_box(*CAT, 9))]),
    ),
    "via-shapes": ("l.json", json.dumps(samples.make_via(*({"shape_attributes": shape} for shape in VIA_SHAPES)))),
}
TOKEN = re.compile(rb'"[^"\n]*"|[\w.]+')
TOKENS = [
    b"",
    b"-1",
    b"0",
    b"1e308",
    b"1e999",
    b"NaN",
    b"9" * 5000,
    b"null",
    b"[]",
    b'""',
    b"\xff",
    b"\0",
    b"\xc2\xb2",
    b"\n",
]
JSON_VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    10**400,
    float("nan"),
    "",
    "x",
    "\ud800",
    "../\0",
    [],
    [[]],
    [1],
    {},
    {"a": {}},
]


def damage_json(value, rng):
    """Replace or delete one value at a random depth."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = damage_json(value[key], rng)
    return value


def damage_file(path, text, rng):
    if path.endswith(".json") and rng.random() < 0.7:
        return json.dumps(damage_json(json.loads(text), rng)).encode()
    data = text.encode()
    start, end = rng.choice([match.span() for match in TOKEN.finditer(data)])
    replacement = rng.choice(TOKENS)
    return rng.choice([
        data[:start] + replacement + data[end:],
        data[:start] + b'"%b"' % replacement + data[end:],
        data[:start] + rng.randbytes(2) + data[start:],
        data[:start] + data[rng.randrange(start, len(data)) :],
        data[:end],
    ])  # fmt: skip


def detect_format(path, data):
    return next(entry for entry in FORMATS if path.endswith(entry.suffixes) and entry.detect(data, Path(path).name))


def test_every_format_has_a_valid_file():
    assert {detect_format(path, text.encode()) for path, text in VALID_FILES.values()} == set(FORMATS)


@pytest.mark.parametrize("name", VALID_FILES)
def test_reader_reports_damage_with_problem_codes(name):
    path, text = VALID_FILES[name]
    label_format, rng, codes = detect_format(path, text.encode()), random.Random(name), set()
    for _ in range(400):
        data = damage_file(path, text, rng)
        for other_format in FORMATS:
            other_format.detect(data, path)
        try:
            label_file = label_format.read(data, path, ReadContext())
            notes = [note for annotation in label_file.annotations for note in annotation.notes]
            codes |= {code for code, _, _ in (*notes, *label_file.notes)}
        except FileError as error:
            codes.add(error.code)
    assert "not-a-number" in codes
    assert codes <= PROBLEM_TYPES.keys()


@pytest.mark.parametrize("name", VALID_FILES)
def test_damaged_files_do_not_stop_a_conversion(name):
    (path, text), rng = VALID_FILES[name], random.Random(name)
    contents = [text, *(damage_file(path, text, rng) for _ in range(40))]
    for index, content in enumerate(contents):
        write_files({path: content, "images/a.jpg": encode_image()}, f"data/{index}")
    result = yolodata.convert("data")
    boxes = result.manifest.boxes
    assert "data/0/images/a.jpg" in result.manifest.paths
    assert result.boxes_read == result.boxes_kept + result.boxes_dropped
    assert (boxes.xyxy[:, :2] >= 0).all()
    assert (boxes.xyxy[:, 2:] > boxes.xyxy[:, :2]).all()
    assert (boxes.xyxy[:, 2:] <= result.manifest.sizes[boxes.image]).all()


@pytest.mark.parametrize("depth", [300, 200_000])
@pytest.mark.parametrize("name", ["cvat", "labelme", "label-studio", "via", "createml"])
def test_deep_nesting_is_refused(name, depth):
    path, text = VALID_FILES[name]
    nested = b"<a>" * depth + b"</a>" * depth if path.endswith(".xml") else b"[" * depth + b"]" * depth
    with pytest.raises(FileError, match="nests over") as caught:
        detect_format(path, text.encode()).read(nested, path, ReadContext())
    assert caught.value.code == "too-large"


@pytest.mark.parametrize("name", ["cvat", "label-studio", "via", "via-csv", "createml", "csv"])
def test_oversized_document_is_refused(name, monkeypatch):
    monkeypatch.setattr(shapes, "MAX_DOCUMENT_BYTES", 50)
    path, text = VALID_FILES[name]
    with pytest.raises(FileError, match="over the limit"):
        detect_format(path, text.encode()).read(text.encode(), path, ReadContext())
