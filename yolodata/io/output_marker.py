"""Marks the directories that the toolkit writes, so that a conversion does not read them back as source data."""

from collections.abc import Collection
from pathlib import Path

MARKER_FILENAME = ".yolodata-output"
_MARKER_TEXT = "yolodata wrote this directory. `yolodata convert` skips it unless it is the named source.\n"
_RUN_CHECKPOINTS = ("best.safetensors", "last.safetensors")


def mark_output_directory(directory: Path) -> None:
    """Create `directory` if necessary, and mark it. Never mark a directory that contains the user's files."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER_FILENAME).write_text(_MARKER_TEXT, encoding="utf-8")


def is_output_directory(filenames: Collection[str]) -> bool:
    """Return whether a directory that contains `filenames` is marked, or is a training run."""
    if MARKER_FILENAME in filenames:
        return True
    return "settings.json" in filenames and any(name in filenames for name in _RUN_CHECKPOINTS)
