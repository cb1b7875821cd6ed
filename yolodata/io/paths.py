"""Relative paths for the manifest, and safe file names for outputs."""

import os
import re
import unicodedata
from itertools import takewhile
from pathlib import Path

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff<>:"/\\|?*]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_STEM_BYTES = 200


def get_relative_path(path: str | os.PathLike[str], directory: str | os.PathLike[str]) -> str:
    """Return `path` relative to `directory` with forward slashes, or absolute across Windows drives."""
    try:
        return os.path.relpath(path, directory).replace(os.sep, "/")
    except ValueError:
        return os.path.abspath(path).replace(os.sep, "/")


def casefold_name(name: str) -> str:
    """Normalize `name` as case-insensitive file systems do."""
    return unicodedata.normalize("NFC", name).casefold()


class StemAllocator:
    """Allocates unique file stems that are valid on every operating system."""

    def __init__(self, *directories: Path) -> None:
        """Reserve the stems of the existing files in `directories`."""
        paths = (path for directory in directories if directory.is_dir() for path in directory.iterdir())
        self._use_counts = {casefold_name(path.stem): 1 for path in paths}

    def allocate(self, name: str) -> str:
        """Return `name` with unsafe characters replaced, and with a numeric suffix if it is already in use."""
        safe = _UNSAFE.sub("_", name).encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip(". ") or "image"
        stem = safe = f"_{safe}" if _WINDOWS_DEVICE.match(safe) else safe
        while casefold_name(stem) in self._use_counts:
            self._use_counts[casefold_name(safe)] += 1
            stem = f"{safe}-{self._use_counts[casefold_name(safe)]}"
        self._use_counts[casefold_name(stem)] = 1
        return stem


def get_common_depth(*paths: tuple[str, ...]) -> int:
    """Return the number of leading parts that all of `paths` have in common."""
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))
