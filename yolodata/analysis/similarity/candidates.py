"""Proposes pairs of similar images without comparing all pairs.

All descriptors are sorted several times, each time with their bits rotated by another byte. Similar descriptors share
a long prefix in some of these orders, and so become neighbors. Each descriptor then votes for the image of its closest
neighbor. The cost per descriptor is the same however many images are alike, as the frames of a video are.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from yolodata.analysis.similarity.features import MIRROR_MASK, Descriptors
from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.core.parallel import count_usable_cores

NUM_ORDERS = 8
_MAX_HAMMING_DISTANCE = 12
_PARTITION_SIZE = 1 << 19
"""Descriptors sorted at a time, which bounds the temporary memory."""
_VOTE_CHUNK_IMAGES = 4096
_SHIFT_CELL, _MIN_SHIFT_VOTES, _SHIFT_WEIGHT = 4, 3, 6
"""In a repetitive texture, chance gives as many votes as a shifted view, but they do not agree on the shift."""
_NOISE_RANK, _MIN_SIGNAL_TO_NOISE = 6, 1.7
"""The score of an image's sixth best candidate estimates what chance gives it."""


def rank_candidates(
    descriptors: Descriptors,
    labels: Ints,
    min_score: int,
    should_stop: Callable[[int], bool],
    points: Floats | None = None,
) -> tuple[Ints, Ints]:
    """Return the pairs (n, 2) of an image and a similar one with another label, and their scores (n,).

    Args:
        descriptors: (images, descriptors per image), padded with zeros. Modified in place.
        labels: (images,) Images with the same label are never paired.
        min_score: A vote scores from 1, at the largest Hamming distance, to 13 for equal descriptors.
        should_stop: Called with the number of orders done. If it returns True, the other orders are skipped.
        points: (images, descriptors per image, 2) keypoint positions. Votes that agree on a shift then score more.
    """
    num_images, per_image = descriptors.shape
    keys = descriptors.reshape(-1)
    # A descriptor and its mirror image get the same key.
    np.bitwise_xor(keys, MIRROR_MASK, out=keys, where=(keys.view(np.uint8)[::8] & 1).view(bool))
    distances = np.full(len(keys), _MAX_HAMMING_DISTANCE + 1, np.uint8)
    neighbors = np.zeros(len(keys), np.int32)
    num_partitions = min(1 << (len(keys) // _PARTITION_SIZE).bit_length(), 256)

    def search_partition(leading_byte: Ints, shift: int, partition: int) -> None:
        indices = np.flatnonzero(leading_byte == partition)
        indices = indices[keys[indices] != 0]
        rotated = keys[indices] << np.uint64(shift) | keys[indices] >> np.uint64((64 - shift) % 64)
        order = np.argsort(rotated)
        indices, rotated = indices[order], rotated[order]
        for positions, others in _find_adjacent_positions(labels[indices // per_image]):
            new_distances = np.bitwise_count(rotated[positions] ^ rotated[others])
            near = np.flatnonzero(new_distances <= _MAX_HAMMING_DISTANCE)
            closer = near[new_distances[near] < distances[indices[positions[near]]]]
            distances[indices[positions[closer]]] = new_distances[closer]
            neighbors[indices[positions[closer]]] = indices[others[closer]]

    with ThreadPoolExecutor(min(count_usable_cores(), 8)) as pool:
        for byte in range(NUM_ORDERS):
            if should_stop(byte):
                break
            leading_byte = keys.view(np.uint8)[7 - byte :: 8] >> (9 - num_partitions.bit_length())
            list(pool.map(partial(search_partition, leading_byte, 8 * byte), range(num_partitions)))
    weights = _MAX_HAMMING_DISTANCE + 1 - distances
    return _count_votes(neighbors.reshape(num_images, -1), weights.reshape(num_images, -1), points, min_score)


def _find_adjacent_positions(labels: Ints) -> list[tuple[Ints, Ints]]:
    """Pair each position with the nearest earlier one that has another label, and with the nearest later one."""
    boundaries = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    if len(boundaries) == 0:
        return []
    run_lengths = np.diff(boundaries, prepend=0, append=len(labels))
    return [
        (np.arange(boundaries[0], len(labels)), np.repeat(boundaries - 1, run_lengths[1:])),
        (np.arange(boundaries[-1]), np.repeat(boundaries, run_lengths[:-1])),
    ]


def _count_votes(neighbors: Ints, weights: Ints, points: Floats | None, min_score: int) -> tuple[Ints, Ints]:
    """Sum the `weights` of each image's votes by the image of the descriptor in `neighbors`.

    Both are (images, descriptors per image).
    """
    num_images, pairs, scores = len(neighbors), [], []
    for start in range(0, num_images, _VOTE_CHUNK_IMAGES):
        images, columns = np.nonzero(weights[start : start + _VOTE_CHUNK_IMAGES])
        images += start
        other_images, other_columns = np.divmod(neighbors[images, columns], neighbors.shape[1])
        codes, pair_indices = np.unique(images * num_images + other_images, return_inverse=True)
        votes = weights[images, columns].astype(np.float64)
        if points is not None:
            shifts = points[other_images, other_columns] - points[images, columns]
            votes[_mark_common_shifts(pair_indices, shifts)] *= _SHIFT_WEIGHT
        totals = np.bincount(pair_indices, votes).astype(np.int32)
        chunk_pairs = np.stack(np.divmod(codes, num_images), 1)
        kept = _select_outstanding(chunk_pairs[:, 0] - start, totals)
        kept = kept[totals[kept] >= min_score]
        pairs.append(chunk_pairs[kept])
        scores.append(totals[kept])
    return np.concatenate(pairs), np.concatenate(scores)


def _mark_common_shifts(pair_indices: Ints, shifts: Floats) -> Bools:
    """Mark the votes that agree with others of their pair on a shift (n, 2). No shift at all could be a watermark."""
    cell_x, cell_y = np.rint(shifts / _SHIFT_CELL).astype(np.int64).T
    _, cells, counts = np.unique((pair_indices * 64 + cell_x) * 64 + cell_y, return_inverse=True, return_counts=True)
    mask: Bools = (counts[cells] >= _MIN_SHIFT_VOTES) & ((cell_x != 0) | (cell_y != 0))
    return mask


def _select_outstanding(images: Ints, scores: Ints) -> Ints:
    """Return the indices of each image's best score, and of its next ones if they stand out from chance matches."""
    top = select_best_per_key(images, scores, _NOISE_RANK)
    ranks = np.arange(len(top)) - np.searchsorted(images[top], images[top])
    noise = np.zeros(_VOTE_CHUNK_IMAGES)
    noise[images[top[ranks == _NOISE_RANK - 1]]] = scores[top[ranks == _NOISE_RANK - 1]]
    selected: Ints = top[(ranks == 0) | (scores[top] >= _MIN_SIGNAL_TO_NOISE * noise[images[top]])]
    return selected


def select_best_per_key(keys: Ints, scores: Ints, max_count: int | Ints) -> Ints:
    """Return the indices of the `max_count` highest `scores` (n,) for each value of `keys` (n,), sorted by key.

    `max_count` is one number, or (n,) with the limit of each entry's key.
    """
    order = np.lexsort((-scores, keys))
    ranks = np.arange(len(order)) - np.searchsorted(keys[order], keys[order])
    selected: Ints = order[ranks < np.broadcast_to(max_count, len(order))[order]]
    return selected
