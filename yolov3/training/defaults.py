"""The settings that depend on the dataset and the device."""

from dataclasses import replace

import numpy as np

from yolodata.analysis.input_size import measure_object_sizes
from yolodata.core.parallel import count_usable_cores
from yolodata.geometry.anchors import DEFAULT_INPUT_SIZE
from yolodata.geometry.letterbox import round_to_stride
from yolodata.structures.manifest import Manifest
from yolov3.config import TrainSettings
from yolov3.data.batches import choose_input_shape
from yolov3.distributed import DistributedContext
from yolov3.training.events import Observer
from yolov3.training.splits import get_object_mask

_MAX_WORKERS = 12
_MIN_CPU_CROP_SIZE, _CROP_MARGIN = 192, 1.25
"""A CPU gains more from more steps than from context. The margin is the ratio of the crop to a large object."""
_SMALL_DATASET_IMAGES = 1000
_CPU_VALIDATION_IMAGES_PER_SECOND, _GPU_VALIDATION_IMAGES_PER_SECOND = 2 / 3, 30
"""Validation images at the default input size, per second of the time limit."""
_MIN_VALIDATION_IMAGES, _MIN_LARGE_VALIDATION_IMAGES = 32, 12


def resolve_defaults(settings: TrainSettings, num_images: int, distributed: DistributedContext) -> TrainSettings:
    """Return `settings` with `epochs` (unless `time` is set), `batch` and `workers` resolved."""
    device_type = distributed.device.type
    if device_type == "cpu":
        # A small dataset needs many epochs for enough steps, and a large one needs few.
        epochs, workers = int(np.clip(12_000 // num_images, 20, 150)), 0
    else:
        epochs = int(np.clip(100_000 // num_images, 60, 300))
        workers = int(np.clip(count_usable_cores() // distributed.local_world_size - 1, 0, _MAX_WORKERS))
    batch_size = 8 if device_type != "cuda" else 16 if num_images < _SMALL_DATASET_IMAGES else 32
    return replace(
        settings,
        epochs=settings.epochs or (None if settings.time else epochs),
        batch=settings.batch or min(batch_size, max(num_images, 2)),
        workers=workers if settings.workers is None else settings.workers,
    )


def resolve_crop_size(
    settings: TrainSettings, training: Manifest, input_size: int, device_type: str, observer: Observer
) -> TrainSettings:
    """Return `settings` with a crop size of `auto` resolved: on a CPU, the smallest that holds most of the objects."""
    crop_size = settings.recipe.get_crop_size(device_type)
    is_adaptive = settings.recipe.crop_size == "auto" and device_type == "cpu"
    if is_adaptive and crop_size and (objects := measure_object_sizes(training)):
        required_size = round_to_stride(_CROP_MARGIN * objects.large * input_size)
        crop_size = min(max(required_size, _MIN_CPU_CROP_SIZE), crop_size)
    width, height = input_shape = choose_input_shape(training, input_size, crop_size)
    if settings.augment and input_shape != choose_input_shape(training, input_size, None):
        observer.note(f"Training uses {width}x{height} crops around objects, and detection uses whole images.")
    return replace(settings, recipe=replace(settings.recipe, crop_size=crop_size))


def subsample_validation_set(
    validation: Manifest, input_size: int, settings: TrainSettings, device_type: str, observer: Observer
) -> Manifest:
    """Return a seeded sample of `validation` that takes about 1% of `settings.time` at `input_size`."""
    if settings.time is None:
        return validation
    images_per_second = _CPU_VALIDATION_IMAGES_PER_SECOND if device_type == "cpu" else _GPU_VALIDATION_IMAGES_PER_SECOND
    default_size_count = max(_MIN_VALIDATION_IMAGES, settings.time * images_per_second)
    relative_pixel_count = max(1, (input_size / DEFAULT_INPUT_SIZE) ** 2)
    max_count = max(_MIN_LARGE_VALIDATION_IMAGES, int(default_size_count / relative_pixel_count))
    if len(validation) <= max_count:
        return validation
    order = np.random.default_rng(settings.seed).permutation(len(validation))
    has_objects = get_object_mask(validation)
    # Where most images are background, a plain sample could hold no object at all.
    object_count = max(max_count // 2, round(max_count * has_objects.mean()))
    object_rows, background_rows = order[has_objects[order]][:object_count], order[~has_objects[order]]
    rows = np.concatenate([object_rows, background_rows])[:max_count]
    observer.note(f"To fit the time budget, validation uses {len(rows):,} of its {len(validation):,} images.")
    return validation.where(np.isin(np.arange(len(validation)), rows))
