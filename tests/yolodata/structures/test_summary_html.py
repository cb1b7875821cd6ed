from dataclasses import replace

import numpy as np
from lxml import html

from tests.builders import convert_files, encode_image, make_boxes, make_labels_only_manifest, make_voc_xml
from yolodata.structures.boxes import ANY_CLASS
from yolodata.structures.summary_html import render_summary_html


def parse_summary(manifest):
    page = html.fromstring(render_summary_html(manifest))
    return page, " ".join(page.text_content().split())


def test_summary_has_counts_and_six_embedded_images(sample):
    page, text = parse_summary(sample)
    assert f"20 images, {len(sample.boxes)} boxes, {len(sample.classes)} classes" in text
    assert [source[:23] for source in page.xpath("//img/@src")] == ["data:image/jpeg;base64,"] * 6


def test_boxes_are_positioned_in_percent_and_names_stay_text():
    manifest = convert_files({"a.xml": make_voc_xml(("cat", 10, 20, 50, 60)), "a.jpg": encode_image()})
    boxes = make_boxes([10, 20, 50, 60])
    page, text = parse_summary(replace(manifest, boxes=boxes, classes=("<b>cat</b>",)))
    assert "left:10.00%;top:25.00%;width:40.00%;height:50.00%" in page.xpath("//img/following-sibling::div/@style")[0]
    assert "<b>cat</b>" in text
    assert page.xpath("//b") == []


def test_unreadable_image_is_named():
    manifest = convert_files({"a.xml": make_voc_xml(("cat", 10, 20, 50, 60)), "a.jpg": encode_image()})
    manifest.image_file(0).unlink()
    assert "a.jpg cannot be read" in parse_summary(manifest)[1]


def test_ignore_regions_are_counted_separately_without_image_files():
    boxes = replace(make_boxes([[0, 0, 5, 5]] * 2, label=[0, ANY_CLASS]), crowd=np.array([False, True]))
    page, text = parse_summary(make_labels_only_manifest(boxes))
    assert "1 image, 1 box, 1 class, 1 crowd region" in text
    assert page.xpath("//img") == []
