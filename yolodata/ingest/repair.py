"""Converts the boxes of a label file to valid boxes in the EXIF-oriented image, and records each repair and drop."""

import math
from typing import NamedTuple

from yolodata.formats.annotation import Annotation, RawBox
from yolodata.ingest.options import ConvertOptions
from yolodata.io.image_header import ImageHeader

Size = tuple[float, float]

_SIZE_TOLERANCE = 2
"""Pixels by which tools disagree about an image's size, and overshoot its edge."""
_ROUNDING_TOLERANCE = 0.01
_MIN_CONTRADICTING_OVERSHOOT = 0.05
"""Fraction of the shorter side by which boxes must overshoot the declared EXIF frame to overrule it."""
_ORIGIN_SHIFTS = {"voc": (1.0, 0.0), "roboflow": (1.0, 1.0)}
"""What to subtract from the minimum and from the maximum coordinates."""


class _ExifFrame(NamedTuple):
    is_stored: bool
    vote: int = 0
    is_undecided: bool = False


def repair_annotation(
    annotation: Annotation, header: ImageHeader, options: ConvertOptions, prefer_stored_frame: bool
) -> tuple[int, int, bool, int, bool]:
    """Repair the boxes of `annotation` in place.

    Returns:
        The width and height of the EXIF-oriented image. Whether the coordinates were multiplied, so that their
        decimals are not the source's. The vote on EXIF frames: 1 if the declared size shows boxes on the stored pixels,
        -1 if it shows oriented ones, else 0. Whether `prefer_stored_frame` decided the frame.
    """
    if options.origin != "auto" and not annotation.is_normalized:
        annotation.origin = options.origin
    if header.orientation == 1 and _convert_valid_boxes(annotation, header.width, header.height):
        return header.width, header.height, annotation.is_normalized, 0, False

    _order_corners(annotation)
    _shift_origin(annotation, is_detected=options.origin == "auto")
    width, height = header.oriented_size
    frame, is_rescaled = _ExifFrame(is_stored=False), False
    if annotation.objects:
        if header.orientation != 1:
            frame = _choose_exif_frame(annotation, header, options, prefer_stored_frame)
        image_size = (header.width, header.height) if frame.is_stored else (width, height)
        is_rescaled = _scale_to_image(annotation, image_size, options)
        if frame.is_stored:
            annotation.objects = [_apply_orientation(box, header) for box in annotation.objects]
        _clip_boxes(annotation, width, height)
    return width, height, is_rescaled, frame.vote, frame.is_undecided


def _get_min_side(width: int, height: int) -> float:
    """Return the length of the shortest side whose ends are still distinct in float32."""
    return _ROUNDING_TOLERANCE if width < 40_000 > height else max(width, height) / 4e6


def _convert_valid_boxes(annotation: Annotation, width: int, height: int) -> bool:
    """Convert the boxes in one pass if none needs a repair, as is true of most files. Otherwise change nothing."""
    boxes, min_side = annotation.objects, _get_min_side(width, height)
    if annotation.is_normalized:
        boxes = _scale_boxes(boxes, float(width), float(height))
    elif (annotation.size is not None and annotation.size != (width, height)) or (boxes and boxes[0][3] <= 2):
        return False
    elif annotation.origin != "zero":
        boxes = _shift_boxes(boxes, *_ORIGIN_SHIFTS[annotation.origin])
    max_x, max_y = float(width), float(height)  # Python compares two floats fastest.
    for name, x1, y1, x2, y2, _, _ in boxes:
        is_inside = x1 >= 0.0 and y1 >= 0.0 and x2 <= max_x and y2 <= max_y
        if not (is_inside and x2 - x1 >= min_side and y2 - y1 >= min_side and name):
            return False
    annotation.objects = boxes
    return True


def _scale_boxes(boxes: list[RawBox], scale_x: float, scale_y: float) -> list[RawBox]:
    return [
        (name, x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y, flags, score)
        for name, x1, y1, x2, y2, flags, score in boxes
    ]


def _shift_boxes(boxes: list[RawBox], min_shift: float, max_shift: float) -> list[RawBox]:
    return [
        (name, x1 - min_shift, y1 - min_shift, x2 - max_shift, y2 - max_shift, flags, score)
        for name, x1, y1, x2, y2, flags, score in boxes
    ]


def _describe_box(box: RawBox) -> str:
    subject = "ignore region" if box[0] is None else f"box of '{box[0]}'"
    return f"{subject} at {box[1]:g}, {box[2]:g}, {box[3]:g}, {box[4]:g}"


def _order_corners(annotation: Annotation) -> None:
    """Put each minimum before its maximum. Drop the boxes with no class or a non-finite coordinate."""
    boxes, annotation.objects = annotation.objects, []
    for box in boxes:
        name, x1, y1, x2, y2, flags, score = box
        if not math.isfinite(x1 + y1 + x2 + y2):
            annotation.drop("not-a-number", _describe_box(box))
        elif name == "":
            annotation.drop("no-name", f"box at {x1:g}, {y1:g}, {x2:g}, {y2:g} has no class")
        elif x1 > x2 or y1 > y2:
            annotation.report("swapped-corners", _describe_box(box))
            annotation.objects.append((name, min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2), flags, score))
        else:
            annotation.objects.append(box)


def _shift_origin(annotation: Annotation, is_detected: bool) -> None:
    if annotation.origin == "zero":
        return
    if is_detected and any(box[1] < 1 or box[2] < 1 for box in annotation.objects):
        annotation.origin = "zero"  # The 1-based signature was copied from a template.
    else:
        annotation.objects = _shift_boxes(annotation.objects, *_ORIGIN_SHIFTS[annotation.origin])


