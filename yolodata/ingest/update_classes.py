"""Aligns the class names of a fresh conversion with those of the manifest that it updates."""

from dataclasses import replace

import numpy as np

from yolodata.core.arrays import Bools, Ints
from yolodata.structures.edits import EditRecord
from yolodata.structures.manifest import Manifest

_MIN_CASELESS_LENGTH = 3
"""Shorter names that differ in case, such as `a` and `A`, are different classes."""


def get_used_classes(manifest: Manifest, row_mask: Bools) -> list[str]:
    """Return the classes that have a box in the rows of `row_mask` (images,), in the manifest's order."""
    labels = manifest.boxes.label[row_mask[manifest.boxes.image]]
    counts = np.bincount(labels[labels >= 0], minlength=len(manifest.classes))
    return [name for name, count in zip(manifest.classes, counts.tolist(), strict=True) if count]


def align_spellings(fresh: Manifest, known_names: list[str]) -> Manifest:
    """Rename each class of `fresh` that differs from one of `known_names` only in letter case."""
    spellings = {name.casefold(): name for name in known_names if name not in fresh.classes}
    class_map = {
        name: spellings.pop(name.casefold(), name)
        for name in fresh.classes
        if len(name) >= _MIN_CASELESS_LENGTH and name not in known_names
    }
    classes = tuple(class_map.get(name, name) for name in fresh.classes)
    return fresh if classes == fresh.classes else fresh.with_classes(classes, class_map)


def infer_renames(previous: Manifest, fresh: Manifest, previous_row: Ints) -> EditRecord:
    """Return the edit record of `previous`, plus the renames that its unchanged rows show and it lacks.

    A copy that pandas saved under another name has no edit record.
    """
    edits = previous.edits
    unknown_names = set(fresh.classes).difference(previous.classes, edits.class_map)
    fresh_rows = np.flatnonzero(previous_row >= 0)
    if not unknown_names or len(fresh_rows) == 0:
        return edits
    old_rows = previous_row[fresh_rows]
    column = "source_hash" if "source_hash" in previous.images.column_names else "label_crc"  # Version 1 has no hash.
    is_comparable = (
        (previous.get_numbers(column)[old_rows] == fresh.get_numbers(column)[fresh_rows])
        & ~previous.has_label_source("edited")[old_rows]
        & (np.diff(previous.box_offsets)[old_rows] == np.diff(fresh.box_offsets)[fresh_rows])
    )
    old_boxes, new_boxes = previous.take(old_rows[is_comparable]).boxes, fresh.take(fresh_rows[is_comparable]).boxes
    is_same_box = (old_boxes.xyxy == new_boxes.xyxy).all(1) & (old_boxes.label >= 0) & (new_boxes.label >= 0)
    pairs = np.unique(np.stack([new_boxes.label, old_boxes.label], 1)[is_same_box], axis=0).tolist()
    renames = {fresh.classes[new]: previous.classes[old] for new, old in pairs if fresh.classes[new] in unknown_names}
    return replace(edits, class_map={**edits.class_map, **renames})
