"""The folds, views and time budget of an audit, and the file that records them for resuming."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from yolodata.analysis.input_size import recommend_input_size
from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import UsageError, YoloError
from yolodata.io.atomic import write_text
from yolodata.structures.manifest import Manifest
from yolodata.transforms.split import assign_folds
from yolov3.checkpoint.loading import read_metadata
from yolov3.checkpoint.provenance import find_training_images, read_training_record
from yolov3.checkpoint.runs import find_weights
from yolov3.config import TrainSettings
from yolov3.cross_validation.augmented_inference import VIEWS, View
from yolov3.device import select_device
from yolov3.training.events import Observer

PLAN_FILE_NAME = "audit.json"
NO_FOLD = -1
_DEFAULT_SECONDS, _DEFAULT_SECONDS_PER_IMAGE = 300, 0.3
_MIN_FOLDS, _MAX_DEFAULT_FOLDS, _MIN_EPOCHS, _MIN_FOLD_SECONDS = 2, 5, 15, 45
_MIN_INPUT_SIZE, _MIN_GPU_INPUT_SIZE = 192, 320
"""Below the minimums of `train`: a fold has a fraction of the budget, so large objects gain more from more steps."""
_SEARCH_FRACTION, _INFERENCE_FRACTION, _MIN_TRAINING_FRACTION = 0.1, 0.1, 0.3
_CPU_SECONDS_PER_IMAGE, _GPU_SECONDS_PER_IMAGE, _DARKNET53_COST = 0.03, 0.003, 12
"""Rough inference costs of `lite` at 416 px. They matter only until the first fold has been timed."""
_RANKING_SECONDS, _RANKING_SECONDS_PER_IMAGE, _MODEL_LOADING_SECONDS = 3, 0.002, 1


@dataclass(frozen=True)
class AuditPlan:
    manifest: str | None
    """The manifest's path from the audit directory. None if it was given as an object."""
    settings: TrainSettings
    """`time` is the budget of the whole audit."""
    num_folds: int
    fold_by_id: dict[str, int]
    """NO_FOLD marks an image between two folds of one long sequence, which no model trains on."""
    views: list[View]
    inference_seconds: float
    """The estimate for one fold."""

    def write(self, directory: Path) -> None:
        write_text(directory / PLAN_FILE_NAME, json.dumps(asdict(self)))

    @classmethod
    def read(cls, directory: Path) -> Self:
        try:
            data = json.loads((directory / PLAN_FILE_NAME).read_bytes())
            parsed = {"settings": TrainSettings.from_json(data["settings"]), "views": [View(*v) for v in data["views"]]}
            return cls(**data | parsed)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise YoloError(
                f"{directory} has no valid {PLAN_FILE_NAME}, so it cannot be resumed. Start a new audit."
            ) from error

    def get_manifest_path(self, directory: Path) -> Path | None:
        return None if self.manifest is None else Path(directory.resolve(), self.manifest).resolve()

    def get_fold_masks(self, manifest: Manifest, fold_index: int) -> tuple[Bools, Bools]:
        """Return the masks (images,) of the rows that model `fold_index` trains on, and of those that it predicts."""
        is_planned = manifest.has_id(self.fold_by_id) & get_auditable_mask(manifest)
        fold: Ints = np.array([self.fold_by_id.get(image_id, NO_FOLD) for image_id in manifest.ids])
        return is_planned & (fold != fold_index) & (fold != NO_FOLD), is_planned & (fold.clip(0) == fold_index)

    def get_training_seconds(self, remaining_seconds: float, remaining_folds: int, inference_seconds: float) -> float:
        """Return the next fold's training budget, leaving time for its inference, the later folds and the ranking."""
        assert self.settings.time is not None
        ranking_seconds = _RANKING_SECONDS + _RANKING_SECONDS_PER_IMAGE * len(self.fold_by_id)
        nominal_seconds = self.settings.time / self.num_folds
        fold_seconds = min((remaining_seconds - ranking_seconds) / remaining_folds, nominal_seconds)
        return max(fold_seconds - inference_seconds, _MIN_TRAINING_FRACTION * nominal_seconds)


def get_auditable_mask(manifest: Manifest) -> Bools:
    """Return the mask (images,) of the rows with an image and with labels that a person made or accepted."""
    return manifest.has_ground_truth & manifest.has_image


