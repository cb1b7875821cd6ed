"""The server's state: the manifest being edited, and the predictions, findings and checks that refer to it."""

import json
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from cachetools import LRUCache

from yolodata.core.arrays import Bools
from yolodata.core.errors import UsageError, YoloError
from yolodata.io.paths import casefold_name
from yolodata.storage.findings_file import FINDINGS_FILE_NAME, read_findings
from yolodata.storage.predictions_file import read_predictions
from yolodata.structures.correction import Correction
from yolodata.structures.manifest import Manifest
from yolodata.transforms.editor import ManifestEditor
from yolodata.viewer.checks import ImageChecks
from yolodata.viewer.findings import FindingQueue
from yolodata.viewer.outcomes import PredictionOutcomes

DEFAULT_CONFIDENCE = 0.25
_EVALUATION_FILE_NAME = "evaluation.json"
_MAX_CACHED_RESULTS = 6
_MIN_FLUSH_DELAY_SECONDS = 1
_BOXES_PER_FLUSH_DELAY_SECOND = 10_000


class UnknownImageError(YoloError):
    """A request names an image that the manifest does not have."""


class Workspace:
    """Callers hold `lock`, and call `refresh` before they read."""

    def __init__(self, manifest_path: Path, predictions_path: Path | None = None) -> None:
        self.lock = threading.RLock()
        self.editor = ManifestEditor(manifest_path.absolute())
        self.predictions_path = predictions_path and predictions_path.absolute()
        self.edit_count = 0
        """Confirmed edits, minus those that were undone."""
        self._results: LRUCache[Hashable, Any] = LRUCache(_MAX_CACHED_RESULTS)
        self._flush_time: float | None = None
        self._load_dependents()

    @property
    def manifest(self) -> Manifest:
        return self.editor.manifest

    @property
    def dropped_mask(self) -> Bools:
        """(images,) the rows that were dropped in this session. They keep their index, so that undo is cheap."""
        return self.editor.dropped_mask

    @property
    def revision(self) -> str:
        return self.editor.revision

    @property
    def undo_description(self) -> str | None:
        return self._edit_descriptions[-1] if self.editor.can_undo else None

    @cached_property
    def file_names(self) -> list[str]:
        """The case-folded file name of each row."""
        manifest = self.manifest
        names = zip(manifest.paths, manifest.ids, strict=True)
        return [casefold_name((path or image_id).rpartition("/")[2]) for path, image_id in names]

    def refresh(self) -> None:
        """Reload if another command has changed the manifest."""
        if self.editor.refresh() or not self._has_dependents:
            self._load_dependents()

    def precompute(self) -> None:
        """Match all predictions and run the checks. Call it without `lock`, so that requests need not wait for it."""
        has_work = True
        while has_work:
            with self.lock:
                has_work = self.outcomes is not None and self.outcomes.match_next_chunk()
            time.sleep(0)  # Lets a waiting request acquire the lock.
        self.checks.run()

    def reload_similar_images(self) -> None:
        self.checks.similar.reload()
        self._results.clear()

    def find_row(self, image_id: str) -> int:
        row = self.manifest.row_by_id.get(image_id)
        if row is None or self.dropped_mask[row]:
            raise UnknownImageError(f"The manifest has no image with the id '{image_id}'. It may have been dropped.")
        return row

    def get_cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is remembered under `key` until the manifest changes."""
        if key not in self._results:
            self._results[key] = compute()
        result: T = self._results[key]
        return result

    def apply(self, correction: Correction, description: str) -> None:
        """Durably apply `correction`. Raises StaleManifestError if another command has changed the manifest."""
        self.editor.apply([correction])
        self._edit_descriptions.append(description)
        self.edit_count += 1
        self._update_dependents([correction.id])

    def undo(self) -> str:
        """Revert the last edit, and return its description."""
        if not self.editor.can_undo:
            raise UsageError("There is no edit to undo. `yolodata undo` reverts earlier sessions.")
        self._update_dependents(self.editor.undo())
        self.edit_count -= 1
        return self._edit_descriptions.pop()

    def is_flush_due(self) -> bool:
        return self._flush_time is not None and time.monotonic() >= self._flush_time

    def flush(self) -> None:
        """Move the journal into the parquet file."""
        with self.lock:
            self._flush_time = None
            self.editor.flush()

    def _update_dependents(self, image_ids: Sequence[str]) -> None:
        rows = [self.manifest.row_by_id[image_id] for image_id in image_ids]
        self._results.clear()
        self.checks.invalidate_rows(self.manifest, rows)
        if self.outcomes is not None:
            self.outcomes.invalidate_rows(self.manifest, rows)
        if self.findings is not None:
            self.findings.verify_rows(self.manifest, rows)
        # Requests wait during a flush, so a larger manifest is flushed only after a longer pause.
        delay = max(_MIN_FLUSH_DELAY_SECONDS, len(self.manifest.boxes) / _BOXES_PER_FLUSH_DELAY_SECOND)
        self._flush_time = time.monotonic() + delay

    def _load_dependents(self) -> None:
        self._has_dependents = False  # If a file cannot be read, `refresh` tries again instead of using old rows.
        self._results.clear()
        self._edit_descriptions: list[str] = []
        vars(self).pop("file_names", None)
        self.checks = ImageChecks(self.manifest)
        self.outcomes: PredictionOutcomes | None = None
        self.findings: FindingQueue | None = None
        self.default_confidence = DEFAULT_CONFIDENCE
        self.notes: list[str] = []
        """What could not be matched between the predictions and the manifest."""
        if self.predictions_path is not None:
            pa.default_memory_pool().release_unused()  # Otherwise the peaks of both reads add up.
            self._load_predictions(self.predictions_path)
        pa.default_memory_pool().release_unused()
        self._has_dependents = True

    def _load_predictions(self, path: Path) -> None:
        if path.name in (FINDINGS_FILE_NAME, _EVALUATION_FILE_NAME) and path.is_file():
            path = path.parent
        directory = path if path.is_dir() else path.parent
        is_main_file = path.is_dir() or path.stem == "predictions"
        if is_main_file and (directory / FINDINGS_FILE_NAME).is_file():
            self.findings = FindingQueue(read_findings(directory), self.manifest)
        if is_main_file and (directory / _EVALUATION_FILE_NAME).is_file():
            self.default_confidence = _read_threshold(directory / _EVALUATION_FILE_NAME)
        prediction_set = read_predictions(path, self.manifest)
        self.outcomes = PredictionOutcomes(prediction_set, self.manifest)
        self.notes += prediction_set.notes
        if images := prediction_set.unmatched_images:
            self.notes.append(f"{len(images):,} predicted images are not in the manifest, such as '{min(images)}'.")
        if classes := prediction_set.unmatched_classes:
            self.notes.append(f"{len(classes):,} predicted classes are not in the manifest, such as '{min(classes)}'.")


def _read_threshold(evaluation_path: Path) -> float:
    try:
        threshold = json.loads(evaluation_path.read_bytes())["threshold"]
        return DEFAULT_CONFIDENCE if threshold is None else float(threshold)
    except (ValueError, KeyError, TypeError) as error:
        raise YoloError(f"{evaluation_path} has no valid 'threshold' ({error}). Run `eval` again.") from error
