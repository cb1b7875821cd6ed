"""Thumbnails and crops as JPEG, decoded at reduced size and cached in bounded memory."""

import io
import os
import threading
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, cached
from PIL import Image

from yolodata.core.errors import FileError
from yolodata.io.images import load_image

type Region = tuple[int, int, int, int]
"""x1, y1, x2, y2, in pixels of the EXIF-oriented image."""

MAX_SIDE = 8192
MAX_JPEG_CACHE_BYTES = 96 * 2**20
MAX_DECODED_CACHE_BYTES = 96 * 2**20
_MAX_CONCURRENT_DECODES = 4
_MAX_THUMBNAIL_SIDE = 1024
_JPEG_REDUCTIONS = (8, 4, 2)
_BYTES_PER_PIXEL = 4


class _FileVersion(NamedTuple):
    path: Path
    mtime_ns: int
    size: int


class ThumbnailCache:
    """Thread-safe. Concurrent requests for the same result, or for crops of one image, decode it once."""

    def __init__(self, max_jpeg_bytes: int = MAX_JPEG_CACHE_BYTES) -> None:
        self.jpegs: LRUCache[object, bytes] = LRUCache(max_jpeg_bytes, len)
        decoded_images: LRUCache[object, Image.Image] = LRUCache(MAX_DECODED_CACHE_BYTES, _get_image_bytes)
        self._render_cached = cached(self.jpegs, condition=threading.Condition())(self._render)
        self._decode_cached = cached(decoded_images, condition=threading.Condition())(_decode)
        self._decode_semaphore = threading.Semaphore(min(os.cpu_count() or 1, _MAX_CONCURRENT_DECODES))

    def get_jpeg(self, path: Path, image_size: tuple[int, int], region: Region, side: int) -> bytes:
        """Return `region` of the image at `path`, reduced so that its longer side has at most `side` pixels.

        `image_size` is the (width, height) that `region` refers to. Raises FileError if the file cannot be decoded.
        """
        try:
            status = path.stat()
        except OSError as error:
            raise FileError(str(path), "missing-file", f"cannot be read: {error.strerror}") from error
        return self._render_cached(_FileVersion(path, status.st_mtime_ns, status.st_size), image_size, region, side)

    def _render(self, file: _FileVersion, image_size: tuple[int, int], region: Region, side: int) -> bytes:
        width, height = image_size
        x1, y1, x2, y2 = region
        scale = min(side / max(x2 - x1, y2 - y1), 1)
        reduction = next((factor for factor in _JPEG_REDUCTIONS if factor * scale <= 1), 1)
        # Only crops share a decoded image; whole images would evict those.
        decode = _decode if region == (0, 0, width, height) else self._decode_cached
        with self._decode_semaphore:
            image = decode(file, max(max(image_size) // reduction, 1))
            box = (x1 * image.width / width, y1 * image.height / height)
            box_end = (x2 * image.width / width, y2 * image.height / height)
            size = (max(round((x2 - x1) * scale), 1), max(round((y2 - y1) * scale), 1))
            image = image.resize(size, Image.Resampling.BILINEAR, (*box, *box_end))
        is_detailed = scale == 1 or side > _MAX_THUMBNAIL_SIDE
        image.save(jpeg := io.BytesIO(), "JPEG", quality=95 if is_detailed else 85, subsampling=0 if is_detailed else 2)
        return jpeg.getvalue()


def _decode(file: _FileVersion, longer_side: int) -> Image.Image:
    return load_image(file.path, longer_side)[0]


def _get_image_bytes(image: Image.Image) -> int:
    return image.width * image.height * _BYTES_PER_PIXEL
