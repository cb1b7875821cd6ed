"""Builds a manifest from a plan and the results of its items."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from yolodata.core import arrow
from yolodata.core.arrays import Bools, Ints
from yolodata.core.problems import Problem
from yolodata.core.splits import SPLITS
from yolodata.formats.annotation import CROWD, DIFFICULT, TRUNCATED
from yolodata.ingest.plan import Plan
from yolodata.ingest.results import ItemResults
from yolodata.ingest.worker import ITEM_SOURCES, ORIGINS, SEPARATOR
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.manifest import Manifest

_FILE, _PREDICTED, _UNLABELED = map(ITEM_SOURCES.index, ("file", "predicted", "unlabeled"))
_TRAIN = SPLITS.index("train")


def assemble_manifest(plan: Plan, results: ItemResults, root: Path, problems: list[Problem], source: str) -> Manifest:
    """Return a manifest with one row per image, and the class names as the files spell them.

    `problems` precede those of the items. Problems of the whole dataset name `source`.
    """
    problems = [*problems, *(problem for _, problem in results.problems)]
    boxes, classes = _build_boxes(results)
    has_row = results.get_field("width") > 0
    label_sources = results.get_field("label_source").copy()
    label_sources[boxes.image[~np.isnan(boxes.score)]] = _PREDICTED
    splits = np.array(plan.splits, np.int8)
    label_paths = _build_string_array([batch.label_paths for batch in plan.batches])
    image_paths = _build_string_array([batch.image_paths for batch in plan.batches])
    is_subpixel = np.zeros(len(results), bool)
    fractional_boxes = np.flatnonzero(boxes.xyxy != np.rint(boxes.xyxy)) // 4
    is_subpixel[boxes.image[fractional_boxes]] = True
    is_subpixel &= results.get_field("is_rescaled") == 0

    if plan.join_keys:
        row_items = _select_row_items(plan.join_keys, has_row, label_sources)
        boxes = _join_boxes(boxes, row_items, label_sources, label_paths, problems)
        np.maximum.at(splits, row_items, splits.copy())
        np.logical_or.at(is_subpixel, row_items, is_subpixel.copy())
        has_row &= row_items == np.arange(len(results))

    is_held_out_prediction = has_row & (label_sources == _PREDICTED) & (splits > _TRAIN)
    for item in np.flatnonzero(is_held_out_prediction).tolist():
        file = image_paths[item].as_py() or label_paths[item].as_py()
        problems.append(Problem(file, "predicted-split", f"it has predicted labels, and is in {SPLITS[splits[item]]}"))
    splits[is_held_out_prediction | (label_sources == _UNLABELED)] = -1
    trainable_splits = splits[has_row & (label_sources != _UNLABELED)]
    if len(trainable_splits) and (trainable_splits > _TRAIN).all():
        splits[:] = -1
        problems.append(Problem(source, "splits-ignored", "its lists or directory names leave no image to train on"))

    split_names = arrow.from_codes(splits + 1, (None, *SPLITS))
    columns = {
        "id": _build_string_array(plan.ids, nullable=False),
        "path": image_paths,
        "width": arrow.from_numpy(results.get_field("width").astype(np.int32)),
        "height": arrow.from_numpy(results.get_field("height").astype(np.int32)),
        "split": split_names,
        "listed_split": split_names,
        "origin": arrow.from_codes(results.get_field("origin"), ORIGINS),
        "label_path": label_paths,
        "label_crc": arrow.from_numpy(results.get_field("label_crc").astype(np.uint32)),
        "image_crc": arrow.from_numpy(results.get_field("image_crc").astype(np.uint32)),
        "label_source": arrow.from_codes(label_sources, ITEM_SOURCES),
        "subpixel": arrow.from_numpy(is_subpixel),
    }
    if any(joined.strip(SEPARATOR) for joined in plan.source_ids):
        columns["source_id"] = _build_string_array(plan.source_ids)
    images = pa.Table.from_arrays(list(columns.values()), list(columns))
    manifest = Manifest(images, boxes, classes, root, tuple(problems))
    return manifest if has_row.all() else manifest.where(has_row)


def _build_boxes(results: ItemResults) -> tuple[Boxes, tuple[str, ...]]:
    """Return the boxes, whose `image` is the item index, and the names that their labels index."""
    items = np.repeat(np.arange(len(results), dtype=np.int32), results.get_field("num_boxes"))
    class_indices = {name: index for index, name in enumerate(name for name in results.classes if name is not None)}
    mapping = np.array([ANY_CLASS if name is None else class_indices[name] for name in results.classes], np.int32)
    difficult, truncated, crowd = (results.flags & bit > 0 for bit in (DIFFICULT, TRUNCATED, CROWD))
    boxes = Boxes(items, results.xyxy, mapping[results.labels], difficult, truncated, crowd, results.scores)
    return boxes, tuple(class_indices)


def _build_string_array(joined_texts: list[str], nullable: bool = True) -> pa.Array:
    """Split texts that are joined by SEPARATOR, without creating a Python string for each. Empty ones become null."""
    encoded = "".join(text + SEPARATOR for text in joined_texts).encode()
    ends = np.flatnonzero(np.frombuffer(encoded, np.uint8) == ord(SEPARATOR))
    offsets = np.concatenate([[0], ends - np.arange(len(ends))]).astype(np.int32)
    validity = pa.py_buffer(np.packbits(np.diff(offsets) > 0, bitorder="little")) if nullable else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(encoded.replace(SEPARATOR.encode(), b""))]
    return pa.Array.from_buffers(pa.string(), len(ends), buffers)


def _select_row_items(join_keys: dict[int, int], has_row: Bools, label_sources: Ints) -> Ints:
    """Return for each item the item that becomes its image's row: the first, preferring a person's labels."""
    row_items = np.arange(len(has_row))
    first_items: dict[int, int] = {}
    sources = label_sources.tolist()
    for item in sorted(join_keys, key=lambda item: (sources[item], item)):
        if has_row[item]:
            row_items[item] = first_items.setdefault(join_keys[item], item)
    return row_items


def _join_boxes(
    boxes: Boxes, row_items: Ints, label_sources: Ints, label_paths: pa.Array, problems: list[Problem]
) -> Boxes:
    """Move each box to its image's row. Drop those that another file repeats, and predictions beside labels."""
    items = boxes.image
    is_joined = row_items != np.arange(len(row_items))
    is_superseded = label_sources != label_sources[row_items]
    moved = replace(boxes, image=row_items[items].astype(np.int32))
    order = np.lexsort((is_joined[items], moved.image))
    moved, items = moved.take(order), items[order]
    drop_mask = is_superseded[items] | (moved.find_duplicate_boxes() & is_joined[items])
    drop_counts = np.bincount(items[drop_mask], minlength=len(row_items)).tolist()

    files = label_paths.to_pylist()
    totals: dict[tuple[str, str], list[int]] = {}
    for item in np.flatnonzero(is_joined).tolist():
        code = "superseded-labels" if is_superseded[item] else "joined-labels"
        total = totals.setdefault((files[item], code), [item, 0, 0])
        total[1] += 1
        total[2] += drop_counts[item]
    for (file, code), (first_item, num_images, num_dropped) in totals.items():
        message = f"{num_images:,} of its images are also labeled in {files[row_items[first_item]]}"
        problems.append(Problem(file, code, message, num_dropped))
    return moved.where(~drop_mask)
