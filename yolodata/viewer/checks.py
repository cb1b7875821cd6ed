"""The problems of each image: the manifest's problem log, and the checks that need no decoding."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.problems import Problem
from yolodata.structures.manifest import Manifest
from yolodata.viewer.similar import SimilarImages

_MAX_IMMEDIATE_COST = 20_000
"""Images, boxes and log entries together. A smaller manifest is checked before its first screen."""
_CONFLICT_CODE = "conflicting-labels"

type _MessagesByRow = dict[int, list[str]]


class _Results(NamedTuple):
    messages: dict[str, _MessagesByRow]
    """By problem code."""
    similar: SimilarImages


class ImageChecks:
    """Runs once per loaded manifest. `run` is thread-safe; the other methods need the workspace's lock."""

    def __init__(self, manifest: Manifest) -> None:
        self._loaded_manifest = self._manifest = manifest
        self._lock = threading.Lock()
        self._results: _Results | None = None
        self._edited_rows: set[int] = set()

    @property
    def is_ready(self) -> bool:
        """Whether the other methods return without a noticeable delay."""
        manifest = self._loaded_manifest
        cost = len(manifest) + len(manifest.boxes) + len(manifest.problems)
        return self._results is not None or cost <= _MAX_IMMEDIATE_COST

    def run(self) -> _Results:
        with self._lock:
            if self._results is None:
                manifest = self._loaded_manifest
                problems = [*manifest.problems, *_find_conflicts(manifest), *_find_missing_files(manifest)]
                self._results = _Results(_group_by_row(manifest, problems), SimilarImages(manifest))
            return self._results

    @property
    def similar(self) -> SimilarImages:
        return self.run().similar

    def invalidate_rows(self, manifest: Manifest, rows: list[int]) -> None:
        """Adopt `manifest`, which differs from the previous one only in the boxes of `rows`."""
        self._manifest = manifest
        self._edited_rows.update(rows)

    def count_images(self, dropped_mask: Bools) -> dict[str, int]:
        """Return the number of images by problem code, for the codes that occur."""
        counts = {code: int((~dropped_mask[list(rows)]).sum()) for code, rows in self._get_all(dropped_mask).items()}
        return {code: count for code, count in counts.items() if count}

    def get_row_mask(self, codes: Iterable[str], dropped_mask: Bools) -> Bools:
        """Return a mask (images,) of the rows that have a problem with one of `codes`."""
        mask, messages = np.zeros(len(dropped_mask), bool), self._get_all(dropped_mask)
        for code in codes:
            mask[list(messages.get(code, ()))] = True
        return mask

    def list_problems(self, row: int, dropped_mask: Bools) -> list[dict[str, str]]:
        messages = self._get_all(dropped_mask).items()
        return [{"code": code, "message": message} for code, by_row in messages for message in by_row.get(row, ())]

    def _get_all(self, dropped_mask: Bools) -> dict[str, _MessagesByRow]:
        messages, similar = self.run()
        while self._edited_rows:
            row = self._edited_rows.pop()
            conflicts = messages.setdefault(_CONFLICT_CODE, {})
            conflicts.pop(row, None)
            for problem in _find_conflicts(self._manifest.take(np.array([row]))):
                conflicts.setdefault(row, []).append(problem.message)
        return messages | similar.get_problem_messages(dropped_mask)


def _find_conflicts(manifest: Manifest) -> list[Problem]:
    from yolodata.analysis.label_checks import find_conflicting_labels

    return find_conflicting_labels(manifest)


def _find_missing_files(manifest: Manifest) -> list[Problem]:
    root = os.fspath(manifest.root)
    missing_paths = [path for path in manifest.paths if path and not os.path.exists(os.path.join(root, path))]
    return [Problem(path, "missing-file", "the image file does not exist") for path in missing_paths]


def _group_by_row(manifest: Manifest, problems: list[Problem]) -> dict[str, _MessagesByRow]:
    """Assign each problem to the image that its `file` names. A label file of several images names none of them."""
    if not problems:
        return {}
    label_paths = manifest.get_values("label_path")
    image_counts = Counter(label_paths)
    row_by_file = {path: row for row, path in enumerate(label_paths) if image_counts[path] == 1}
    row_by_file |= {manifest.get_name(row): row for row in range(len(manifest))}
    messages: dict[str, _MessagesByRow] = defaultdict(dict)
    for problem in problems:
        if (row := row_by_file.get(problem.file)) is not None:
            messages[problem.code].setdefault(row, []).append(problem.message)
    return dict(messages)
