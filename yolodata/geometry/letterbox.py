"""The transform between image pixels and network input pixels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from yolodata.core.arrays import Floats, Ints
from yolodata.core.errors import UsageError

PAD_VALUE = 128
MAX_STRIDE = 32
MAX_INPUT_SIZE = 32768


def check_input_size(size: int) -> int:
    if size % MAX_STRIDE or not MAX_STRIDE <= size <= MAX_INPUT_SIZE:
        raise UsageError(f"The input size must be a multiple of 32 up to {MAX_INPUT_SIZE}, such as 416; got {size}.")
    return size


def get_scaled_size(image_size: ArrayLike, input_size: float) -> Ints:
    """Scale widths and heights (..., 2) so that the longer side is `input_size`."""
    size = np.asarray(image_size)
    scaled: Ints = np.rint(size * (input_size / size.max(-1, keepdims=True))).clip(1).astype(np.int32)
    return scaled


def round_to_stride(size: float) -> int:
    return round(size / MAX_STRIDE) * MAX_STRIDE


def pad_to_stride(size: ArrayLike) -> tuple[int, int]:
    """Round a width and height up to multiples of the largest stride."""
    width, height = np.ceil(np.asarray(size) / MAX_STRIDE).astype(int) * MAX_STRIDE
    return int(width), int(height)


@dataclass(frozen=True)
class Letterbox:
    """The scale and padding of one image, or of many: every field is (..., 2), x before y."""

    size: Ints
    pad: Ints
    scale: Floats
    """The scale after rounding `size`, so that the inverse transform is exact."""

    @classmethod
    def fit(cls, image_size: ArrayLike, input_size: int, input_shape: tuple[int, int] | None = None) -> Self:
        """Scale the longer side of `image_size` (..., 2) to `input_size`, centered in `input_shape` or a square."""
        size = get_scaled_size(image_size, input_size)
        pad = (np.array(input_shape or (input_size, input_size), np.int32) - size) // 2
        return cls(size, pad, size / np.asarray(image_size))

    def __getitem__(self, image: int) -> Self:
        return type(self)(self.size[image], self.pad[image], self.scale[image])

    def transform_boxes(self, xyxy: Floats, image: Ints | slice = slice(None)) -> Floats:
        """Map `xyxy` (n, 4) from image to input pixels. With many images, `image` (n,) selects one per box."""
        scale, pad = (np.tile(values.astype(np.float32), 2)[image] for values in (self.scale, self.pad))
        transformed: Floats = xyxy * scale + pad
        return transformed

    def inverse_transform_boxes(self, xyxy: Floats, image: Ints | slice = slice(None)) -> Floats:
        """Map `xyxy` (n, 4) from input to image pixels, clipped to the image."""
        size, pad, scale = (np.tile(values, 2)[image] for values in (self.size, self.pad, self.scale))
        restored: Floats = ((xyxy - pad).clip(0, size) / scale).astype(np.float32)
        return restored
