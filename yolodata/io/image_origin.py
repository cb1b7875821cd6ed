"""Records in a re-encoded image which file it was made from, so that its labels can return to that file's row.

The record is a JPEG comment or a PNG text chunk, which survives renaming and a trip through a labeling tool. It ends
with a checksum of the data after it, so a program that edits the image and keeps the comment invalidates it.
"""

import hashlib
import re
import struct
import zlib
from typing import NamedTuple

_RECORD = re.compile(rb"yolodata-origin\0([0-9a-f]{8}) ([0-9a-f]{64}) ([0-9a-f]{8})")
_HEAD_BYTES = 256
_PNG_HEADER_BYTES = 33
_PNG_CRC_BYTES = 4


class ImageOrigin(NamedTuple):
    checksum: int
    """The original file's `ImageHeader.checksum`."""
    digest: bytes
    """The original file's SHA-256."""


def _is_png(data: bytes) -> bool:
    return data.startswith(b"\x89PNG")


def add_origin(encoded_image: bytes, original_path: str, original_checksum: int) -> bytes:
    """Return a JPEG or PNG that Pillow encoded, with a record of the file at `original_path`."""
    with open(original_path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # The record follows the first chunk or segment, whose position the formats prescribe.
    offset = _PNG_HEADER_BYTES if _is_png(encoded_image) else 4 + int.from_bytes(encoded_image[4:6])
    record = f"yolodata-origin\0{original_checksum:08x} {digest} {zlib.crc32(encoded_image[offset:]):08x}".encode()
    if _is_png(encoded_image):
        segment = struct.pack(">I4s", len(record), b"tEXt") + record + struct.pack(">I", zlib.crc32(b"tEXt" + record))
    else:
        segment = struct.pack(">HH", 0xFFFE, 2 + len(record)) + record
    return encoded_image[:offset] + segment + encoded_image[offset:]


def read_origin(path: str) -> ImageOrigin | None:
    """Return the origin that the image at `path` records, or None if it has no valid record or cannot be read."""
    try:
        with open(path, "rb") as file:
            match = _RECORD.search(head := file.read(_HEAD_BYTES))
            if match is None:
                return None
            file.seek(match.end() + (_PNG_CRC_BYTES if _is_png(head) else 0))
            is_unchanged = zlib.crc32(file.read()) == int(match[3], 16)
    except OSError:
        return None
    return ImageOrigin(int(match[1], 16), bytes.fromhex(match[2].decode())) if is_unchanged else None
