"""keras-yolo3 lines: `path x1,y1,x2,y2,class x1,y1,x2,y2,class ...`, one line per image, in pixels."""

import re
from collections.abc import Sequence

from yolodata.formats.annotation import Annotation, decode_text, parse_number
from yolodata.formats.protocol import LabelFile, LabelFormat, ReadContext
from yolodata.io.image_types import IMAGE_SUFFIXES

_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_PATH_END = re.compile(rf"(?:{_SUFFIX})(?=\s|$)", re.IGNORECASE)
_PATH_AND_BOX = re.compile(rf"(?:{_SUFFIX})[ \t]+(-?[\d.]+,){{4}}\d+(\s|$)".encode(), re.IGNORECASE)


class KerasYoloFormat(LabelFormat):
    name = "keras-yolo3"
    title = "keras-yolo3 lines"
    suffixes = (".txt",)
    is_per_image = False
    uses_class_list = True

    def detect(self, head: bytes, filename: str) -> bool:
        return _PATH_AND_BOX.search(head) is not None

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        annotations, notes = [], []
        for line_number, line in enumerate(decode_text(data, file, context.encoding).splitlines(), 1):
            # The path may contain spaces, so it ends at the last image suffix.
            if path_end := max((match.end() for match in _PATH_END.finditer(line)), default=0):
                annotation = Annotation(filename=line[:path_end].strip().replace("\\", "/"))
                for box in line[path_end:].split():
                    _read_box(box.split(","), line_number, context.classes, annotation)
                annotations.append(annotation)
            elif line.strip():
                box_count = sum(word.count(",") == 4 for word in line.split())
                notes.append(("bad-syntax", f"line {line_number} does not start with an image path", box_count))
        return LabelFile(annotations, context.classes, notes)


def _read_box(fields: list[str], line_number: int, classes: Sequence[str], annotation: Annotation) -> None:
    if len(fields) != 5:
        annotation.drop("not-a-number", f"line {line_number}: a box has {len(fields)} values, not 5")
        return
    try:
        x1, y1, x2, y2, class_index = map(parse_number, fields)
    except ValueError as error:
        annotation.drop("not-a-number", f"line {line_number}: {error}")
        return
    if class_index % 1 or class_index < 0 or 0 < len(classes) <= class_index:
        annotation.drop("no-name", f"line {line_number}: class {class_index:g} is not in the class list")
    else:
        annotation.add(classes[int(class_index)] if classes else str(int(class_index)), (x1, y1, x2, y2))
