"""Runs a model on an input that is too large for memory, in overlapping tiles.

Tiles start at multiples of the largest stride, so their grid cells coincide with those of the whole input. Each cell
is taken from exactly one tile, in which it has `get_halo` pixels of context. NMS then runs once on all cells.
"""

import ctypes
import math
import platform
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from yolodata.geometry.letterbox import MAX_STRIDE, PAD_VALUE, Letterbox
from yolov3.inference.engines.base import Engine, Outputs
from yolov3.inference.global_pooling import fix_pooled_statistics
from yolov3.inference.preprocessor import Preprocessor
from yolov3.models.postprocess import select_top_anchors
from yolov3.models.spec import LITE_BACKBONE, ModelSpec

_WHOLE_IMAGE_BYTES, _TILE_BYTES = 2_400_000_000, 1_000_000_000
"""Memory budgets of one forward pass. That of a tile leaves room for a decoded image of 20,000 x 20,000 pixels."""
_BYTES_PER_PIXEL = {"yolov3": 300, "tiny": 160, LITE_BACKBONE: 140}
_DEFAULT_BYTES_PER_PIXEL = 160
_PATCH_SIDE = 512


class Span(NamedTuple):
    """A tile's extent along one axis of the input, in pixels."""

    start: int
    stop: int
    interior_start: int
    interior_stop: int


def get_halo(spec: ModelSpec) -> int:
    """Return the context, in input pixels, that a cell gets on each side. 512 is Darknet-53's receptive radius."""
    return 320 if spec.model in ("tiny", LITE_BACKBONE) else 512


