"""A change to one image, in a form that can be stored as JSON, replayed and inverted."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from yolodata.core.arrays import Bools
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.columns import COORDINATE_FIELDS, FLAG_FIELDS
from yolodata.structures.edits import RejectedFinding, parse_rejected_findings
from yolodata.structures.manifest import Manifest

type ObjectRecord = dict[str, Any]
"""One box with the fields of the `objects` column: `label` (a class name), `x1` ... `y2`, the flags and `score`.

Fields that a user added are under the key `user_fields`, as an opaque string that keeps their Arrow types.
"""

_ROW_CACHES = ("ids", "paths", "row_by_id", "sizes", "has_image")
"""Cached properties of a Manifest that no correction changes."""


@dataclass(frozen=True)
class Correction:
    id: str
    objects: Sequence[ObjectRecord] | None = None
    """The image's new boxes, or None to keep them."""
    label_source: str = "edited"
    """Applies together with `objects`."""
    dropped: bool | None = None
    """True drops the image, and False reverts a drop."""
    rejected: tuple[RejectedFinding, ...] = ()
    unrejected: tuple[RejectedFinding, ...] = ()
    removed_classes: Sequence[str] = ()
    """Classes to remove if no box has them any longer."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        findings: dict[str, Any] = {name: parse_rejected_findings(data[name]) for name in ("rejected", "unrejected")}
        return cls(**{**data, **findings})


def to_object_records(boxes: Boxes, classes: Sequence[str]) -> list[ObjectRecord]:
    columns: dict[str, list[Any]] = {"label": [None if label == ANY_CLASS else classes[label] for label in boxes.label]}
    columns |= dict(zip(COORDINATE_FIELDS, boxes.xyxy.T.tolist(), strict=True))
    columns |= {name: getattr(boxes, name).tolist() for name in FLAG_FIELDS}
    columns["score"] = [None if math.isnan(score) else score for score in boxes.score.tolist()]
    if boxes.extra:
        user_fields = pa.RecordBatch.from_arrays(list(boxes.extra.values()), list(boxes.extra))
        columns["user_fields"] = [_serialize_batch(user_fields.slice(index, 1)) for index in range(len(boxes))]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _serialize_batch(batch: pa.RecordBatch) -> str:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return base64.b64encode(sink.getvalue()).decode()


def _deserialize_field(batches: Sequence[str | None], name: str, dtype: pa.DataType) -> pa.Array:
    values = [pa.nulls(0, dtype)]
    for text in batches:
        batch = pa.ipc.open_stream(base64.b64decode(text)).read_next_batch() if text else None
        values.append(batch[name].cast(dtype) if batch and name in batch.schema.names else pa.nulls(1, dtype))
    return pa.concat_arrays(values)


def invert_correction(manifest: Manifest, correction: Correction) -> Correction:
    """Return the correction that reverts `correction`, given the `manifest` before it."""
    dropped = None if correction.dropped is None else not correction.dropped
    inverse = Correction(correction.id, dropped=dropped, rejected=correction.unrejected, unrejected=correction.rejected)
    if correction.objects is None:
        return inverse
    row = manifest.row_by_id[correction.id]
    has_column = "label_source" in manifest.images.column_names
    label_source = (manifest.images["label_source"][row].as_py() if has_column else None) or "file"
    objects = to_object_records(manifest.get_boxes(row), manifest.classes)
    new_classes = sorted({record["label"] for record in correction.objects}.difference(manifest.classes, [None]))
    return replace(inverse, objects=objects, label_source=label_source, removed_classes=new_classes)


def replay_corrections(
    manifest: Manifest, corrections: Sequence[Correction], dropped_mask: Bools | None = None
) -> tuple[Manifest, Bools]:
    """Apply `corrections` in order. No row moves: dropped rows are only set in the returned mask (images,).

    The anchors are kept and the targets discarded. `finalize_corrections` completes the change.
    """
    dropped_mask = np.zeros(len(manifest), bool) if dropped_mask is None else dropped_mask.copy()
    rejected = dict.fromkeys(manifest.edits.rejected_findings)
    box_corrections: dict[int, Correction] = {}
    for correction in corrections:
        row = manifest.row_by_id[correction.id]
        if correction.objects is not None:
            box_corrections[row] = correction
        if correction.dropped is not None:
            dropped_mask[row] = correction.dropped
        rejected |= dict.fromkeys(correction.rejected)
        for finding in correction.unrejected:
            rejected.pop(finding, None)
    corrected = replace(manifest, edits=replace(manifest.edits, rejected_findings=tuple(rejected)))
    if box_corrections:
        corrected = _replace_boxes(corrected, dict(sorted(box_corrections.items())))
    if removable := {name for correction in corrections for name in correction.removed_classes}:
        counts = np.bincount(corrected.boxes.label - ANY_CLASS, minlength=len(corrected.classes) + 1)[1:]
        classes = [
            name for name, count in zip(corrected.classes, counts, strict=True) if count or name not in removable
        ]
        corrected = corrected.with_classes(classes)
    vars(corrected).update({name: value for name, value in vars(manifest).items() if name in _ROW_CACHES})
    return corrected, dropped_mask


def finalize_corrections(manifest: Manifest, dropped_mask: Bools) -> Manifest:
    """Remove the rows in `dropped_mask` (images,), and update the box hashes and targets."""
    manifest = manifest.drop_images(dropped_mask).with_objects_hash()
    return manifest.with_anchors(manifest.anchors) if manifest.anchors and manifest.targets is None else manifest


def _replace_boxes(manifest: Manifest, corrections: Mapping[int, Correction]) -> Manifest:
    """`corrections` is keyed by row, in ascending order."""
    records = [(row, record) for row, correction in corrections.items() for record in correction.objects or ()]
    new_names = (record["label"] for _, record in records if record["label"] is not None)
    classes = tuple(dict.fromkeys((*manifest.classes, *new_names)))
    new_boxes = _from_object_records(records, classes, manifest.boxes.extra)

    parts = []
    old_start = new_start = 0
    for row, correction in corrections.items():
        old_slice = manifest.get_box_slice(row)
        new_stop = new_start + len(correction.objects or ())
        parts += [manifest.boxes.get_range(old_start, old_slice.start), new_boxes.get_range(new_start, new_stop)]
        old_start, new_start = old_slice.stop, new_stop
    boxes = Boxes.concatenate([*parts, manifest.boxes.get_range(old_start, len(manifest.boxes))])

    manifest = replace(manifest, boxes=boxes, classes=classes, targets=None)
    for label_source in {correction.label_source for correction in corrections.values()}:
        mask = np.zeros(len(manifest), bool)
        mask[[row for row, correction in corrections.items() if correction.label_source == label_source]] = True
        manifest = manifest.with_label_source(mask, label_source)
    return manifest


def _from_object_records(
    records: Sequence[tuple[int, ObjectRecord]], classes: Sequence[str], user_fields: Mapping[str, pa.Array]
) -> Boxes:
    def get_field(name: str) -> list[Any]:
        return [record.get(name) for _, record in records]

    index_by_name = {name: index for index, name in enumerate((None, *classes), ANY_CLASS)}
    flags: dict[str, Any] = {name: np.array(get_field(name), bool) for name in FLAG_FIELDS}
    return Boxes(
        np.array([row for row, _ in records], np.int32),
        np.stack([np.array(get_field(name), np.float32) for name in COORDINATE_FIELDS], axis=1),
        np.array([index_by_name[name] for name in get_field("label")], np.int32),
        **flags,
        score=np.array(get_field("score"), np.float32),
        extra={
            name: _deserialize_field(get_field("user_fields"), name, values.type)
            for name, values in user_fields.items()
        },
    )
