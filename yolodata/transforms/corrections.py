"""Corrections to single images: new boxes, drops, and decisions on predicted labels and audit findings.

Each builder returns a Correction and changes nothing. `apply_corrections` applies them to a Manifest, and
`ManifestEditor` to a file.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolodata.core.errors import UsageError, YoloError
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.columns import COORDINATE_FIELDS
from yolodata.structures.correction import (
    Correction,
    ObjectRecord,
    finalize_corrections,
    replay_corrections,
    to_object_records,
)
from yolodata.structures.edits import Finding, RejectedFinding, compute_pair_iou
from yolodata.structures.manifest import Manifest

_COORDINATE_TOLERANCE = 0.051
"""Pixels. A findings file may round coordinates to one decimal."""
_SAME_OBJECT_IOU = 0.5


class StaleFindingError(YoloError):
    """The labels that a finding refers to have changed since the audit."""


def apply_corrections(manifest: ManifestLike, corrections: Sequence[Correction]) -> Manifest:
    """Apply `corrections` in order. The anchors are kept, and the targets are encoded again."""
    manifest = as_manifest(manifest).mark_modified_rows()
    if unknown_ids := [correction.id for correction in corrections if correction.id not in manifest.row_by_id]:
        raise YoloError(f"The manifest has no image with the id '{unknown_ids[0]}'.")
    return finalize_corrections(*replay_corrections(manifest, corrections))


def replace_boxes(manifest: Manifest, row: int, boxes: Boxes) -> Correction:
    """Make `boxes` the labels of `row`, as a person's. They are clipped to the image; `boxes.image` is ignored."""
    min_labels = np.where(boxes.crowd, ANY_CLASS, 0)
    if ((boxes.label < min_labels) | (boxes.label >= len(manifest.classes))).any():
        raise UsageError(f"Each label must be a class index from 0 to {len(manifest.classes) - 1}.")
    records = [_clip_record(manifest, row, record) for record in to_object_records(boxes, manifest.classes)]
    return Correction(manifest.ids[row], [record | {"score": None} for record in records])


def replace_objects(manifest: Manifest, row: int, records: Sequence[ObjectRecord]) -> Correction:
    """Make `records`, clipped to the image, the labels of `row`. A record may name a new class.

    A predicted row stays predicted: correcting one box does not confirm the others.
    """
    if any(not record["label"] and not record.get("crowd") for record in records):
        raise UsageError("Each box needs a class name, unless it is a crowd region.")
    records = [_clip_record(manifest, row, record) for record in records]
    is_predicted = not manifest.has_ground_truth[row] and manifest.is_labeled[row]
    return Correction(manifest.ids[row], records, "predicted" if is_predicted else "edited")


def drop_image(manifest: Manifest, row: int) -> Correction:
    return Correction(manifest.ids[row], dropped=True)


def accept_predicted(manifest: Manifest, row: int) -> Correction:
    """Make the predicted labels of `row` a person's. A row with no boxes becomes confirmed background."""
    return Correction(manifest.ids[row], [record | {"score": None} for record in get_object_records(manifest, row)])


def reject_predicted(manifest: Manifest, row: int) -> Correction:
    """Remove the predicted labels of `row`, which becomes unlabeled and is not trained on."""
    if manifest.has_ground_truth[row]:
        raise UsageError(f"The labels of '{manifest.ids[row]}' are not predicted, so they cannot be rejected.")
    return Correction(manifest.ids[row], [], "unlabeled")


def reject_finding(manifest: Manifest, row: int, finding: Finding) -> Correction:
    """Record that `finding` is no error, so that later audits omit it."""
    return Correction(manifest.ids[row], rejected=(RejectedFinding.from_finding(finding),))


def accept_finding(
    manifest: Manifest, row: int, finding: Finding, records: Sequence[ObjectRecord] | None = None
) -> Correction:
    """Apply the suggestion of `finding` to `records`, by default the current boxes of `row`.

    Raises StaleFindingError if its box has changed, or if a `missing` object has been labeled since.
    """
    objects = list(get_object_records(manifest, row) if records is None else records)
    kind, suggested_label = finding["kind"], finding.get("suggested_label") or finding.get("label")
    if kind != "spurious" and suggested_label not in manifest.classes:
        raise StaleFindingError(f"The manifest has no class '{suggested_label}'. Run the audit again.")
    if kind == "missing":
        box = finding.get("suggested_box") or finding["box"]
        same_class_boxes = (
            _get_box(item) for item in objects if item["label"] == suggested_label and not item["crowd"]
        )
        if any(compute_pair_iou(box, other) >= _SAME_OBJECT_IOU for other in same_class_boxes):
            raise StaleFindingError(f"The '{suggested_label}' in '{finding['id']}' is already labeled.")
        record = {"label": suggested_label, "crowd": False} | dict(zip(COORDINATE_FIELDS, box, strict=True))
        objects.append(_clip_record(manifest, row, record))
    else:
        index = find_box_index(objects, finding)
        if kind == "spurious":
            del objects[index]
        elif kind == "wrong-class":
            objects[index] = objects[index] | {"label": suggested_label}
        elif kind == "bad-box":
            coordinates = dict(zip(COORDINATE_FIELDS, finding["suggested_box"], strict=True))
            objects[index] = _clip_record(manifest, row, objects[index] | coordinates)
        else:
            raise UsageError(f"A finding's kind must be missing, wrong-class, bad-box or spurious; got '{kind}'.")
    correction = Correction(manifest.ids[row], objects)
    # Correcting one box does not confirm the image's other predicted labels.
    return correction if manifest.has_ground_truth[row] else replace(correction, label_source="predicted")


def is_finding_current(manifest: Manifest, row: int, finding: Finding) -> bool:
    """Return whether `finding` can still be applied to `row`."""
    try:
        accept_finding(manifest, row, finding)
    except YoloError:
        return False
    return True


def get_object_records(manifest: Manifest, row: int) -> list[ObjectRecord]:
    return to_object_records(manifest.get_boxes(row), manifest.classes)


def _get_box(record: ObjectRecord) -> list[float]:
    return [record[name] for name in COORDINATE_FIELDS]


def find_box_index(records: Sequence[ObjectRecord], finding: Finding) -> int:
    """Return the index of the box that `finding` refers to. Raises StaleFindingError if it has changed."""
    for index, record in enumerate(records):
        distance = max(
            abs(actual - expected) for actual, expected in zip(_get_box(record), finding["box"], strict=True)
        )
        if record["label"] == finding["label"] and distance <= _COORDINATE_TOLERANCE:
            return index
    raise StaleFindingError(f"The '{finding['label']}' box in '{finding['id']}' has changed since the audit.")


def _clip_record(manifest: Manifest, row: int, record: ObjectRecord) -> ObjectRecord:
    box = np.array(_get_box(record), np.float32)
    x1, y1, x2, y2 = clipped = box.clip(0, np.tile(manifest.sizes[row], 2)).tolist()
    if not (np.isfinite(box).all() and x1 < x2 and y1 < y2):
        raise UsageError(f"The box {_get_box(record)} has no area inside the image '{manifest.ids[row]}'.")
    return record | dict(zip(COORDINATE_FIELDS, clipped, strict=True))
