"""CVAT for images 1.1: one XML file with an <image> element per image, and shapes in pixels."""

import math
from functools import partial

from lxml import etree

from yolodata.core.errors import FileError
from yolodata.formats.annotation import (
    Annotation,
    Corners,
    clean_name,
    enclose_points,
    enclose_rotated_box,
    parse_number,
    parse_score,
    parse_size,
)
from yolodata.formats.protocol import (
    ExportDataset,
    ExportImage,
    LabelFile,
    LabelFormat,
    OutputFiles,
    ReadContext,
)
from yolodata.formats.shapes import (
    FLAG_NAMES,
    IGNORE_LABEL,
    add_shape,
    build_shape_error,
    check_document_size,
    enclose_ellipse,
    enclose_polygon,
    format_number,
    parse_flags,
    parse_numbers,
)
from yolodata.formats.xml_document import get_root_tag, parse_xml, to_xml_text

_CORNER_ATTRIBUTES = ("xtl", "ytl", "xbr", "ybr")
_CUBOID_VERTICES = [corner + face for face in "12" for corner in ("tl", "bl", "tr", "br")]
_TAGS_WITHOUT_AREA = ("points", "polyline", "skeleton")
_SOURCE_ATTRIBUTE = "label_source"
"""Marks predicted and unlabeled images. CVAT does not export it, so labels saved from CVAT are a person's."""


class CvatFormat(LabelFormat):
    name = "cvat"
    title = "CVAT for images XML"
    suffixes = (".xml",)
    is_per_image = False
    image_directory = "images/{split}"

    def detect(self, head: bytes, filename: str) -> bool:
        return get_root_tag(head) == "annotations" and (b"<image " in head or b"<meta>" in head)

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        check_document_size(data, file)
        root = parse_xml(data, file, context.encoding)
        if root.find("track") is not None:
            raise FileError(file, "other-format", "it is CVAT for video; export the task as CVAT for images")
        if root.tag != "annotations":
            raise FileError(file, "other-format", "its root is not CVAT's <annotations>")
        annotations, notes = [], []
        for element in root.iterfind("image"):
            if element.get("name"):
                annotations.append(_read_image(element))
            else:
                notes.append(("bad-syntax", f"the <image> on line {element.sourceline} has no name", len(element)))
        return LabelFile(annotations, _read_classes(root), notes)

    def write(self, dataset: ExportDataset) -> OutputFiles:
        elements, subsets, has_ignore_region = [], set(), False
        for frame_index, image in enumerate(dataset.images):
            elements.append(_serialize_element(_build_image_element(image, frame_index)))
            subsets.add(image.split)
            has_ignore_region |= any(box.name is None for box in image.boxes)
        labels = [*dataset.classes, IGNORE_LABEL] if has_ignore_region else list(dataset.classes)
        header = b'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        meta = _serialize_element(_build_meta_element(labels, sorted(subsets)))
        yield "annotations.xml", b"".join([header, meta, *elements, b"</annotations>\n"])


def _read_classes(root: etree._Element) -> list[str]:
    """Return the declared labels that a box can have: not those of tags, points, lines or skeleton nodes."""
    names = [
        clean_name(label.findtext("name"))
        for label in root.iterfind("meta/*/labels/label")
        if label.findtext("type") not in ("tag", *_TAGS_WITHOUT_AREA) and not label.findtext("parent")
    ]
    return [name for name in dict.fromkeys(names) if name not in ("", IGNORE_LABEL)]


def _read_image(element: etree._Element) -> Annotation:
    filename, subset = element.get("name", "").replace("\\", "/"), element.get("subset", "")
    annotation = Annotation(size=parse_size(element.get("width"), element.get("height")), filename=filename)
    if element.get(_SOURCE_ATTRIBUTE) in ("predicted", "unlabeled"):
        annotation.label_source = element.get(_SOURCE_ATTRIBUTE, "")
    for shape in element:
        if shape.tag == "tag":  # A label of the whole image.
            continue
        flags = parse_flags({attribute.get("name", ""): attribute.text for attribute in shape}) if len(shape) else ()
        score = parse_score(shape.get("score")) if annotation.label_source == "predicted" else None
        add_shape(annotation, clean_name(shape.get("label")), partial(_parse_shape, shape), flags, score)
    if annotation.label_source == "unlabeled" and annotation.objects:
        annotation.label_source = "file"
    if subset:  # A project's images are in images/SUBSET, and their names can repeat across subsets.
        annotation.split, annotation.filename, annotation.fallback_filename = subset, f"{subset}/{filename}", filename
    return annotation


