"""Samplers that yield batch specifications."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np


class BatchSpec(NamedTuple):
    rows: list[int]
    seed: tuple[int, ...] | None = None
    """Seeds the augmentation. None selects no augmentation."""


def sample_inference_batches(rows: range, batch_size: int) -> list[BatchSpec]:
    """Split the manifest `rows` into unaugmented batches, in order."""
    return [BatchSpec(list(batch_rows)) for batch_rows in batched(rows, batch_size)]


def sample_training_batches(
    num_images: int, epoch: int, position: int, batch_size: int, seed: int, rank: int, world_size: int
) -> Iterator[BatchSpec]:
    """Yield shuffled batches forever, from image `position` of `epoch`. An epoch's last batch wraps around."""
    while True:
        order = np.random.default_rng((seed, epoch)).permutation(num_images)
        for start in range(position, num_images, batch_size * world_size):
            rows = order.take(range(start + rank, start + batch_size * world_size, world_size), mode="wrap")
            yield BatchSpec(rows.tolist(), (seed, epoch, start, rank, 1))
        epoch, position = epoch + 1, 0
