"""Reads an image's size and EXIF orientation without decoding it.

Common JPEG and PNG headers are parsed here, which is several times faster than Pillow and needs no import of it.
Each parser returns None for anything unusual, and Pillow then decides.
"""

import os
import re
import struct
import zlib
from typing import NamedTuple

from yolodata.core.errors import FileError
from yolodata.io.image_types import MAX_PIXELS

_HEAD_BYTES = 4096
_MAX_SEGMENT_COUNT = 256

_JPEG_SEGMENT = struct.Struct(">HH")
_JPEG_FRAME = struct.Struct(">BHH")
_FRAME_MARKERS = (0xFFC0, 0xFFC1, 0xFFC2)
_METADATA_MARKER, _SCAN_MARKER = 0xFFE1, 0xFFDA
_EXIF_PREFIX, _XMP_PREFIX = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION_TAG, _SHORT_TYPE = 0x0112, 3

_PNG_PREFIX = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_CHUNK = struct.Struct(">I4s")
_PNG_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_PNG_ORIENTATION_KEYWORDS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0", b"xmp\0")

_Geometry = tuple[int, int, int]


class ImageHeader(NamedTuple):
    width: int
    height: int
    """In pixels as stored, before the EXIF orientation is applied."""
    orientation: int
    """The EXIF orientation, 1 to 8."""
    checksum: int
    """CRC-32 of the file's length and first bytes. A copy has the same checksum; a re-encoded file does not."""

    @property
    def oriented_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)


def read_header(path: str) -> ImageHeader:
    """Return the header of the image file at `path`, or raise FileError."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            head = os.read(descriptor, _HEAD_BYTES)
            checksum = zlib.crc32(head, os.lseek(descriptor, 0, os.SEEK_END) & 0xFFFFFFFF)
            geometry = _parse_geometry(descriptor, head)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise FileError(path, "unreadable-image", f"cannot be opened: {error.strerror}") from error
    if geometry and 0 < geometry[0] * geometry[1] <= MAX_PIXELS:
        return ImageHeader(*geometry, checksum)

    from yolodata.io.image_files import read_stored_geometry

    return ImageHeader(*read_stored_geometry(path), checksum)


def _parse_geometry(descriptor: int, head: bytes) -> _Geometry | None:
    try:
        if head.startswith(b"\xff\xd8"):
            return _parse_jpeg(descriptor, head)
        return _parse_png(descriptor, head) if head.startswith(_PNG_PREFIX) else None
    except struct.error:  # The header is truncated.
        return None


def _read_range(descriptor: int, head: bytes, offset: int, length: int) -> bytes:
    if offset + length <= len(head):
        return head[offset : offset + length]
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, length)


def _parse_jpeg(descriptor: int, head: bytes) -> _Geometry | None:
    offset, width, height = 2, 0, 0
    exif = xmp = b""
    last_offset_in_head = len(head) - _JPEG_SEGMENT.size
    for _ in range(_MAX_SEGMENT_COUNT):
        if offset <= last_offset_in_head:
            marker, length = _JPEG_SEGMENT.unpack_from(head, offset)
        else:
            marker, length = _JPEG_SEGMENT.unpack(_read_range(descriptor, head, offset, _JPEG_SEGMENT.size))
        if marker == _SCAN_MARKER:
            orientation = _parse_orientation(exif, xmp) if exif or xmp else 1
            return (width, height, orientation) if orientation else None
        if not 0xFFC0 <= marker < 0xFFFF or length < 2:
            return None
        if marker in _FRAME_MARKERS:
            precision, height, width = _JPEG_FRAME.unpack(_read_range(descriptor, head, offset + 4, _JPEG_FRAME.size))
            if precision != 8:
                return None
        elif marker == _METADATA_MARKER:
            payload = _read_range(descriptor, head, offset + 4, length - 2)
            if payload.startswith(_EXIF_PREFIX):
                exif += payload.removeprefix(_EXIF_PREFIX)
            elif payload.startswith(_XMP_PREFIX):
                xmp = payload
        offset += 2 + length
    return None


def _parse_orientation(exif: bytes, xmp: bytes) -> int | None:
    """Return the orientation in the first directory of `exif`, else the one in `xmp`, else 1."""
    if exif:
        byte_order = _TIFF_BYTE_ORDERS.get(exif[:4])
        if byte_order is None:
            return None
        (directory_offset,) = struct.unpack_from(byte_order + "I", exif, 4)
        (entry_count,) = struct.unpack_from(byte_order + "H", exif, directory_offset)
        entries = exif[directory_offset + 2 : directory_offset + 2 + 12 * entry_count]
        for tag, value_type, value_count, value in struct.iter_unpack(byte_order + "HHIH2x", entries):
            if tag == _ORIENTATION_TAG:
                if value_type != _SHORT_TYPE or value_count != 1:
                    return None
                return int(value) if 1 <= value <= 8 else 1
    match = _XMP_ORIENTATION.search(xmp)
    return int(match[1]) if match and match[1] not in b"09" else 1


def _parse_png(descriptor: int, head: bytes) -> _Geometry | None:
    width, height, checksum = struct.unpack_from(">II5xI", head, len(_PNG_PREFIX))
    if checksum != zlib.crc32(head[12:29]):
        return None
    offset = 33
    for _ in range(_MAX_SEGMENT_COUNT):
        chunk_start = _read_range(descriptor, head, offset, 32)
        length, chunk_type = _PNG_CHUNK.unpack_from(chunk_start)
        if chunk_type == b"IDAT":
            return width, height, 1
        is_metadata_text = chunk_type in _PNG_TEXT_CHUNKS and chunk_start.startswith(_PNG_ORIENTATION_KEYWORDS, 8)
        if chunk_type == b"eXIf" or is_metadata_text:
            return None
        offset += 12 + length
    return None
