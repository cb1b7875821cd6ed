"""Per-image features: thumbnails, and ORB keypoints with 64-bit descriptors.

A descriptor holds the signs of the 64 lowest windowed DCT coefficients of the keypoint's oriented patch. It is a
quarter the size of ORB's own descriptor, and mirroring the image only inverts a fixed set of its bits, so mirror images
need no second set of features.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from yolodata.core.arrays import Floats
from yolodata.io.images import load_image

Descriptors = NDArray[np.uint64]
Pixels = NDArray[np.uint8]

THUMBNAIL_SIDE = 64
COLOR_SIDE = 8
MAX_KEYPOINTS = 256
NUM_HASHES = 4
_DECODE_SIDE = 250
_WORKING_AREA = 288 * 216
"""Pixels of the image that keypoints are detected in."""
_MAX_UPSCALE = 2
_TARGET_CONTRAST, _MAX_GAIN = 56, 6
_PATCH_SAMPLES, _PATCH_SCALE, _WINDOW_SIGMA = 12, 1.3, 0.29
"""Samples per side, the side in keypoint diameters, and the Gaussian window in sides."""
_GRID_CELLS = 6
_MAX_PRODUCT_ROWS = 24
_LOWEST = sorted(np.ndindex(_PATCH_SAMPLES, _PATCH_SAMPLES), key=lambda yx: yx[0] ** 2 + yx[1] ** 2)[3:67]
"""Orienting a patch determines its first three coefficients, so they are skipped."""
_FREQUENCIES = [frequency for byte in range(8) for frequency in _LOWEST[byte::8]]
"""(y, x) of each descriptor bit. Each byte mixes low and high frequencies. Bit 0 is (1, 1), which mirroring inverts."""
MIRROR_MASK = np.uint64(sum(1 << bit for bit, (y, _) in enumerate(_FREQUENCIES) if y % 2))
"""XOR with this gives the descriptor of the same keypoint in the mirror image."""


class Features(NamedTuple):
    """The features of one EXIF-oriented image."""

    size: NDArray[np.int32]
    """(2,) width and height in pixels."""
    colors: Pixels
    """(COLOR_SIDE, COLOR_SIDE, 3) RGB, stretched to the square."""
    hashes: Descriptors
    """(NUM_HASHES,) descriptors of the whole thumbnail, one per quarter turn."""
    descriptors: Descriptors
    """(n,) one per keypoint."""
    points: NDArray[np.float16]
    """(n, 2) keypoint x and y, in thumbnail pixels."""
    thumbnail: Pixels
    """(THUMBNAIL_SIDE, THUMBNAIL_SIDE) grayscale, stretched to the square."""


FEATURE_LAYOUTS: dict[str, tuple[type[np.generic], tuple[int, ...]]] = {
    "size": (np.int32, (2,)),
    "colors": (np.uint8, (COLOR_SIDE, COLOR_SIDE, 3)),
    "hashes": (np.uint64, (NUM_HASHES,)),
    "descriptors": (np.uint64, (-1,)),
    "points": (np.float16, (-1, 2)),
    "thumbnail": (np.uint8, (THUMBNAIL_SIDE, THUMBNAIL_SIDE)),
}
"""The dtype and shape of each field of Features."""


@contextmanager
def single_threaded_opencv() -> Iterator[None]:
    """Disable OpenCV's thread pool within the block. The work is parallel by process, and the pool breaks on fork."""
    num_threads = cv2.getNumThreads()
    if num_threads > 1:
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        if num_threads > 1:
            cv2.setNumThreads(num_threads)


