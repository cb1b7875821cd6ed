"""KITTI object text: one line per box.

The values are type, truncation, occlusion, alpha, left, top, right, bottom, seven 3D values and an optional score.
"""

import re
from itertools import takewhile

from yolodata.formats.annotation import Annotation, clean_name, decode_text, parse_number, parse_score
from yolodata.formats.protocol import LabelFile, LabelFormat, ReadContext

_VALUE_COUNT = 14
_NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?|nan", re.IGNORECASE)
_MAX_DETECTION_LINES = 20


class KittiFormat(LabelFormat):
    name = "kitti"
    title = "KITTI text"
    suffixes = (".txt",)
    is_per_image = True

    def detect(self, head: bytes, filename: str) -> bool:
        lines = head.decode(errors="replace").strip().splitlines()[:_MAX_DETECTION_LINES]
        return any(map(_is_kitti_line, lines))

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        annotation = Annotation()
        for line_number, line in enumerate(decode_text(data, file, context.encoding).splitlines(), 1):
            if line.strip():
                _read_line(line, line_number, annotation)
        return LabelFile((annotation,))


def _split_line(line: str) -> tuple[str, list[str]]:
    """Return the class name, which some tools write with spaces, and the values after it."""
    words = line.split()
    name_length = 1 + sum(1 for _ in takewhile(lambda word: not _NUMBER.fullmatch(word), words[1:]))
    return " ".join(words[:name_length]), words[name_length:]


def _is_kitti_line(line: str) -> bool:
    name, values = _split_line(line)
    if len(values) not in (_VALUE_COUNT, _VALUE_COUNT + 1) or not all(map(_NUMBER.fullmatch, values)):
        return False
    # With a numeric class, only the placeholder for an unknown location distinguishes the line from a YOLO polygon.
    return not _NUMBER.fullmatch(name) or values[10].startswith("-1000")


def _read_line(line: str, line_number: int, annotation: Annotation) -> None:
    name, values = _split_line(line)
    if len(values) not in (_VALUE_COUNT, _VALUE_COUNT + 1):
        annotation.drop("not-a-number", f"line {line_number} has {len(values)} numbers, not 14 or 15")
        return
    try:
        truncation, _, _, left, top, right, bottom = map(parse_number, values[:7])
    except ValueError as error:
        annotation.drop("not-a-number", f"line {line_number}: {error}")
        return
    if name.lower() == "dontcare":
        annotation.add_ignore_region((left, top, right, bottom))
        return
    # Labeling tools that always write the score column fill it with 1, 0 or -1.
    score = parse_score(values[_VALUE_COUNT]) if len(values) > _VALUE_COUNT else None
    score = None if score in (0, 1) else score
    annotation.add(clean_name(name), (left, top, right, bottom), truncated=truncation > 0, score=score)
