"""Parsers for detector output: JSON lines, parquet, COCO results and YOLO text. They know nothing of a manifest."""

import json
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from yolodata.core import arrow
from yolodata.core.errors import YoloError
from yolodata.structures.predictions import Predictions

MAX_PREDICTIONS_BYTES = 2 * 2**30
CLASS_LIST_NAMES = ("classes.txt", "labels.txt", "data.yaml", "obj.names")
FORMATS_HINT = "Give COCO results (.json), a directory of YOLO text with confidences, or `detect`'s .jsonl or .parquet."


class ImageKey(NamedTuple):
    """How the source refers to an image."""

    name: str | None = None
    coco_id: int | str | None = None
    manifest_id: str | None = None
    size: tuple[int, int] | None = None
    frame: int | None = None

    def __str__(self) -> str:
        name = self.name or self.manifest_id or f"image_id {self.coco_id}"
        return name if self.frame is None else f"{name} frame {self.frame}"


@dataclass(frozen=True)
class RawPredictions:
    format: Literal["native", "coco", "yolo"]
    images: list[ImageKey]
    classes: list[str | int]
    """Class names, or numbers where the source has no names."""
    detections: Predictions
    """`image` and `label` index the lists above, and are unsorted. YOLO boxes are fractions of the image."""


@dataclass
class CocoTables:
    """The `images` and `categories` of a COCO document, by id."""

    images: dict[int | str, str] = field(default_factory=dict)
    categories: dict[int, str] = field(default_factory=dict)


class _Builder:
    """Collects detections in typed arrays, so that no Python object is kept per detection."""

    def __init__(self) -> None:
        self.class_indices: dict[str | int, int] = {}
        self.values, self.indices = array("d"), array("i")

    def add(self, image_index: int, class_key: Any, score: Any, box: Any) -> None:
        if type(class_key) not in (str, int):
            if not (isinstance(class_key, float) and class_key.is_integer()):
                raise TypeError(f"a class must be a name or an integer; got {class_key!r}")
            class_key = int(class_key)
        if len(box) != 4:
            raise ValueError(f"a box must have 4 values; got {len(box)}")
        self.values.extend((*box, score))
        self.indices.extend((image_index, self.class_indices.setdefault(class_key, len(self.class_indices))))

    def build(self) -> Predictions:
        values, indices = np.array(self.values).reshape(-1, 5), np.array(self.indices, np.int32).reshape(-1, 2)
        return Predictions(indices[:, 0], values[:, :4], values[:, 4], indices[:, 1])


@contextmanager
def _report_parse_errors(path: Path, hint: str = FORMATS_HINT) -> Iterator[list[str]]:
    """Convert parse errors to YoloError. The yielded list holds the location to report, such as a line number."""
    location: list[str] = []
    try:
        if path.stat().st_size > MAX_PREDICTIONS_BYTES:
            raise YoloError(f"{path} exceeds {MAX_PREDICTIONS_BYTES >> 30} GB. Save fewer detections per image.")
        yield location
    except UnicodeError as error:
        raise YoloError(f"{path} is not UTF-8 text. Save it as UTF-8. {hint}") from error
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError, OSError, pa.ArrowException) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise YoloError(f"{', '.join([str(path), *location])}: {cause}. {hint}") from error


