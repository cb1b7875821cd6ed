"""Pascal VOC XML."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

from lxml import etree

from yolodata.core.errors import FileError
from yolodata.formats.annotation import (
    CROWD,
    DIFFICULT,
    TRUNCATED,
    Annotation,
    Corners,
    clean_name,
    enclose_rotated_box,
    parse_flag,
    parse_number,
    parse_score,
    parse_size,
)
from yolodata.formats.protocol import (
    UNSPLIT,
    ExportDataset,
    LabeledBox,
    LabelFile,
    LabelFormat,
    OutputFiles,
    ReadContext,
)
from yolodata.formats.xml_document import get_root_tag, parse_xml, to_xml_text

_OFFICIAL_DATABASE = re.compile(r"the\s+voc\s*20\d\d\s+database", re.IGNORECASE)
_BOX_TAGS = frozenset({"object", "bndbox", "xmin", "polygon", "box"})
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_FLAG_BITS = {"difficult": DIFFICULT, "truncated": TRUNCATED, "crowd": CROWD}


class VocFormat(LabelFormat):
    name = "voc"
    title = "Pascal VOC XML"
    suffixes = (".xml",)
    is_per_image = True
    has_priority = True
    image_directory = "JPEGImages"

    def detect(self, head: bytes, filename: str) -> bool:
        return get_root_tag(head) == "annotation"

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        return LabelFile((_read_annotation(parse_xml(data, file, context.encoding), file),))

    def write(self, dataset: ExportDataset) -> OutputFiles:
        stems_by_split: dict[str, list[str]] = defaultdict(list)
        for image in dataset.images:
            stems_by_split[image.split].append(image.stem)
            document = write_voc(
                image.filename,
                image.size,
                image.boxes,
                is_predicted=image.label_source == "predicted",
                keep_decimals=image.has_subpixel_boxes,
            )
            if image.label_source != "unlabeled":  # A file with no objects would mean background.
                yield f"Annotations/{image.stem}.xml", document
        for split, stems in stems_by_split.items():
            if split != UNSPLIT:
                yield f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in stems).encode()


class _NormalizedTags(dict[object, str]):
    """Maps a tag to its name in lower case, without the namespace."""

    def __missing__(self, tag: object) -> str:
        name = str(tag).rpartition("}")[2].lower()
        if len(self) < 1024:
            self[tag] = name
        return name


_tags = _NormalizedTags()


def _get_child_texts(element: etree._Element) -> dict[str, str | None]:
    return {_tags[child.tag]: child.text for child in element}


def _read_annotation(root: etree._Element, file: str) -> Annotation:
    tags = _tags
    if tags[root.tag] != "annotation":
        raise FileError(file, "other-format", f"its root is <{tags[root.tag]}>, not Pascal VOC's <annotation>")
    annotation = Annotation()
    objects = []
    for element in root[:]:  # A slice is faster than lxml's iterator.
        tag = tags[element.tag]
        if tag == "object":
            objects.append(element)
        elif tag == "size":
            size = {tags[child.tag]: child.text for child in element[:]}
            annotation.size = _parse_size(size.get("width"), size.get("height"))
        elif tag == "filename":
            annotation.filename = (element.text or "").strip()
        elif tag == "source":
            annotation.origin = _get_origin(*[child.text for child in element[:2]])
        elif tag == "objects":
            objects += element[:]
        elif tag == "ignore_region":
            _read_ignore_region(element, annotation)
        elif tag == "predicted" and parse_flag(element.text) and not parse_flag(root.get("verified")):
            annotation.label_source = "predicted"
    if objects:
        _read_objects(objects, annotation)
    elif not (annotation.objects or annotation.notes) and any(tags[child.tag] in _BOX_TAGS for child in root.iter()):
        raise FileError(file, "other-format", "it has boxes, but not as <object> elements under <annotation>")
    return annotation


_parse_size = lru_cache(maxsize=4096)(parse_size)


@lru_cache(maxsize=256)
def _get_origin(*source_texts: str | None) -> str:
    source = " ".join(filter(None, source_texts))
    if _OFFICIAL_DATABASE.search(source):
        return "voc"
    return "roboflow" if "roboflow" in source.lower() else "zero"


def _parse_corners(element: etree._Element) -> Corners:
    texts = _get_child_texts(element)
    x1, y1, x2, y2 = (parse_number(texts.get(tag)) for tag in _CORNER_TAGS)
    return x1, y1, x2, y2


def _read_objects(elements: list[etree._Element], annotation: Annotation) -> None:
    """Add the boxes of the <object> `elements`. This loop is a third of a conversion's time."""
    tags, append, nan = _tags, annotation.objects.append, math.nan
    is_predicted = annotation.label_source == "predicted"
    for element in elements:
        name, flags, shapes = "", 0, []
        for child in element[:]:
            tag = tags[child.tag]
            if tag == "name":
                name = clean_name(child.text)
            elif tag == "bndbox":
                shapes.append(child)
            elif tag in _FLAG_BITS and (text := child.text) != "0" and parse_flag(text):
                flags |= _FLAG_BITS[tag]
        score = _read_score(element) if is_predicted else nan
        for shape in shapes:
            x1 = y1 = x2 = y2 = None
            try:
                for corner in shape[:]:
                    corner_tag = corner.tag
                    if corner_tag == "xmin":
                        x1 = corner.text
                    elif corner_tag == "ymin":
                        y1 = corner.text
                    elif corner_tag == "xmax":
                        x2 = corner.text
                    elif corner_tag == "ymax":
                        y2 = corner.text
                append((name, float(x1), float(y1), float(x2), float(y2), flags, score))  # type: ignore[arg-type]
            except (TypeError, ValueError):  # Another spelling of a tag or of a number.
                _add_shape(annotation, _parse_corners, shape, (name, flags, score))
        if shapes:
            continue
        rotated_shape = next((child for child in element if tags[child.tag] == "robndbox"), None)
        if rotated_shape is None:
            annotation.drop("other-format", f"object '{name}' has no <bndbox>; LabelMe XML polygons are not read")
        elif _add_shape(annotation, _enclose_rotated_shape, rotated_shape, (name, flags, score)):
            annotation.report("enclosed", f"box of '{name}' is a <robndbox>")


