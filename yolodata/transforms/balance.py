"""Assigns whole groups to subsets (splits or folds), stratified by the number of boxes per class."""

from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.core.progress import Progress
from yolodata.structures.manifest import Manifest

_REFINING_PASSES, _MAX_REFINED_GROUPS = 3, 20_000
"""With more groups, the first pass is already within a fraction of a percent."""
_LARGE_GROUP_FRACTION = 0.02


class _GroupContents(NamedTuple):
    """A sparse (groups, classes + 1) matrix in CSR form. The last column counts images instead of boxes."""

    offsets: Ints
    columns: Ints
    amounts: Floats
    """The group's fraction of the column's total, times the column's weight."""
    totals: Ints
    """(classes + 1,)"""


def balance_groups(
    manifest: Manifest,
    labels: Ints,
    assignments: Ints,
    is_free: Bools,
    fractions: Floats,
    seed: int,
    progress: Progress,
) -> Ints:
    """Return `assignments` with a subset for each free row, so that each subset gets its fraction of images and of each
    class.

    Args:
        manifest: Supplies the boxes.
        labels: (images,) the group index. The free rows of a group get one subset.
        subsets: (images,) the subsets already given, which count toward the fractions, or -1.
        is_free: (images,) the rows to assign.
        fractions: (subsets,) the target of each subset. They sum to 1.
        seed: Orders the groups that are otherwise equal.
        progress: Reports the groups done.
    """
    if not is_free.any():
        return assignments
    num_subsets = len(fractions)
    # The rows that already have a subset form one more group per subset.
    groups = np.where(assignments >= 0, assignments, -1).astype(np.int64)
    groups[is_free] = num_subsets + np.unique(labels[is_free], return_inverse=True)[1]
    contents = _count_contents(manifest, groups)
    group_subsets = np.full(len(contents.offsets) - 1, -1)
    assigned: Floats = np.zeros((len(contents.totals), num_subsets))
    for subset in range(num_subsets):
        entries = slice(*contents.offsets[subset : subset + 2])
        assigned[contents.columns[entries], subset] = contents.amounts[entries]

    order = _order_groups(contents, np.bincount(groups[is_free]), num_subsets, seed)
    penalties = np.where(fractions > 0, 0, np.inf)
    for _ in range(1 + _REFINING_PASSES * (len(order) <= _MAX_REFINED_GROUPS)):
        for done_count, group in enumerate(order):
            entries = slice(contents.offsets[group], contents.offsets[group + 1])
            columns, amounts = contents.columns[entries], contents.amounts[entries]
            if group_subsets[group] >= 0:
                assigned[columns, group_subsets[group]] -= amounts
            group_subsets[group] = (_compute_costs(assigned[columns], amounts, fractions) + penalties).argmin()
            assigned[columns, group_subsets[group]] += amounts
            if done_count % 4096 == 0:
                progress("Balancing classes", done_count, len(order))
    return np.where(is_free, group_subsets[groups], assignments)


def _count_contents(manifest: Manifest, groups: Ints) -> _GroupContents:
    """Rows whose entry in `groups` (images,) is -1 are not counted, nor are crowd boxes."""
    from scipy.sparse import coo_array

    num_classes, boxes = len(manifest.classes), manifest.boxes.where(~manifest.boxes.crowd)
    rows = np.concatenate([groups[boxes.image], groups])
    columns = np.concatenate([boxes.label, np.full(len(groups), num_classes)])[rows >= 0]
    shape = (groups.max() + 1, num_classes + 1)
    counts = coo_array((np.ones(len(columns)), (rows[rows >= 0], columns)), shape=shape).tocsr()
    totals = np.bincount(columns, minlength=num_classes + 1)
    # Errors are squared, so this gives the image count as much weight as all classes together.
    weights = np.append(np.ones(num_classes), np.sqrt(max(int(np.count_nonzero(totals)) - 1, 1)))
    amounts = counts.data * weights[counts.indices] / totals[counts.indices]
    return _GroupContents(counts.indptr, counts.indices, amounts, totals)


def _order_groups(contents: _GroupContents, sizes: Ints, first_free_group: int, seed: int) -> list[int]:
    """Return the free groups, hardest to balance first: the large ones, then by the count of their rarest class."""
    is_class = contents.columns < len(contents.totals) - 1
    class_totals = np.where(is_class, contents.totals[contents.columns], contents.totals.sum())
    rarest_totals = np.minimum.reduceat(class_totals, contents.offsets[first_free_group:-1])
    sizes = sizes[first_free_group:]
    is_large = sizes > max(_LARGE_GROUP_FRACTION * contents.totals[-1], 1)
    tie_breakers = np.random.default_rng(seed).permutation(len(sizes))
    order: list[int] = (first_free_group + np.lexsort((tie_breakers, rarest_totals, -sizes * is_large))).tolist()
    return order


def _compute_costs(assigned: Floats, amounts: Floats, fractions: Floats) -> Floats:
    """Return half the increase (subsets,) in squared error from adding `amounts` (n,) to `assigned` (n, subsets).

    The targets are fractions of what is assigned so far, so that all subsets fill at the same rate.
    """
    targets = (assigned.sum(1) + amounts)[:, None] * fractions
    costs: Floats = amounts @ (assigned - targets + amounts[:, None] / 2)
    return costs


def fill_empty_subsets(labels: Ints, assignments: Ints, is_free: Bools, fractions: Floats) -> Ints:
    """Return `assignments` with one free group moved to each empty subset, from the fullest one that can spare it."""
    assignments, targets = assignments.copy(), fractions * np.count_nonzero(assignments >= 0)
    for subset in np.flatnonzero(targets >= 0.5):
        counts = np.bincount(assignments[assignments >= 0], minlength=len(fractions))
        if counts[subset] > 0:
            continue
        for donor in np.argsort(targets - counts, kind="stable"):
            is_movable = is_free & (assignments == donor)
            groups, sizes = np.unique(labels[is_movable], return_counts=True)
            is_minor = 2 * sizes <= counts[donor]
            if is_minor.any():
                group = groups[is_minor][np.abs(sizes[is_minor] - targets[subset]).argmin()]
                assignments[is_movable & (labels == group)] = subset
                break
    return assignments
