"""Converts between a Manifest and a parquet file. docs/manifest.md describes the format."""

import base64
import json
import zlib
from collections import Counter
from dataclasses import replace
from itertools import batched, count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from yolodata.core import arrow
from yolodata.core.arrays import Ints, get_row_offsets
from yolodata.core.errors import YoloError
from yolodata.core.problems import Problem
from yolodata.core.splits import SPLITS, parse_split_name
from yolodata.geometry.anchors import Anchors
from yolodata.geometry.targets import Targets
from yolodata.storage.migration import migrate_version_1
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.columns import (
    COORDINATE_FIELDS,
    FLAG_FIELDS,
    LABEL_SOURCES,
    OPTIONAL_COLUMNS,
    REQUIRED_COLUMNS,
    TARGET_INDEX_FIELDS,
    TARGET_OFFSET_FIELDS,
)
from yolodata.structures.edits import EditRecord
from yolodata.structures.manifest import Manifest

FORMAT_VERSION = 2
_METADATA_KEY, _EDITS_KEY, _PROBLEMS_KEY = b"yolodata", b"yolodata.edits", b"yolodata.problems"
_ROW_GROUP_SIZE = 32768
_PROBLEMS_PER_KEY = 100_000
"""Parquet readers refuse a metadata value over 100 MB, so a long problem log spans several keys."""
_MAX_THRIFT_STRING_BYTES = 2**31 - 1
"""Version 1 stored the problem log under one key, of any size."""
_DICTIONARY_COLUMNS = ["split", "listed_split", "origin", "label_source", "width", "height"]
_USER_TYPED_COLUMNS = ("group", "fold")
_MAPPING_FIELDS = ("settings", "category_ids")


def open_parquet(path: Path) -> pq.ParquetFile:
    """Open `path`. Raises YoloError unless it is a manifest of a supported version."""
    hint = "Make one with `yolodata convert DIRECTORY`."
    if not path.is_file():
        raise YoloError(f"{path} {'is a directory, not a manifest' if path.is_dir() else 'does not exist'}. {hint}")
    try:
        file = pq.ParquetFile(path, thrift_string_size_limit=_MAX_THRIFT_STRING_BYTES)
        version = read_metadata(file).get("format_version", FORMAT_VERSION)
        is_newer = version > FORMAT_VERSION
    except PermissionError as error:
        raise YoloError(f"{path} cannot be read: permission denied. Check its owner and mode.") from error
    except (pa.ArrowException, OSError, ValueError, TypeError, AttributeError) as error:
        raise YoloError(f"{path} is not a manifest: it cannot be read as parquet. {hint}") from error
    if is_newer:
        raise YoloError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade yolodata.")
    if missing := [name for name in (*REQUIRED_COLUMNS, "objects") if name not in file.schema_arrow.names]:
        raise YoloError(f"{path} is not a manifest: it has no column {', '.join(missing)}. {hint}")
    return file


def read_metadata(file: pq.ParquetFile) -> dict[str, Any]:
    """Return the JSON under the `yolodata` key, which is empty in a file that pandas saved."""
    metadata: dict[str, Any] = json.loads((file.metadata.metadata or {}).get(_METADATA_KEY, "{}"))
    return metadata


def was_saved_externally(file: pq.ParquetFile) -> bool:
    """Return whether another program saved `file`, and so discarded some of its metadata or rows."""
    metadata = read_metadata(file)
    is_intact = metadata.get("images") == file.metadata.num_rows and _PROBLEMS_KEY in file.metadata.metadata
    return not is_intact and metadata.get("format_version") != 1


def _pack_json(data: object) -> bytes:
    return base64.b64encode(zlib.compress(json.dumps(data).encode(), 1))


def _unpack_json(data: bytes) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(data)))


def _get_problems_key(index: int) -> bytes:
    return _PROBLEMS_KEY + (b".%d" % index if index else b"")


def decode_manifest(file: pq.ParquetFile, path: Path, root: Path) -> Manifest:
    """Read and validate `file`. `path` names it in errors, and its stored paths are relative to `root`."""
    try:
        return _decode_manifest(file, path, root)
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, zlib.error) as error:
        raise YoloError(
            f"{path} is damaged: {error}. Run `yolodata undo`, or remove it and run `yolodata convert` again."
        ) from error


