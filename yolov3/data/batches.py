"""Batches for training and validation. Each is a pure function of its BatchSpec, so resuming is exact."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from yolodata.core.errors import FileError
from yolodata.geometry.letterbox import Letterbox, get_scaled_size, pad_to_stride
from yolodata.geometry.targets import encode_boxes
from yolodata.structures.manifest import Manifest
from yolov3.config import TrainSettings
from yolov3.data.assigner import add_extra_positives, compute_crowd_mask
from yolov3.data.augment import AugmentedBoxes, Sample, apply_mosaic
from yolov3.data.class_balance import ClassBalancer
from yolov3.data.color import sample_color_matrix
from yolov3.data.preprocess import Pixels, letterbox_batch, load_pixels, make_padded_batch
from yolov3.data.samplers import BatchSpec
from yolov3.models.spec import ModelSpec

_MIN_INPUT_SIDE = 64
_MIN_PADDED_POSITIVES, _MIN_PADDED_BOXES = 256, 16


class Batch(NamedTuple):
    images: Tensor
    """uint8 (batch, height, width, 4)."""
    colors: Tensor
    """(batch, 4, 3) matrices for `apply_color_jitter`."""
    positive_indices: Tensor
    """(positives,) indices into the flattened (batch, anchors) predictions."""
    offsets: Tensor
    """(positives, 4) the box center within its cell, and log(size / anchor)."""
    labels: Tensor
    """(positives,) class indices."""
    positive_weights: Tensor
    """(positives,) 1, or 0 for a padding row."""
    gt_boxes: Tensor
    """(batch, max_boxes, 4) x1, y1, x2, y2 of every visible object in input pixels, padded with zeros."""
    crowd_mask: Tensor
    """bool (batch, anchors): the predictions whose cell is in a crowd region, and so is not background."""
    unreadable: dict[int, str]
    """Error messages by manifest row."""

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self[:-1]

    def to(self, device: torch.device) -> "Batch":
        tensors = (tensor.to(device, non_blocking=device.type == "cuda") for tensor in self.tensors)
        return Batch._make((*tensors, self.unreadable))


def choose_input_shape(manifest: Manifest, input_size: int, crop_size: int | None) -> tuple[int, int]:
    """Return the width and height of augmented batches: the mean shape of the images, limited to `crop_size`."""
    mean_size = np.maximum(get_scaled_size(manifest.sizes, input_size).mean(0), _MIN_INPUT_SIDE)
    return pad_to_stride(np.minimum(mean_size, crop_size or input_size))


class BatchDataset(Dataset[Batch]):
    """Builds whole batches from a manifest.

    Args:
        manifest: The images to load. Every row needs an image file.
        spec: Supplies the input size, the anchors and the strides.
        settings: Supplies the augmentation and the assignment rule.
        cache_bytes: The limit of the cache of decoded images.
        pad_targets: Pad the target tensors to a few fixed lengths, as CUDA graphs need.
    """

    def __init__(
        self, manifest: Manifest, spec: ModelSpec, settings: TrainSettings, cache_bytes: int, pad_targets: bool = False
    ) -> None:
        self.manifest, self.spec, self.settings, self.pad_targets = manifest, spec, settings, pad_targets
        self.input_shape = choose_input_shape(manifest, spec.input_size, settings.recipe.get_crop_size())
        self._balancer = ClassBalancer(manifest, settings.recipe.class_balance)
        self._cache: dict[int, Pixels] = {}
        self._remaining_cache_bytes = cache_bytes

    def __getitem__(self, batch_spec: BatchSpec) -> Batch:
        rng = None if batch_spec.seed is None else np.random.default_rng(batch_spec.seed)
        rows = self._balancer.resample_rows(batch_spec.rows, rng) if rng else batch_spec.rows
        samples, unreadable = {}, {}
        for row in rows:
            try:
                samples[row] = self._load_sample(row)
            except FileError as error:
                unreadable[row] = str(error)
        if rng and samples:
            images, boxes = self._augment(rows, samples, rng)
            colors = np.stack([sample_color_matrix(self.settings.recipe.colour, rng) for _ in rows])
        else:
            images, boxes = self._letterbox(rows, samples)
            colors = np.tile(np.eye(4, 3, dtype=np.float32), (len(rows), 1, 1))
        arrays = (images, colors, *self._build_targets(boxes, (images.shape[2], images.shape[1])))
        return Batch._make((*map(torch.from_numpy, arrays), unreadable))

    def get_letterboxes(self, rows: list[int]) -> Letterbox:
        """Return the transform from image pixels to the pixels of the unaugmented batch of `rows`."""
        return Letterbox.fit(self.manifest.sizes[rows], self.spec.input_size, self._get_letterbox_shape(rows))

    def get_inference_batch_size(self, batch_size: int) -> int:
        """Return how many unaugmented images have at most twice the pixels of a training batch of `batch_size`."""
        pixel_ratio = 2 * self.input_shape[0] * self.input_shape[1] / self.spec.input_size**2
        return max(1, min(batch_size, int(batch_size * pixel_ratio)))

    def _get_letterbox_shape(self, rows: list[int]) -> tuple[int, int]:
        input_size = self.spec.input_size
        if self.settings.recipe.crop_size is None or not self.settings.augment:
            return input_size, input_size
        return pad_to_stride(get_scaled_size(self.manifest.sizes[rows], input_size).max(0))

    def _load_sample(self, row: int) -> Sample:
        manifest, recipe, input_size = self.manifest, self.settings.recipe, self.spec.input_size
        # Crops are upscaled one by one, so a large input size costs no cache.
        decoded_size = min(input_size, int(manifest.sizes[row].max())) if recipe.crop_size else input_size
        if (pixels := self._cache.get(row)) is None:
            pixels, _ = load_pixels(manifest.image_file(row), decoded_size, self.spec.pixel_rule)
            pixels = np.require(pixels, requirements=("C", "W"))
            if pixels.nbytes <= self._remaining_cache_bytes:
                self._cache[row] = pixels
                self._remaining_cache_bytes -= pixels.nbytes
        boxes, box_slice = manifest.boxes, manifest.get_box_slice(row)
        xyxy = boxes.xyxy[box_slice] * np.tile(pixels.shape[1::-1] / manifest.sizes[row], 2)
        focus_weights = self._balancer.box_weights[box_slice] if recipe.object_crop else None
        label, crowd = boxes.label[box_slice], boxes.crowd[box_slice]
        return Sample(pixels, xyxy, label, crowd, input_size / decoded_size, focus_weights)

    def _augment(
        self, rows: list[int], samples: dict[int, Sample], rng: np.random.Generator
    ) -> tuple[Pixels, list[AugmentedBoxes]]:
        images = make_padded_batch(len(rows), self.input_shape)
        partners = list(samples.values())  # Mosaics reuse the batch's images, so each sample costs one decode.
        recipe, flip = self.settings.recipe, self.settings.flip
        boxes = [
            apply_mosaic(image, samples.get(row, partners[0]), partners, recipe, flip, rng)
            for image, row in zip(images, rows, strict=True)
        ]
        return images, boxes

    def _letterbox(self, rows: list[int], samples: dict[int, Sample]) -> tuple[Pixels, list[AugmentedBoxes]]:
        """An unreadable image becomes a blank one with no boxes."""
        blank = make_padded_batch(1, (1, 1))[0]
        pixels = [samples[row].pixels if row in samples else blank for row in rows]
        image_sizes, input_shape = self.manifest.sizes[rows], self._get_letterbox_shape(rows)
        images, letterboxes = letterbox_batch(pixels, image_sizes, self.spec.input_size, input_shape)
        boxes, image_boxes = self.manifest.boxes, []
        for index, row in enumerate(rows):
            box_slice = self.manifest.get_box_slice(row) if row in samples else slice(0)
            xyxy, crowd = letterboxes[index].transform_boxes(boxes.xyxy[box_slice]), boxes.crowd[box_slice]
            image_boxes.append(AugmentedBoxes(xyxy, boxes.label[box_slice], crowd, ~crowd))
        return images, image_boxes

    def _build_targets(self, image_boxes: list[AugmentedBoxes], input_shape: tuple[int, int]) -> list[np.ndarray]:
        """Return the arrays of `Batch` from `positive_indices` to `crowd_mask`."""
        grids, recipe = self.spec.grids(input_shape), self.settings.recipe
        xyxy, label, crowd, is_positive = map(np.concatenate, zip(*image_boxes, strict=True))
        image = np.repeat(np.arange(len(image_boxes), dtype=np.int32), [len(boxes.label) for boxes in image_boxes])
        targets = encode_boxes(grids, xyxy[is_positive], label[is_positive], image[is_positive])
        if self.settings.loss != "paper":
            targets = add_extra_positives(grids, targets, recipe.extra_positive_iou, self.spec.scale_xy)
        weights = np.ones(len(targets), np.float32)
        positives = [grids.get_flat_indices(targets), targets.offsets, targets.label.astype(np.int64), weights]
        if self.pad_targets:
            positives = [_pad_rows(array, _round_up(len(targets), _MIN_PADDED_POSITIVES)) for array in positives]

        objects = [boxes.xyxy[~boxes.crowd] for boxes in image_boxes]
        max_boxes = max(1, *map(len, objects))
        if self.pad_targets:
            max_boxes = _round_up(max_boxes, _MIN_PADDED_BOXES)
        gt_boxes = np.stack([_pad_rows(boxes, max_boxes) for boxes in objects])
        return [*positives, gt_boxes, compute_crowd_mask(grids, xyxy[crowd], image[crowd], len(image_boxes))]


def _round_up(count: int, minimum: int) -> int:
    """Return the smallest `minimum` * 4 ** n that is at least `count`."""
    while minimum < count:
        minimum *= 4
    return minimum


def _pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
