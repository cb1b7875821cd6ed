"""Decides, for each row of a fresh conversion and of the previous manifest, which side an update keeps."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolodata.core.arrays import Bools, Ints
from yolodata.ingest.row_matching import RowMatches, find_identical_images
from yolodata.io.output_marker import MARKER_FILENAME
from yolodata.structures.columns import FLAG_FIELDS
from yolodata.structures.manifest import Manifest

_ROUNDING_PIXELS = 0.5


@dataclass(frozen=True)
class Scope:
    """The files under a set of sources."""

    sources: Sequence[str]
    """Relative to the manifest's directory."""

    def __contains__(self, path: str | None) -> bool:
        return path is not None and any(_is_inside(path, source) for source in self.sources)

    def is_toolkit_output(self, root: Path) -> bool:
        """Return whether every source lies in a directory that a command such as `export` or `detect` wrote."""
        paths = [(root / source).resolve() for source in self.sources]
        return bool(paths) and all(
            any((directory / MARKER_FILENAME).is_file() for directory in (path, *path.parents)) for path in paths
        )


def _is_inside(path: str, directory: str) -> bool:
    parts = [] if directory == "." else directory.split("/")
    if all(part == ".." for part in parts):  # The manifest's own directory, or one of its ancestors.
        return not f"{path}/".startswith("../" * (len(parts) + 1))
    return f"{path}/".startswith(f"{directory}/")


@dataclass(frozen=True)
class RowDecisions:
    """Each array has one element per fresh row."""

    previous_row: Ints
    """The row of the previous manifest that it is, or -1."""
    dropped_index: Ints
    """The dropped image that it is, or -1."""
    is_same_source: Bools
    """Its label file is the one that the previous row came from, or that file's successor."""
    is_added: Bools
    uses_fresh_files: Bools
    """The paths, checksums and size come from the fresh row."""
    uses_fresh_labels: Bools


def decide_rows(
    previous: Manifest, fresh: Manifest, matches: RowMatches, scope: Scope, *, is_merge: bool, replace_labels: bool
) -> RowDecisions:
    """`fresh` has its `source_hash`. With `replace_labels`, a person's labels also replace another person's."""
    ignore_names = replace_labels or scope.is_toolkit_output(fresh.root)
    known_index, is_surplus_copy = _match_copies(previous, fresh, matches.known_index, is_merge, ignore_names)
    previous_row = np.where(known_index < len(previous), known_index, -1)
    dropped_index = np.where(known_index >= len(previous), known_index - len(previous), -1)
    is_matched = previous_row >= 0

    def align(values: Ints | Bools) -> Ints:
        """Reorder per-row `values` of `previous` by fresh row. The value for an unmatched row is arbitrary."""
        padded: Ints = np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])
        return padded[previous_row]

    def is_equal(column: str) -> Bools:
        values = fresh.get_numbers(column)
        mask: Bools = (values >= 0) & (align(previous.get_numbers(column)) == values)
        return mask

    was_edited, was_ground_truth = align(previous.has_label_source("edited")) > 0, align(previous.has_ground_truth) > 0
    is_same_source = (previous_row == matches.known_index) & _find_same_source(previous, fresh, previous_row, scope)
    is_same_source |= matches.is_moved & is_matched

    has_same_file = is_equal("label_crc") & (align(previous.sizes) == fresh.sizes).all(1)
    # Version 1 stored no hash, so any difference from an unchanged label file may be the user's correction.
    may_be_edited = was_edited | ((align(previous.get_numbers("source_hash")) < 0) & ~_has_crowd(fresh))
    has_changed = ~is_equal("source_hash") & ~(may_be_edited & has_same_file)
    has_changed |= fresh.has_label_source("edited") & ~was_edited
    takes_precedence = fresh.is_labeled & (~was_ground_truth | replace_labels)
    is_allowed = is_matched & (fresh.has_ground_truth | ~was_ground_truth)
    uses_fresh_labels = is_allowed & np.where(
        is_same_source, has_changed | (replace_labels & was_edited), takes_precedence
    )

    is_added = ((known_index < 0) & ~is_surplus_copy) | _find_returning(previous, fresh, dropped_index)
    # Labels that are replaced on request become an edit of the row, which keeps its own files.
    uses_fresh_files = is_added | (is_allowed & is_same_source) | (uses_fresh_labels & (not replace_labels))
    return RowDecisions(
        previous_row, dropped_index, is_same_source, is_added, uses_fresh_files, uses_fresh_labels | is_added
    )


def ignore_round_trips(decisions: RowDecisions, previous: Manifest, fresh: Manifest) -> RowDecisions:
    """Keep a person's labels where their replacement differs only by what a label format loses.

    That is rounding, and any flag that no box of `fresh` has. Both manifests have the same classes.
    """
    rows = np.flatnonzero(decisions.uses_fresh_labels & ~decisions.uses_fresh_files)
    if len(rows) == 0:
        return decisions
    old_rows = decisions.previous_row[rows]
    has_same_count = np.diff(previous.box_offsets)[old_rows] == np.diff(fresh.box_offsets)[rows]
    is_comparable = has_same_count & previous.has_ground_truth[old_rows]
    rows, old_rows = rows[is_comparable], old_rows[is_comparable]
    old_boxes, new_boxes = previous.take(old_rows).boxes, fresh.take(rows).boxes
    differs = (old_boxes.label != new_boxes.label) | (np.abs(old_boxes.xyxy - new_boxes.xyxy) > _ROUNDING_PIXELS).any(1)
    for name in FLAG_FIELDS:
        if getattr(fresh.boxes, name).any():
            differs |= getattr(old_boxes, name) != getattr(new_boxes, name)
    uses_fresh_labels = decisions.uses_fresh_labels.copy()
    uses_fresh_labels[rows] = np.bincount(new_boxes.image[differs], minlength=len(rows)) > 0
    return replace(decisions, uses_fresh_labels=uses_fresh_labels)