def _read_score(element: etree._Element) -> float:
    score = parse_score(_get_child_texts(element).get("score"))
    return math.nan if score is None else score


def _enclose_rotated_shape(element: etree._Element) -> Corners:
    texts = _get_child_texts(element)
    return enclose_rotated_box(*(parse_number(texts.get(tag)) for tag in ("cx", "cy", "w", "h", "angle")))


def _add_shape(
    annotation: Annotation,
    parse_shape: Callable[[etree._Element], Corners],
    element: etree._Element,
    attributes: tuple[str, int, float],
) -> bool:
    """Add the box in `element` with its name, flags and score, or drop it. Return whether it was added."""
    name, flags, score = attributes
    try:
        annotation.objects.append((name, *parse_shape(element), flags, score))
    except ValueError as error:
        annotation.drop("not-a-number", f"box of '{name}': {error}")
        return False
    return True


def _read_ignore_region(element: etree._Element, annotation: Annotation) -> None:
    try:
        annotation.add_ignore_region(_parse_corners(element))
    except ValueError as error:
        annotation.drop("not-a-number", f"ignore region: {error}")


def write_voc(
    filename: str,
    size: tuple[int, int],
    objects: Iterable[LabeledBox],
    *,
    is_predicted: bool = False,
    keep_decimals: bool = False,
) -> bytes:
    """Return the XML for one image, with 0-based coordinates as LabelImg writes them.

    Args:
        filename: The image's name.
        size: Its width and height in pixels.
        objects: Its boxes. A crowd box is written as difficult. An ignore region has no class, so it gets an element
            that other readers skip.
        is_predicted: Add the <predicted> marker and the scores. A labeling tool that saves the file discards both,
            which makes the labels a person's.
        keep_decimals: Write up to four decimals. Otherwise coordinates are integers, and sides at least 1 pixel.
    """
    root = etree.Element("annotation")
    _add_children(root, filename=filename)
    _add_children(etree.SubElement(root, "source"), database="Unknown")
    if is_predicted:
        _add_children(root, predicted=1)
    _add_children(etree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for box in (LabeledBox(*fields) for fields in objects):
        corners = _format_corners(box, size, keep_decimals)
        if box.name is None:
            _add_children(etree.SubElement(root, "ignore_region"), **corners)
            continue
        element = etree.SubElement(root, "object")
        _add_children(element, name=box.name, pose="Unspecified")
        _add_children(element, truncated=int(box.truncated), difficult=int(box.difficult or box.crowd))
        if box.crowd:
            _add_children(element, crowd=1)
        if is_predicted and box.score is not None:
            _add_children(element, score=f"{box.score:.6g}")
        _add_children(etree.SubElement(element, "bndbox"), **corners)
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def _add_children(parent: etree._Element, /, **texts: object) -> None:
    for tag, text in texts.items():
        etree.SubElement(parent, tag).text = to_xml_text(text)


def _format_corners(box: LabeledBox, size: tuple[int, int], keep_decimals: bool) -> dict[str, str]:
    corners = box.x1, box.y1, box.x2, box.y2
    if not keep_decimals:
        x1, x2 = _round_interval(box.x1, box.x2, size[0])
        y1, y2 = _round_interval(box.y1, box.y2, size[1])
        corners = x1, y1, x2, y2
    return {tag: f"{value:.4f}".rstrip("0").rstrip(".") for tag, value in zip(_CORNER_TAGS, corners, strict=True)}


def _round_interval(start: float, end: float, limit: int) -> tuple[int, int]:
    """Round both ends. An interval that would collapse becomes the pixel that contains its center."""
    if round(start) != round(end) or start >= end:
        return round(start), round(end)
    pixel = min(math.floor((start + end) / 2), limit - 1)
    return pixel, pixel + 1
