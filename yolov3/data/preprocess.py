"""From image files to the network's input. Training and detection share every step."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor

from yolodata.geometry.letterbox import PAD_VALUE, Letterbox, get_scaled_size
from yolodata.io.images import load_image

Pixels = NDArray[np.uint8]
"""(height, width, 4): RGB and an unused byte. Pillow stores that, and resizing and flipping are fastest on it."""


def resize(pixels: Pixels, width: int, height: int, *, antialias: bool = True) -> Pixels:
    """Pillow's bilinear filter, in torch's vectorized form."""
    if pixels.shape[:2] == (height, width):
        return pixels
    batch = torch.from_numpy(np.require(pixels, requirements=("C", "W")).reshape(1, *pixels.shape)).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(batch, (height, width), mode="bilinear", antialias=antialias)
    return resized[0].permute(1, 2, 0).numpy()


def to_input_scale(image: Image.Image, full_size: tuple[int, int], input_size: int) -> Pixels:
    """Scale an RGB `image`, which may be a reduced decode of `full_size`, to a longer side of `input_size`."""
    if max(image.size) >= 4 * input_size:  # Avoids a full-size copy.
        image = image.resize(tuple(get_scaled_size(full_size, 2 * input_size).tolist()), Image.Resampling.BOX)
    pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)
    return resize(pixels, *get_scaled_size(full_size, input_size).tolist())


def load_pixels(path: str | Path, input_size: int, pixel_rule: int = 2) -> tuple[Pixels, tuple[int, int]]:
    """Return the image with its longer side at `input_size`, and its original width and height."""
    image, full_size = load_image(path, input_size, pixel_rule=pixel_rule)
    return to_input_scale(image, full_size, input_size), full_size


def make_padded_batch(batch_size: int, input_shape: tuple[int, int]) -> Pixels:
    """Return a gray uint8 (batch_size, height, width, 4) array. `input_shape` is width, height."""
    return np.full((batch_size, input_shape[1], input_shape[0], 4), PAD_VALUE, np.uint8)


def paste_letterboxed(output: Pixels, pixels: Pixels, letterbox: Letterbox) -> None:
    (left, top), (width, height) = letterbox.pad.tolist(), letterbox.size.tolist()
    output[top : top + height, left : left + width] = resize(pixels, width, height)


def to_input_tensor(images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """uint8 (batch, height, width, 3 or 4) to RGB / 255 (batch, 3, height, width), channels last in memory."""
    return images[..., :3].permute(0, 3, 1, 2).to(dtype, memory_format=torch.channels_last).div_(255)


def letterbox_batch(
    images: Sequence[Pixels], image_sizes: ArrayLike, input_size: int, input_shape: tuple[int, int]
) -> tuple[Pixels, Letterbox]:
    """Center `images` on a gray batch.

    Args:
        images: One uint8 (height, width, 4) array per image, at any scale.
        image_sizes: (batch, 2) width and height of the original images, in pixels.
        input_size: The length to which each longer side is scaled.
        input_shape: The batch's width and height.

    Returns:
        uint8 (batch, height, width, 4), and the transform from original pixels to batch pixels.
    """
    batch = make_padded_batch(len(images), input_shape)
    letterboxes = Letterbox.fit(image_sizes, input_size, input_shape)
    for index, pixels in enumerate(images):
        paste_letterboxed(batch[index], pixels, letterboxes[index])
    return batch, letterboxes
