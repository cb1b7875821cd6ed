"""Divides rows into subsets (splits or folds) so that no group spans two, unless it is too large and is cut.

A subset is an index into the target fractions, UNASSIGNED or LEFT_OUT. Side 0 is the one that is trained on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolodata.analysis.groups import Grouping
from yolodata.analysis.similarity.graph import measure_hops
from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.transforms.balance import balance_groups, fill_empty_subsets
from yolodata.transforms.cuts import LEFT_OUT, cut_runs, find_conflicts, order_frames, separate_runs

UNASSIGNED = -1
MIN_CUT_IMAGES = 10
"""A group with fewer distinct images is never cut."""
_MIN_RATIO, _MIN_IMAGES_IF_UNDERFILLED = 0.5, 20
_MAX_RATIO, _MIN_IMAGES_IF_OVERFILLED = 2.2, 50
"""A subset's size relative to its target beyond which groups of at least that many distinct images are cut."""


class Partition(NamedTuple):
    assignments: Ints
    """(images,)"""
    notes: list[str]
    """Where the result differs from the request, and why."""


def partition_rows(
    grouping: Grouping, assignments: Ints, fractions: Sequence[float], subset_names: Sequence[str], seed: int
) -> Partition:
    """Give a subset to each ground-truth row that is UNASSIGNED in `assignments` (images,).

    Args:
        grouping: The groups of the manifest.
        subsets: The subsets that are already fixed.
        fractions: The target fraction of ground-truth images for each subset.
        side_names: How the notes refer to each subset.
        seed: Selects among equally good results.
    """
    manifest, targets = grouping.manifest, np.array(fractions)
    has_ground_truth = manifest.has_ground_truth
    assignments = extend_assignments(grouping, assignments, has_ground_truth & (assignments == UNASSIGNED))
    is_free = has_ground_truth & (assignments == UNASSIGNED)
    balanced, frames = _assign_free_rows(
        grouping, np.where(has_ground_truth, assignments, UNASSIGNED), is_free, targets, seed
    )
    notes = []
    for ordered_rows in frames:
        balanced, is_overlapping = separate_runs(grouping, balanced, ordered_rows, targets)
        if len(np.unique(balanced[ordered_rows])) > 1:
            notes.append(_describe_cut(grouping, balanced, ordered_rows, subset_names, is_overlapping=is_overlapping))
    counts = np.bincount(balanced[balanced >= 0], minlength=len(targets))
    if is_free.any() and np.abs(counts - targets * counts.sum()).max() > max(0.03 * counts.sum(), 1):
        notes.append(_describe_fractions(counts, targets, subset_names))
    if not grouping.index.is_complete:
        notes.append(
            "The search for overlapping images reached its time limit, so some may be on different sides. "
            "Run `yolodata check` once to complete and store it."
        )
    return Partition(np.where(has_ground_truth, balanced, assignments), notes)


def _assign_free_rows(
    grouping: Grouping, assignments: Ints, is_free: Bools, fractions: Floats, seed: int
) -> tuple[Ints, list[Ints]]:
    """Keep groups whole if that comes close enough to `fractions`, else cut the largest ones.

    Return the subsets, and the ordered rows of each group that was cut.
    """
    labels, frames = grouping.labels, list[Ints]()
    while True:
        result = balance_groups(
            grouping.manifest, labels, assignments, is_free, fractions, seed, grouping.index.progress
        )
        if frames:
            result = cut_runs(grouping, result, np.concatenate(frames), fractions, seed)
        else:
            result = fill_empty_subsets(labels, result, is_free, fractions)
        group = _select_group_to_cut(grouping, result, is_free, fractions)
        if group is None:
            return result, frames
        frames.append(order_frames(grouping, is_free & (labels == group)))
        is_free = is_free & (labels != group)


def _select_group_to_cut(grouping: Grouping, assignments: Ints, is_free: Bools, fractions: Floats) -> int | None:
    """Return the largest free group, if a subset is far from its target and that group is large enough to be why."""
    counts = np.bincount(assignments[assignments >= 0], minlength=len(fractions))
    targets = fractions * counts.sum()
    ratios = counts[targets >= 0.5] / targets[targets >= 0.5]
    free_rows = np.flatnonzero(is_free)
    distinct_rows = free_rows[np.unique(grouping.copy_labels[free_rows], return_index=True)[1]]
    sizes = np.bincount(grouping.labels[distinct_rows], minlength=len(assignments))
    if (ratios == 0).any():
        min_size = MIN_CUT_IMAGES
    else:
        sizes[grouping.labels[grouping.user_pairs[:, 0]]] = 0  # The user's groups are cut only to fill an empty subset.
        if (ratios < _MIN_RATIO).any():
            min_size = _MIN_IMAGES_IF_UNDERFILLED
        elif (ratios > _MAX_RATIO).any():
            min_size = _MIN_IMAGES_IF_OVERFILLED
        else:
            return None
    return int(sizes.argmax()) if sizes.max() >= max(min_size, targets[targets > 0].min()) else None


