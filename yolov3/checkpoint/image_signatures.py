"""Compact signatures that recognize an image by its content, also after it was saved again or resized."""

import hashlib
import os
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import FileError
from yolodata.core.parallel import count_usable_cores
from yolodata.core.progress import Progress
from yolodata.io.images import load_thumbnail
from yolodata.structures.manifest import Manifest

type Signatures = NDArray[np.void]

_THUMBNAIL_SIDE = 12
_DECODE_SIDE = 4 * _THUMBNAIL_SIDE
SIGNATURE_DTYPE = np.dtype(
    [
        ("digest", "<u8"),  # Of the whole file; 0 if it was not read.
        ("image_crc", "<u4"),
        ("name_crc", "<u4"),
        ("size", "<u4", 2),
        ("box_count", "<u4"),
        ("box_sum", "<f4", 4),  # Of x1, y1, x2, y2 as fractions of the image size.
        ("has_small_box", "?"),
        ("is_lossless", "?"),
        ("has_thumbnail", "?"),
        ("color", "u1", 3),
        ("thumbnail", "u1", _THUMBNAIL_SIDE**2),
    ]
)
"""Stored in checkpoints."""

_LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm")
_SMALL_BOX_FRACTION = 2 / _THUMBNAIL_SIDE
_BOX_TOLERANCE_PIXELS = 1.5
_MAX_DIFFERENCE, _MAX_DIFFERENCE_RESIZED = 2, 5
"""Gray levels in any thumbnail pixel."""
_MIN_CONTRAST = 3
"""Standard deviation in gray levels, below which a thumbnail identifies nothing."""
_NEIGHBOR_COUNT = 32
_MAX_SIMILAR_IMAGES = 2
"""More similar images than this are frames of a fixed camera, not copies."""
_BATCH_IMAGES = 256


def describe_rows(manifest: Manifest) -> Signatures:
    """Return the signatures (images,) as far as the manifest gives them, without reading a file."""
    signatures = np.zeros(len(manifest), SIGNATURE_DTYPE)
    names = [os.path.basename(path or "") for path in manifest.paths]
    signatures["image_crc"] = manifest.get_numbers("image_crc").clip(0)
    signatures["name_crc"] = [zlib.crc32(name.encode()) for name in names]
    signatures["is_lossless"] = [name.lower().endswith(_LOSSLESS_SUFFIXES) for name in names]
    signatures["size"] = manifest.sizes
    boxes = manifest.boxes.where(~manifest.boxes.crowd)
    fractions = boxes.xyxy / np.tile(manifest.sizes, 2)[boxes.image]
    signatures["box_count"] = np.bincount(boxes.image, minlength=len(manifest))
    signatures["box_sum"] = np.stack([np.bincount(boxes.image, values, len(manifest)) for values in fractions.T], 1)
    is_small = (fractions[:, 2:] - fractions[:, :2]).min(1) < _SMALL_BOX_FRACTION
    signatures["has_small_box"][boxes.image[is_small]] = True
    return signatures


def add_digests(signatures: Signatures, manifest: Manifest, rows: Ints, deadline: float, progress: Progress) -> None:
    """Hash the image files of `rows` until `deadline`, a value of `time.monotonic`. Unreadable files are skipped."""

    def hash_file(row: int, path: Path) -> None:
        with path.open("rb") as file:
            signatures["digest"][row] = int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8]) or 1

    _visit_files(hash_file, manifest, rows, deadline, progress)


