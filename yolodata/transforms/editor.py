"""An editing session on a manifest file: fast durable corrections, with undo."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from yolodata.core.errors import YoloError
from yolodata.storage.journal import append_corrections, get_journal_path
from yolodata.storage.locking import lock_manifest
from yolodata.storage.manifest_file import DEFAULT_PATH, commit_manifest, read_manifest, save_journal
from yolodata.structures.correction import Correction, finalize_corrections, invert_correction, replay_corrections

_MAX_UNDO_STEPS = 1000
_LOCK_TIMEOUT_SECONDS = 5


class StaleManifestError(YoloError):
    """The manifest was changed by another command or client. Nothing was written."""


class ManifestEditor:
    """Corrections go to the journal, which `read_manifest` applies, and `flush` moves them into the parquet file.

    Rows keep their indices until `refresh` reloads: a dropped image stays in `manifest`, set in `dropped_mask`.
    The whole session is one step for `yolodata undo`. Not thread-safe.
    """

    def __init__(self, path: str | Path = DEFAULT_PATH) -> None:
        self.path = Path(path)
        self._journal_path = get_journal_path(self.path)
        self._load()

    def _load(self) -> None:
        file_state = self._stat_files()  # Taken first, so that a write during the read makes this session stale.
        self.manifest = read_manifest(self.path)
        self._file_state = file_state
        self.dropped_mask = np.zeros(len(self.manifest), bool)
        self._saved_dropped_mask = self.dropped_mask
        self._undo_steps: deque[list[Correction]] = deque(maxlen=_MAX_UNDO_STEPS)
        self._session = os.urandom(8).hex()
        self._has_written = False
        self.revision = hashlib.sha256(repr(file_state).encode()).hexdigest()[:16]
        """Changes with every correction and reload, and not with `flush`."""

    def _stat_files(self) -> list[tuple[int, int, int] | None]:
        states: list[tuple[int, int, int] | None] = []
        for path in (self.path, self._journal_path):
            try:
                status = path.stat()
                states.append((status.st_ino, status.st_size, status.st_mtime_ns))
            except (FileNotFoundError, NotADirectoryError):
                states.append(None)
        return states

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_steps)

    def is_stale(self) -> bool:
        """Return whether another process has changed the manifest. Costs two stat calls."""
        return self._stat_files() != self._file_state

    def refresh(self) -> bool:
        """Reload the manifest if it is stale, which clears the undo steps. Return whether it was."""
        if is_stale := self.is_stale():
            self._load()
        return is_stale

    def apply(self, corrections: Sequence[Correction], expected_revision: str | None = None) -> None:
        """Durably apply `corrections` as one undo step.

        Raises StaleManifestError if the file has changed or `expected_revision` is not the current `revision`.
        """
        with self._lock(expected_revision):
            for correction in corrections:
                row = self.manifest.row_by_id.get(correction.id)
                if row is None or self.dropped_mask[row]:
                    raise YoloError(f"The manifest has no image with the id '{correction.id}'.")
            inverse = [invert_correction(self.manifest, correction) for correction in reversed(corrections)]
            self._write(corrections)
            self._undo_steps.append(inverse)

    def undo(self, expected_revision: str | None = None) -> list[str]:
        """Revert the last `apply`, and return the ids of its images: none if there is nothing to undo."""
        if not self._undo_steps:
            return []
        with self._lock(expected_revision):
            self._write(self._undo_steps[-1])
        return list(dict.fromkeys(correction.id for correction in self._undo_steps.pop()))

    def flush(self) -> None:
        """Move the journal into the parquet file, so that programs such as pandas see the corrections."""
        if not self._journal_path.exists():
            return
        with lock_manifest(self.path):
            was_stale = self.is_stale()
            if self._has_written and not was_stale:
                commit_manifest(
                    finalize_corrections(self.manifest, self.dropped_mask), self.path, "view", self._session
                )
            else:
                save_journal(self.path)
            if not was_stale:
                self._file_state, self._saved_dropped_mask = self._stat_files(), self.dropped_mask

    @contextmanager
    def _lock(self, expected_revision: str | None) -> Iterator[None]:
        with lock_manifest(self.path, timeout=_LOCK_TIMEOUT_SECONDS):
            if self.is_stale() or expected_revision not in (None, self.revision):
                raise StaleManifestError(f"{self.path} was changed by another command or tab. Reload it and retry.")
            yield

    def _write(self, corrections: Sequence[Correction]) -> None:
        manifest, dropped_mask = replay_corrections(self.manifest, corrections, self.dropped_mask)
        if dropped_mask.all():
            raise YoloError("The last image of a manifest cannot be dropped.")
        if not self._has_written:
            save_journal(self.path)  # A journal that a killed session left is its own step in the history.
            self._file_state = self._stat_files()
        if (self._saved_dropped_mask & ~dropped_mask).any():
            # The journal cannot restore a row that the parquet file no longer has.
            commit_manifest(finalize_corrections(manifest, dropped_mask), self.path, "view", self._session)
            self._saved_dropped_mask = dropped_mask
        else:
            append_corrections(self.path, self.manifest, corrections, self._session)
        self.manifest, self.dropped_mask, self._has_written = manifest, dropped_mask, True
        self._file_state = self._stat_files()
        self.revision = os.urandom(8).hex()
