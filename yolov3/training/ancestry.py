"""What a run inherits from the weights that it fine-tunes, and the record of training images that it passes on."""

from typing import NamedTuple

from yolodata.structures.manifest import Manifest
from yolov3.checkpoint.loading import read_metadata
from yolov3.checkpoint.provenance import (
    PROVENANCE_KEY,
    TrainingRecord,
    read_training_record,
    record_training_images,
)
from yolov3.checkpoint.runs import Run, find_weights
from yolov3.config import TrainSettings
from yolov3.training.events import Observer

_RECORDING_TIME_FRACTION = 0.02


class Ancestry(NamedTuple):
    record: TrainingRecord
    """The images that the weights, and the weights that they came from, were trained on."""
    held_out_ids: list[str]
    """The images that the weights' run held out for validation."""


def read_ancestry(weights: str | None) -> Ancestry | None:
    """Return the ancestry of a run that fine-tunes `weights`, or None if it does not fine-tune."""
    if not weights:
        return None
    path = find_weights(weights)
    parent = Run(path.parent)
    is_in_run = path in (parent.best, parent.last) and parent.settings_file.exists()
    return Ancestry(read_training_record(path, read_metadata(path)), parent.record()["held_out"] if is_in_run else [])


def read_resumed_record(run: Run, settings: TrainSettings) -> TrainingRecord | None:
    """Return the record that `run` inherits or has saved, or None if it has trained only on its own images."""
    if not run.last.exists():
        ancestry = read_ancestry(settings.weights)
        return ancestry.record if ancestry else None
    metadata = read_metadata(run.last)
    return read_training_record(run.last, metadata) if PROVENANCE_KEY in metadata or settings.weights else None


def extend_record(
    inherited: TrainingRecord | None, training: Manifest, settings: TrainSettings, observer: Observer
) -> TrainingRecord:
    """Return `inherited` with the images of `training` added, within 2% of the time budget."""
    time_limit = settings.time and _RECORDING_TIME_FRACTION * settings.time
    return record_training_images(training, inherited, time_limit, observer.progress)
