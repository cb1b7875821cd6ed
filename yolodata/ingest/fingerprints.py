"""Fingerprints of a conversion's items: equal fingerprints mean that reading the item again gives the same result."""

import os
import time
import zlib
from collections.abc import Iterable

from yolodata.ingest.options import ConvertOptions

NO_FINGERPRINT = 0
"""Marks a result that must not be cached."""
SETTLING_NANOSECONDS = 2_500_000_000
"""File systems store times in steps of up to 2 s, so a younger file could change again and keep its timestamps."""


def compute_settings_checksum(reader: tuple[object, ...], options: ConvertOptions) -> int:
    """Return a checksum of everything besides the files that an item's result depends on."""
    repair_options = options.origin, options.frame, options.exif, options.background, options.unlabeled
    return zlib.crc32(ascii((reader, repair_options)).encode())


def get_settled_time() -> int:
    """Return the latest timestamp, in nanoseconds, of a file that cannot change again without a new timestamp."""
    return time.time_ns() - SETTLING_NANOSECONDS


def fingerprint_status(status: os.stat_result, settled_time: int) -> int:
    """Return a hash of a file's `status`, or NO_FINGERPRINT if the file changed after `settled_time`.

    The change time and inode expose a replaced file whose size and modification time were preserved.
    """
    modified, changed = status.st_mtime_ns, status.st_ctime_ns
    if modified > settled_time or changed > settled_time:
        return NO_FINGERPRINT
    return hash((status.st_size, status.st_ino, modified, changed))


def fingerprint_files(files: Iterable[str], settled_time: int) -> list[int]:
    """Return `fingerprint_status` of each of `files`. An empty path, which stands for no file, has a constant one."""
    fingerprints = []
    for file in files:
        try:
            fingerprints.append(fingerprint_status(os.stat(file), settled_time) if file else 1)
        except OSError:
            fingerprints.append(NO_FINGERPRINT)
    return fingerprints


def fingerprint_content(data: bytes) -> int:
    """Return a hash of labels that are already in memory."""
    return hash((zlib.crc32(data), zlib.adler32(data)))


def combine_fingerprints(
    settings_checksum: int,
    label_files: list[str],
    image_files: list[str],
    label_hashes: list[int],
    image_hashes: list[int],
) -> list[int]:
    """Return each item's 64-bit fingerprint, from the paths and fingerprints of its labels and image."""
    return [
        hash(
            (
                settings_checksum,
                zlib.crc32(f"{label_file}{image_file}".encode(errors="replace")),
                label_hash,
                image_hash,
            )
        )
        if label_hash and image_hash
        else NO_FINGERPRINT
        for label_file, image_file, label_hash, image_hash in zip(
            label_files, image_files, label_hashes, image_hashes, strict=True
        )
    ]
