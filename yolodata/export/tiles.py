"""Cuts a manifest's images into overlapping tiles, and its boxes with them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolodata.core import arrow
from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.core.errors import UsageError
from yolodata.structures.manifest import Manifest

DEFAULT_TILE_OVERLAP = 0.2
MIN_TILE_SIZE = 32
MAX_TILE_OVERLAP = 0.75
MAX_TILE_COUNT = 10_000_000
MIN_VISIBLE_FRACTION = 0.3
"""A tile that shows less of an object's area has a crowd region in its place: neither a target nor background."""
_MIN_VISIBLE_PIXELS = 1.0


class TiledManifest(NamedTuple):
    manifest: Manifest
    """One row per tile, with its source image's columns, including the split. Boxes are in tile pixels."""
    source_rows: Ints
    """(tiles,) row of each tile's source image, ascending."""
    origins: Ints
    """(tiles, 2) x and y of each tile's top-left corner, in source pixels."""
    cut_object_count: int
    """The number of objects that no tile contains whole."""


class _AxisCoverage(NamedTuple):
    """How the tiles along one axis cover an image's boxes. Each array is (tiles, boxes)."""

    fraction: Floats
    is_visible: Bools
    is_best: Bools
    """True for the one tile that shows the most of each box."""


def get_tile_starts(length: int, tile_size: int, overlap: float) -> Ints:
    """Return evenly spaced starts for the fewest tiles that cover `length` pixels with at least `overlap`."""
    stride = tile_size - math.ceil(tile_size * overlap)
    last_start = max(0, length - tile_size)
    starts: Ints = np.linspace(0, last_start, math.ceil(last_start / stride) + 1).round().astype(np.int32)
    return starts


def _compute_coverage(starts: Ints, tile_size: int, low: Floats, high: Floats) -> _AxisCoverage:
    low, high = low.astype(np.float64), high.astype(np.float64)
    visible_length = np.minimum(high, starts[:, None] + tile_size) - np.maximum(low, starts[:, None])
    fraction = visible_length / (high - low)
    is_best = np.arange(len(starts))[:, None] == fraction.argmax(0)
    return _AxisCoverage(fraction, (visible_length >= _MIN_VISIBLE_PIXELS) | is_best, is_best)


def _validate_tiling(manifest: Manifest, tile_size: int, overlap: float) -> None:
    if not MIN_TILE_SIZE <= tile_size < 2**30:
        raise UsageError(f"`tile` must be at least {MIN_TILE_SIZE} pixels and below {2**30:,}; got {tile_size}.")
    if not 0 <= overlap <= MAX_TILE_OVERLAP:
        raise UsageError(f"`tile_overlap` must be a fraction between 0 and {MAX_TILE_OVERLAP}; got {overlap}.")
    estimated_count = np.ceil(manifest.sizes / (tile_size * (1 - overlap))).prod(1).sum()
    if estimated_count > MAX_TILE_COUNT:
        raise UsageError(f"`tile` {tile_size} gives over {MAX_TILE_COUNT:,} tiles. Use larger tiles or fewer images.")


def tile_manifest(manifest: Manifest, tile_size: int, overlap: float) -> TiledManifest:
    """Cut every image into tiles.

    A box that a tile's edge cuts is clipped and marked truncated. It becomes a crowd region if the tile shows less
    than MIN_VISIBLE_FRACTION of it, except in the tile that shows the most of it, so that no object is lost.

    Args:
        manifest: The images to cut. It has at least one row.
        tile_size: The side of a tile, in pixels. Tiles are not padded where an image is smaller.
        overlap: The minimum overlap of adjacent tiles, as a fraction of `tile_size`.
    """
    _validate_tiling(manifest, tile_size, overlap)
    source_rows: list[int] = []
    origins: list[tuple[int, int]] = []
    pair_tiles, pair_boxes, pair_fractions, pair_is_best = [], [], [], []  # One entry per (tile, visible box).
    for row, size in enumerate(manifest.sizes.tolist()):
        box_slice = manifest.get_box_slice(row)
        x1, y1, x2, y2 = manifest.boxes.xyxy[box_slice].T
        lefts, tops = (get_tile_starts(length, tile_size, overlap) for length in size)
        along_x, along_y = _compute_coverage(lefts, tile_size, x1, x2), _compute_coverage(tops, tile_size, y1, y2)
        for grid_row, top in enumerate(tops.tolist()):
            grid_columns, indices = np.nonzero(along_x.is_visible & along_y.is_visible[grid_row])
            pair_tiles.append(len(origins) + grid_columns)
            pair_boxes.append(box_slice.start + indices)
            pair_fractions.append(along_x.fraction[grid_columns, indices] * along_y.fraction[grid_row, indices])
            pair_is_best.append(along_x.is_best[grid_columns, indices] & along_y.is_best[grid_row, indices])
            origins += [(left, top) for left in lefts.tolist()]
        source_rows += [row] * (len(lefts) * len(tops))

    tile_rows, tile_origins = np.array(source_rows), np.array(origins, np.int32)
    tile_indices, is_best = np.concatenate(pair_tiles), np.concatenate(pair_is_best)
    visible_fraction = np.concatenate(pair_fractions)
    is_cut = visible_fraction < 1
    source_boxes = manifest.boxes.take(np.concatenate(pair_boxes))
    boxes = replace(
        source_boxes,
        image=tile_indices.astype(np.int32),
        xyxy=(source_boxes.xyxy - np.tile(tile_origins[tile_indices], 2)).clip(0, tile_size).astype(np.float32),
        truncated=source_boxes.truncated | is_cut,
        crowd=source_boxes.crowd | ((visible_fraction < MIN_VISIBLE_FRACTION) & ~is_best),
    )
    tiles = Manifest(manifest.images.take(arrow.from_numpy(tile_rows)), boxes, manifest.classes, manifest.root)
    for name, lengths in zip(("width", "height"), np.minimum(manifest.sizes[tile_rows], tile_size).T, strict=True):
        tiles = tiles.with_column(name, arrow.from_numpy(np.ascontiguousarray(lengths, np.int32)))
    return TiledManifest(tiles, tile_rows, tile_origins, int((is_cut & is_best & ~source_boxes.crowd).sum()))