def resize_pixels(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resize (h, w) or (h, w, 3) `pixels` with antialiasing."""
    is_enlarged = width > pixels.shape[1] and height > pixels.shape[0]
    interpolation = cv2.INTER_CUBIC if is_enlarged else cv2.INTER_AREA
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=interpolation))


def extract_features(path: str | Path) -> Features:
    """Decode the image at `path` to its end and compute its features. Raises FileError if it cannot be decoded."""
    image, size = load_image(path, _DECODE_SIDE)
    scale = min(math.sqrt(_WORKING_AREA / (size[0] * size[1])), _MAX_UPSCALE)
    # Keypoints tolerate little stretching. Halfway to a square, the image still matches both a copy that was resized
    # to a square and one that was rotated.
    stretch = (size[1] / size[0]) ** 0.25
    width, height = max(round(size[0] * scale * stretch), 1), max(round(size[1] * scale / stretch), 1)
    gray = resize_pixels(np.asarray(image.convert("L")), width, height)
    thumbnail = resize_pixels(gray, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    colors = np.asarray(image.resize((COLOR_SIDE, COLOR_SIDE), Image.Resampling.BOX))
    keypoints = _detect_keypoints(gray)
    points = (keypoints[:, :2] + 0.5) * (THUMBNAIL_SIDE / width, THUMBNAIL_SIDE / height) - 0.5
    patch = resize_pixels(thumbnail, _PATCH_SAMPLES, _PATCH_SAMPLES)
    hashes = _describe_patches(np.stack([np.rot90(patch, turns).ravel() for turns in range(NUM_HASHES)]))
    descriptors = _describe_patches(_sample_patches(gray, keypoints))
    return Features(np.array(size, np.int32), colors, hashes, descriptors, points.astype(np.float16), thumbnail)


def _detect_keypoints(gray: Pixels) -> Floats:
    """Return (n, 4) x, y, diameter and angle in degrees, spread over the image."""
    if min(gray.shape) < 32:
        return np.empty((0, 4), np.float32)
    mean, contrast = (float(value[0, 0]) for value in cv2.meanStdDev(gray))
    gain = min(_TARGET_CONTRAST / max(contrast, 1), _MAX_GAIN)
    if gain > 1:
        gray = np.asarray(cv2.addWeighted(gray, gain, gray, 0, 128 - gain * mean))
    detector = cv2.ORB.create(
        3 * MAX_KEYPOINTS, scaleFactor=1.25, nlevels=6, edgeThreshold=12, patchSize=25, fastThreshold=16
    )
    detected = [(*point.pt, point.size, point.angle, point.response) for point in detector.detect(gray)]
    keypoints = np.array(detected, np.float32).reshape(-1, 5)
    # Take the strongest of each grid cell in turn, or overlaid text, which has the strongest corners, takes them all.
    cell_x, cell_y = (keypoints[:, :2] * _GRID_CELLS / gray.shape[::-1]).astype(int).T
    cells = cell_y * _GRID_CELLS + cell_x
    by_cell = np.lexsort((-keypoints[:, 4], cells))
    rank_in_cell = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
    by_rank = np.argsort(rank_in_cell, kind="stable")
    selected_indices = by_cell[by_rank[:MAX_KEYPOINTS]]
    return keypoints[selected_indices, :4]


@cache
def _build_patch_basis() -> tuple[Floats, Floats]:
    """Return the sample positions (3, samples) as 1, x, y in patch sides, and the DCT basis (samples, 64)."""
    positions = (np.arange(_PATCH_SAMPLES) + 0.5) / _PATCH_SAMPLES
    y, x = (axis.ravel() for axis in np.meshgrid(positions, positions, indexing="ij"))
    basis = np.stack([np.cos(np.pi * fy * y) * np.cos(np.pi * fx * x) for fy, fx in _FREQUENCIES], 1)
    basis *= np.exp(-((x - 0.5) ** 2 + (y - 0.5) ** 2) / (2 * _WINDOW_SIGMA**2))[:, None]
    basis -= basis.mean(0)  # Makes the coefficients independent of brightness.
    return np.stack([np.ones_like(x), x - 0.5, y - 0.5], dtype=np.float32), basis.astype(np.float32)


def _sample_patches(gray: Pixels, keypoints: Floats) -> Pixels:
    """Return the oriented patch (n, samples) around each keypoint."""
    positions, _ = _build_patch_basis()
    patches = np.empty((len(keypoints), _PATCH_SAMPLES**2), np.uint8)
    x, y, diameter, degrees = keypoints.T
    cosine, sine = (_PATCH_SCALE * diameter * function(np.radians(degrees)) for function in (np.cos, np.sin))
    map_x, map_y = np.stack([x, cosine, -sine], 1) @ positions, np.stack([y, sine, cosine], 1) @ positions
    # Large patches are sampled more sparsely, so they need more smoothing.
    for sigma, mask in ((1.4, diameter < 45), (2.6, diameter >= 45)):
        if mask.any():
            smoothed = cv2.GaussianBlur(gray, (0, 0), sigma)
            patches[mask] = cv2.remap(smoothed, map_x[mask], map_y[mask], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return patches


def _describe_patches(patches: Pixels) -> Descriptors:
    # BLAS runs larger products on its own thread pool, which would compete with the other worker processes.
    chunks = np.array_split(patches.astype(np.float32), len(patches) // _MAX_PRODUCT_ROWS + 1)
    coefficients = np.concatenate([chunk @ _build_patch_basis()[1] for chunk in chunks])
    is_positive = coefficients > 0.1  # Rounding errors must not set the bits of a flat patch.
    return np.packbits(is_positive, axis=1, bitorder="little").view(np.uint64).ravel()
