"""VisDrone-DET text: one `left,top,width,height,score,category,truncation,occlusion` line per box, in pixels."""

import re

from yolodata.formats.annotation import Annotation, decode_text, parse_number, parse_score
from yolodata.formats.protocol import LabelFile, LabelFormat, ReadContext

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
"""Categories 1 to 10."""
_IGNORED_CATEGORIES = (0, 11)
"""The categories "ignored regions" and "others". The benchmark evaluates neither."""
_GROUND_TRUTH_LINE = rb"(-?[\d.]+, ?){4}[01], ?\d\d?, ?\d, ?\d"
_RESULT_LINE = rb"(-?[\d.]+, ?){5}\d\d?, ?-1, ?-1"
_LINE = re.compile(rb"(%b|%b),?" % (_GROUND_TRUTH_LINE, _RESULT_LINE))
_MAX_DETECTION_LINES = 20


class VisDroneFormat(LabelFormat):
    name = "visdrone"
    title = "VisDrone text"
    suffixes = (".txt",)
    is_per_image = True

    def detect(self, head: bytes, filename: str) -> bool:
        return any(_LINE.fullmatch(line.strip()) for line in head.strip().splitlines()[:_MAX_DETECTION_LINES])

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        annotation = Annotation()
        for line_number, line in enumerate(decode_text(data, file, context.encoding).splitlines(), 1):
            if line := line.strip().rstrip(","):
                _read_line(line.split(","), line_number, annotation)
        return LabelFile((annotation,), CLASSES)


def _read_line(fields: list[str], line_number: int, annotation: Annotation) -> None:
    if len(fields) != 8:
        annotation.drop("not-a-number", f"line {line_number} has {len(fields)} values, not 8")
        return
    try:
        left, top, width, height, score, category, truncation, _ = map(parse_number, fields)
    except ValueError as error:
        annotation.drop("not-a-number", f"line {line_number}: {error}")
        return
    corners = left, top, left + width, top + height
    if category in _IGNORED_CATEGORIES:
        annotation.add_ignore_region(corners)
    elif category not in range(1, len(CLASSES) + 1):
        annotation.drop("no-name", f"line {line_number}: category {category:g} is not between 0 and 11")
    elif truncation == -1:  # A detector's result, whose score is a confidence.
        annotation.label_source = "predicted"
        annotation.add(CLASSES[int(category) - 1], corners, score=parse_score(score))
    else:  # In ground truth, a score of 0 excludes the box from evaluation.
        annotation.add(CLASSES[int(category) - 1], corners, truncated=truncation > 0, crowd=score == 0)
