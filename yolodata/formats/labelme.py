"""LabelMe JSON, which AnyLabeling also writes: one file per image, with shapes in pixels."""

import math
import re
from functools import partial

from yolodata.core.errors import FileError
from yolodata.formats.annotation import Annotation, Corners, clean_name, enclose_points, parse_size
from yolodata.formats.json_document import JsonObject, as_array, as_object, as_text, parse_json
from yolodata.formats.protocol import LabelFile, LabelFormat, ReadContext
from yolodata.formats.shapes import add_shape, build_shape_error, enclose_ellipse, parse_flags, parse_points

# Either `shapes` or `imageData` can fill the detection prefix, so any one of these keys suffices.
_DISTINCTIVE_KEY = re.compile(rb'"(imageData|shape_type)"\s*:')
_SHAPES_KEY = re.compile(rb'"shapes"\s*:\s*\[')
_POLYGON_TYPES = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class LabelMeFormat(LabelFormat):
    name = "labelme"
    title = "LabelMe JSON"
    suffixes = (".json",)
    is_per_image = True

    def detect(self, head: bytes, filename: str) -> bool:
        if not head.lstrip().startswith(b"{"):
            return False
        return bool(_DISTINCTIVE_KEY.search(head) or (_SHAPES_KEY.search(head) and b'"imagePath"' in head))

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        document = as_object(parse_json(data, file, context.encoding))
        if not isinstance(document.get("shapes"), list):
            raise FileError(file, "other-format", "it lacks LabelMe's list of `shapes`")
        annotation = Annotation(size=parse_size(document.get("imageWidth"), document.get("imageHeight")))
        for shape in _join_grouped_polygons(document["shapes"]):
            flags = parse_flags({"difficult": shape.get("difficult")} | as_object(shape.get("flags")))
            add_shape(annotation, clean_name(as_text(shape.get("label"))), partial(_parse_shape, shape), flags)
        annotation.filename = as_text(document.get("imagePath")).replace("\\", "/")
        return LabelFile((annotation,))


def _get_shape_type(shape: JsonObject) -> str:
    return as_text(shape.get("shape_type")).strip().lower() or "polygon"  # Early versions had only polygons.


def _join_grouped_polygons(shapes: list[object]) -> list[JsonObject]:
    """Join the polygons that have one label and one `group_id`, which are the visible parts of one object."""
    instances: dict[object, JsonObject] = {}
    for index, shape in enumerate(map(as_object, shapes)):
        group_id = as_text(shape.get("group_id"))
        key = (as_text(shape.get("label")), group_id) if group_id and _get_shape_type(shape) == "polygon" else index
        instances.setdefault(key, shape | {"points": []})["points"] += as_array(shape.get("points"))
    return list(instances.values())


def _parse_shape(shape: JsonObject) -> tuple[Corners, str | None]:
    shape_type = _get_shape_type(shape)
    if shape_type not in ("rectangle", "circle", "mask", *_POLYGON_TYPES):
        raise build_shape_error(shape_type, has_area=shape_type not in _TYPES_WITHOUT_AREA)
    xs, ys = parse_points(shape["points"])
    if shape_type == "circle":  # The center, and a point on the circumference.
        radius = math.hypot(xs[-1] - xs[0], ys[-1] - ys[0])
        return enclose_ellipse(xs[0], ys[0], radius, radius, 0), shape_type
    x1, y1, x2, y2 = enclose_points(xs, ys)
    if shape_type == "mask":  # The first and the last pixel of the mask.
        return (x1, y1, x2 + 1, y2 + 1), shape_type
    return (x1, y1, x2, y2), None if shape_type == "rectangle" else shape_type
