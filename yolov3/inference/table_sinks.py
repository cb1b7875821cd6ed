"""Writers that collect all results in one file: JSON lines, COCO results and parquet."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from yolodata.formats.coco import to_coco_box
from yolodata.io.atomic import atomic_file
from yolodata.structures.class_names import match_class_names
from yolov3.checkpoint.darknet_weights import COCO_NAMES
from yolov3.inference.result import Result

WriteResult = Callable[[Result], None]

_ROW_GROUP_SIZE = 2048
_COCO_CATEGORY_IDS = [value for value in range(1, 91) if value not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def get_category_ids(classes: Sequence[str], manifest_ids: Mapping[str, int]) -> list[int]:
    """Return the COCO category id of each of a model's `classes`.

    With `manifest_ids`, the ids of a manifest's classes, a class that the manifest lacks gets an unused id. Without
    them, the 80 classes of COCO get their official ids, and any other classes count from 1.
    """
    if manifest_ids:
        ids = list(manifest_ids.values())
        unused_ids = count(max(ids) + 1)
        return [ids[index] if index >= 0 else next(unused_ids) for index in match_class_names(classes, [*manifest_ids])]
    coco_indices = match_class_names(classes, COCO_NAMES).tolist()
    if sorted(coco_indices) == list(range(len(COCO_NAMES))):
        return [_COCO_CATEGORY_IDS[index] for index in coco_indices]
    return list(range(1, len(classes) + 1))


@contextmanager
def open_json_lines(path: Path) -> Iterator[WriteResult]:
    with atomic_file(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        yield lambda result: print(json.dumps(result.to_json()), file=file)


@contextmanager
def open_coco_results(
    path: Path, image_ids: Mapping[str, int | str], category_ids: Sequence[int]
) -> Iterator[WriteResult]:
    """Images whose path is not in `image_ids` are numbered by their position, from 1."""
    with atomic_file(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        positions, separator = count(1), ""

        def write(result: Result) -> None:
            nonlocal separator
            image_fields = {"image_id": image_ids.get(result.path or "", next(positions)), "file_name": result.path}
            for label, (name, score, box) in zip(result.found.label.tolist(), result.detections, strict=True):
                category_fields = {"category_id": category_ids[label], "category_name": name}
                entry = image_fields | category_fields | {"bbox": to_coco_box(*box), "score": score}
                file.write(separator + json.dumps(entry))
                separator = ",\n"

        file.write("[")
        yield write
        file.write("]\n")


@contextmanager
def open_parquet(path: Path) -> Iterator[WriteResult]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    detection_type = pa.struct({"label": pa.string(), "score": pa.float32(), "box": pa.list_(pa.float32())})
    integer_fields = dict.fromkeys(("frame", "width", "height"), pa.int32())
    schema = pa.schema({"path": pa.string(), **integer_fields, "detections": pa.list_(detection_type)})
    rows: list[dict[str, Any]] = []
    with atomic_file(path) as temporary_path, pq.ParquetWriter(temporary_path, schema) as writer:

        def flush_rows() -> None:
            writer.write_table(pa.Table.from_pylist(rows, schema))
            rows.clear()

        def write(result: Result) -> None:
            # Parquet strings must be UTF-8, which a file name need not be.
            path_text = result.path and result.path.encode(errors="backslashreplace").decode()
            rows.append(result.to_json() | {"path": path_text})
            if len(rows) == _ROW_GROUP_SIZE:
                flush_rows()

        yield write
        flush_rows()
