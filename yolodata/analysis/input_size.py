"""Chooses an input size from the sizes of the boxes and the images."""

from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.geometry.anchors import DEFAULT_INPUT_SIZE, SMALL_OBJECT_SIZE
from yolodata.geometry.box_ops import get_box_sizes
from yolodata.geometry.letterbox import MAX_INPUT_SIZE, MAX_STRIDE, round_to_stride
from yolodata.structures.manifest import Manifest

MIN_INPUT_SIZE = 256
_SMALL_OBJECT_QUANTILE, _LARGE_OBJECT_QUANTILE = 0.25, 0.9
_LARGE_OBJECT_SIZE = 160
"""Up to the default input size, resolution improves the boxes until large objects measure this many pixels."""
_MAX_LARGE_OBJECT_SIZE = 416
"""An object that is much larger than a training crop is never a target, so it would not be learned."""
_MAX_UPSCALE = 2
_MAX_SAMPLED_BOXES = 100_000
_MIN_INPUT_SIZE_OF_SMALL_IMAGES = 128


class InputSizeAdvice(NamedTuple):
    size: int
    """The longer side of the input, in pixels. A multiple of 32."""
    reason: str
    """A clause that explains `size`."""

    def describe(self) -> str:
        return f"Recommended input size: {self.size} px, as {self.reason}. `yolov3 train` chooses its size this way."


class ObjectSizes(NamedTuple):
    """Quantiles of a dataset's boxes, as fractions of their image's longer side."""

    small: float
    """The lower quartile of sqrt(box area)."""
    large: float
    """The 90th percentile of a box's longer side."""


def measure_object_sizes(manifest: Manifest) -> ObjectSizes | None:
    """Measure the train split, or all images if that is empty. Return None if there are no boxes.

    Boxes are weighted by 1 / sqrt(class frequency), since mean AP counts every class equally. Crowd and difficult boxes
    do not count.
    """
    boxes = manifest.boxes
    box_indices = np.flatnonzero(_get_image_mask(manifest)[boxes.image] & ~boxes.crowd & ~boxes.difficult)
    boxes = boxes.take(box_indices[:: len(box_indices) // _MAX_SAMPLED_BOXES + 1])
    if len(boxes) == 0:
        return None
    sizes = get_box_sizes(boxes.xyxy) / manifest.sizes.max(1, keepdims=True)[boxes.image]
    weights = 1 / np.sqrt(np.bincount(boxes.label)[boxes.label])
    small = np.quantile(np.sqrt(sizes.prod(1)), _SMALL_OBJECT_QUANTILE, weights=weights, method="inverted_cdf")
    large = np.quantile(sizes.max(1), _LARGE_OBJECT_QUANTILE, weights=weights, method="inverted_cdf")
    return ObjectSizes(float(small), float(large))


def recommend_input_size(
    manifest: Manifest, object_size: float = SMALL_OBJECT_SIZE, min_size: int = MIN_INPUT_SIZE
) -> InputSizeAdvice:
    """Return the input size at which the small objects of `manifest` measure `object_size` pixels.

    Where that is under 416, it is raised toward 416 as long as the large objects measure at most 160 pixels. It is
    never so high that they measure over 416.

    Args:
        manifest: Only its train split counts, unless that is empty.
        object_size: The target for the lower quartile of sqrt(box area), in input pixels.
        min_size: The input size for large objects, unless the images themselves are smaller.
    """
    image_size = int(np.median(manifest.sizes.max(1)[_get_image_mask(manifest)])) if len(manifest) else min_size
    objects = measure_object_sizes(manifest)
    preferred_size = max(min_size, min(_LARGE_OBJECT_SIZE / objects.large, DEFAULT_INPUT_SIZE) if objects else 0)
    lowest = round_to_stride(max(min(preferred_size, image_size + MAX_STRIDE // 2), _MIN_INPUT_SIZE_OF_SMALL_IMAGES))
    highest = max(lowest, min(round_to_stride(_MAX_UPSCALE * image_size), MAX_INPUT_SIZE))
    if objects is None:
        return InputSizeAdvice(lowest, "there are no boxes to measure")

    required_size = round_to_stride(object_size / objects.small)
    fitting_size = max(lowest, round_to_stride(_MAX_LARGE_OBJECT_SIZE / objects.large))
    size = min(max(required_size, lowest), highest, fitting_size)
    reason = f"the smallest quarter of the objects measure up to {objects.small * size:.0f} px at that size"
    if required_size > size == highest:
        return InputSizeAdvice(size, f"{reason}, and images are upscaled at most {_MAX_UPSCALE} times")
    if required_size != size:
        return InputSizeAdvice(size, f"{reason}, and the largest tenth {objects.large * size:.0f} px or more")
    return InputSizeAdvice(size, f"{reason}, and need about {object_size:g} px")


def _get_image_mask(manifest: Manifest) -> Bools:
    return manifest.in_split("train" if manifest.in_split("train").any() else "all")
