"""Earlier versions of a manifest, for `undo` and `diff`. Every function that writes expects the manifest's lock."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from yolodata.io.atomic import atomic_file, remove_partial_files, write_text
from yolodata.storage.locking import get_state_directory

MAX_VERSIONS = 20
MAX_BYTES = 500 * 2**20
"""The newest version is kept even if it is larger."""

type Stack = Literal["history", "undone"]


@dataclass(frozen=True)
class Version:
    path: Path
    """The parquet file. Its paths are relative to the manifest's directory, not to its own."""

    @property
    def _info_path(self) -> Path:
        return self.path.with_suffix(".json")

    @property
    def baseline_path(self) -> Path:
        """The baseline of that time. It exists only if another program wrote this version."""
        return self.path.with_suffix(".baseline")

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.path, self.baseline_path) if path.exists())

    def read_info(self) -> dict[str, str]:
        """Return the `description` and `session` of the write that replaced this version."""
        try:
            info: dict[str, str] = json.loads(self._info_path.read_bytes())
        except (OSError, ValueError):
            return {"description": "write", "session": ""}
        return info

    def remove(self) -> None:
        for path in (self.path, self._info_path, self.baseline_path):
            path.unlink(missing_ok=True)


def list_versions(manifest_path: Path, stack: Stack = "history") -> list[Version]:
    """Return the saved versions, oldest first."""
    paths = (get_state_directory(manifest_path) / stack).glob("*.parquet")
    return [Version(path) for path in sorted(paths) if path.stem.isdecimal()]


def push_version(manifest_path: Path, description: str, session: str = "", stack: Stack = "history") -> Version:
    """Save the file at `manifest_path`, which the caller is about to replace atomically."""
    versions = list_versions(manifest_path, stack)
    index = int(versions[-1].path.stem) + 1 if versions else 1
    version = Version(get_state_directory(manifest_path) / stack / f"{index:08}.parquet")
    remove_partial_files(version.path.parent)
    write_text(version.path.with_suffix(".json"), json.dumps({"description": description, "session": session}))
    version.baseline_path.unlink(missing_ok=True)
    if is_modified_externally(manifest_path):
        copy_file(get_baseline_path(manifest_path), version.baseline_path)
    source = manifest_path.resolve()
    try:
        os.link(source, version.path)
    except OSError:  # The file system has no hard links.
        copy_file(source, version.path)
    return version


def prune_versions(manifest_path: Path) -> None:
    """Remove the oldest versions beyond MAX_VERSIONS or MAX_BYTES."""
    total_bytes = 0
    for age, version in enumerate(reversed(list_versions(manifest_path))):
        total_bytes += version.size
        if age >= MAX_VERSIONS or (age > 0 and total_bytes > MAX_BYTES):
            version.remove()


def clear_versions(manifest_path: Path, stack: Stack) -> None:
    for version in list_versions(manifest_path, stack):
        version.remove()


def get_baseline_path(manifest_path: Path) -> Path:
    """Return the path of the copy of the last version that the toolkit wrote.

    pandas overwrites a file in place and discards its metadata. The copy shows what such a program changed.
    """
    return get_state_directory(manifest_path) / "baseline"


def is_modified_externally(manifest_path: Path) -> bool:
    """Return whether the manifest is missing or differs from the last version that the toolkit wrote."""
    if not (baseline_path := get_baseline_path(manifest_path)).is_file():
        return False
    return not (manifest_path.is_file() and manifest_path.read_bytes() == baseline_path.read_bytes())


def save_baseline(manifest_path: Path, source: Path | None = None) -> None:
    """Copy `source`, by default the manifest itself, to the baseline."""
    baseline_path = get_baseline_path(manifest_path)
    remove_partial_files(baseline_path.parent)
    copy_file(source or manifest_path, baseline_path, durable=False)
    if not (ignore_file := baseline_path.parents[1] / ".gitignore").exists():
        write_text(ignore_file, "*\n")


def copy_file(source: Path, target: Path, *, durable: bool = True) -> None:
    with atomic_file(target, durable=durable) as temporary_path:
        shutil.copyfile(source, temporary_path)
