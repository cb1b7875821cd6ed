"""A per-image hash of boxes. Manifests store its values, so the algorithm is part of the file format."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from yolodata.core.arrays import Ints
from yolodata.structures.boxes import Boxes

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def mix_hashes(hashes: NDArray[np.uint64], values: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Combine `values` (n,) into `hashes` (n,), in place."""
    hashes ^= values.astype(np.uint64, copy=False)
    hashes *= _MULTIPLIER
    hashes ^= hashes >> np.uint64(32)
    return hashes


def hash_boxes(boxes: Boxes, classes: Sequence[str], box_offsets: Ints) -> NDArray[np.uint32]:
    """Return a hash (images,) of each image's class names, coordinates, flags and scores, in any box order.

    `box_offsets` (images + 1,) is the index of each image's first box.
    """
    name_hashes = np.array([*(zlib.crc32(name.encode()) for name in classes), 0], np.uint64)
    flags = boxes.difficult.view(np.uint8) | boxes.truncated.view(np.uint8) << 1 | boxes.crowd.view(np.uint8) << 2
    hashes = name_hashes[boxes.label] << np.uint64(8) | flags
    coordinate_pairs = (np.ascontiguousarray(boxes.xyxy, "<f4") + np.float32(0)).view("<u8")  # Adding 0 turns -0 to 0.
    score_bits = np.where(np.isnan(boxes.score), -1, boxes.score).astype("<f4").view("<u4")
    for values in (score_bits, *coordinate_pairs.T):
        mix_hashes(hashes, values)
    running_sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])
    return np.diff(running_sums[box_offsets]).astype(np.uint32)
