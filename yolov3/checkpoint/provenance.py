"""The record of the images that a checkpoint and its ancestors were trained on, so that no score includes them."""

import base64
import math
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.errors import YoloError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.storage.history import list_versions
from yolodata.storage.manifest_file import ManifestLike, as_manifest, read_version
from yolodata.structures.manifest import Manifest
from yolov3.checkpoint.image_signatures import (
    SIGNATURE_DTYPE,
    Signatures,
    add_digests,
    add_thumbnails,
    describe_rows,
    match_thumbnails,
    match_unread,
)
from yolov3.checkpoint.runs import Run

PROVENANCE_KEY = "provenance"
"""The top-level key of the record in a checkpoint's metadata."""
MAX_THUMBNAILS = 50_000
"""Further images are recognized only as byte-identical files."""
MAX_IMAGES = 1_500_000
"""Keeps the record within the 100 MB that a safetensors header may have."""
_RECONSTRUCTION_SECONDS = 10


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    signatures: Signatures = field(default_factory=lambda: np.zeros(0, SIGNATURE_DTYPE))
    warning: str | None = None
    """What cannot be verified, as a sentence for the user, or None if the record is complete."""

    def __len__(self) -> int:
        return len(self.signatures)

    @property
    def is_complete(self) -> bool:
        return self.warning is None

    @cached_property
    def _packed_signatures(self) -> str:
        return base64.b64encode(zlib.compress(self.signatures.tobytes(), 1)).decode()

    def to_json(self) -> dict[str, Any]:
        return {"images": len(self), "signatures": self._packed_signatures, "warning": self.warning}


def record_training_images(
    train: ManifestLike,
    ancestor: TrainingRecord | None = None,
    time_limit: float | None = None,
    progress: Progress = ignore_progress,
) -> TrainingRecord:
    """Return a record of every image of `train`, added to the record of the `ancestor` checkpoint.

    Files are hashed, and then decoded, for at most `time_limit` seconds. The remaining images are recorded by the
    manifest's checksums, which do not recognize a copy that was saved again.
    """
    deadline = math.inf if time_limit is None else time.monotonic() + time_limit
    manifest = as_manifest(train)
    manifest = manifest.where(manifest.has_image)
    inherited = (TrainingRecord() if ancestor is None else ancestor).signatures
    signatures = describe_rows(manifest)
    add_digests(signatures, manifest, np.arange(len(manifest)), deadline, progress)

    decoded_digests = inherited["digest"][inherited["has_thumbnail"]]
    _, first_rows = np.unique(signatures["digest"], return_index=True)
    rows = np.sort(first_rows[~np.isin(signatures["digest"][first_rows], np.append(decoded_digests, np.uint64(0)))])
    add_thumbnails(signatures, manifest, rows[: max(MAX_THUMBNAILS - len(decoded_digests), 0)], deadline, progress)

    signatures = _remove_repeats(np.concatenate([inherited, signatures]))
    warning = None
    if ancestor is not None and not ancestor.is_complete:
        warning = (
            "Cannot verify that these images were not trained on: this model was trained further from weights that "
            "have no complete record of their training images."
        )
    if len(signatures) > MAX_IMAGES:
        warning = f"Cannot verify that these images were not trained on: only {MAX_IMAGES:,} images are recorded."
    return TrainingRecord(signatures[:MAX_IMAGES], warning)


def _remove_repeats(signatures: Signatures) -> Signatures:
    """Keep one signature per file digest, preferring one with a thumbnail."""
    is_hashed = signatures["digest"] != 0
    hashed = signatures[is_hashed]
    hashed = hashed[np.argsort(~hashed["has_thumbnail"], kind="stable")]
    hashed = hashed[np.unique(hashed["digest"], return_index=True)[1]]
    unread = signatures[~is_hashed]
    unread = unread[np.unique(unread.view(f"V{SIGNATURE_DTYPE.itemsize}"), return_index=True)[1]]
    return np.concatenate([hashed, unread])


def find_training_images(record: TrainingRecord, manifest: ManifestLike, progress: Progress = ignore_progress) -> Bools:
    """Return a mask (images,) of the rows whose image is in `record`: the same file, or it saved again or resized."""
    manifest = as_manifest(manifest)
    if len(record) == 0:
        return np.zeros(len(manifest), bool)
    references, signatures = record.signatures, describe_rows(manifest)
    add_digests(signatures, manifest, np.flatnonzero(manifest.has_image), math.inf, progress)
    mask: Bools = (signatures["digest"] != 0) & np.isin(signatures["digest"], references["digest"])
    mask |= manifest.has_image & match_unread(references, signatures)
    if references["has_thumbnail"].any():
        add_thumbnails(signatures, manifest, np.flatnonzero(manifest.has_image & ~mask), math.inf, progress)
        mask |= match_thumbnails(references, signatures)
    return mask


def read_training_record(weights: Path, metadata: Mapping[str, Any]) -> TrainingRecord:
    """Return the record in `metadata`, the JSON metadata of the file `weights`.

    For weights without one, the record is reconstructed from their run directory if possible, and has a `warning`.
    """
    if (data := metadata.get(PROVENANCE_KEY)) is not None:
        try:
            signatures = np.frombuffer(zlib.decompress(base64.b64decode(data["signatures"])), SIGNATURE_DTYPE)
            return TrainingRecord(signatures, data["warning"])
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise YoloError(f"{weights} is damaged: its record of training images cannot be read ({error}).") from error
    warning = f"Cannot verify that these images were not trained on: {weights} has no record of its training images"
    try:
        train = _reconstruct_training_set(Run(weights.parent))
    except (YoloError, OSError, KeyError):
        train = None
    if train is None:
        return TrainingRecord(warning=f"{warning}.")
    signatures = record_training_images(train, time_limit=_RECONSTRUCTION_SECONDS).signatures
    return TrainingRecord(signatures, f"{warning}. Assuming the train split that its manifest had when it started.")


def _reconstruct_training_set(run: Run) -> Manifest | None:
    """Return the training rows of the newest version of the run's manifest that predates the run, if one exists."""
    if (manifest_path := run.manifest_file()) is None:
        return None
    started = run.settings_file.stat().st_mtime_ns
    for path in (manifest_path, *(version.path for version in reversed(list_versions(manifest_path)))):
        if path.stat().st_mtime_ns <= started:
            manifest = read_version(manifest_path, path)
            return manifest.where(manifest.in_split("train") & ~manifest.has_id(run.record()["held_out"]))
    return None
