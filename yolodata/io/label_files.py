"""Reads label files within size limits."""

import json
import os

from yolodata.core.errors import FileError

MAX_LABEL_BYTES = 32 * 2**20
"""The limit for a file that labels one image."""
MAX_COCO_BYTES = 2 * 2**30
"""The limit for a file that labels many images."""

_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def read_label_file(path: str, max_bytes: int = MAX_LABEL_BYTES) -> tuple[bytes, os.stat_result]:
    """Return the content of `path`, and its status from before the read. Raise FileError past `max_bytes`."""
    try:
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            status = os.fstat(descriptor)
            if status.st_size > max_bytes:
                raise FileError(path, "too-large", f"it is over the limit of {max_bytes // 2**20} MB")
            data = os.read(descriptor, status.st_size)
            while len(data) < status.st_size and (remainder := os.read(descriptor, status.st_size - len(data))):
                data += remainder
            return data, status
        finally:
            os.close(descriptor)
    except OSError as error:
        raise FileError(path, "unreadable-file", f"it cannot be opened: {error.strerror}") from error


def read_label_bytes(path: str, max_bytes: int = MAX_LABEL_BYTES) -> bytes:
    """Return the content of `path`. Raise FileError past `max_bytes`."""
    return read_label_file(path, max_bytes)[0]


def read_head(path: str | os.PathLike[str], num_bytes: int) -> bytes:
    """Return the start of a file, as UTF-8 without a BOM. Empty if the file cannot be read."""
    try:
        with open(path, "rb") as file:
            head = file.read(num_bytes)
    except OSError:
        return b""
    return head.decode(json.detect_encoding(head), errors="replace").encode()
