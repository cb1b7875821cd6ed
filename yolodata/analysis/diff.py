"""The differences between two manifests."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest


@dataclass(frozen=True)
class ManifestDiff:
    """The first five fields are lists of image ids."""

    added: list[str]
    removed: list[str]
    relabeled: list[str]
    """The boxes differ, or predicted labels became a person's, or the reverse."""
    moved: list[str]
    """The split differs."""
    relocated: list[str]
    """The image path differs."""
    split_changes: dict[str, int]
    """Image counts, by a key such as `train -> test`."""
    box_counts: dict[str, tuple[int, int]]
    """The old and new number of boxes of each class for which they differ."""
    added_classes: list[str]
    removed_classes: list[str]
    anchors_changed: bool


def diff_manifests(old: ManifestLike, new: ManifestLike) -> ManifestDiff:
    """Compare two manifests, whose rows correspond by id. The order of rows and boxes is ignored."""
    new = as_manifest(new)
    old = as_manifest(old).with_root(new.root)
    old_rows = np.array([old.row_by_id.get(image_id, -1) for image_id in new.ids], np.int64)
    new_rows = np.flatnonzero(old_rows >= 0)
    old_rows = old_rows[new_rows]

    def list_ids(mask: Bools) -> list[str]:
        return [new.ids[row] for row in new_rows[mask].tolist()]

    relabeled_mask = old.hash_boxes()[old_rows] != new.hash_boxes()[new_rows]
    relabeled_mask |= old.has_ground_truth[old_rows] != new.has_ground_truth[new_rows]
    moved_mask = old.splits[old_rows] != new.splits[new_rows]
    old_splits, new_splits = (np.array(manifest.get_values("split"), object) for manifest in (old, new))
    split_pairs = zip(old_splits[old_rows[moved_mask]], new_splits[new_rows[moved_mask]], strict=True)
    old_counts, new_counts = _count_boxes(old), _count_boxes(new)
    return ManifestDiff(
        added=[image_id for image_id in new.ids if image_id not in old.row_by_id],
        removed=[image_id for image_id in old.ids if image_id not in new.row_by_id],
        relabeled=list_ids(relabeled_mask),
        moved=list_ids(moved_mask),
        relocated=list_ids(np.array(old.paths, object)[old_rows] != np.array(new.paths, object)[new_rows]),
        split_changes=dict(Counter(f"{before or 'none'} -> {after or 'none'}" for before, after in split_pairs)),
        box_counts={
            name: (old_counts[name], new_counts[name])
            for name in (*old.classes, *new.classes)
            if old_counts[name] != new_counts[name]
        },
        added_classes=[name for name in new.classes if name not in old_counts],
        removed_classes=[name for name in old.classes if name not in new_counts],
        anchors_changed=old.anchors != new.anchors,
    )


def _count_boxes(manifest: Manifest) -> Counter[str]:
    counts = np.bincount(manifest.boxes.label[~manifest.boxes.crowd], minlength=len(manifest.classes))
    return Counter(dict(zip(manifest.classes, counts.tolist(), strict=True)))