def get_max_input_pixels(spec: ModelSpec, budget_bytes: int = _WHOLE_IMAGE_BYTES) -> int:
    """Return the largest input area whose float32 activations and outputs fit in `budget_bytes`."""
    bytes_per_pixel = _BYTES_PER_PIXEL.get(spec.model, _DEFAULT_BYTES_PER_PIXEL) + len(spec.classes)
    return max(budget_bytes // bytes_per_pixel, (3 * get_halo(spec)) ** 2)


def split_axis(length: int, max_tile_length: int, halo: int) -> list[Span]:
    """Cover `length` with the fewest tiles of equal length. All arguments are multiples of `MAX_STRIDE`."""
    num_tiles = max(1, math.ceil((length - 2 * halo) / (max_tile_length - 2 * halo)))
    tile_length = math.ceil((length + 2 * halo * (num_tiles - 1)) / num_tiles / MAX_STRIDE) * MAX_STRIDE
    starts = [min(index * (tile_length - 2 * halo), length - tile_length) for index in range(num_tiles)]
    seams = [0, *(start + halo for start in starts[1:]), length]
    return [Span(start, start + tile_length, *seams[index : index + 2]) for index, start in enumerate(starts)]


def run_tiled(
    engine: Engine,
    image: Image.Image,
    size: tuple[int, int],
    preprocessor: Preprocessor,
    max_anchors: int,
    filter_outputs: Callable[[Outputs], Outputs],
) -> Outputs:
    """Return the outputs of the `max_anchors` best anchors of `image`, as a batch of one in whole-input pixels.

    Args:
        engine: Runs the model.
        image: RGB, at the scale of `size` or a reduced decode of it.
        size: The original width and height.
        preprocessor: Defines the input's scale and padding.
        max_anchors: The number of anchors to keep.
        filter_outputs: Applied to each tile's outputs before the best anchors are selected.
    """
    input_shape = preprocessor.get_input_shape(size)
    letterboxes = preprocessor.get_letterboxes([size], input_shape)
    max_tile_pixels = min(preprocessor.max_input_pixels, get_max_input_pixels(engine.spec, _TILE_BYTES))
    max_tile_length = math.isqrt(max_tile_pixels) // MAX_STRIDE * MAX_STRIDE
    column_spans, row_spans = (split_axis(length, max_tile_length, get_halo(engine.spec)) for length in input_shape)
    best: Outputs | None = None
    _release_free_memory()
    with fix_pooled_statistics(engine, lambda: _sample_patches(image, letterboxes[0], input_shape, max_tile_pixels)):
        for rows, columns in product(row_spans, column_spans):
            _release_free_memory()
            boxes, scores = filter_outputs(engine.run_eagerly(_render_tile(image, letterboxes[0], columns, rows)))
            interior_mask = _get_interior_mask(engine.spec, columns, rows).to(boxes.device)
            boxes = boxes[:, interior_mask] + boxes.new_tensor([columns.start, rows.start] * 2)
            scores = scores[:, interior_mask]
            if best:
                boxes, scores = torch.cat([best[0], boxes], dim=1), torch.cat([best[1], scores], dim=1)
            best = select_top_anchors(boxes, scores, letterboxes, max_anchors)
    _release_free_memory()
    assert best is not None
    return best


def _release_free_memory() -> None:
    """Return glibc's free pages to the kernel. Decoding and earlier tiles leave gigabytes of them in the heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _sample_patches(image: Image.Image, letterbox: Letterbox, input_shape: tuple[int, int], max_pixels: int) -> Tensor:
    """Return patches of the input at the centers of a regular grid, with a total area of at most `max_pixels`."""
    patch_width, patch_height = (min(side, _PATCH_SIDE, math.isqrt(max_pixels) // 64 * 32) for side in input_shape)
    max_count = max_pixels // (patch_width * patch_height)
    width, height = input_shape
    num_rows = min(max(round(math.sqrt(max_count * height / width)), 1), max_count)

    def spread_spans(length: int, patch_length: int, count: int) -> list[Span]:
        centers = (np.arange(count) + 0.5) * length / count
        starts = (centers - patch_length / 2).clip(0, length - patch_length).astype(int).tolist()
        return [Span(start, start + patch_length, start, start + patch_length) for start in starts]

    grid = product(
        spread_spans(width, patch_width, max_count // num_rows), spread_spans(height, patch_height, num_rows)
    )
    return torch.cat([_render_tile(image, letterbox, columns, rows) for columns, rows in grid])


def _render_tile(image: Image.Image, letterbox: Letterbox, columns: Span, rows: Span) -> Tensor:
    """Return one tile of the letterboxed input, uint8 (1, height, width, 3), without scaling the rest of `image`."""
    tile_start, tile_stop = np.array([columns.start, rows.start]), np.array([columns.stop, rows.stop])
    content_start = np.maximum(tile_start, letterbox.pad)
    content_stop = np.minimum(tile_stop, letterbox.pad + letterbox.size)
    source_corners = (np.array([content_start, content_stop]) - letterbox.pad) * image.size / letterbox.size
    content_size = tuple((content_stop - content_start).tolist())
    content = image.resize(content_size, Image.Resampling.BILINEAR, tuple(source_corners.ravel().tolist()))
    tile = Image.new("RGB", (tile_stop - tile_start).tolist(), (PAD_VALUE,) * 3)
    tile.paste(content, tuple((content_start - tile_start).tolist()))
    return torch.from_numpy(np.array(tile))[None]


def _get_interior_mask(spec: ModelSpec, columns: Span, rows: Span) -> Tensor:
    """Return (anchors,), in the decoder's order: whether each anchor's cell lies in the tile's interior."""

    def get_axis_mask(span: Span, stride: int) -> Tensor:
        positions = torch.arange(span.start, span.stop, stride)
        return (positions >= span.interior_start) & (positions < span.interior_stop)

    cell_masks = [(get_axis_mask(rows, stride)[:, None] & get_axis_mask(columns, stride)) for stride in spec.strides]
    anchors_per_cell = len(spec.anchors) // len(spec.strides)
    return torch.cat([mask.flatten() for mask in cell_masks]).repeat_interleave(anchors_per_cell)
