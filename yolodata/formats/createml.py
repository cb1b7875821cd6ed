"""Apple Create ML JSON: a list of images, each with boxes given by their center and size, in pixels."""

import re
from functools import partial

from yolodata.core.errors import FileError
from yolodata.formats.annotation import Annotation, Corners, clean_name
from yolodata.formats.json_document import JsonObject, as_object, as_text, parse_json
from yolodata.formats.protocol import LabelFile, LabelFormat, ReadContext
from yolodata.formats.shapes import add_shape, parse_numbers

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename")
_IMAGE_FIELD = re.compile(rb'"image(filename)?"\s*:\s*"', re.IGNORECASE)
_BOX_LIST = re.compile(rb'"coordinates"\s*:\s*\{|"annotations?"\s*:\s*\[\s*\]')


class CreateMlFormat(LabelFormat):
    name = "createml"
    title = "Create ML JSON"
    suffixes = (".json",)
    is_per_image = False

    def detect(self, head: bytes, filename: str) -> bool:
        return head.lstrip().startswith(b"[") and bool(_IMAGE_FIELD.search(head) and _BOX_LIST.search(head))

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        document = parse_json(data, file, context.encoding)
        if not isinstance(document, list):
            raise FileError(file, "other-format", "it is not a list of images, as Create ML's files are")
        annotations, notes = [], []
        for number, entry in enumerate(map(as_object, document), 1):
            filename = next((as_text(entry[key]) for key in _IMAGE_KEYS if key in entry), "")
            boxes = entry.get("annotations", entry.get("annotation"))
            if not filename or not isinstance(boxes, list):
                box_count = len(boxes) if isinstance(boxes, list) else 0
                notes.append(("bad-syntax", f"entry {number} lacks `image` or `annotations`", box_count))
                continue
            annotation = Annotation(filename=filename.replace("\\", "/"))
            for box in map(as_object, boxes):
                name = clean_name(as_text(box.get("label")))
                add_shape(annotation, name, partial(_parse_box, as_object(box.get("coordinates"))))
            annotations.append(annotation)
        return LabelFile(annotations, notes=notes)


def _parse_box(coordinates: JsonObject) -> tuple[Corners, None]:
    x, y, width, height = parse_numbers(coordinates, "x", "y", "width", "height")
    return (x - width / 2, y - height / 2, x + width / 2, y + height / 2), None
