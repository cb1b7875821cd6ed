"""Array type aliases and index utilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def mark_duplicate_keys(keys: Ints) -> Bools:
    """Mark the keys that occur more than once."""
    sorted_keys = np.sort(keys)
    duplicate_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    if len(duplicate_keys) == 0:
        return np.zeros(len(keys), bool)
    mask: Bools = duplicate_keys.take(np.searchsorted(duplicate_keys, keys), mode="clip") == keys
    return mask


def get_row_offsets(image: Ints, num_images: int) -> Ints:
    """Return the first row of each image in columns sorted by `image`: (num_images + 1,)."""
    return np.searchsorted(image, np.arange(num_images + 1, dtype=image.dtype))


def expand_ranges(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Concatenate the ranges of `counts` integers from `starts`. Also return each element's index into `starts`."""
    range_indices = np.repeat(np.arange(len(starts), dtype=np.int32), counts)
    first_positions = np.cumsum(counts) - counts
    return np.arange(len(range_indices)) + np.repeat(starts - first_positions, counts), range_indices