def _has_crowd(manifest: Manifest) -> Bools:
    return np.bincount(manifest.boxes.image[manifest.boxes.crowd], minlength=len(manifest)) > 0


def _match_copies(
    previous: Manifest, fresh: Manifest, known_index: Ints, is_merge: bool, ignore_names: bool
) -> tuple[Ints, Bools]:
    """Match rows to byte-identical images. Also return a mask of the predicted copies of rows matched already.

    Unless `ignore_names`, two differently named copies that people labeled stay two rows, for `check` to compare.
    """
    known_index, is_surplus_copy = known_index.copy(), np.zeros(len(fresh), bool)
    candidate_mask = (known_index < 0) & (is_merge | ~fresh.has_ground_truth)
    identical_images = find_identical_images(previous, fresh, candidate_mask)
    if not identical_images:
        return known_index, is_surplus_copy
    dropped_images = previous.edits.dropped_images
    names = [posixpath.basename(path or "") for path in (*previous.paths, *(image.path for image in dropped_images))]
    is_replaceable = [*(~previous.has_ground_truth).tolist(), *[False] * len(dropped_images)]
    used_indices = set(known_index.tolist())
    for row, indices in identical_images.items():
        name, is_predicted = posixpath.basename(fresh.get_name(row)), not fresh.has_ground_truth[row]
        candidates = [index for index in indices if index not in used_indices]
        same_name = [index for index in candidates if names[index] == name]
        other_name = [index for index in candidates if ignore_names or is_predicted or is_replaceable[index]]
        index = (*same_name, *other_name, -1)[0]
        known_index[row], is_surplus_copy[row] = index, index < 0 and is_predicted
        used_indices.add(index)
    return known_index, is_surplus_copy


def _find_same_source(previous: Manifest, fresh: Manifest, previous_row: Ints, scope: Scope) -> Bools:
    if np.array_equal(previous_row, np.arange(len(previous))) and previous.has_same_column(fresh, "label_path"):
        return np.ones(len(fresh), bool)
    old_label_paths, is_edited = previous.get_values("label_path"), previous.has_label_source("edited")

    def is_same_source(row: int, label_path: str | None) -> bool:
        if (old_path := old_label_paths[row]) == label_path:
            return True
        if old_path is None:
            return previous.paths[row] in scope
        return old_path in scope or not (is_edited[row] or os.path.exists(previous.root / old_path))

    pairs = zip(previous_row.tolist(), fresh.get_values("label_path"), strict=True)
    return np.array([row >= 0 and is_same_source(row, label_path) for row, label_path in pairs], bool)


def _find_returning(previous: Manifest, fresh: Manifest, dropped_index: Ints) -> Bools:
    """Return a mask of the fresh rows that were removed for a reason that may no longer hold."""
    mask = np.zeros(len(fresh), bool)
    image_crcs = fresh.get_numbers("image_crc")
    for row in np.flatnonzero(dropped_index >= 0).tolist():
        image = previous.edits.dropped_images[dropped_index[row]]
        is_repaired = image.reason == "unreadable" and fresh.has_image[row] and image_crcs[row] != image.image_crc
        mask[row] = is_repaired or image.reason in ("absent", "tiny")
    return mask


def find_absent_rows(previous: Manifest, fresh: Manifest, unmatched_mask: Bools, scope: Scope) -> Bools:
    """Return a mask of the rows in `unmatched_mask` that the sources in `scope` supplied and no longer do."""
    absent_mask = np.zeros(len(previous), bool)
    if not unmatched_mask.any():
        return absent_mask
    label_paths, is_edited = previous.get_values("label_path"), previous.has_label_source("edited")
    # A source's labels may lie in a directory beside it.
    label_directories = {posixpath.dirname(path) for path in fresh.get_values("label_path") if path}
    label_directories -= {posixpath.dirname(path) for path in scope.sources if (previous.root / path).is_file()}
    # A scan skips the toolkit's output directories, which `merge` may have added.
    merged_scope = Scope(
        [
            source.path
            for source in previous.edits.sources
            if source.merged and not any(_is_inside(path or "", source.path) for path in label_directories)
        ]
    )

    def exists(path: str | None) -> bool:
        return path is not None and os.path.exists(previous.root / path)

    for row in np.flatnonzero(unmatched_mask).tolist():
        label_path, path = label_paths[row], previous.paths[row]
        file = label_path or path
        if file in scope or (label_path and posixpath.dirname(label_path) in label_directories):
            is_kept_edit = is_edited[row] and exists(path) and (label_path is None or exists(label_path))
            absent_mask[row] = not is_kept_edit and not (file in merged_scope and exists(path or file))
    return absent_mask
