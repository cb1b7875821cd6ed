"""YOLO text: one `class x y width height` line per box, in fractions of the image size."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from yolodata.core.splits import SPLITS
from yolodata.formats.annotation import Annotation, decode_text, enclose_points, parse_number
from yolodata.formats.protocol import (
    UNSPLIT,
    ExportDataset,
    LabeledBox,
    LabelFile,
    LabelFormat,
    OutputFiles,
    ReadContext,
)

_MAX_NORMALIZED_VALUE = 2
"""Detection tolerates boxes that pass the edge of the image, but not pixel coordinates."""


class YoloFormat(LabelFormat):
    name = "yolo"
    title = "YOLO text"
    suffixes = (".txt",)
    is_per_image = True
    uses_class_list = True
    omits_background_files = True
    image_directory = "images/{split}"

    def detect(self, head: bytes, filename: str) -> bool:
        return any(_is_box_line(line) for line in head[:4096].decode(errors="replace").splitlines()[:20])

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        annotation = Annotation(is_normalized=True)
        lines = decode_text(data, file, context.encoding).splitlines()
        classes, append, nan = context.classes, annotation.objects.append, math.nan
        for line_number, line in enumerate(lines, 1):
            try:  # Most lines are a plain box.
                class_token, x_token, y_token, width_token, height_token = line.split()
                if class_token.isdecimal():
                    name = classes[int(class_token)] if classes else str(int(class_token))
                    x, y = float(x_token), float(y_token)
                    half_width, half_height = float(width_token) / 2, float(height_token) / 2
                    append((name, x - half_width, y - half_height, x + half_width, y + half_height, 0, nan))
                    continue
            except (ValueError, IndexError):
                pass
            if tokens := _split_line(line):
                _read_line(tokens, line_number, context, annotation)
        return LabelFile((annotation,))

    def write(self, dataset: ExportDataset) -> OutputFiles:
        import yaml

        class_indices = {name: index for index, name in enumerate(dataset.classes)}
        splits = set()
        for image in dataset.images:
            if image.label_source == "unlabeled":
                continue
            splits.add(image.split)
            boxes = image.boxes
            if image.label_source == "predicted":  # Only a confidence marks a line as predicted.
                boxes = [box._replace(score=1.0) if box.score is None else box for box in boxes]
            yield f"labels/{image.split}/{image.stem}.txt", write_yolo(image.size, boxes, class_indices)
        directories = {"train": f"images/{UNSPLIT}"} if UNSPLIT in splits else {}
        directories |= {split: f"images/{split}" for split in SPLITS if split in splits}
        config = {**directories, "names": dict(enumerate(dataset.classes))}
        yield "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode()


def write_yolo(size: tuple[int, int], objects: Iterable[LabeledBox], class_indices: Mapping[str, int]) -> bytes:
    """Return the lines for an image of `size` (width, height). A score is a sixth value; crowd boxes are omitted."""
    width, height = size
    lines = []
    for box in (LabeledBox(*fields) for fields in objects):
        if box.name is not None and not box.crowd:
            center = (box.x1 + box.x2) / 2 / width, (box.y1 + box.y2) / 2 / height
            sides = (box.x2 - box.x1) / width, (box.y2 - box.y1) / height
            values = " ".join(f"{value:.8f}" for value in (*center, *sides))
            score = "" if box.score is None else f" {box.score:.6f}"
            lines.append(f"{class_indices[box.name]} {values}{score}\n")
    return "".join(lines).encode()


def _split_line(line: str) -> list[str]:
    """Split at whitespace. Commas separate values too, unless they are decimal commas in space-separated values."""
    content = line.partition("#")[0]
    tokens = content.split()
    if "," in content and (len(tokens) < 5 or "," in tokens[0]):
        return content.replace(",", " ").split()
    return tokens


def _is_box_line(line: str) -> bool:
    try:
        class_index, *values = map(parse_number, _split_line(line)[:5])
    except ValueError:
        return False
    return len(values) == 4 and class_index.is_integer() and max(map(abs, values)) <= _MAX_NORMALIZED_VALUE


def _read_line(tokens: list[str], line_number: int, context: ReadContext, annotation: Annotation) -> None:
    try:
        class_index, *values = map(parse_number, tokens)
    except ValueError as error:
        annotation.drop("not-a-number", f"line {line_number}: {error}")
        return
    if class_index % 1 or class_index < 0 or (context.classes and class_index >= len(context.classes)):
        annotation.drop("no-name", f"line {line_number}: class {class_index:g} is not in the list of names")
        return
    if len(values) < 4:
        annotation.drop("not-a-number", f"line {line_number} has {len(tokens)} values, not 5")
        return
    name = context.classes[int(class_index)] if context.classes else str(int(class_index))
    num_shape_values, is_polygon = _get_layout(values, tokens[-1], context.num_keypoint_values)
    score = _get_score(values[num_shape_values:], tokens[-1])
    if is_polygon:
        annotation.add(name, enclose_points(values[:num_shape_values:2], values[1:num_shape_values:2]), score=score)
        annotation.report("enclosed", f"line {line_number} is a polygon")
    else:
        x, y, width, height = values[:4]
        annotation.add(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), score=score)


@lru_cache(maxsize=1024)
def _is_integer_literal(token: str) -> bool:
    return token.removeprefix("-").isdecimal()


def _get_layout(values: list[float], last_token: str, num_keypoint_values: int) -> tuple[int, bool]:
    """Return how many of `values` describe the shape, and whether it is a polygon.

    Ultralytics writes a box, a box with key points, or a polygon; then an optional confidence and track id.
    """
    num_values = len(values)
    if num_keypoint_values and num_values >= 4 + num_keypoint_values:
        return 4 + num_keypoint_values, False
    if num_values <= 5:
        return 4, False
    visibilities = values[6::3]
    if num_values % 3 == 1 and 2 in visibilities and set(visibilities) <= {0, 1, 2} and num_values > 7:
        return num_values, False
    if num_values % 2:
        return num_values - 1, True
    if _is_integer_literal(last_token):
        # 0 and 1 are also coordinates on the image's edge. Six values are a box if the first four fit the image.
        is_track_id = values[-1] not in (0, 1) or (num_values == 6 and _is_inside_image(*values[:4]))
        if is_track_id:
            return num_values - 2, num_values > 6
    return num_values, True


def _is_inside_image(x: float, y: float, width: float, height: float) -> bool:
    return min(width, height) > 0 and max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.501


def _get_score(trailing_values: list[float], last_token: str) -> float | None:
    """Return the confidence among the values after the shape. A single integer is a track id."""
    if not trailing_values or (len(trailing_values) == 1 and _is_integer_literal(last_token)):
        return None
    return trailing_values[0] if 0 <= trailing_values[0] <= 1 else None
