"""Geometric augmentation of uint8 images: zoom, stretch, crop, flip and mosaic."""

import math
from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.geometry.box_ops import get_box_sizes
from yolov3.config import Recipe
from yolov3.data.preprocess import Pixels, resize

_MAX_LOG_STRETCH = 0.15
_MIN_VISIBLE_FRACTION = 0.3
_MAX_BORDER_FRACTION = 0.2
_Region = tuple[int, int, int, int]


class Sample(NamedTuple):
    """A decoded image and its boxes."""

    pixels: Pixels
    xyxy: Floats
    """(n, 4) in the coordinates of `pixels`."""
    label: Ints
    crowd: Bools
    scale: float = 1
    """Input pixels per pixel of `pixels`. It is above 1 where the image is smaller than the input size."""
    focus_weights: Floats | None = None
    """(n,) the relative probability that a crop is placed around each box. None selects uniform crops."""


class AugmentedBoxes(NamedTuple):
    xyxy: Floats
    """(n, 4) in output pixels, clipped to the visible part."""
    label: Ints
    crowd: Bools
    is_positive: Bools
    """False for a crowd box and for a box that is mostly cropped away. Neither is a target."""


class _AxisCrop(NamedTuple):
    """A source interval, and the output interval that it is resized to."""

    source: slice
    output: slice

    @property
    def scale(self) -> float:
        return float((self.output.stop - self.output.start) / (self.source.stop - self.source.start))

    @property
    def offset(self) -> float:
        return float(self.output.start - self.source.start * self.scale)


def apply_mosaic(
    output: Pixels, sample: Sample, partners: list[Sample], recipe: Recipe, flip: bool, rng: np.random.Generator
) -> AugmentedBoxes:
    """Fill `output` in place with a random view of `sample`, or with a mosaic of it and three of `partners`.

    Args:
        output: uint8 (height, width, 4), filled with the padding value.
        sample: The main image. In a mosaic it gets the largest tile.
        partners: The images from which the other tiles are drawn.
        recipe: Supplies `mosaic`, `zoom`, `object_crop` and `border`.
        flip: Whether to mirror half of the tiles horizontally.
        rng: The source of all randomness.
    """
    height, width, _ = output.shape
    left, top, right, bottom = content_region = _sample_content_region(width, height, recipe.border, rng)
    if rng.random() >= recipe.mosaic:
        return _paste_tile(output, content_region, sample, recipe, flip, rng)
    x, y = (round(side * rng.uniform(0.25, 0.75)) for side in (width, height))
    tiles = [(left, top, x, y), (x, top, right, y), (left, y, x, bottom), (x, y, right, bottom)]
    tiles.sort(key=lambda tile: -(tile[2] - tile[0]) * (tile[3] - tile[1]))
    samples = [sample, *(partners[index] for index in rng.integers(len(partners), size=3))]
    parts = [_paste_tile(output, *pair, recipe, flip, rng) for pair in zip(tiles, samples, strict=True)]
    return AugmentedBoxes(*map(np.concatenate, zip(*parts, strict=True)))


def _sample_content_region(width: int, height: int, padding_probability: float, rng: np.random.Generator) -> _Region:
    """Return the x1, y1, x2, y2 of the area to fill. With `padding_probability`, both ends of one axis stay padding.

    Crops of a large image contain no letterbox padding, and a model that never saw any detects objects along it.
    """
    if padding_probability == 0 or rng.random() >= padding_probability:
        return 0, 0, width, height
    fraction = _MAX_BORDER_FRACTION * rng.random() ** 2  # Only a static export pads by more than 16 pixels.
    x, y = (round(fraction * width), 0) if rng.random() < 0.5 else (0, round(fraction * height))
    return x, y, width - x, height - y


def _paste_tile(
    output: Pixels,
    tile: _Region,
    sample: Sample,
    recipe: Recipe,
    flip: bool,
    rng: np.random.Generator,
) -> AugmentedBoxes:
    zoom_draw, stretch_draw, x_draw, y_draw, flip_draw = rng.random(5).tolist()
    scale = sample.scale * recipe.zoom ** (2 * zoom_draw - 1)
    stretch = math.exp(_MAX_LOG_STRETCH * (2 * stretch_draw - 1))
    focus = _sample_focus_box(sample, recipe.object_crop, rng)
    height, width, _ = sample.pixels.shape
    x = _crop_axis(width, scale * stretch, slice(tile[0], tile[2]), x_draw, focus and focus[0::2])
    y = _crop_axis(height, scale / stretch, slice(tile[1], tile[3]), y_draw, focus and focus[1::2])
    left, top, right, bottom = x.output.start, y.output.start, x.output.stop, y.output.stop

    unclipped = sample.xyxy * ((x.scale, y.scale) * 2) + (x.offset, y.offset) * 2
    xyxy = np.minimum(np.maximum(unclipped, (left, top) * 2), (right, bottom) * 2)
    visible_fraction = get_box_sizes(xyxy).prod(1) / get_box_sizes(unclipped).prod(1)

    patch = resize(sample.pixels[y.source, x.source], right - left, bottom - top, antialias=False)
    packed_pixels = patch.view(np.uint32)[..., 0]  # One element per pixel is the fastest to flip and copy.
    if flip and flip_draw < 0.5:
        packed_pixels = packed_pixels[:, ::-1]
        xyxy[:, ::2] = left + right - xyxy[:, 2::-2]
    output.view(np.uint32)[y.output, x.output, 0] = packed_pixels

    is_positive = (visible_fraction >= _MIN_VISIBLE_FRACTION) & ~sample.crowd
    columns = (xyxy.astype(np.float32), sample.label, sample.crowd, is_positive)
    return AugmentedBoxes._make(column[visible_fraction > 0] for column in columns)


def _sample_focus_box(sample: Sample, probability: float, rng: np.random.Generator) -> list[float] | None:
    """With `probability`, return the x1, y1, x2, y2 of a box that the crop must contain."""
    weights = sample.focus_weights
    if weights is None or not weights.any() or rng.random() >= probability:
        return None
    cumulative_weights = weights.cumsum()
    box: list[float] = sample.xyxy[cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1])].tolist()
    return box


def _crop_axis(length: int, scale: float, tile: slice, position: float, focus: list[float] | None) -> _AxisCrop:
    """Pad or crop one axis of `length` source pixels into `tile`, at a `position` from 0 to 1 of the valid range.

    The valid range of a crop is the whole axis, or the windows that cover the interval `focus` as far as possible.
    """
    tile_length, scaled_length = tile.stop - tile.start, max(1, round(length * scale))
    if scaled_length <= tile_length:
        start = tile.start + round(position * (tile_length - scaled_length))
        return _AxisCrop(slice(0, length), slice(start, start + scaled_length))
    window = min(length, max(1, round(tile_length / scale)))
    lowest, highest = (focus[1] - window, focus[0]) if focus else (0, length - window)
    lowest, highest = (min(max(bound, 0), length - window) for bound in (lowest, highest))
    start = round(lowest + position * (highest - lowest))
    return _AxisCrop(slice(start, start + window), tile)
