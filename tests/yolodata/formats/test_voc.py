"""Pascal VOC XML: equivalent spellings, faults and their repairs, and the writer."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from PIL import Image, ImageOps

from tests.builders import (
    CAT,
    encode_image,
    get_boxes_by_stem,
    get_problem_codes,
    make_voc_files,
    make_voc_xml,
)
from tests.yolodata.ingest.helpers import JPEG, get_column_by_path, make_yolo_files, read_files
from yolodata.formats.protocol import LabeledBox
from yolodata.formats.voc import write_voc

CLEAN = make_voc_xml(CAT)
CHINESE = make_voc_xml(("汽车", *CAT[1:]))


def make_declaration(encoding):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n'


def read_beside_valid_file(xml, image=None, **options):
    manifest = read_files(make_voc_files("clean") | {"x.xml": xml, "x.jpg": image or encode_image()}, **options)
    boxes_by_stem = get_boxes_by_stem(manifest)
    assert boxes_by_stem["clean"] == [CAT]
    return boxes_by_stem.get("x"), get_problem_codes(manifest)


EQUIVALENT_FILES = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank line before the declaration": "\n" + make_declaration("utf-8") + CLEAN,
    "upper case": CLEAN.upper().replace("CAT", "cat"),
    "namespace": CLEAN.replace("<annotation>", '<annotation xmlns="urn:voc">'),
    "padding": make_voc_xml(("\n cat\u00a0", " 10 ", "\n20\n", "\t50", 60)),
    "number spellings": make_voc_xml(("cat", "10.0", "2e1", "+50", "60,00")),
    "comment and cdata": make_voc_xml(("<![CDATA[cat]]>", "1<!-- no -->0", 20, 50, 60)),
    "part": make_voc_xml((*CAT, "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>")),
    "no size": make_voc_xml(CAT, size=None),
    "zero size": make_voc_xml(CAT, size=(0, 0)),
    "size off by one": make_voc_xml(CAT, size=(101, 79)),
    "official": make_voc_xml(("cat", 11, 21, 50, 60), source="The VOC2007 Database"),
    "roboflow": make_voc_xml(("cat", 11, 21, 51, 61), source="roboflow.ai"),
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_box(form):
    assert read_beside_valid_file(EQUIVALENT_FILES[form]) == ([CAT], [])


FAULTS = {
    "empty": ("", None, ["bad-syntax"]),
    "nul": ("\0" * 99, None, ["bad-syntax"]),
    "truncated": (CLEAN[:150], None, ["bad-syntax"]),
    "undeclared gbk": (CHINESE.encode("gbk"), None, ["bad-encoding"]),
    "dlib": ("<dataset><images/></dataset>", None, ["other-format"]),
    "labelme": (
        "<annotation><object><name>cat</name><polygon/></object></annotation>",
        None,
        ["all-boxes-dropped", "other-format"],
    ),
    "too deep": ("<annotation>" + "<a>" * 300 + "</a>" * 300 + "</annotation>", None, ["too-large"]),
    "background": (make_voc_xml(), [], []),
    "past the edge": (make_voc_xml(("cat", -5, 20, 120, 60)), [("cat", 0, 20, 100, 60)], ["clipped"]),
    "swapped": (make_voc_xml(("cat", 50, 60, 10, 20)), [CAT], ["swapped-corners"]),
    "no area": (make_voc_xml(CAT, ("cat", 5, 5, 5, 9)), [CAT], ["no-area"]),
    "outside": (make_voc_xml(CAT, ("cat", 200, 5, 300, 9)), [CAT], ["outside-image"]),
    "nan": (make_voc_xml(CAT, ("cat", "nan", 5, 8, 9)), [CAT], ["not-a-number"]),
    "thousands or decimals": (make_voc_xml(CAT, ("cat", 1, 5, "1,024", 9)), [CAT], ["not-a-number"]),
    "no name": (make_voc_xml(CAT, ("", 1, 5, 8, 9)), [CAT], ["no-name"]),
    "repeat": (make_voc_xml(CAT, CAT), [CAT], ["repeated-box"]),
    "every box lost": (make_voc_xml(("cat", 5, 5, 5, 5)), None, ["all-boxes-dropped", "no-area"]),
    "labeled before a resize": (make_voc_xml(("cat", 20, 40, 100, 120), size=(200, 160)), [CAT], ["size-mismatch"]),
    "size from a template": (make_voc_xml(CAT, size=(500, 120)), [CAT], ["size-mismatch"]),
    "fractions": (make_voc_xml(("cat", 0.1, 0.25, 0.5, 0.75)), [CAT], ["fractions"]),
    "copied signature": (make_voc_xml(("cat", 0, 2, 5, 6), source="The VOC2007 Database"), [("cat", 0, 2, 5, 6)], []),
    "robndbox": (
        "<annotation><object><name>cat</name><robndbox><cx>30</cx><cy>40</cy><w>20</w><h>40</h>"
        "<angle>1.5707963</angle></robndbox></object></annotation>",
        [("cat", 10, 30, 50, 50)],
        ["enclosed"],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_repaired_or_dropped_and_named(fault):
    xml, *expected = FAULTS[fault]
    assert read_beside_valid_file(xml) == tuple(expected)


def test_encoding_from_the_declaration_or_the_option():
    assert read_beside_valid_file((make_declaration("GBK") + CHINESE).encode("gbk"))[0][0][0] == "汽车"
    also_utf8 = make_voc_xml(("猫", *CAT[1:])).encode("gbk")
    mixed = {"a.xml": CHINESE.encode("gbk"), "b.xml": CHINESE.encode(), "c.xml": also_utf8}
    assert read_files(mixed, encoding="gbk").classes == ("cat", "汽车", "猫")


@pytest.mark.parametrize(("tag", "flag"), [("1", True), (" True ", True), ("0", False), ("Unspecified", False)])
def test_difficult(tag, flag):
    manifest = read_files({"x.xml": make_voc_xml((*CAT, f"<Difficult>{tag}</Difficult>"))})
    assert manifest.boxes.difficult.tolist() == [flag]


def test_entities_read_no_file_and_cannot_expand_without_limit():
    Path("secret.txt").write_text("secret")
    external = f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "{Path("secret.txt").resolve().as_uri()}">]>'
    assert read_beside_valid_file(external + make_voc_xml(("&e;", *CAT[1:]))) == (None, ["bad-syntax"])
    nested_entities = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    assert read_beside_valid_file(f"<!DOCTYPE annotation [{nested_entities}]>" + make_voc_xml(("&e10;", *CAT[1:]))) == (
        None,
        ["too-large"],
    )


@pytest.mark.filterwarnings("ignore:Image size")
def test_limits_refuse_the_one_file():
    assert read_beside_valid_file(CLEAN + " " * 33 * 2**20) == (None, ["too-large"])
    assert read_beside_valid_file(CLEAN, b"P5 30000 30000 255 ") == (None, ["too-large"])
    assert read_beside_valid_file(CLEAN, b"not an image") == (None, ["unreadable-image"])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_stored_frame_boxes_rotate_as_pillow_rotates_the_image(orientation):
    stored = Image.new("L", (100, 80))
    stored.paste(255, CAT[1:])
    data = encode_image(stored, "PNG", orientation)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).getbbox()
    assert read_beside_valid_file(CLEAN, data, exif="auto" if orientation > 4 else "stored")[0] == [("cat", *expected)]


def test_oriented_frame_boxes_are_unchanged():
    assert read_beside_valid_file(make_voc_xml(CAT, size=(80, 100)), encode_image(orientation=6)) == ([CAT], [])
    assert read_beside_valid_file(CLEAN, encode_image(orientation=0)) == ([CAT], [])


def test_undecidable_rotation_follows_the_majority():
    files = {"a.xml": CLEAN, "b.xml": make_voc_xml(CAT, size=None), "a.jpg": encode_image(orientation=6)}
    manifest = read_files(files | {"b.jpg": files["a.jpg"]})
    assert get_boxes_by_stem(manifest)["a"] == get_boxes_by_stem(manifest)["b"] != [CAT]
    assert "exif-ambiguous" in get_problem_codes(manifest)


def test_class_spellings():
    names = ["cat", "cat", "Cat", "K", "k", "0028", "None", "e\u0301te\u0301", "\u00e9t\u00e9"]
    files = {f"{index}.xml": make_voc_xml((name, *CAT[1:])) for index, name in enumerate(names)}
    assert read_files(files).classes == ("0028", "K", "None", "cat", "k", "\u00e9t\u00e9")
    assert "Cat" in read_files(files, keep_case=True).classes
    subset = read_files(files, classes=["k", "cat"])
    assert (subset.classes, len(subset.boxes)) == (("k", "cat"), 4)


coordinate = st.integers(-50, 150) | st.floats() | st.sampled_from(["", "x", "1,5", "1e400"])
any_object = st.tuples(st.sampled_from(["cat", "Cat", "dog", ""]), coordinate, coordinate, coordinate, coordinate)
any_file = st.tuples(st.lists(any_object, max_size=6), st.sampled_from([None, (100, 80), (80, 100), (7, 900)]),
                     st.sampled_from([None, 1, 3, 6]))  # fmt: skip


@given(st.lists(any_file, max_size=4))
def test_every_box_is_kept_or_dropped_and_kept_ones_are_inside(file_specs):
    shutil.rmtree("data", ignore_errors=True)
    files = make_voc_files("clean")
    for index, (objects, size, orientation) in enumerate(file_specs):
        files[f"{index}.xml"] = make_voc_xml(*objects, size=size)
        if orientation:
            files[f"{index}.jpg"] = encode_image(orientation=orientation)
    manifest = read_files(files)
    num_boxes = 1 + sum(len(objects) for objects, _, _ in file_specs)
    assert num_boxes == len(manifest.boxes) + sum(problem.dropped for problem in manifest.problems)
    low, high = np.split(manifest.boxes.xyxy, 2, axis=1)
    assert ((low >= 0) & (low < high) & (high <= manifest.sizes[manifest.boxes.image])).all()


def write_and_read(boxes, **options):
    return read_files({"a.xml": write_voc("a.jpg", (100, 80), boxes, **options), "a.jpg": JPEG})


def test_writer_rounds_to_integers_and_keeps_thin_boxes():
    boxes = [LabeledBox("cat", 9.6, 20.4, 50.2, 59.9), LabeledBox("cat", 99.7, 3.1, 100, 3.3)]
    root = etree.fromstring(write_voc("a.jpg", (100, 80), boxes))
    assert [int(text) for text in root.xpath("object/bndbox/*/text()")] == [10, 20, 50, 60, 99, 3, 100, 4]
    assert get_boxes_by_stem(write_and_read(boxes, keep_decimals=True))["a"] == [box[:5] for box in boxes]


def test_only_decimal_pixel_coordinates_in_the_source_are_subpixel():
    files = make_voc_files("integer", "decimal", "scaled") | make_yolo_files("normalized", text="0 .333 .5 .21 .5")
    files |= {"decimal.xml": make_voc_xml(("cat", 1.5, 2, 30, 40)), "scaled.xml": make_voc_xml(CAT, size=(300, 240))}
    subpixel = get_column_by_path(read_files(files), "subpixel")
    assert [path for path, is_subpixel in subpixel.items() if is_subpixel] == ["decimal.jpg"]


def test_crowd_boxes_and_ignore_regions_round_trip():
    manifest = write_and_read([LabeledBox(*CAT, crowd=True), LabeledBox(None, 1, 2, 30, 40, crowd=True)])
    assert sorted(manifest.boxes.label.tolist()) == [-1, 0]
    assert manifest.boxes.crowd.all()
    assert etree.parse("data/a.xml").xpath("//object/difficult/text()") == ["1"]


@pytest.mark.parametrize("scores", [[], [0.25]])
def test_predictions_stay_marked_until_a_labeling_tool_saves_them(scores):
    manifest = write_and_read([LabeledBox(*CAT, score=score) for score in scores], is_predicted=True)
    assert manifest.images["label_source"].to_pylist() == ["predicted"]
    assert manifest.boxes.score.tolist() == scores
    verified = Path("data/a.xml").read_text().replace("<annotation>", '<annotation verified="yes">')
    for saved in (make_voc_xml(*[CAT] * len(scores)), verified):
        manifest = read_files({"a.xml": saved})
        assert manifest.images["label_source"].to_pylist() == ["file"]
        assert np.isnan(manifest.boxes.score).all()
