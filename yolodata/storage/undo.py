"""Restores an earlier version of a manifest."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolodata.core.errors import YoloError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.storage import history
from yolodata.storage.journal import get_journal_path
from yolodata.storage.locking import lock_manifest
from yolodata.storage.manifest_codec import open_parquet
from yolodata.storage.manifest_file import DEFAULT_PATH, read_manifest, read_version, save_journal
from yolodata.structures.manifest import Manifest

EXTERNAL_CHANGE = "a change by another program"


@dataclass(frozen=True)
class Restoration:
    manifest: Manifest
    description: str
    """The write that was undone or redone, such as `edit`."""
    remaining_steps: int
    """How many more steps are available in the same direction."""


def read_previous_version(path: Path) -> tuple[Manifest, str]:
    """Return the manifest at `path` as it was before its last change, and the description of that change.

    Before its creation, a manifest has no rows.
    """
    if get_journal_path(path).exists():
        return read_version(path, path), "view"
    if history.is_modified_externally(path):
        return read_version(path, history.get_baseline_path(path)), EXTERNAL_CHANGE
    if not (versions := history.list_versions(path)):
        manifest = read_manifest(path)
        return replace(manifest.where(np.zeros(len(manifest), bool)), classes=(), anchors=None), "its creation"
    return read_version(path, versions[-1].path), versions[-1].read_info()["description"]


def undo_write(
    path: str | Path = DEFAULT_PATH, *, redo: bool = False, progress: Progress = ignore_progress
) -> Restoration:
    """Restore the manifest at `path` as it was before its last change. With `redo`, revert the last undo.

    A change by another program, such as pandas, is one step like any other.
    """
    path = Path(path)
    source_stack: history.Stack = "undone" if redo else "history"
    target_stack: history.Stack = "history" if redo else "undone"
    with lock_manifest(path, progress):
        with suppress(YoloError):  # The file may be the damaged one that is being undone.
            save_journal(path)
        baseline = history.Version(history.get_baseline_path(path))
        is_modified = history.is_modified_externally(path)
        if is_modified and path.is_file() and path.stat().st_mtime_ns > baseline.path.stat().st_mtime_ns:
            history.clear_versions(path, "undone")  # That change came after the last undo.
        versions = history.list_versions(path, source_stack)
        if not redo and is_modified:
            version, description = baseline, EXTERNAL_CHANGE
        elif versions:
            version = versions.pop()
            description = version.read_info()["description"]
        else:
            open_parquet(path).close()
            raise YoloError(f"There is nothing to {'redo' if redo else 'undo'}: {path} has no saved version.")
        read_version(path, version.path)  # A damaged version must not replace the manifest.
        if path.is_file():
            history.push_version(path, description, stack=target_stack)
        history.copy_file(version.path, path)
        history.save_baseline(path, version.baseline_path if version.baseline_path.exists() else None)
        if version is not baseline:
            version.remove()
        return Restoration(read_manifest(path), description, len(versions))
