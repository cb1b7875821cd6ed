"""Opens image files with Pillow, within MAX_PIXELS, and reports every failure as a FileError."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from yolodata.core.errors import FileError, build_missing_extra_error
from yolodata.io.image_types import MAX_PIXELS

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_MAX_AVIF_PIXELS = 16384**2
"""The largest limit that libavif accepts."""
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_PADDING = b"\x55" * 64
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError, OverflowError, struct.error)

_is_limit_raised = ContextVar("is_limit_raised", default=False)


@cache
def _install_size_check() -> None:
    """Make Pillow's size check consult `_is_limit_raised`.

    Pillow has no per-call limit, and assigning `Image.MAX_IMAGE_PIXELS` would disable the protection of every other
    thread. Outside `allow_large_images`, the installed function only calls Pillow's check.
    """
    check_with_pillow_limit = Image._decompression_bomb_check

    def check_size(size: tuple[int, int], **options: Any) -> None:
        if not _is_limit_raised.get():
            check_with_pillow_limit(size, **options)
        elif size[0] * size[1] > MAX_PIXELS:
            raise Image.DecompressionBombError(f"{size[0]}x{size[1]} exceeds {MAX_PIXELS:,} pixels")

    Image._decompression_bomb_check = check_size


class _LargeAvifDecoder:
    """Replaces the pixel limit that Pillow's AVIF plugin passes to its decoder instead of calling the size check."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    def get_frame(self, index: int, pixel_limit: int) -> Any:
        return self._decoder.get_frame(index, _MAX_AVIF_PIXELS)


@contextmanager
def allow_large_images() -> Iterator[None]:
    """Apply MAX_PIXELS instead of Pillow's lower limit to `Image.open` and `Image.crop`, in this thread only."""
    _install_size_check()
    token = _is_limit_raised.set(True)
    try:
        yield
    finally:
        _is_limit_raised.reset(token)


@contextmanager
def open_image(path: str | Path) -> Iterator[ImageFile.ImageFile]:
    """Yield the image at `path`, not yet decoded. The file's content determines its format, not its suffix.

    Raises:
        FileError: The file cannot be opened, exceeds MAX_PIXELS, or fails to decode inside the `with` block.
    """
    name = os.fspath(path)
    try:
        with open(path, "rb") as file, allow_large_images():
            image = _identify_image(file, name)
            if image.format in ("JPEG", "MPO") and _lacks_only_end_marker(file):
                image = Image.open(io.BytesIO(_read_unterminated_jpeg(file) + _JPEG_END_MARKER))
            elif image.format == "AVIF":
                vars(image)["_decoder"] = _LargeAvifDecoder(vars(image)["_decoder"])
            yield image
    except Image.DecompressionBombError as error:
        raise FileError(name, "too-large", f"has more than {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise FileError(name, "unreadable-image", "is not an image, or its header is damaged") from error
    except _DECODER_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(name, "unreadable-image", f"cannot be read: {cause}") from error


def _identify_image(file: IO[bytes], name: str) -> ImageFile.ImageFile:
    head = file.read(32)
    if head[4:8] != b"ftyp" or head[8:12] not in _HEIF_BRANDS or b"avif" in head:
        return Image.open(file)
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        cause = build_missing_extra_error("heic", "a HEIC image")
        raise FileError(name, "unreadable-image", str(cause)) from error
    file.seek(0)
    # Registering the plugin instead would change `Image.open` for the whole process.
    image = HeifImageFile(file)  # type: ignore[no-untyped-call]
    Image._decompression_bomb_check(image.size)
    return image


def _read_unterminated_jpeg(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read().removesuffix(_JPEG_END_MARKER[:1])


def _lacks_only_end_marker(file: IO[bytes]) -> bool:
    """Return whether a JPEG file has all of its pixel data, but no end-of-image marker.

    A decoder fills a truncated scan with gray as soon as it sees the marker. The data is therefore complete only
    if appending other bytes before the marker changes no pixel.
    """
    scan_offset = file.tell()  # Pillow has read the header.
    file.seek(-len(_JPEG_END_MARKER), os.SEEK_END)
    if file.read() == _JPEG_END_MARKER:
        return False
    data = _read_unterminated_jpeg(file)
    if data.find(_JPEG_END_MARKER, scan_offset) >= 0:  # Other data follows the image, as in a motion photo.
        return False
    try:
        terminated = Image.open(io.BytesIO(data + _JPEG_END_MARKER))
        # A baseline scan that is complete needs no marker. Without one, a cut at a restart marker is an error too.
        padding = _JPEG_PADDING + (_JPEG_END_MARKER if terminated.info.get("progressive") else b"")
        checksum = zlib.crc32(terminated.tobytes())
        terminated.close()
        return checksum == zlib.crc32(Image.open(io.BytesIO(data + padding)).tobytes())
    except OSError:
        return False


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8, of an image that is not yet decoded. Missing or invalid data gives 1."""
    try:
        # The PNG plugin's override decodes the whole image to find metadata after the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, IndexError, struct.error):
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def read_stored_geometry(path: str | Path) -> tuple[int, int, int]:
    """Return the width and height of the pixels as stored, and the EXIF orientation."""
    with open_image(path) as image:
        orientation = get_exif_orientation(image)
        if image.format == "TIFF" and orientation >= 5:  # Pillow reports a TIFF's oriented size.
            return image.height, image.width, orientation
        return image.width, image.height, orientation