def _measure_overshoot(annotation: Annotation, frame: Size) -> float:
    """Return how many pixels the boxes extend past `frame`, or 0 if they fit."""
    overshoot = max(max(box[3] - frame[0], box[4] - frame[1]) for box in annotation.objects)
    return overshoot if overshoot > _SIZE_TOLERANCE else 0


def _choose_exif_frame(
    annotation: Annotation, header: ImageHeader, options: ConvertOptions, prefer_stored_frame: bool
) -> _ExifFrame:
    """Decide whether the boxes refer to the stored pixels or to the oriented image."""
    if options.exif != "auto":
        return _ExifFrame(options.exif == "stored")
    width, height = annotation.size or (0, 0)
    if header.orientation >= 5 and header.width != header.height and width != height:
        is_stored = (width > height) == (header.width > header.height)
        is_contradicted = _measure_overshoot(annotation, (width, height)) > _MIN_CONTRADICTING_OVERSHOOT * min(
            width, height
        )
        if is_contradicted and not _measure_overshoot(annotation, (height, width)):
            annotation.size = height, width
            _report_exif_frame(annotation, header, not is_stored, "they fit only that, despite the declared size")
            return _ExifFrame(not is_stored)
        if is_stored:
            message = f"the image has EXIF orientation {header.orientation}, and its labels have the stored size"
            annotation.report("exif-rotated", message)
        return _ExifFrame(is_stored, vote=1 if is_stored else -1)

    fits_stored = not _measure_overshoot(annotation, (header.width, header.height))
    fits_oriented = not _measure_overshoot(annotation, header.oriented_size)
    if fits_stored != fits_oriented:
        _report_exif_frame(annotation, header, fits_stored, "they fit only that")
        return _ExifFrame(fits_stored)
    is_stored = prefer_stored_frame and not annotation.is_normalized
    reason = "most rotated images here are" if is_stored else "nothing indicates otherwise"
    _report_exif_frame(annotation, header, is_stored, reason)
    return _ExifFrame(is_stored, is_undecided=not annotation.is_normalized)


def _report_exif_frame(annotation: Annotation, header: ImageHeader, is_stored: bool, reason: str) -> None:
    frame = "stored pixels" if is_stored else "oriented image"
    message = f"the image has EXIF orientation {header.orientation}; boxes taken to be on the {frame}, as {reason}"
    annotation.report("exif-ambiguous", message)


def _scale_to_image(annotation: Annotation, image_size: Size, options: ConvertOptions) -> bool:
    """Scale the boxes from the frame that they were drawn in to `image_size`. Return whether that was necessary."""
    frame = annotation.size or image_size
    if annotation.is_normalized:
        frame = (1, 1)
    elif annotation.objects[0][3] <= 1 and _has_fractional_coordinates(annotation):
        annotation.report("fractions", "no coordinate is above 1")
        frame = (1, 1)
    elif abs(frame[0] - image_size[0]) <= _SIZE_TOLERANCE and abs(frame[1] - image_size[1]) <= _SIZE_TOLERANCE:
        return False
    else:
        is_automatic = options.frame == "auto"
        must_scale = _is_in_declared_frame(annotation, frame, image_size) if is_automatic else options.frame == "labels"
        sizes = f"the labels say {frame[0]:g}x{frame[1]:g} and the image is {image_size[0]}x{image_size[1]}"
        annotation.report("size-mismatch", f"{sizes}; boxes {'scaled' if must_scale else 'kept as written'}")
        if not must_scale:
            return False
    annotation.objects = _scale_boxes(annotation.objects, image_size[0] / frame[0], image_size[1] / frame[1])
    return True


def _has_fractional_coordinates(annotation: Annotation) -> bool:
    values = [value for box in annotation.objects for value in box[1:5]]
    return max(values) <= 1 and any(0 < value < 1 for value in values)


def _is_in_declared_frame(annotation: Annotation, declared_size: Size, image_size: Size) -> bool:
    declared_overshoot = _measure_overshoot(annotation, declared_size)
    image_overshoot = _measure_overshoot(annotation, image_size)
    if declared_overshoot != image_overshoot:
        return declared_overshoot < image_overshoot
    return math.isclose(declared_size[0] / declared_size[1], image_size[0] / image_size[1], rel_tol=0.02)


def _apply_orientation(box: RawBox, header: ImageHeader) -> RawBox:
    name, x1, y1, x2, y2, flags, score = box
    if header.orientation in (2, 3, 7, 8):
        x1, x2 = header.width - x2, header.width - x1
    if header.orientation in (3, 4, 6, 7):
        y1, y2 = header.height - y2, header.height - y1
    if header.orientation >= 5:
        x1, y1, x2, y2 = y1, x1, y2, x2
    return name, x1, y1, x2, y2, flags, score


def _clip_boxes(annotation: Annotation, width: int, height: int) -> None:
    min_side = _get_min_side(width, height)
    boxes, annotation.objects = annotation.objects, []
    for box in boxes:
        name, x1, y1, x2, y2, flags, score = box
        if not (x2 - x1 >= min_side and y2 - y1 >= min_side):
            annotation.drop("no-area", f"{_describe_box(box)} has no area")
        elif x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height:
            annotation.objects.append(box)
        elif min(x2, y2, width - x1, height - y1) < min_side:
            annotation.drop("outside-image", f"{_describe_box(box)} is outside the {width}x{height} image")
        else:
            if max(-x1, -y1, x2 - width, y2 - height) > _ROUNDING_TOLERANCE:
                annotation.report("clipped", f"{_describe_box(box)} passes the edge of {width}x{height}")
            annotation.objects.append((name, max(x1, 0), max(y1, 0), min(x2, width), min(y2, height), flags, score))