def _parse_shape(shape: etree._Element) -> tuple[Corners, str | None]:
    attributes = dict(shape.items())
    radians = math.radians(parse_number(attributes.get("rotation", 0)) % 360)
    match tag := str(shape.tag):
        case "box":
            x1, y1, x2, y2 = parse_numbers(attributes, *_CORNER_ATTRIBUTES)
            if not radians:
                return (x1, y1, x2, y2), None
            return enclose_rotated_box((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, radians), "rotated box"
        case "polygon":
            return enclose_polygon(point.split(",") for point in attributes.get("points", "").split(";")), tag
        case "ellipse":
            center_x, center_y, radius_x, radius_y = parse_numbers(attributes, "cx", "cy", "rx", "ry")
            return enclose_ellipse(center_x, center_y, radius_x, radius_y, radians), tag
        case "mask":
            left, top, width, height = parse_numbers(attributes, "left", "top", "width", "height")
            return (left, top, left + width, top + height), tag
        case "cuboid":
            xs, ys = (parse_numbers(attributes, *(axis + vertex for vertex in _CUBOID_VERTICES)) for axis in "xy")
            return enclose_points(xs, ys), tag
    raise build_shape_error(tag, has_area=tag not in _TAGS_WITHOUT_AREA)


def _serialize_element(element: etree._Element) -> bytes:
    return etree.tostring(element, encoding="utf-8", pretty_print=True)


def _build_meta_element(labels: list[str], subsets: list[str]) -> etree._Element:
    """Declare every label with a checkbox per flag. CVAT discards the attributes that a label does not declare."""
    meta = etree.Element("meta")
    project = etree.SubElement(meta, "project")
    _add_text_elements(project, name="yolodata", subsets="\n".join(subsets))
    labels_element = etree.SubElement(project, "labels")
    for name in labels:
        label = etree.SubElement(labels_element, "label")
        _add_text_elements(label, name=name, type="rectangle")
        attributes = etree.SubElement(label, "attributes")
        for flag in FLAG_NAMES:
            checkbox = {"mutable": "False", "input_type": "checkbox", "default_value": "false", "values": "false"}
            _add_text_elements(etree.SubElement(attributes, "attribute"), name=flag, **checkbox)
    return meta


def _build_image_element(image: ExportImage, frame_index: int) -> etree._Element:
    width, height = map(str, image.size)
    element = etree.Element(
        "image", id=str(frame_index), name=to_xml_text(image.filename), subset=image.split, width=width, height=height
    )
    if image.label_source in ("predicted", "unlabeled"):
        element.set(_SOURCE_ATTRIBUTE, image.label_source)
    source = "auto" if image.label_source == "predicted" else "manual"
    for box in image.boxes:
        corners = dict(zip(_CORNER_ATTRIBUTES, map(format_number, (box.x1, box.y1, box.x2, box.y2)), strict=True))
        label = to_xml_text(IGNORE_LABEL if box.name is None else box.name)
        attributes = {"label": label, "source": source, "occluded": "0", **corners, "z_order": "0"}
        shape = etree.SubElement(element, "box", attributes)
        if box.score is not None:
            shape.set("score", f"{box.score:.6g}")
        for flag in FLAG_NAMES:
            if getattr(box, flag):
                etree.SubElement(shape, "attribute", name=flag).text = "true"
    return element


def _add_text_elements(parent: etree._Element, /, **texts: str) -> None:
    for tag, text in texts.items():
        etree.SubElement(parent, tag).text = to_xml_text(text)
