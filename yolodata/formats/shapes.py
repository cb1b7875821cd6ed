"""What the readers of labeling tools' files share: shapes become boxes, and failures become notes."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from yolodata.core.errors import FileError
from yolodata.formats.annotation import Annotation, Corners, enclose_points, parse_flag, parse_number

IGNORE_LABEL = "__ignore__"
"""The label of an ignore region in the formats that have no other notation for one. LabelMe uses it too."""
DEFAULT_CLASS = "object"
"""The class of every box in a file that has no class field."""
FLAG_NAMES = ("difficult", "truncated", "crowd")
MAX_DOCUMENT_BYTES = 256 * 2**20
"""The limit for a file that is parsed as a whole, which takes about ten times its size in memory."""


class UnsupportedShapeError(ValueError):
    """A shape that has no box. The arguments are the problem code and the message."""


def build_shape_error(shape_type: str, *, has_area: bool) -> UnsupportedShapeError:
    """Return the error for a point or line (`has_area` False), or for a shape that is not read."""
    if has_area:
        return UnsupportedShapeError("other-format", f"shapes of type '{shape_type[:40]}' are not read")
    return UnsupportedShapeError("no-area", f"its type is '{shape_type}'")


def check_document_size(data: bytes, file: str) -> None:
    """Raise FileError if `data`, the content of `file`, exceeds MAX_DOCUMENT_BYTES."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise FileError(file, "too-large", f"it is over the limit of {MAX_DOCUMENT_BYTES // 2**20} MB")


def parse_numbers(fields: Mapping[str, Any], *keys: str) -> list[float]:
    """Return the values of `keys` as floats. Raise ValueError if one is missing or is not a finite number."""
    return [parse_number(fields.get(key)) for key in keys]


def parse_points(points: Iterable[object]) -> tuple[list[float], list[float]]:
    """Return the x and the y coordinates of `points`, a sequence of [x, y]. Raise ValueError if there are none."""
    xs, ys = [], []
    for point in points:
        if not isinstance(point, list) or len(point) != 2:
            raise ValueError("a point does not have two coordinates")
        xs.append(parse_number(point[0]))
        ys.append(parse_number(point[1]))
    if not xs:
        raise ValueError("it has no points")
    return xs, ys


def enclose_polygon(points: Iterable[object]) -> Corners:
    """Return the smallest axis-aligned box that contains `points`, a sequence of [x, y]."""
    return enclose_points(*parse_points(points))


def enclose_ellipse(center_x: float, center_y: float, radius_x: float, radius_y: float, radians: float) -> Corners:
    """Return the smallest axis-aligned box that contains an ellipse rotated about its center."""
    cos, sin = math.cos(radians), math.sin(radians)
    half_width, half_height = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height


def parse_flags(attributes: Mapping[str, object]) -> list[str]:
    """Return the members of FLAG_NAMES that are true in `attributes`. `iscrowd` is a synonym of `crowd`."""
    names = [key.lower().replace("iscrowd", "crowd") for key, value in attributes.items() if parse_flag(str(value))]
    return [name for name in FLAG_NAMES if name in names]


def add_shape(
    annotation: Annotation,
    name: str,
    parse_shape: Callable[[], tuple[Corners, str | None]],
    flags: Collection[str] = (),
    score: float | None = None,
) -> None:
    """Add a shape's box to `annotation`, or record why the shape was dropped.

    Args:
        annotation: The image's labels.
        name: The class name, after `clean_name`. IGNORE_LABEL adds an ignore region.
        parse_shape: Returns the box, and the shape's type if the box only encloses the shape. May raise ValueError.
        flags: The members of FLAG_NAMES that are set.
        score: A detector's confidence.
    """
    subject = f"shape '{name}' of {annotation.filename}" if annotation.filename else f"shape '{name}'"
    try:
        corners, enclosed_type = parse_shape()
    except UnsupportedShapeError as error:
        code, message = error.args
        annotation.drop(code, f"{subject}: {message}")
        return
    except ValueError as error:
        annotation.drop("not-a-number", f"{subject}: {error}")
        return
    if name == IGNORE_LABEL:
        annotation.add_ignore_region(corners)
    else:
        difficult, truncated, crowd = (flag in flags for flag in FLAG_NAMES)
        annotation.add(name, corners, difficult, truncated, crowd=crowd, score=score)
    if enclosed_type:
        annotation.report("enclosed", f"{subject} has the type '{enclosed_type}'")


def format_number(value: float) -> str:
    """Return a pixel coordinate with up to four decimals and no trailing zeros."""
    return f"{value:.4f}".rstrip("0").rstrip(".")