def _decode_manifest(file: pq.ParquetFile, path: Path, root: Path) -> Manifest:
    metadata, key_values = read_metadata(file), file.metadata.metadata or {}
    table = file.read([name for name in file.schema_arrow.names if not name.startswith("__index_level_")])
    images = table.drop_columns([name for name in ("objects", "targets") if name in table.column_names])
    boxes, classes = _read_boxes(table["objects"], metadata.get("classes", []))
    problem_keys = takewhile(key_values.__contains__, map(_get_problems_key, count()))
    problems = tuple(Problem._make(row) for key in problem_keys for row in _unpack_json(key_values[key]))
    manifest = Manifest(images.replace_schema_metadata(), boxes, classes, root, problems)
    manifest = replace(manifest, **{name: metadata[name] for name in _MAPPING_FIELDS if name in metadata})
    if metadata.get("format_version") == 1:
        manifest = migrate_version_1(manifest)
    elif _EDITS_KEY in key_values:
        manifest = replace(manifest, edits=EditRecord.from_json(_unpack_json(key_values[_EDITS_KEY])))
    manifest = validate_manifest(_restore_column_types(manifest), path).mark_modified_rows()

    if "anchors" not in metadata:
        return manifest
    anchors = Anchors(tuple(map(tuple, metadata["anchors"])), metadata["input_size"], metadata["fitted"])
    manifest = replace(manifest, anchors=anchors)
    if "targets" in table.column_names and metadata.get("targets_digest") == manifest.compute_digest():
        return replace(manifest, targets=_read_targets(table["targets"]))
    return manifest.without_fitted_anchors()


def _restore_column_types(manifest: Manifest) -> Manifest:
    """pandas widens strings, turns integers with nulls into floats, and gives an all-null column any type."""
    for name, dtype in (REQUIRED_COLUMNS | OPTIONAL_COLUMNS).items():
        if name not in manifest.images.column_names or name in _USER_TYPED_COLUMNS:
            continue
        if (values := manifest.images[name]).type != dtype:
            is_all_null = values.null_count == len(values)
            manifest = manifest.with_column(name, pa.nulls(len(values), dtype) if is_all_null else values.cast(dtype))
    return manifest


def _flatten_structs(column: pa.ChunkedArray) -> tuple[Ints, dict[str, pa.Array]]:
    """Return the row of each struct in a column of lists, and the structs' fields."""
    if column.null_count == len(column):
        return np.zeros(0, np.int32), {}
    lists = column.combine_chunks()
    lengths, structs = arrow.flatten_lists(lists)
    rows = np.repeat(np.arange(len(lists), dtype=np.int32), lengths)
    if len(rows) == 0:
        return rows, {}
    return rows, {field.name: values for field, values in zip(structs.type, structs.flatten(), strict=True)}


def _read_boxes(column: pa.ChunkedArray, declared_classes: list[str]) -> tuple[Boxes, tuple[str, ...]]:
    image, fields = _flatten_structs(column)
    if len(image) == 0:
        fields = {name: pa.nulls(0) for name in ("label", *COORDINATE_FIELDS)}
    flags = {name: arrow.to_numpy(fields.pop(name, pa.nulls(len(image))), np.bool_) for name in FLAG_FIELDS}
    if incomplete_fields := [name for name in COORDINATE_FIELDS if name not in fields or fields[name].null_count]:
        raise ValueError(f"some objects have no {', '.join(incomplete_fields)}")
    codes, names = arrow.to_codes(fields.pop("label", pa.nulls(len(image))))
    undeclared_classes = sorted({name for name in names if name is not None}.difference(declared_classes))
    classes = (*declared_classes, *undeclared_classes)
    index_by_name = {name: index for index, name in enumerate(classes)}
    label = np.array([ANY_CLASS if name is None else index_by_name[name] for name in names], np.int32)[codes]
    if (~flags["crowd"] & (label == ANY_CLASS)).any():
        raise ValueError("some objects have no label")
    xyxy = np.stack([arrow.to_numpy(fields.pop(name), np.float32) for name in COORDINATE_FIELDS], axis=1)
    score = fields.pop("score", pa.nulls(len(image)))
    scores = np.full(len(image), np.nan, np.float32)
    if score.null_count < len(score):
        scores = np.where(arrow.get_valid_mask(score), arrow.to_numpy(score, np.float32), scores)
    return Boxes(image, xyxy, label, **flags, score=scores, extra=fields), classes


def _read_targets(column: pa.ChunkedArray) -> Targets:
    image, fields = _flatten_structs(column)

    def get_field(name: str, dtype: type[np.generic]) -> Any:
        return arrow.to_numpy(fields[name], dtype) if len(image) else np.zeros(0, dtype)

    scale, row, cell_column, anchor = (get_field(name, dtype) for name, dtype in TARGET_INDEX_FIELDS.items())
    offsets = np.stack([get_field(name, np.float32) for name in TARGET_OFFSET_FIELDS], axis=1)
    return Targets(image, scale, row, cell_column, anchor, offsets, get_field("class", np.int32))


