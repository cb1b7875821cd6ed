"""An append-only log of corrections that are durable but not yet in the parquet file.

The first line holds the journal's token and session. Each later line holds one list of corrections, with the hash of
the boxes that each replaces. A parquet file names the token of the journal that it includes, so a journal that
outlives its checkpoint, after a crash, is not applied twice.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from yolodata.core.errors import YoloError
from yolodata.io.atomic import atomic_file
from yolodata.storage.locking import get_state_directory
from yolodata.structures.box_hash import hash_boxes
from yolodata.structures.correction import Correction, finalize_corrections, replay_corrections
from yolodata.structures.manifest import Manifest


@dataclass(frozen=True)
class Journal:
    token: str
    session: str
    entries: list[tuple[Correction, int]]
    """Each correction, and the hash of its image's boxes before it."""


def get_journal_path(manifest_path: Path) -> Path:
    return get_state_directory(manifest_path) / "journal.jsonl"


def read_journal(manifest_path: Path) -> Journal | None:
    path = get_journal_path(manifest_path)
    try:
        lines = path.read_bytes().split(b"\n")[:-1]  # A last line with no newline was never confirmed.
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        header, *batches = map(json.loads, lines)
        entries = [(Correction.from_json(data), boxes_hash) for batch in batches for data, boxes_hash in batch]
        return Journal(header["token"], header["session"], entries)
    except (ValueError, KeyError, TypeError) as error:
        raise YoloError(
            f"{path}, the viewer's unsaved corrections, is damaged ({error}). Repair that line, or remove the file."
        ) from error


def append_corrections(
    manifest_path: Path, manifest: Manifest, corrections: Sequence[Correction], session: str
) -> None:
    """Durably append `corrections` to `manifest`, the current state. The caller holds the lock."""
    path = get_journal_path(manifest_path)
    if not path.exists():
        with atomic_file(path) as temporary_path:
            temporary_path.write_bytes(json.dumps({"token": os.urandom(8).hex(), "session": session}).encode() + b"\n")
    batch = [(asdict(item), _hash_row(manifest, manifest.row_by_id[item.id])) for item in corrections]
    try:
        with path.open("rb+") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.seek(path.read_bytes().rindex(b"\n") + 1)
                file.truncate()
            file.write(json.dumps(batch).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise YoloError(f"{path}: cannot be written ({error.strerror or error}). Check space and access.") from error


def apply_journal(manifest: Manifest, journal: Journal) -> Manifest:
    """Apply the corrections of `journal`, except to images that another program has since changed or removed."""
    is_current: dict[str, bool] = {}
    for correction, boxes_hash in journal.entries:
        if correction.id not in is_current:
            row = manifest.row_by_id.get(correction.id)
            is_current[correction.id] = row is not None and _hash_row(manifest, row) == boxes_hash
    corrections = [correction for correction, _ in journal.entries if is_current[correction.id]]
    return finalize_corrections(*replay_corrections(manifest, corrections)) if corrections else manifest


def _hash_row(manifest: Manifest, row: int) -> int:
    boxes = manifest.get_boxes(row)
    return int(hash_boxes(boxes, manifest.classes, np.array([0, len(boxes)]))[0])
