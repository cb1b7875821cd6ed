"""Seeded, grouped and stratified splits, folds and hold-out sets."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from yolodata.analysis.groups import Grouping, open_grouping
from yolodata.analysis.leaks import find_earliest_rows, find_leaks, get_effective_splits, mark_left_out
from yolodata.analysis.similarity.graph import list_groups
from yolodata.analysis.user_groups import AUTO_GROUP_PREFIX, apply_group_rule, read_group_column
from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import UsageError, YoloError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.core.splits import SPLITS
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest
from yolodata.transforms.cuts import LEFT_OUT
from yolodata.transforms.partition import UNASSIGNED, extend_assignments, partition_rows, restrict_to_training

_MAX_FOLDS = 100
_MAX_MOVED_GROUP_IMAGES = 50
_MAX_REPAIR_ROUNDS = 8


@dataclass(frozen=True)
class SplitResult:
    manifest: Manifest
    notes: list[str]
    """What the user should know: groups that were cut, fractions that were missed, images that moved."""


@dataclass(frozen=True)
class HoldOut:
    held_out: Bools
    """(images,) the rows to validate on."""
    left_out: Bools
    """(images,) the rows to neither train nor validate on."""
    notes: list[str]


@dataclass(frozen=True)
class Folds:
    fold: Ints
    """(images,) the fold index, or -1 for a row that is at a cut or lacks ground truth."""
    notes: list[str]


def split_manifest(
    manifest: ManifestLike,
    val: float = 0.1,
    test: float = 0.1,
    *,
    seed: int = 0,
    replace: bool = False,
    group_by: str | None = None,
    progress: Progress = ignore_progress,
) -> Manifest:
    """Return the manifest of `compute_split`, which describes the parameters."""
    return compute_split(manifest, val, test, seed=seed, replace=replace, group_by=group_by, progress=progress).manifest


def compute_split(
    manifest: ManifestLike,
    val: float = 0.1,
    test: float = 0.1,
    *,
    seed: int = 0,
    replace: bool = False,
    group_by: str | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> SplitResult:
    """Give a split to the images that have none, keeping each group in one split and balancing the classes.

    Args:
        manifest: A manifest, or the path of one.
        val: The fraction of the ground-truth images for val.
        test: The same for test.
        seed: The same seed gives the same result.
        replace: Also split the images that have a split, or that were left out at a cut.
        group_by: dir, dir:LEVEL, name:REGEX or column:NAME. The manifest keeps the rule until it is given as none.
        scheduler: The address of a Dask scheduler. By default the search runs on all cores.
        progress: Called with the stage, the units done and the total.
    """
    if not (val >= 0 and test >= 0 and val + test < 1):
        raise UsageError(f"`val` and `test` must be at least 0 and sum to less than 1; got {val} and {test}.")
    manifest = _store_group_rule(as_manifest(manifest), group_by)
    old_assignments = _read_assignments(manifest)
    assignments = np.full(len(manifest), UNASSIGNED) if replace else old_assignments
    if (assignments != UNASSIGNED).all():
        raise YoloError("Every image already has a split. Pass `replace` to assign new ones.")
    is_predicted = ~manifest.has_ground_truth & (assignments == UNASSIGNED)
    with open_grouping(manifest, progress, scheduler=scheduler) as grouping:
        assignments, notes = partition_rows(grouping, assignments, (1 - val - test, val, test), SPLITS, seed)
        assignments = restrict_to_training(grouping, np.where(is_predicted, 0, assignments), is_predicted)
    if count := np.count_nonzero((assignments == UNASSIGNED) & manifest.is_labeled):
        notes.append(f"{count:,} images with predicted labels have no split, as their groups are held out.")
    if count := np.count_nonzero((old_assignments == 0) & (assignments > 0)):
        notes.append(
            f"{count:,} images moved from train to val or test. `yolov3 eval` excludes those that a run trained on, "
            "so train again to be scored on the whole split."
        )
    return SplitResult(_write_assignments(grouping, assignments), notes)


def repair_leaks(
    manifest: ManifestLike,
    *,
    group_by: str | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> SplitResult:
    """Remove the leaks that `check_manifest` reports, without moving any image into a later split.

    A small group moves to the earliest of its splits, in the order train, val, test. A large one keeps its splits, and
    its leaked images are left out. See `compute_split` for the parameters.
    """
    manifest = _store_group_rule(as_manifest(manifest), group_by)
    old_assignments = np.where(mark_left_out(manifest), LEFT_OUT, get_effective_splits(manifest))
    with open_grouping(manifest, progress, scheduler=scheduler) as grouping:
        labels = grouping.labels
        is_predicted = ~manifest.has_ground_truth & (old_assignments >= 0)
        assignments = restrict_to_training(grouping, np.where(is_predicted, 0, old_assignments), is_predicted)
        is_cut = np.isin(labels, labels[old_assignments == LEFT_OUT])
        is_small = (np.bincount(labels)[labels] <= _MAX_MOVED_GROUP_IMAGES) & ~is_cut
        for _ in range(_MAX_REPAIR_ROUNDS):
            leaks = find_leaks(grouping, assignments, mark_left_out(manifest))
            if not leaks.is_leaked.any():
                break
            keeps_scene = np.isin(labels, labels[leaks.is_shared_scene])
            is_moved = is_small & ~keeps_scene & (assignments >= 0) & np.isin(labels, labels[leaks.is_leaked])
            assignments = np.where(is_moved, assignments[find_earliest_rows(labels, assignments)], assignments)
            assignments[leaks.is_leaked & ~is_moved] = LEFT_OUT
    for split, name in enumerate(SPLITS):
        if (
            split > 0
            and (old_assignments[manifest.has_ground_truth] == split).any()
            and not (assignments == split).any()
        ):
            raise YoloError(
                f"Every {name} image overlaps another split, so the manifest was not modified. Pass `replace` instead "
                "of `fix_leaks` to assign new splits, then train again."
            )
    if np.array_equal(assignments, old_assignments):
        return SplitResult(manifest, ["No leak was found."])
    return SplitResult(_write_assignments(grouping, assignments), _describe_moves(old_assignments, assignments))


def inherit_group_splits(manifest: Manifest, new_mask: Bools, progress: Progress = ignore_progress) -> Manifest:
    """Give each row of `new_mask` (images,) the split of its group, where other rows of that group have one.

    A new row without ground truth never enters val or test, and gets no split if its group is held out.
    """
    old_assignments = _read_assignments(manifest)
    is_predicted = new_mask & ~manifest.has_ground_truth
    if not new_mask.any() or not (
        (old_assignments[~new_mask] >= 0).any() or (is_predicted.any() and (old_assignments > 0).any())
    ):
        return manifest
    with open_grouping(manifest, progress) as grouping:
        assignments = extend_assignments(
            grouping, np.where(is_predicted, UNASSIGNED, old_assignments), new_mask & ~is_predicted
        )
        assignments = restrict_to_training(grouping, np.where(is_predicted, old_assignments, assignments), is_predicted)
    return (
        manifest
        if np.array_equal(assignments, old_assignments)
        else _write_assignments(grouping, assignments, keep_anchors=True)
    )


def select_held_out(
    manifest: ManifestLike,
    fraction: float,
    seed: int = 0,
    progress: Progress = ignore_progress,
    *,
    time_limit: float | None = None,
    fixed: Ints | None = None,
) -> HoldOut:
    """Select about `fraction` of the ground-truth images to validate on, as `split_manifest` selects val.

    Args:
        manifest: The training images. Their splits are ignored.
        fraction: From 0 to 1.
        seed: The same seed gives the same result.
        progress: Called with the stage, the units done and the total.
        time_limit: Seconds for the search for overlaps.
        fixed: (images,) 0 for a row that must be trained on, 1 for one that must be held out, and -1 for the others.
    """
    manifest = as_manifest(manifest)
    assignments = np.where(mark_left_out(manifest), LEFT_OUT, UNASSIGNED if fixed is None else fixed.astype(np.int64))
    is_predicted = ~manifest.has_ground_truth & (assignments != 0)
    with open_grouping(manifest, progress, time_limit=time_limit) as grouping:
        assignments, notes = partition_rows(
            grouping, assignments, (1 - fraction, fraction), ("training", "validation"), seed
        )
        assignments = restrict_to_training(grouping, np.where(is_predicted, 0, assignments), is_predicted)
    return HoldOut(assignments == 1, assignments < 0, notes)


def assign_folds(
    manifest: ManifestLike,
    num_folds: int,
    seed: int = 0,
    progress: Progress = ignore_progress,
    *,
    min_folds: int | None = None,
    time_limit: float | None = None,
    scheduler: str | None = None,
) -> Folds:
    """Divide the ground-truth rows of `manifest`, whatever their split, into `num_folds` grouped, stratified folds.

    With `min_folds`, too few groups give fewer folds, down to that number, instead of an error. `time_limit` bounds the
    search for overlaps, in seconds. See `compute_split` for the other parameters.
    """
    manifest = as_manifest(manifest)
    with open_grouping(manifest, progress, scheduler=scheduler, time_limit=time_limit) as grouping:
        return _compute_folds(grouping, mark_left_out(manifest), num_folds, seed, min_folds)


def add_fold_column(
    manifest: ManifestLike,
    folds: int,
    *,
    seed: int = 0,
    group_by: str | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> SplitResult:
    """Write the index of one of `folds` cross-validation folds to the `fold` column. Splits do not change.

    Test images get no fold. See `compute_split` for the other parameters.
    """
    manifest = _store_group_rule(as_manifest(manifest), group_by)
    with open_grouping(manifest, progress, scheduler=scheduler) as grouping:
        result = _compute_folds(grouping, mark_left_out(manifest) | manifest.in_split("test"), folds, seed)
    manifest = _write_group_column(grouping, result.fold)
    return SplitResult(manifest.with_column("fold", pa.array(result.fold, pa.int32(), result.fold < 0)), result.notes)


def build_fold_table(manifest: Manifest) -> list[dict[str, Any]]:
    """Return the numbers of images, of boxes and of boxes per class in each fold of the `fold` column."""
    folds, boxes = manifest.get_numbers("fold"), manifest.boxes.where(~manifest.boxes.crowd)
    rows = []
    for fold in np.unique(folds[folds >= 0]).tolist():
        counts = np.bincount(boxes.label[folds[boxes.image] == fold], minlength=len(manifest.classes)).tolist()
        classes = dict(zip(manifest.classes, counts, strict=True))
        rows.append({"fold": fold, "images": int((folds == fold).sum()), "boxes": sum(counts), "classes": classes})
    return rows


def _compute_folds(
    grouping: Grouping, is_excluded: Bools, num_folds: int, seed: int, min_folds: int | None = None
) -> Folds:
    if not 2 <= num_folds <= _MAX_FOLDS:
        raise UsageError(f"`folds` must be from 2 to {_MAX_FOLDS}; got {num_folds}.")
    names = [f"fold {fold}" for fold in range(num_folds)]
    assignments = np.where(is_excluded, LEFT_OUT, UNASSIGNED)
    assignments, notes = partition_rows(grouping, assignments, [1 / num_folds] * num_folds, names, seed)
    filled_folds, assignments[assignments >= 0] = np.unique(assignments[assignments >= 0], return_inverse=True)
    if len(filled_folds) < (min_folds or num_folds):
        raise YoloError(
            f"The labeled images fill only {len(filled_folds)} of {num_folds} folds, as overlapping images share one. "
            "Lower `folds`, or add images."
        )
    return Folds(assignments.clip(UNASSIGNED), notes)


def _store_group_rule(manifest: Manifest, group_by: str | None) -> Manifest:
    if group_by is None:
        return manifest
    settings = {key: value for key, value in manifest.settings.items() if key != "group_by"}
    if group_by != "none":
        if not any(apply_group_rule(manifest, group_by)):
            raise UsageError(f"`group_by` '{group_by}' applies to no image. The first is {manifest.get_name(0)}.")
        settings["group_by"] = group_by
    return dataclasses.replace(manifest, settings=settings)


def _read_assignments(manifest: Manifest) -> Ints:
    return np.where(mark_left_out(manifest), LEFT_OUT, manifest.splits.astype(np.int64))


def _write_assignments(grouping: Grouping, assignments: Ints, *, keep_anchors: bool = False) -> Manifest:
    manifest = _write_group_column(grouping, assignments).with_splits(assignments.clip(UNASSIGNED).astype(np.int8))
    if (assignments == LEFT_OUT).any() or "left_out" in manifest.images.column_names:
        manifest = manifest.with_column("left_out", pa.array(assignments == LEFT_OUT))
    is_unchanged = np.array_equal(manifest.in_split("train"), grouping.manifest.in_split("train"))
    return manifest if keep_anchors or is_unchanged else manifest.without_fitted_anchors()


def _write_group_column(grouping: Grouping, assignments: Ints) -> Manifest:
    """Name each group after its first image, and each run of a cut group after its own. The user's values stay."""
    manifest = grouping.manifest
    is_cut = np.isin(grouping.labels, grouping.labels[assignments == LEFT_OUT])
    run_keys = np.column_stack([grouping.labels, np.where(is_cut, assignments, 0)])
    names = read_group_column(manifest)
    for rows in list_groups(np.unique(run_keys, axis=0, return_inverse=True)[1].ravel()):
        for row in rows:
            names[row] = names[row] or AUTO_GROUP_PREFIX + manifest.ids[rows[0]]
    return manifest.with_column("group", pa.array(names, pa.string()))


def _describe_moves(old_assignments: Ints, assignments: Ints) -> list[str]:
    outcomes = (*(f"moved to {name}" for name in SPLITS), "were left out", "now have no split")
    moves, counts = np.unique(
        np.column_stack([old_assignments, assignments])[old_assignments != assignments], axis=0, return_counts=True
    )
    return [f"{count:,} {SPLITS[old]} images {outcomes[new]}." for (old, new), count in zip(moves, counts, strict=True)]