def extend_assignments(grouping: Grouping, assignments: Ints, is_new: Bools) -> Ints:
    """Return `assignments` (images,) in which each row of `is_new` whose group has other rows in a subset joins them.

    Where the group spans subsets, the row joins the nearest image, or is LEFT_OUT if it would overlap another subset.
    """
    labels, assignments = grouping.labels, assignments.copy()
    is_anchor = ~is_new & (assignments != UNASSIGNED)
    anchors = np.flatnonzero(is_anchor & (assignments >= 0))
    lowest, highest = np.full(len(assignments), np.iinfo(np.int32).max), np.full(len(assignments), UNASSIGNED)
    np.minimum.at(lowest, labels[anchors], assignments[anchors])
    np.maximum.at(highest, labels[anchors], assignments[anchors])
    is_joining = is_new & (highest[labels] >= 0)
    assignments[is_joining] = lowest[labels[is_joining]]
    is_ambiguous = is_joining & (lowest < highest)[labels]
    if not is_ambiguous.any():
        return assignments

    # A fixed camera overlaps every subset anyway, so its new images stay on the lowest one.
    is_chain = is_ambiguous.copy()
    group_sizes = np.bincount(labels[is_anchor], minlength=len(assignments))
    for group in np.unique(labels[is_ambiguous]).tolist():
        if group_sizes[group] >= MIN_CUT_IMAGES and grouping.is_one_scene(group):
            is_chain[labels == group] = False
    _, nearest_anchors = measure_hops(len(assignments), grouping.row_pairs, np.flatnonzero(is_anchor))
    assignments[is_chain] = assignments[nearest_anchors[is_chain]]
    for subset in np.unique(assignments[is_chain & (assignments >= 0)]).tolist():
        assignments[
            find_conflicts(grouping, is_chain & (assignments == subset), (assignments >= 0) & (assignments != subset))
        ] = LEFT_OUT

    copy_assignments = np.full(len(assignments), LEFT_OUT)
    np.maximum.at(copy_assignments, grouping.copy_labels[anchors], assignments[anchors])
    is_copy = is_ambiguous & np.isin(grouping.copy_labels, grouping.copy_labels[is_anchor])
    assignments[is_copy] = copy_assignments[grouping.copy_labels[is_copy]]
    return assignments


def restrict_to_training(grouping: Grouping, assignments: Ints, is_new: Bools) -> Ints:
    """Return `assignments` in which the rows `is_new`, which lack ground truth, are in subset 0 or else UNASSIGNED.

    A labeled row is in subset 0 if its group is, or if it was there already and its group has no subset.
    """
    extended = extend_assignments(grouping, assignments, is_new)
    return np.where(is_new & ((extended != 0) | ~grouping.manifest.is_labeled), UNASSIGNED, extended)


def _describe_cut(
    grouping: Grouping, assignments: Ints, rows: Ints, subset_names: Sequence[str], *, is_overlapping: bool
) -> str:
    counts = np.bincount(assignments[rows][assignments[rows] >= 0])
    runs = ", ".join(f"{count:,} in {name}" for name, count in zip(subset_names, counts, strict=False) if count)
    note = (
        f"The group of {grouping.manifest.get_name(rows[0])} is too large to keep whole. Its {len(rows):,} images were "
        f"cut into contiguous runs ({runs}), and {len(rows) - counts.sum():,} at the cuts were left out."
    )
    return note + " The runs still show the same scene, so scores hold for that scene only." * is_overlapping


def _describe_fractions(counts: Ints, fractions: Floats, subset_names: Sequence[str]) -> str:
    parts = [
        f"{name} {count / counts.sum():.0%} (requested {fraction:.0%})"
        for name, count, fraction in zip(subset_names, counts, fractions, strict=True)
    ]
    return f"The groups and existing splits allow no closer result than {', '.join(parts)}."
