"""What an update changed, as ids and as sentences."""

from dataclasses import dataclass, field

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.problems import Problem
from yolodata.ingest.reconcile import get_user_columns, has_user_splits
from yolodata.ingest.row_decisions import RowDecisions
from yolodata.structures.manifest import Manifest


@dataclass(frozen=True)
class Update:
    """The new manifest, and the ids of the images that each kind of change applies to."""

    manifest: Manifest
    notes: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    relabeled: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Read but not used: already in the manifest, or dropped earlier."""
    conflicts: list[str] = field(default_factory=list)
    """Edited by the user and then replaced or removed by their label file."""

    def to_json(self) -> dict[str, int | list[str]]:
        counts = {name: len(getattr(self, name)) for name in ("added", "removed", "relabeled", "skipped")}
        return {**counts, "conflicts": self.conflicts}


def summarize_update(
    manifest: Manifest, previous: Manifest, fresh: Manifest, decisions: RowDecisions, is_merge: bool
) -> Update:
    """Compare `manifest` with `previous`. `fresh` has the ids that its added rows received."""
    rows, added = np.arange(len(previous)), []
    if not manifest.has_same_column(previous, "id"):
        rows = np.array([manifest.row_by_id.get(image_id, -1) for image_id in previous.ids], np.int64)
        added = [image_id for image_id in manifest.ids if image_id not in previous.row_by_id]
    removed_mask = rows < 0
    has_new_boxes = ~removed_mask & (manifest.hash_boxes()[rows] != previous.hash_boxes())
    relabeled_mask = has_new_boxes | (~removed_mask & (manifest.has_ground_truth[rows] != previous.has_ground_truth))
    conflict_mask = (removed_mask | has_new_boxes) & previous.has_label_source("edited")
    conflict_mask[decisions.previous_row[decisions.uses_fresh_labels & ~decisions.uses_fresh_files]] = (
        False  # Asked for.
    )

    def list_ids(mask: Bools) -> list[str]:
        return [previous.ids[row] for row in np.flatnonzero(mask).tolist()]

    is_used = decisions.is_added & fresh.has_id(added) if added else np.zeros(len(fresh), bool)
    if len(previous):
        is_used |= (decisions.previous_row >= 0) & relabeled_mask[decisions.previous_row]
    if not is_merge:
        is_used |= (decisions.previous_row >= 0) & decisions.uses_fresh_files
    skipped = [fresh.ids[row] for row in np.flatnonzero(~is_used).tolist()]
    return Update(
        manifest, [], added, list_ids(removed_mask), list_ids(relabeled_mask), skipped, list_ids(conflict_mask)
    )


def describe_conflicts(previous: Manifest, conflicts: list[str]) -> list[Problem]:
    label_paths = previous.get_values("label_path") if conflicts else []
    rows = [previous.row_by_id[image_id] for image_id in conflicts]
    return [
        Problem(label_paths[row] or previous.get_name(row), "conflict", f"it changed after you edited '{image_id}'")
        for row, image_id in zip(rows, conflicts, strict=True)
    ]


def describe_update(update: Update, previous: Manifest, other_count: int, reset_splits: bool) -> list[str]:
    """Return notes for the user. `other_count` is the number of rows kept from sources that were not read."""
    manifest = update.manifest
    counts = {name: len(getattr(update, name)) for name in ("added", "relabeled", "removed", "skipped")}
    changes = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    notes = [f"Images: {changes}." if changes else "No image was added, relabeled or removed."]
    if not manifest.has_same_column(previous, "path"):
        old_paths = dict(zip(previous.ids, previous.paths, strict=True))
        pairs = zip(manifest.ids, manifest.paths, strict=True)
        if moved_count := sum(old_paths.get(image_id, path) != path for image_id, path in pairs):
            notes.append(f"Updated the paths of {moved_count:,} images.")
    if other_count:
        notes.append(f"Kept {other_count:,} images from other sources.")
    if has_user_splits(previous):
        kept_count = len(previous) - len(update.removed)
        notes.append(
            "Reset your splits to the dataset's own."
            if reset_splits
            else f"Kept your splits for {kept_count:,} images."
        )
    added_mask = manifest.has_id(update.added)
    if predicted_count := np.count_nonzero(added_mask & manifest.has_label_source("predicted")):
        notes.append(f"{predicted_count:,} new images have predicted labels, which are for training only.")
    if (manifest.splits >= 0).any() and (count := np.count_nonzero(manifest.awaits_split)):
        notes.append(f"{count:,} images have no split; `yolodata split` assigns them.")
    if user_columns := get_user_columns(previous):
        notes.append(f"Kept your columns: {', '.join(user_columns)}.")
    if manifest.edits.has_edits or manifest.has_label_source("edited").any():
        exception = ", except for the conflicts" if update.conflicts else ""
        notes.append(f"Kept your edits{exception}. With them, the manifest has {len(manifest.boxes):,} boxes.")
    if new_classes := [name for name in manifest.classes if name not in previous.classes]:
        notes.append(f"New classes: {', '.join(new_classes)}.")
    return notes