def read_json_lines(path: Path) -> RawPredictions:
    """Read one `{"path", "width", "height", "detections": [{"label", "score", "box"}]}` object per line."""
    builder = _Builder()
    images: list[ImageKey] = []
    with _report_parse_errors(path) as location, path.open(encoding="utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            if line.strip():
                location[:] = [f"line {line_number}"]
                record = json.loads(line)
                for detection in record["detections"] or ():
                    builder.add(len(images), detection["label"], detection["score"], detection["box"])
                images.append(_parse_image_key(record))
    return RawPredictions("native", images, list(builder.class_indices), builder.build())


def _parse_image_key(record: dict[str, Any]) -> ImageKey:
    name, manifest_id, frame = record.get("path"), record.get("id"), record.get("frame")
    if not isinstance(name or manifest_id, str):
        raise TypeError(f"'path' must be the image's path; got {name!r}")
    width, height = int(record.get("width") or 0), int(record.get("height") or 0)
    size = (width, height) if 0 < min(width, height) <= max(width, height) < 2**31 else None
    manifest_id = manifest_id if isinstance(manifest_id, str) else None
    return ImageKey(name or None, None, manifest_id, size, None if frame is None else int(frame))


def read_parquet(path: Path) -> RawPredictions:
    """Read a table with one row per image and the keys of the JSON lines format as columns."""
    import pyarrow.compute as pc

    with _report_parse_errors(path):
        table = pq.ParquetFile(path).read()
        if "detections" not in table.column_names:
            is_manifest = "objects" in table.column_names
            raise ValueError("it is a manifest, not predictions" if is_manifest else "it has no 'detections' column")
        key_columns = [name for name in ("id", "path", "frame", "width", "height") if name in table.column_names]
        images = [_parse_image_key(record) for record in table.select(key_columns).to_pylist()]
        lists = table["detections"].combine_chunks()
        if len(entries := pc.list_flatten(lists)) == 0:
            return RawPredictions("native", images, [], _Builder().build())
        label, score, box = (pc.struct_field(entries, name) for name in ("label", "score", "box"))
        coordinates = pc.list_flatten(box)
        if label.null_count + score.null_count + coordinates.null_count or len(coordinates) != 4 * len(entries):
            raise ValueError("every detection must have a label, a score and a box of 4 values")
        label_codes, names = arrow.to_codes(label)
        image = np.repeat(np.arange(len(images)), arrow.to_numpy(pc.list_value_length(lists), np.int64))
        xyxy = arrow.to_numpy(coordinates, np.float64).reshape(-1, 4)
        detections = Predictions(image, xyxy, arrow.to_numpy(score, np.float64), label_codes)
    return RawPredictions("native", images, [name or "" for name in names], detections)


def read_coco_tables(path: Path) -> CocoTables:
    """Read the image and category names of a COCO annotation file."""
    with _report_parse_errors(path, "Give a COCO annotation file, a data.yaml or a list of class names."):
        document = json.loads(path.read_bytes(), object_hook=lambda entry: None if "bbox" in entry else entry)
        return _parse_coco_tables(document)


def _parse_coco_tables(document: Any) -> CocoTables:
    if not isinstance(document, dict):
        return CocoTables()
    return CocoTables(
        {image["id"]: str(image["file_name"]) for image in document.get("images") or () if "file_name" in image},
        {int(category["id"]): str(category["name"]) for category in document.get("categories") or ()},
    )


def read_coco_results(path: Path, tables: CocoTables) -> RawPredictions:
    """Read a list of results, or a COCO document whose annotations have scores. `tables` supplies names for ids."""
    builder = _Builder()
    image_indices: dict[tuple[int | str, str | None], int] = {}
    consumed = object()

    def consume_result(entry: dict[str, Any]) -> object:
        if "bbox" not in entry or not ("image_id" in entry or "score" in entry):
            return entry
        location[:] = [f"result {len(builder.indices) // 2 + 1}"]
        image_index = image_indices.setdefault((entry["image_id"], entry.get("file_name")), len(image_indices))
        builder.add(image_index, entry.get("category_name") or entry["category_id"], entry["score"], entry["bbox"])
        location.clear()
        return consumed

    with _report_parse_errors(path) as location:
        document = json.loads(path.read_bytes(), object_hook=consume_result)
        results = document.get("annotations") if isinstance(document, dict) else document
        if not isinstance(results, list) or any(result is not consumed for result in results):
            raise ValueError("it is not a list of results with image_id, category_id, bbox and score")
        embedded = _parse_coco_tables(document)
        image_names, category_names = tables.images | embedded.images, tables.categories | embedded.categories
        images = [ImageKey(str(name or image_names.get(key, "")) or None, key) for key, name in image_indices]
    detections = builder.build()
    detections.xyxy[:, 2:] += detections.xyxy[:, :2]
    classes = [category_names.get(key, key) if isinstance(key, int) else key for key in builder.class_indices]
    return RawPredictions("coco", images, classes, detections)


def read_yolo_text(paths: list[Path], root: Path) -> RawPredictions:
    """Read one file per image, with lines of `class x y width height confidence [track]`. Names start at `root`."""
    builder = _Builder()
    hint = "Each line must be `class x y width height confidence`, in fractions of the image (Ultralytics: save_conf)."
    for image_index, path in enumerate(paths):
        with _report_parse_errors(path, hint) as location:
            for line_number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
                if words := line.partition("#")[0].split():
                    location[:] = [f"line {line_number}"]
                    builder.add(image_index, *_parse_yolo_line(words))
    images = [ImageKey(path.relative_to(root).as_posix()) for path in paths]
    return RawPredictions("yolo", images, list(builder.class_indices), builder.build())


def _parse_yolo_line(words: list[str]) -> tuple[float, float, tuple[float, float, float, float]]:
    if len(words) not in (6, 7):
        raise ValueError("it has no confidence" if len(words) == 5 else f"it has {len(words)} values, not 6")
    class_index, x, y, width, height, score = map(float, words[:6])
    if max(x, y, width, height) > 2:
        raise ValueError(f"its coordinates reach {max(x, y, width, height):g}, so they are not fractions")
    return class_index, score, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
