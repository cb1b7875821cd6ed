"""Cuts a group that is too large for its subset into contiguous runs, and leaves out the images at each cut."""

from itertools import groupby, pairwise

import numpy as np

from yolodata.analysis.groups import Grouping
from yolodata.analysis.similarity.graph import measure_hops
from yolodata.core.arrays import Bools, Floats, Ints

LEFT_OUT = -2
"""The subset of a row at a cut."""
_GAP_FRACTION, _MAX_GAP_IMAGES = 0.02, 50
"""The images left out at every cut, whether or not they are found to overlap."""
_MAX_CLEARING_ROUNDS = 4
_MAX_LEFT_OUT_FRACTION = 0.5


def order_frames(grouping: Grouping, is_member: Bools) -> Ints:
    """Order the rows of a group so that overlapping images are close: by name, or else by their overlaps."""
    rows = np.flatnonzero(is_member)
    rows = rows[np.argsort(grouping.name_ranks[rows])]
    positions = np.full(len(is_member), -1)
    positions[rows] = np.arange(len(rows))
    pairs = positions[grouping.index.first_files[grouping.overlap_pairs]]
    pairs = pairs[(pairs >= 0).all(1)]
    if len(pairs) == 0 or np.median(np.ptp(pairs, axis=1)) <= max(len(rows) / 10, 2):
        return rows
    # The frame furthest from any frame is one end of the video, and the frame furthest from that is the other.
    hops = [measure_hops(len(is_member), grouping.row_pairs, rows[:1])[0][rows]]
    for _ in range(2):
        hops.append(measure_hops(len(is_member), grouping.row_pairs, rows[[hops[-1].argmax()]])[0][rows])
    # With both distances, a side branch of the chain gets the position at which it is attached.
    return rows[np.argsort(hops[1] - hops[2], kind="stable")]


def cut_runs(grouping: Grouping, assignments: Ints, ordered_rows: Ints, fractions: Floats, seed: int) -> Ints:
    """Return `assignments` with `ordered_rows` divided into one run per subset, sized by each subset's deficit."""
    counts = np.bincount(assignments[assignments >= 0], minlength=len(fractions))
    deficits = (fractions * (counts.sum() + len(ordered_rows)) - counts).clip(0)
    # The largest subset goes second. So train lies between val and test, and gives up the images at both cuts.
    largest_subset = int(fractions.argmax())
    run_assignments = np.random.default_rng(seed).permutation(np.delete(np.arange(len(fractions)), largest_subset))
    run_assignments = np.insert(run_assignments, 1, largest_subset)
    run_ends = np.cumsum(deficits[run_assignments]) / deficits.sum() * len(ordered_rows)
    row_assignments = run_assignments[np.searchsorted(run_ends, np.arange(len(ordered_rows)) + 0.5)]
    _, first_indices, copy_indices = np.unique(grouping.copy_labels[ordered_rows], True, True)
    assignments = assignments.copy()
    assignments[ordered_rows] = row_assignments[first_indices][copy_indices]
    return assignments


def separate_runs(grouping: Grouping, assignments: Ints, ordered_rows: Ints, fractions: Floats) -> tuple[Ints, bool]:
    """Leave out the images at the cuts of one group. Return the new subsets, and whether its runs still overlap."""
    assignments = _leave_gaps(grouping, assignments, ordered_rows, fractions)
    is_member = np.isin(np.arange(len(assignments)), ordered_rows)
    run_assignments = np.unique(assignments[is_member & (assignments >= 0)])
    if len(run_assignments) < 2 or grouping.is_one_scene(int(grouping.labels[ordered_rows[0]])):
        return assignments, len(run_assignments) > 1
    cleared = assignments.copy()
    is_remaining = is_member.copy()
    for subset in sorted(run_assignments.tolist(), key=lambda subset: -fractions[subset])[:-1]:
        is_remaining &= assignments != subset
        is_conflict = find_conflicts(grouping, is_member & (assignments == subset), is_remaining & (assignments >= 0))
        cleared[is_conflict] = LEFT_OUT
    is_too_costly = np.mean(cleared[is_member] == LEFT_OUT) > _MAX_LEFT_OUT_FRACTION
    if is_too_costly or not np.isin(run_assignments, cleared[is_member]).all():
        return assignments, True
    return cleared, False


def _leave_gaps(grouping: Grouping, assignments: Ints, ordered_rows: Ints, fractions: Floats) -> Ints:
    """Leave out a fixed number of images at each cut, from the run with the larger target."""
    # Copies follow the first of them, wherever they are in the order.
    copy_labels: list[int] = grouping.copy_labels.tolist()
    row_assignments: list[int] = assignments.tolist()
    first_rows: dict[int, int] = {}
    for row in ordered_rows.tolist():
        first_rows.setdefault(copy_labels[row], row)
    runs = [(subset, list(run)) for subset, run in groupby(first_rows.values(), row_assignments.__getitem__)]
    gap_size = min(max(round(_GAP_FRACTION * len(first_rows)), 1), _MAX_GAP_IMAGES)
    gap_labels: set[int] = set()
    for (subset_before, before), (subset_after, after) in pairwise(runs):
        run = before[::-1] if fractions[subset_before] >= fractions[subset_after] else after
        gap_labels.update(copy_labels[row] for row in run[: min(gap_size, len(run) // 3)])
    assignments = assignments.copy()
    assignments[
        [row for row, subset in enumerate(row_assignments) if subset >= 0 and copy_labels[row] in gap_labels]
    ] = LEFT_OUT
    return assignments


def find_conflicts(grouping: Grouping, is_candidate: Bools, is_other: Bools) -> Bools:
    """Return a mask (images,) of the rows of `is_candidate` that directly overlap a row of `is_other`."""
    is_conflict = grouping.match_rows(is_candidate, is_other) >= 0
    # The search is approximate, so it also runs in the direction in which `check` runs it.
    for _ in range(_MAX_CLEARING_ROUNDS):
        matches = grouping.match_rows(is_other, is_candidate & ~is_conflict)
        if (matches < 0).all():
            break
        is_conflict[matches[matches >= 0]] = True
    return is_candidate & np.isin(grouping.copy_labels, grouping.copy_labels[is_conflict])
