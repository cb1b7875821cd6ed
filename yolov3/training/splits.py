"""Selects the training and validation images of a new run."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.errors import YoloError
from yolodata.structures.manifest import Manifest
from yolodata.transforms.split import select_held_out
from yolov3.checkpoint.provenance import TrainingRecord, find_training_images
from yolov3.config import TrainSettings
from yolov3.training.ancestry import Ancestry
from yolov3.training.events import Observer

_HELD_OUT_FRACTION, _MAX_HELD_OUT_IMAGES = 0.15, 2000
_HELD_OUT_TIME_FRACTION = 0.1
_MAX_MISSING_FRACTION = 0.2
_MAX_LISTED_NAMES = 3
_MAX_PROBED_IMAGES = 64
_NOT_FIXED, _FIXED_TO_TRAINING, _FIXED_TO_VALIDATION = -1, 0, 1


@dataclass(frozen=True)
class RunSplits:
    """The images of a run, as masks (images,) over its manifest."""

    training: Bools
    validation: Bools
    is_held_out: bool = True
    """False if the model or an ancestor trains on the validation images, because there are no others."""
    held_out_ids: list[str] = field(default_factory=list)
    """The images of the train split that are kept for validation."""
    left_out_ids: list[str] = field(default_factory=list)
    """The images of the train split that are not used, because they overlap the held-out ones."""

    @classmethod
    def without_validation(cls, training: Bools) -> Self:
        """Return the splits of a run that trains on `training` and does not validate."""
        return cls(training, np.zeros_like(training))


def get_object_mask(manifest: Manifest) -> Bools:
    """Return a mask (images,) of the rows that have a box other than a crowd region."""
    mask: Bools = np.bincount(manifest.boxes.image[~manifest.boxes.crowd], minlength=len(manifest)) > 0
    return mask


def find_usable_images(manifest: Manifest, manifest_name: str, observer: Observer) -> tuple[Bools, Bools]:
    """Return masks (images,) of the labeled train rows and the ground-truth val rows whose image files exist."""
    in_train, in_val = manifest.in_split("train"), manifest.in_split("val") & manifest.has_ground_truth
    if unlabeled_count := np.count_nonzero(in_train & ~manifest.is_labeled):
        observer.note(f"Skipping {unlabeled_count:,} unlabeled images.")
    candidates = (in_train & manifest.is_labeled) | in_val
    if imageless_count := np.count_nonzero(candidates & ~manifest.has_image):
        observer.note(f"Skipping {imageless_count:,} label files that have no image.")
    usable = find_existing_images(manifest, candidates & manifest.has_image, manifest_name, observer)
    if not (usable & in_train & get_object_mask(manifest)).any():
        raise YoloError(f"{manifest_name} has no training image with a box. See `yolodata stats`, then split it again.")
    if predicted_count := np.count_nonzero(usable & in_train & ~manifest.has_ground_truth):
        observer.note(f"{predicted_count:,} training images have predicted labels. They are never used for validation.")
    return usable & in_train, usable & in_val


def find_existing_images(manifest: Manifest, mask: Bools, manifest_name: str, observer: Observer) -> Bools:
    """Return `mask` without the rows whose image file is missing. Raise `YoloError` if over a fifth are."""
    rows = np.flatnonzero(mask).tolist()
    missing_rows = [row for row in rows if not manifest.image_file(row).is_file()]
    examples = ", ".join(manifest.get_name(row) for row in missing_rows[:_MAX_LISTED_NAMES])
    if len(missing_rows) > max(1, _MAX_MISSING_FRACTION * len(rows)):
        raise YoloError(
            f"{len(missing_rows):,} of the {len(rows):,} images of {manifest_name} are missing, such as {examples}. "
            "Paths are relative to the manifest's directory: move it back beside the images, or convert again."
        )
    if missing_rows:
        ellipsis = ", ..." if len(missing_rows) > _MAX_LISTED_NAMES else ""
        observer.note(f"Skipping {len(missing_rows):,} missing images: {examples}{ellipsis}")
    existing = mask.copy()
    existing[missing_rows] = False
    return existing


def choose_splits(
    manifest: Manifest,
    train_mask: Bools,
    val_mask: Bools,
    ancestry: Ancestry | None,
    settings: TrainSettings,
    observer: Observer,
) -> RunSplits:
    """Validate on `val_mask` or, if it has no objects that are new to the weights, on a part of `train_mask`.

    Args:
        manifest: The dataset.
        train_mask: (images,) the usable rows of the train split.
        val_mask: (images,) the usable rows of the val split.
        ancestry: When fine-tuning, the images that must not be held out, and those that should stay held out.
        settings: Supplies the seed and the time limit.
        observer: Receives the choice.
    """
    has_objects = get_object_mask(manifest)
    has_val_split = bool((val_mask & has_objects).any())
    if has_val_split and (ancestry is None or _has_new_images(manifest, val_mask & has_objects, ancestry.record)):
        return RunSplits(train_mask, val_mask)

    candidates, fixed = manifest.where(train_mask), None
    if ancestry:
        was_held_out = candidates.has_id(ancestry.held_out_ids) & candidates.has_ground_truth
        was_trained_on = find_training_images(ancestry.record, candidates, observer.progress)
        fixed = np.select([was_trained_on, was_held_out], [_FIXED_TO_TRAINING, _FIXED_TO_VALIDATION], _NOT_FIXED)
    fraction = min(_HELD_OUT_FRACTION, _MAX_HELD_OUT_IMAGES / len(candidates))
    time_limit = settings.time and _HELD_OUT_TIME_FRACTION * settings.time
    hold_out = select_held_out(
        candidates, fraction, settings.seed, observer.progress, time_limit=time_limit, fixed=fixed
    )
    held_out, left_out = _expand_mask(hold_out.held_out, train_mask), _expand_mask(hold_out.left_out, train_mask)
    training = train_mask & ~held_out & ~left_out
    if not ((held_out & has_objects).any() and (training & has_objects).any()):
        qualifier = " that the weights were not trained on" if ancestry else ""
        observer.note(
            f"Cannot create a validation split from {len(candidates):,} images: too few unrelated ones{qualifier}. "
            "Validating on the training set, which overestimates AP."
        )
        return RunSplits(train_mask, train_mask, is_held_out=False)
    cause = "The weights were trained on the val split" if has_val_split else "There is no val split"
    observer.note(f"{cause}, so {held_out.sum():,} training images are held out, related ones together.")
    for message in hold_out.notes:
        observer.note(message)
    validation = held_out if has_val_split else held_out | val_mask
    return RunSplits(training, validation, True, _get_ids(manifest, held_out), _get_ids(manifest, left_out))


def _has_new_images(manifest: Manifest, mask: Bools, record: TrainingRecord) -> bool:
    """Return whether an evenly spaced sample of the rows in `mask` has an image that is not in `record`."""
    rows = np.flatnonzero(mask)
    sample = manifest.where(np.isin(np.arange(len(manifest)), rows[:: math.ceil(len(rows) / _MAX_PROBED_IMAGES)]))
    return not find_training_images(record, sample).all()


def exclude_training_images(validation: Manifest, record: TrainingRecord, observer: Observer) -> tuple[Manifest, bool]:
    """Return `validation` without the images in `record`, and True. If no object would remain, all of it and False."""
    is_trained_on = find_training_images(record, validation, observer.progress)
    if not is_trained_on.any():
        return validation, True
    if not (get_object_mask(validation) & ~is_trained_on).any():
        observer.note("Every validation image with a box is a copy of a training image, which overestimates AP.")
        return validation, False
    observer.note(
        f"Validation excludes {is_trained_on.sum():,} images that the model trains on or was trained on, or copies."
    )
    return validation.where(~is_trained_on), True


def _expand_mask(subset_mask: Bools, selection: Bools) -> Bools:
    """Convert `subset_mask`, over the rows where `selection` is True, to a mask over all rows."""
    mask = np.zeros_like(selection)
    mask[selection] = subset_mask
    return mask


def _get_ids(manifest: Manifest, mask: Bools) -> list[str]:
    return [manifest.ids[row] for row in np.flatnonzero(mask)]