def validate_manifest(manifest: Manifest, path: Path) -> Manifest:
    """Raise YoloError for an invalid row. Normalize split names, and take predicted labels out of val and test."""

    def build_row_error(row: int, cause: str) -> YoloError:
        return YoloError(f"{path}: image '{manifest.ids[row]}' {cause}. Correct that row, or run `yolodata undo`.")

    if manifest.images["id"].null_count:
        raise YoloError(f"{path}: some rows have no id. Give each row a unique id.")
    if arrow.count_distinct(manifest.images["id"]) < len(manifest):
        raise build_row_error(manifest.row_by_id[Counter(manifest.ids).most_common(1)[0][0]], "has several rows")
    if len(sizeless_rows := np.flatnonzero((manifest.sizes <= 0).any(1))):
        raise build_row_error(int(sizeless_rows[0]), "has no size")
    x1, y1, x2, y2 = manifest.boxes.xyxy.T
    if len(invalid_boxes := np.flatnonzero(~((x1 < x2) & (y1 < y2) & np.isfinite(x1 + y1 + x2 + y2)))):
        raise build_row_error(manifest.boxes.image[invalid_boxes[0]], "has a box with no area")
    if len(unknown_rows := np.flatnonzero(~manifest.has_label_source(*LABEL_SOURCES))):
        raise build_row_error(int(unknown_rows[0]), f"has a label_source other than {', '.join(LABEL_SOURCES)}")

    codes, names = arrow.to_codes(manifest.images["split"])
    for code, name in enumerate(names):
        if name and parse_split_name(name) < 0:
            raise build_row_error(int((codes == code).argmax()), f"has the split '{name}', not train, val or test")
    splits = np.array([parse_split_name(name or "") for name in names], np.int8)[codes]
    misplaced_mask = (splits > 0) & ~manifest.has_ground_truth
    if set(names) <= {None, *SPLITS} and not misplaced_mask.any():
        return manifest
    return manifest.with_splits(np.where(misplaced_mask, -1, splits))


def encode_manifest(manifest: Manifest, path: Path, journal_token: str | None = None) -> None:
    """Write `manifest` to `path`, not atomically. `journal_token` names the journal that it includes."""
    metadata: dict[str, Any] = {"format_version": FORMAT_VERSION, "classes": manifest.classes, "images": len(manifest)}
    metadata |= {name: dict(values) for name in _MAPPING_FIELDS if (values := getattr(manifest, name))}
    if anchors := manifest.anchors:
        metadata |= {"anchors": anchors.sizes, "input_size": anchors.input_size, "fitted": anchors.fitted}
    if manifest.targets is not None:
        metadata["targets_digest"] = manifest.compute_digest()
    if journal_token:
        metadata["journal"] = journal_token
    schema_metadata = {_METADATA_KEY: json.dumps(metadata), _EDITS_KEY: _pack_json(manifest.edits.to_json())}
    schema = _build_row_group(manifest, 0, 0).schema.with_metadata(schema_metadata)
    dictionary_columns = [*_DICTIONARY_COLUMNS, "objects.list.element.label"]
    with pq.ParquetWriter(path, schema, use_dictionary=dictionary_columns, write_statistics=["split"]) as writer:
        for start in range(0, len(manifest), _ROW_GROUP_SIZE):
            writer.write_table(_build_row_group(manifest, start, min(start + _ROW_GROUP_SIZE, len(manifest))))
        chunks = list(batched(manifest.problems, _PROBLEMS_PER_KEY)) or [()]
        writer.add_key_value_metadata({_get_problems_key(i): _pack_json(chunk) for i, chunk in enumerate(chunks)})


def _build_row_group(manifest: Manifest, start: int, stop: int) -> pa.Table:
    offsets = manifest.box_offsets[start : stop + 1]
    boxes = manifest.boxes.get_range(offsets[0], offsets[-1])
    fields = {"label": arrow.from_codes(boxes.label + 1, (None, *manifest.classes))}
    values = (*boxes.xyxy.T, boxes.difficult, boxes.truncated, boxes.crowd)
    fields |= dict(zip((*COORDINATE_FIELDS, *FLAG_FIELDS), map(arrow.from_numpy, values), strict=True))
    fields |= {"score": arrow.from_numpy(boxes.score, valid_mask=~np.isnan(boxes.score)), **boxes.extra}
    table = manifest.images.select(list(dict.fromkeys((*REQUIRED_COLUMNS, *manifest.images.column_names))))
    table = table.slice(start, stop - start)
    table = table.add_column(len(REQUIRED_COLUMNS), "objects", _build_struct_lists(offsets, fields))
    if manifest.targets is None:
        return table

    offsets = get_row_offsets(manifest.targets.image, len(manifest))[start : stop + 1]
    targets = manifest.targets[offsets[0] : offsets[-1]]
    names = (*TARGET_INDEX_FIELDS, *TARGET_OFFSET_FIELDS, "class")
    values = (targets.scale, targets.row, targets.column, targets.anchor, *targets.offsets.T, targets.label)
    fields = dict(zip(names, map(arrow.from_numpy, values), strict=True))
    return table.add_column(len(REQUIRED_COLUMNS) + 1, "targets", _build_struct_lists(offsets, fields))


def _build_struct_lists(offsets: Ints, fields: dict[str, pa.Array]) -> pa.Array:
    structs = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    starts = arrow.from_numpy((offsets - offsets[0]).astype(np.int32))
    return pa.Array.from_buffers(pa.list_(structs.type), len(offsets) - 1, starts.buffers(), children=[structs])
