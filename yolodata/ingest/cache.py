"""Stores the results of reading each item, so that the next conversion reads only the files that changed."""

import json
import os
import sys
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from yolodata.core.errors import YoloError
from yolodata.core.problems import Problem
from yolodata.ingest.fingerprints import NO_FINGERPRINT
from yolodata.ingest.results import ItemResults
from yolodata.io.atomic import atomic_file

_ARRAY_FIELDS = ("items", "xyxy", "scores", "labels", "flags")
_READER_PACKAGES = ("core", "formats", "ingest", "io")


def load_results(path: Path) -> ItemResults | None:
    """Return the results in `path`, or None if the file is missing, damaged, or from other code."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            metadata = json.loads(arrays["metadata"].tobytes())
            if metadata["code_checksum"] != _compute_code_checksum():
                return None
            problems = [(index, Problem(*fields)) for index, fields in metadata["problems"]]
            columns = {name: arrays[name] for name in _ARRAY_FIELDS}
            return ItemResults(**columns, classes=metadata["classes"], problems=problems)
    except (OSError, EOFError, ValueError, KeyError, NotImplementedError, zipfile.BadZipFile):
        return None


def save_results(results: ItemResults, path: Path) -> None:
    """Write `results` to `path` if a row can be reused. A failure to write only makes the next conversion slower."""
    if (results.get_field("fingerprint")[results.get_field("width") > 0] == NO_FINGERPRINT).all():
        return
    metadata = {"code_checksum": _compute_code_checksum(), "classes": results.classes, "problems": results.problems}
    arrays = {name: getattr(results, name) for name in _ARRAY_FIELDS}
    with (
        suppress(OSError, YoloError),
        atomic_file(path, durable=False) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        np.savez(file, metadata=np.frombuffer(json.dumps(metadata).encode(), np.uint8), **arrays)


@cache
def _compute_code_checksum() -> int:
    """Return a value that changes when the readers or the interpreter, whose hashes the fingerprints are, change."""
    package_directory = Path(__file__).parent.parent
    versions = [sys.version]
    for package in _READER_PACKAGES:
        with os.scandir(package_directory / package) as entries:
            modules = [(entry.name, entry.stat()) for entry in entries if entry.name.endswith(".py")]
        versions += sorted(f"{name} {status.st_size} {status.st_mtime_ns}" for name, status in modules)
    return zlib.crc32("\n".join(versions).encode())
