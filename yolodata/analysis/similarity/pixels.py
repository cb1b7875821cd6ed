"""Confirms that two files hold the same pixels up to re-saving and resizing, inside every labeled box too."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from yolodata.analysis.similarity.features import Features
from yolodata.core.arrays import Floats, Ints
from yolodata.core.errors import FileError
from yolodata.io.images import load_image

_COMPARISON_SIDE, _MAX_COMPARISON_SIDE, _MIN_BOX_SIDE = 512, 4096, 6
"""The longer side at which images are compared. It grows until the smallest box has _MIN_BOX_SIDE pixels."""
_MAX_ASPECT_RATIO_ERROR = 0.04
_BLUR_SIGMAS = (1.2, 2.5, 2.5)
"""For Y, Cb and Cr. JPEG stores color at half the resolution."""


def have_same_thumbnails(first: Features, second: Features) -> bool:
    """A necessary condition for duplicates, which needs no decoding."""
    aspect_ratio_error = np.log(first.size[0] / first.size[1] * second.size[1] / second.size[0])
    if abs(aspect_ratio_error) > _MAX_ASPECT_RATIO_ERROR:
        return False
    difference = cv2.blur(first.thumbnail.astype(np.float32) - second.thumbnail, (3, 3))
    is_resized = (first.size != second.size).any()
    return bool(difference.std() < 1 + 0.08 * first.thumbnail.std() and np.abs(difference).max() < 8 + 24 * is_resized)


def have_same_pixels(paths: tuple[Path, Path], sizes: Ints, boxes: Floats) -> bool:
    """Decode and compare two images. A file that cannot be decoded equals no other.

    Args:
        paths: The image files.
        sizes: (2, 2) the width and height of each, in pixels.
        boxes: (n, 4) x1, y1, x2, y2 of the boxes of both images, as fractions of the image size.
    """
    smaller_size = sizes[sizes.prod(1).argmin()]
    smallest_box = ((boxes[:, 2:] - boxes[:, :2]) * smaller_size).min(initial=np.inf)
    scale = max(_COMPARISON_SIDE / smaller_size.max(), _MIN_BOX_SIDE / max(smallest_box, 1))
    scale = min(scale, _MAX_COMPARISON_SIDE / smaller_size.max(), 1)
    width, height = np.maximum(np.rint(smaller_size * scale), 1).astype(int).tolist()
    try:
        first, second = (_load_smoothed_planes(path, width, height) for path in paths)
    except FileError:
        return False
    if _measure_image_error(first, second, is_resized=bool((sizes[0] != sizes[1]).any())) > 1:
        return False
    return all(_measure_box_error(first, second, box) <= 1 for box in boxes * (width, height, width, height))


def _load_smoothed_planes(path: Path, width: int, height: int) -> list[Floats]:
    """Return the Y, Cb and Cr planes, each (height, width)."""
    image, (full_width, full_height) = load_image(path, max(width, height))
    # A reduced JPEG is rounded up to whole pixels. This region is the part that the image covers.
    reduction = round(max(full_width, full_height) / max(image.size))
    region = (0, 0, min(full_width / reduction, image.width), min(full_height / reduction, image.height))
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, region))
    planes = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    return [
        np.asarray(cv2.GaussianBlur(plane.astype(np.float32), (0, 0), sigma), np.float32)
        for plane, sigma in zip(planes, _BLUR_SIGMAS, strict=True)
    ]


def _measure_image_error(first: list[Floats], second: list[Floats], *, is_resized: bool) -> float:
    """Return the largest local or overall difference, relative to what compression and resampling can cause."""
    errors = [np.sqrt(np.mean((first[0] - second[0]) ** 2)) / (0.8 + 0.2 * first[0].std())]
    kernel = np.ones((3, 3), np.uint8)
    for first_plane, second_plane in zip(first, second, strict=True):
        tolerance: Floats | float = 18.0
        if is_resized:  # Resampling moves an edge by a fraction of a pixel.
            gradients = (cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, kernel) for plane in (first_plane, second_plane))
            tolerance = 18.0 + 0.6 * np.minimum(*gradients)
        errors.append((np.abs(first_plane - second_plane) / tolerance).max())
    return float(max(errors))


def _measure_box_error(first: list[Floats], second: list[Floats], box: Floats) -> float:
    """The same within `box`, whose object may be too faint for the tolerance of the whole image."""
    (x1, y1), (x2, y2) = np.floor(box[:2]).clip(0).astype(int), np.ceil(box[2:]).astype(int)
    errors = [0.0]
    for first_plane, second_plane, noise in zip(first, second, (3.0, 6.0, 6.0), strict=True):
        first_region, second_region = first_plane[y1:y2, x1:x2], second_plane[y1:y2, x1:x2]
        if first_region.size:
            tolerance = noise + 0.3 * min(first_region.std(), second_region.std())
            errors.append(np.sqrt(np.mean((first_region - second_region) ** 2)) / tolerance)
    return float(max(errors))
