"""Turns a file, a Pillow image or an array into the model's input."""

import math
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from yolodata.core.errors import FileError
from yolodata.geometry.letterbox import Letterbox, get_scaled_size, pad_to_stride
from yolodata.io.image_header import read_header
from yolodata.io.images import array_to_rgb, load_image, to_oriented_rgb
from yolov3.data.preprocess import Pixels, letterbox_batch, to_input_scale

FilePath = str | os.PathLike[str]
Source = FilePath | Image.Image | NDArray[Any]
"""A file, a Pillow image, or a uint8 or uint16 array: (height, width) gray, or (height, width, 3 or 4) RGB(A)."""

_MAX_CONCURRENT_PIXELS = 2**26
"""Larger files are decoded one at a time."""


class InputImage(NamedTuple):
    """An image that is ready for the model."""

    path: str | None
    size: tuple[int, int]
    """Width and height of the EXIF-oriented original."""
    pixels: Pixels
    """Scaled and padded."""


class LargeImage(NamedTuple):
    """An image whose input would exceed `Preprocessor.max_input_pixels`, so it must be tiled."""

    path: str | None
    size: tuple[int, int]
    image: Image.Image
    """EXIF-oriented RGB, not yet scaled."""


class DeferredFile(NamedTuple):
    """A file that needs too much memory to be decoded ahead of its turn."""

    path: str


PrefetchResult = InputImage | DeferredFile | FileError


@dataclass(frozen=True)
class Preprocessor:
    input_size: int
    """The length to which an image's longer side is scaled."""
    pixel_rule: int
    max_input_pixels: int
    fixed_shape: tuple[int, int] | None = None
    """The input's width and height. None pads each side to the next multiple of 32."""
    stretch: bool = False
    """Whether to resize to `fixed_shape` without preserving the aspect ratio."""

    @property
    def max_input_bytes(self) -> int:
        return 4 * min(self.input_size**2, self.max_input_pixels)

    def get_input_shape(self, image_size: tuple[int, int]) -> tuple[int, int]:
        return self.fixed_shape or pad_to_stride(get_scaled_size(image_size, self.input_size))

    def get_letterboxes(self, image_sizes: ArrayLike, input_shape: tuple[int, int]) -> Letterbox:
        """Return the transforms from images of `image_sizes` (batch, 2) to an input of `input_shape`."""
        if not self.stretch:
            return Letterbox.fit(image_sizes, self.input_size, input_shape)
        sizes = np.asarray(image_sizes)
        scaled_sizes = np.full(sizes.shape, input_shape, np.int32)
        return Letterbox(scaled_sizes, np.zeros_like(scaled_sizes), scaled_sizes / sizes)

    def load(self, source: Source) -> InputImage | LargeImage:
        """Decode and preprocess `source`. An unreadable file raises `FileError`."""
        path = None
        if isinstance(source, str | os.PathLike):
            path = os.fspath(source)
            image, size = load_image(path, None if self.stretch else self.input_size, pixel_rule=self.pixel_rule)
        else:
            rule = self.pixel_rule
            image = to_oriented_rgb(source, rule) if isinstance(source, Image.Image) else array_to_rgb(source, rule)
            size = image.size
        input_shape = self.get_input_shape(size)
        if math.prod(input_shape) > self.max_input_pixels:
            return LargeImage(path, size, image)
        if self.stretch:
            image = image.resize(input_shape, Image.Resampling.BILINEAR)
        content_size = input_shape if self.stretch else size
        pixels = to_input_scale(image, content_size, self.input_size)
        batch, _ = letterbox_batch([pixels], [content_size], self.input_size, input_shape)
        return InputImage(path, size, batch[0])

    def prefetch(self, path: FilePath) -> PrefetchResult:
        """Like `load`, for concurrent use: a large file is deferred, and an error is returned instead of raised."""
        path = os.fspath(path)
        try:
            size = read_header(path).oriented_size
            may_need_tiles = self.input_size**2 > self.max_input_pixels
            if math.prod(size) > _MAX_CONCURRENT_PIXELS or (
                may_need_tiles and math.prod(self.get_input_shape(size)) > self.max_input_pixels
            ):
                return DeferredFile(path)
            image = self.load(path)
        except FileError as error:
            return FileError(*error.args)  # Without the traceback, whose frames hold the pixels.
        return image if isinstance(image, InputImage) else DeferredFile(path)