def add_thumbnails(signatures: Signatures, manifest: Manifest, rows: Ints, deadline: float, progress: Progress) -> None:
    """Decode the images of `rows` until `deadline`, a value of `time.monotonic`. Damaged images are skipped."""

    def decode_file(row: int, path: Path) -> None:
        image = load_thumbnail(path, _DECODE_SIDE)
        signatures["thumbnail"][row] = np.asarray(image.convert("L").reduce(_DECODE_SIDE // _THUMBNAIL_SIDE)).ravel()
        signatures["color"][row] = np.asarray(image).mean((0, 1)).round()
        signatures["has_thumbnail"][row] = True

    _visit_files(decode_file, manifest, rows, deadline, progress)


def _visit_files(
    visit: Callable[[int, Path], None], manifest: Manifest, rows: Ints, deadline: float, progress: Progress
) -> None:
    def visit_row(row: int) -> None:
        if time.monotonic() < deadline:
            try:
                visit(row, manifest.image_file(row))
            except (OSError, FileError):
                return

    done_count = 0
    with ThreadPoolExecutor(min(count_usable_cores(), 16)) as pool:
        for batch in batched(rows.tolist(), _BATCH_IMAGES):
            if time.monotonic() >= deadline:
                break
            done_count += len(list(pool.map(visit_row, batch)))
            progress("Identifying images", done_count, len(rows))


def _have_same_boxes(first: Signatures, second: Signatures) -> Bools:
    first_size, first_count, first_sum = first["size"], first["box_count"], first["box_sum"]
    second_size, second_count, second_sum = second["size"], second["box_count"], second["box_sum"]
    smaller_size = np.minimum(first_size, second_size)
    tolerance = _BOX_TOLERANCE_PIXELS * np.sqrt(first_count)[:, None] / np.tile(smaller_size, 2)
    is_close = np.abs(first_sum - second_sum) <= tolerance
    mask: Bools = (first_count == second_count) & is_close.all(1)
    return mask


def match_unread(references: Signatures, queries: Signatures) -> Bools:
    """Return a mask of the `queries` that match a reference whose file was not hashed.

    `image_crc` covers only 4 KB, which uncompressed frames of one camera can share, so names and boxes confirm it.
    """

    def get_keys(signatures: Signatures, field: str) -> list[bytes]:
        columns = (signatures["image_crc"], signatures["size"], signatures[field].view("<u4"))
        return [row.tobytes() for row in np.column_stack(columns)]

    def match_field(field: str) -> Bools:
        reference_keys = set(get_keys(references, field))
        return np.array([key in reference_keys for key in get_keys(queries, field)], bool)

    if len(references := references[references["digest"] == 0]) == 0:
        return np.zeros(len(queries), bool)
    has_same_name, has_same_boxes = match_field("name_crc"), match_field("box_sum")
    needs_both = queries["is_lossless"] | (queries["image_crc"] == 0)
    return np.where(needs_both, has_same_name & has_same_boxes, has_same_name | has_same_boxes)


def match_thumbnails(references: Signatures, queries: Signatures) -> Bools:
    """Return a mask of the `queries` that are a reference saved again or resized.

    A thumbnail cannot show that a small object moved, so the boxes must then agree as well.
    """
    from scipy.spatial import KDTree

    def pool(signatures: Signatures) -> NDArray[np.float32]:
        cells = signatures["thumbnail"].reshape(-1, 3, _THUMBNAIL_SIDE // 3, 3, _THUMBNAIL_SIDE // 3)
        return np.asarray(cells.mean((2, 4), np.float32).reshape(-1, 9))

    mask = np.zeros(len(queries), bool)
    references = references[references["has_thumbnail"]]
    query_rows = np.flatnonzero(queries["has_thumbnail"] & (queries["thumbnail"].std(1) >= _MIN_CONTRAST))
    if len(references) == 0 or len(query_rows) == 0:
        return mask
    tree = KDTree(pool(references))
    for rows in np.array_split(query_rows, len(query_rows) // 2048 + 1):
        radius = _MAX_DIFFERENCE_RESIZED + 0.5
        _, neighbors = tree.query(pool(queries[rows]), _NEIGHBOR_COUNT, p=np.inf, distance_upper_bound=radius)
        query_index, column = np.nonzero(neighbors < len(references))
        query, reference = queries[rows[query_index]], references[neighbors[query_index, column]]
        has_same_size = (query["size"] == reference["size"]).all(1)
        is_exact = has_same_size & query["is_lossless"] & reference["is_lossless"]
        tolerance = np.select([is_exact, has_same_size], [0, _MAX_DIFFERENCE], _MAX_DIFFERENCE_RESIZED)
        is_similar = np.ones(len(query), bool)
        for field in ("thumbnail", "color"):
            is_similar &= np.abs(query[field].astype(np.int16) - reference[field]).max(1, initial=0) <= tolerance
        has_same_boxes = is_similar & _have_same_boxes(query, reference)
        is_visibly_same = is_similar & ~query["has_small_box"] & ~reference["has_small_box"]
        similar_count, same_boxes_count, visible_count = (
            np.bincount(query_index[pairs], minlength=len(rows))
            for pairs in (is_similar, has_same_boxes, is_visibly_same)
        )
        is_relabeled_copy = (similar_count == 1) & (visible_count == 1)
        mask[rows] = is_relabeled_copy | ((same_boxes_count > 0) & (same_boxes_count <= _MAX_SIMILAR_IMAGES))
    return mask
