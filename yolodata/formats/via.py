"""VGG Image Annotator 1 and 2: the JSON export, the project file and the CSV export. Shapes are in pixels."""

import re
from collections import Counter
from functools import partial
from itertools import zip_longest

from yolodata.core.errors import FileError
from yolodata.formats.annotation import Annotation, Corners, Note, clean_name, decode_text, parse_number
from yolodata.formats.json_document import JsonObject, as_array, as_object, as_text, parse_json, parse_json_text
from yolodata.formats.protocol import LabelFile, LabelFormat, ReadContext
from yolodata.formats.shapes import (
    DEFAULT_CLASS,
    FLAG_NAMES,
    add_shape,
    build_shape_error,
    check_document_size,
    enclose_ellipse,
    enclose_polygon,
    parse_flags,
    parse_numbers,
)
from yolodata.formats.spreadsheet import find_header, read_rows

_DISTINCTIVE_KEY = re.compile(rb'"(_via_settings|_via_img_metadata|shape_attributes|file_attributes)"\s*:')
_CSV_COLUMNS = ("filename", "regionshapeattributes", "regionattributes")
_CLASS_KEY_WORDS = ("class", "label", "categor", "type", "species", "object", "name")
"""Substrings of the region attribute that is most likely the class, in order of preference."""

_Image = tuple[str, list[JsonObject]]
"""File name and regions."""


class ViaFormat(LabelFormat):
    name = "via"
    title = "VGG Image Annotator"
    suffixes = (".json", ".csv")
    is_per_image = False

    def detect(self, head: bytes, filename: str) -> bool:
        if _is_csv(filename):
            return find_header(head.decode(errors="replace"), _is_csv_header) is not None
        return head.lstrip().startswith(b"{") and _DISTINCTIVE_KEY.search(head) is not None

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        images = (_read_csv if _is_csv(file) else _read_json)(data, file, context.encoding)
        class_key, notes = _select_class_key(images)
        annotations = []
        for filename, regions in images:
            if not filename:
                notes.append(("bad-syntax", "an entry lacks `filename` or `regions`", len(regions)))
                continue
            annotation = Annotation(filename=filename.replace("\\", "/").rpartition("://")[2])
            for region in regions:
                attributes = as_object(region.get("region_attributes"))
                parse_shape = partial(_parse_shape, as_object(region.get("shape_attributes")))
                names = [DEFAULT_CLASS] if class_key is None else _get_attribute_values(attributes.get(class_key))
                for name in names or [""]:
                    add_shape(annotation, name, parse_shape, parse_flags(attributes))
            annotations.append(annotation)
        return LabelFile(annotations, notes=notes)


def _is_csv(filename: str) -> bool:
    return filename.lower().endswith(".csv")


def _is_csv_header(names: list[str]) -> bool:
    return set(_CSV_COLUMNS) <= set(names)


def _read_json(data: bytes, file: str, encoding: str | None) -> list[_Image]:
    document = as_object(parse_json(data, file, encoding))
    images = []
    for entry in map(as_object, as_object(document.get("_via_img_metadata", document)).values()):
        regions = entry.get("regions")
        regions = list(regions.values()) if isinstance(regions, dict) else regions  # Version 1 has an object.
        filename = as_text(entry.get("filename")) if isinstance(regions, list) else ""
        images.append((filename, list(map(as_object, as_array(regions)))))
    if not any(filename for filename, _ in images):
        raise FileError(file, "other-format", "it has no VIA entry with `filename` and `regions`")
    return images


def _read_csv(data: bytes, file: str, encoding: str | None) -> list[_Image]:
    check_document_size(data, file)
    text = decode_text(data, file, encoding)
    header = find_header(text, _is_csv_header)
    if header is None:
        raise FileError(file, "other-format", "it lacks the header of VIA's CSV export")
    regions_by_filename: dict[str, list[JsonObject]] = {}
    for _, cells in read_rows(text, header, file):
        filename, shape, attributes = (cells[header.names.index(name)] for name in _CSV_COLUMNS)
        regions = regions_by_filename.setdefault(filename, [])
        if shape != "{}":  # The row of an image with no regions.
            regions.append({"shape_attributes": _parse_cell(shape), "region_attributes": _parse_cell(attributes)})
    return list(regions_by_filename.items())


def _parse_cell(cell: str) -> object:
    """Return the JSON value in `cell`, or None, with which the region is dropped and reported."""
    try:
        return parse_json_text(cell, "")
    except FileError:
        return None


def _get_attribute_values(value: object) -> list[str]:
    """Return the text of a text, radio or dropdown attribute, or the checked options of a checkbox attribute."""
    texts = [key for key, is_checked in value.items() if is_checked] if isinstance(value, dict) else [as_text(value)]
    return list(filter(None, map(clean_name, texts)))


def _select_class_key(images: list[_Image]) -> tuple[str | None, list[Note]]:
    """Return the region attribute that holds the class, or None if no attribute has a value, and any note."""
    region_counts = Counter(
        key
        for _, regions in images
        for region in regions
        for key, value in as_object(region.get("region_attributes")).items()
        if key.lower() not in FLAG_NAMES and _get_attribute_values(value)
    )
    if len(region_counts) <= 1:
        return next(iter(region_counts), None), []
    max_count = max(region_counts.values())

    def rank_key(key: str) -> tuple[bool, int, int]:
        word_index = next((index for index, word in enumerate(_CLASS_KEY_WORDS) if word in key.lower()), None)
        is_sparse = 2 * region_counts[key] < max_count
        return is_sparse, len(_CLASS_KEY_WORDS) if word_index is None else word_index, -region_counts[key]

    class_key, *other_keys = sorted(region_counts, key=rank_key)
    message = f"the class was read from the attribute {class_key!r}, not from {', '.join(map(repr, other_keys[:5]))}"
    return class_key, [("assumed-field", message, 0)]


def _parse_shape(shape: JsonObject) -> tuple[Corners, str | None]:
    match shape_type := as_text(shape.get("name")).strip().lower():
        case "rect" | "":
            x, y, width, height = parse_numbers(shape, "x", "y", "width", "height")
            return (x, y, x + width, y + height), None
        case "circle":
            center_x, center_y, radius = parse_numbers(shape, "cx", "cy", "r")
            return enclose_ellipse(center_x, center_y, radius, radius, 0), shape_type
        case "ellipse":
            center_x, center_y, radius_x, radius_y = parse_numbers(shape, "cx", "cy", "rx", "ry")
            radians = parse_number(shape.get("theta", 0))
            return enclose_ellipse(center_x, center_y, radius_x, radius_y, radians), shape_type
        case "polygon" | "polyline":  # Users often outline an object with a polyline that they do not close.
            points = zip_longest(as_array(shape.get("all_points_x")), as_array(shape.get("all_points_y")))
            return enclose_polygon(map(list, points)), shape_type
    raise build_shape_error(shape_type, has_area=shape_type != "point")
