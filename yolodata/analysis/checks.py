"""`check`: the conversion's problem log, and the problems that only decoding or the whole dataset reveals."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import numpy as np

from yolodata.analysis.duplicates import Duplicates, describe_duplicates
from yolodata.analysis.groups import open_grouping
from yolodata.analysis.label_checks import find_conflicting_labels, find_similar_classes
from yolodata.analysis.leaks import Leaks, SplitOverlap, find_leaks, get_effective_splits, mark_left_out
from yolodata.analysis.overlap import build_relations
from yolodata.core.arrays import Ints
from yolodata.core.errors import FileError
from yolodata.core.parallel import map_batches
from yolodata.core.problems import PROBLEM_TYPES, Problem
from yolodata.core.progress import Progress, ignore_progress
from yolodata.core.splits import SPLITS
from yolodata.io.image_header import read_header
from yolodata.io.label_files import MAX_COCO_BYTES, read_label_bytes
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest

_BATCH_FILES = 2000
_MAX_LISTED_ROWS = 3


@dataclass(frozen=True)
class CheckResult:
    problems: list[Problem]
    duplicates: list[list[int]]
    """Groups of manifest rows that have the same pixels."""
    overlaps: list[list[int]]
    """Groups of manifest rows that show the same scene, other than groups of nothing but duplicates."""
    train_overlap: dict[str, SplitOverlap]
    """For val and test, how many images overlap a training image."""
    leak_pairs: list[tuple[int, int]]
    """Each held-out row that overlaps an earlier split, with the row that it overlaps."""

    @property
    def has_errors(self) -> bool:
        return any(PROBLEM_TYPES[problem.code].severity == "error" for problem in self.problems)


def check_manifest(
    manifest: ManifestLike, progress: Progress = ignore_progress, *, scheduler: str | None = None
) -> CheckResult:
    """Find damaged and changed files, duplicates, overlaps, leaks between splits, and suspicious labels.

    Args:
        manifest: A manifest, or the path of one.
        progress: Called with the stage, the units done and the total.
        scheduler: The address of a Dask scheduler. By default the work runs on all cores.
    """
    manifest = as_manifest(manifest)
    with open_grouping(manifest, progress, scheduler=scheduler) as grouping:
        index = grouping.index
        leaks = find_leaks(grouping, get_effective_splits(manifest), mark_left_out(manifest))
    duplicates = describe_duplicates(manifest, index, grouping.duplicate_pairs)
    problems = [
        *manifest.problems,
        *(Problem(manifest.get_name(row), error.code, error.cause) for row, error in sorted(index.errors.items())),
        *_find_changed_files(manifest, progress, scheduler),
        *_report_duplicates(manifest, duplicates, leaks.splits),
        *_report_leaks(manifest, leaks, grouping.labels, duplicates),
        *_report_held_out_predictions(manifest),
        *find_similar_classes(manifest),
        *find_conflicting_labels(manifest),
    ]
    overlaps = build_relations(index, grouping.duplicate_pairs, grouping.overlap_pairs).overlaps
    leak_pairs = [(row, source) for row, source in enumerate(leaks.source_rows.tolist()) if source >= 0]
    return CheckResult(problems, duplicates.groups, overlaps, leaks.count_train_overlaps(), leak_pairs)


def _find_changed_files(manifest: Manifest, progress: Progress, scheduler: str | None) -> list[Problem]:
    files: list[tuple[str, int, bool]] = []
    for columns, is_image in ((["path", "image_crc"], True), (["label_path", "label_crc"], False)):
        if set(columns) <= set(manifest.images.column_names):
            checksums = dict(zip(*manifest.images.select(columns).to_pydict().values(), strict=True))
            files += [(path, crc, is_image) for path, crc in checksums.items() if path and crc is not None]
    batches = list(batched(files, _BATCH_FILES))
    problems: list[Problem] = []
    with map_batches(partial(_compare_checksums, str(manifest.root)), batches, scheduler=scheduler) as results:
        for done_count, batch_problems in enumerate(results, 1):
            problems += batch_problems
            progress("Looking for changed files", done_count, len(batches))
    return problems


def _compare_checksums(root: str, files: Sequence[tuple[str, int, bool]]) -> list[Problem]:
    problems = []
    for name, expected, is_image in files:
        path = os.path.join(root, name)
        try:
            actual = read_header(path).checksum if is_image else zlib.crc32(read_label_bytes(path, MAX_COCO_BYTES))
        except FileError as error:
            if not is_image:  # Decoding has already reported the images.
                problems.append(Problem(name, "changed-file", error.cause))
            continue
        if actual != expected:
            problems.append(Problem(name, "changed-file", "it changed since the conversion"))
    return problems


def _describe_relation(manifest: Manifest, splits: Ints, rows: Sequence[int], relation: str, code: str) -> Problem:
    """Build a problem of the form 'first (split) relation second (split), third (split) and N more'."""
    first_row, *other_rows = rows
    split_names = (*SPLITS, "no split")
    listed = ", ".join(f"{manifest.get_name(r)} ({split_names[splits[r]]})" for r in other_rows[:_MAX_LISTED_ROWS])
    remainder = f" and {len(other_rows) - _MAX_LISTED_ROWS:,} more" if len(other_rows) > _MAX_LISTED_ROWS else ""
    message = f"({split_names[splits[first_row]]}) {relation} {listed}{remainder}"
    return Problem(manifest.get_name(first_row), code, message)


def _spans_splits(splits: Ints) -> bool:
    return len(set(splits.tolist()) - {-1}) > 1


def _report_duplicates(manifest: Manifest, duplicates: Duplicates, splits: Ints) -> list[Problem]:
    describe = partial(_describe_relation, manifest, splits)
    codes = {True: "split-leak", False: "duplicate-image"}
    return [
        *(describe(rows, "is the same image as", codes[_spans_splits(splits[rows])]) for rows in duplicates.groups),
        *(
            describe(rows, "is labeled differently in its copies", "duplicate-labels")
            for rows in duplicates.conflicting
        ),
    ]


def _report_leaks(manifest: Manifest, leaks: Leaks, group_labels: Ints, duplicates: Duplicates) -> list[Problem]:
    """Report each group that spans splits once per cause, leaving out the rows that are reported as duplicates."""
    is_unreported = np.ones(len(manifest), bool)
    for rows in duplicates.groups:
        is_unreported[rows] = not _spans_splits(leaks.splits[rows])
    is_overlapping = leaks.source_rows >= 0
    problems = []
    for mask, source_rows, relation, code in (
        (is_overlapping & ~leaks.is_shared_scene, leaks.source_rows, "shows the same scene as", "split-leak"),
        (~is_overlapping & leaks.is_leaked, leaks.group_source_rows, "is in the same group as", "split-leak"),
        (leaks.is_shared_scene, leaks.source_rows, "shows the same scene as", "shared-scene"),
    ):
        rows_by_group: dict[int, list[int]] = {}
        for row in np.flatnonzero(mask & is_unreported).tolist():
            rows_by_group.setdefault(int(group_labels[row]), [int(source_rows[row])]).append(row)
        problems += [_describe_relation(manifest, leaks.splits, r, relation, code) for r in rows_by_group.values()]
    return problems


def _report_held_out_predictions(manifest: Manifest) -> list[Problem]:
    return [
        Problem(
            manifest.get_name(row),
            "predicted-held-out",
            f"is in {SPLITS[manifest.splits[row]]} without a person's labels",
        )
        for row in np.flatnonzero(~manifest.has_ground_truth & (manifest.splits > 0)).tolist()
    ]
