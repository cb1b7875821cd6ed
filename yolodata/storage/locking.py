"""Serializes the writers of a manifest."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yolodata.core.errors import YoloError
from yolodata.core.progress import Progress, ignore_progress

LOCK_TIMEOUT_SECONDS = 60.0
_REPORT_INTERVAL_SECONDS = 0.5


class ManifestLockedError(YoloError):
    """Another process held the manifest's lock for longer than the timeout."""


def get_state_directory(manifest_path: str | Path) -> Path:
    """Return the hidden directory for the lock, history and caches of `manifest_path`. It may not exist yet."""
    path = Path(manifest_path).resolve()
    return path.parent / ".yolodata" / path.name


@contextmanager
def lock_manifest(
    manifest_path: str | Path, progress: Progress = ignore_progress, timeout: float | None = None
) -> Iterator[None]:
    """Hold the reentrant writer lock of `manifest_path`. Wrap a whole read-modify-write sequence in it.

    Waiting is reported to `progress`, and raises ManifestLockedError after `timeout` seconds (default 60).
    The operating system releases the lock of a process that is killed.
    """
    from filelock import FileLock, Timeout

    timeout = LOCK_TIMEOUT_SECONDS if timeout is None else timeout
    directory = get_state_directory(manifest_path)
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    lock_path = directory / "lock"
    lock = FileLock(lock_path, is_singleton=True)
    deadline = time.monotonic() + timeout
    while True:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock.acquire(min(timeout, _REPORT_INTERVAL_SECONDS))
            break
        except Timeout as error:
            if time.monotonic() >= deadline:
                raise ManifestLockedError(
                    f"{manifest_path} is locked: another command was still writing it after {timeout:g} s. "
                    "Nothing was changed. Try again when that command has finished."
                ) from error
            progress(f"Waiting for another command to finish writing {Path(manifest_path).name}", 0, 0)
        except OSError as error:
            raise YoloError(
                f"{manifest_path} cannot be written: no lock can be created in {directory} "
                f"({error.strerror or error}). Check the directory's permissions, or name another file with -o."
            ) from error
    try:
        yield
    finally:
        if new_directories and not Path(manifest_path).is_file():  # A failed command leaves no directory behind.
            with suppress(OSError):
                lock_path.unlink()
                for path in new_directories:
                    path.rmdir()
        lock.release()
