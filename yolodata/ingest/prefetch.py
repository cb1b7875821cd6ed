"""Reads image headers on the idle cores while the main process parses a large label file."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

from yolodata.core.errors import FileError
from yolodata.core.parallel import start_process_pool
from yolodata.ingest import fingerprints
from yolodata.ingest.detection import DetectedFiles
from yolodata.ingest.discovery import DirectoryListing
from yolodata.io.image_header import read_header

PREFETCHED_HEADER = struct.Struct("<5q")
"""The fields of an ImageHeader, and the fingerprint of the file from before it was read."""
MIN_LABEL_BYTES = 8 * 2**20
"""Smaller label files are parsed before a worker process has done useful work."""
_TASK_SIZE = 4000


@contextmanager
def prefetch_headers(
    listings: list[DirectoryListing], label_files: list[DetectedFiles], root: Path, num_workers: int
) -> Iterator[None]:
    """Fill `prefetched_headers` of `listings` with what `num_workers` processes can read while the context is open."""
    if num_workers < 1 or _count_collection_bytes(label_files, root) < MIN_LABEL_BYTES:
        yield
        return
    with start_process_pool(num_workers) as pool:
        tasks = []
        for listing in listings:
            for keys in batched(listing.images, _TASK_SIZE):
                filenames = [key + listing.images[key] for key in keys]
                tasks.append((listing, keys, pool.submit(_read_headers, os.path.join(root, listing.path), filenames)))
        yield
        for _, _, future in tasks:
            future.cancel()
        for listing, keys, future in tasks:
            if not future.cancelled():
                listing.prefetched_headers.update(zip(keys, future.result(), strict=True))


def _count_collection_bytes(label_files: list[DetectedFiles], root: Path) -> int:
    paths = [
        root / files.directory.path / (stem + suffix)
        for files in label_files
        if not files.label_format.is_per_image
        for stem, suffix in files.stems.items()
    ]
    return sum(os.path.getsize(path) for path in paths if os.path.isfile(path))


def _read_headers(directory: str, filenames: list[str]) -> list[bytes]:
    """Return a PREFETCHED_HEADER for each image, or empty bytes if it cannot be read."""
    files = [directory + filename for filename in filenames]
    records = []
    for file, fingerprint in zip(
        files, fingerprints.fingerprint_files(files, fingerprints.get_settled_time()), strict=True
    ):
        try:
            records.append(PREFETCHED_HEADER.pack(*read_header(file), fingerprint))
        except FileError:  # The batch that needs the image reads it again, and reports the cause.
            records.append(b"")
    return records