def create_plan(manifest: Manifest, settings: TrainSettings, num_folds: int | None, observer: Observer) -> AuditPlan:
    """Assign the auditable images of every split to folds, and fix the settings that the folds must share."""
    if (min_folds := _MIN_FOLDS if num_folds is None else num_folds) < _MIN_FOLDS:
        raise UsageError(f"`folds` must be at least {_MIN_FOLDS}; got {num_folds}.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UsageError("An audit runs in one process. Start it without torchrun.")
    images = manifest.where(get_auditable_mask(manifest))
    _require_boxes_in_folds(images, np.arange(len(images)), min_folds)
    _require_unseen_images(images, settings, observer)
    if settings.time is None and settings.epochs is None:
        settings = replace(settings, time=max(_DEFAULT_SECONDS, round(_DEFAULT_SECONDS_PER_IMAGE * len(images))))
    if settings.model is None and settings.weights is None:  # The budget is short, and split among folds.
        settings = replace(settings, model="lite")
    device_type = select_device(settings.device, observer.note).type
    max_folds = num_folds or choose_fold_count(settings, len(images), device_type)
    search_seconds = settings.time and _SEARCH_FRACTION * settings.time
    folds = assign_folds(
        images, max_folds, settings.seed, observer.progress, min_folds=min_folds, time_limit=search_seconds
    )
    for note in folds.notes:
        observer.note(note)
    num_folds = int(folds.fold.max()) + 1
    _require_boxes_in_folds(images, folds.fold, num_folds)

    if settings.size is None and settings.weights is None:
        advice = recommend_input_size(images, min_size=_MIN_INPUT_SIZE if device_type == "cpu" else _MIN_GPU_INPUT_SIZE)
        settings = replace(settings, size=advice.size)
    view_seconds = len(images) * _estimate_inference_seconds(settings, device_type)
    views = [view for view in VIEWS if settings.flip or not view.is_mirrored]
    costs = np.cumsum([view_seconds * view.scale**2 for view in views])
    view_count = max(1, int((costs <= _INFERENCE_FRACTION * (settings.time or np.inf)).sum()))
    if settings.time and view_seconds > (1 - _MIN_TRAINING_FRACTION) * settings.time:
        observer.note(
            f"Detection in {len(images):,} images alone may take {view_seconds:.0f} s, so `time` will be exceeded."
        )
    budget = f"{settings.time:g} s" if settings.time else f"{settings.epochs} epochs each"
    observer.note(f"Cross-validating on {len(images):,} images with {num_folds} folds, in {budget}.")
    fold_by_id = dict(zip(images.ids, folds.fold.tolist(), strict=True))
    inference_seconds = float(costs[view_count - 1]) / num_folds + _MODEL_LOADING_SECONDS
    return AuditPlan(None, settings, num_folds, fold_by_id, views[:view_count], inference_seconds)


def choose_fold_count(settings: TrainSettings, num_images: int, device_type: str) -> int:
    """Return the most folds at which each model still trains for about _MIN_EPOCHS. More folds give it more images."""
    if settings.time is None:
        return _MIN_FOLDS
    # An epoch of each of k models is k - 1 passes over the images. A training crop costs about as much as a detection.
    pass_count = settings.time / (num_images * _get_image_seconds(settings, device_type))
    fold_count = min(1 + pass_count / _MIN_EPOCHS, settings.time / _MIN_FOLD_SECONDS, _MAX_DEFAULT_FOLDS)
    return max(int(fold_count), _MIN_FOLDS)


def _get_image_seconds(settings: TrainSettings, device_type: str) -> float:
    cpu_seconds = _CPU_SECONDS_PER_IMAGE * (_DARKNET53_COST if settings.model == "yolov3" else 1)
    return cpu_seconds if device_type == "cpu" else _GPU_SECONDS_PER_IMAGE


def _estimate_inference_seconds(settings: TrainSettings, device_type: str) -> float:
    """Return the estimated seconds for one image under one view."""
    return _get_image_seconds(settings, device_type) * max((settings.size or 416) / 416, 0.6) ** 2


def _require_boxes_in_folds(images: Manifest, fold: Ints, num_folds: int) -> None:
    """Every model needs boxes to train on, so at least two folds must have some."""
    box_folds = np.unique(fold[images.boxes.image[~images.boxes.crowd]])
    if np.count_nonzero(box_folds != NO_FOLD) < 2 or len(images) < num_folds:
        raise YoloError(
            f"Cannot form {num_folds} folds from {len(images):,} images whose labels a person made or accepted: at "
            "least two independent groups of images must have boxes. Add labeled images, or lower `folds`."
        )


def _require_unseen_images(images: Manifest, settings: TrainSettings, observer: Observer) -> None:
    if settings.weights is None:
        return
    weights = find_weights(settings.weights)
    record = read_training_record(weights, read_metadata(weights))
    if seen_count := int(find_training_images(record, images, observer.progress).sum()):
        raise UsageError(
            f"{weights} was trained on {seen_count:,} of these images, so it would reproduce their label errors. "
            "Omit `weights`, or give a model that was trained on other images."
        )
    if record.warning:
        observer.note(record.warning)
