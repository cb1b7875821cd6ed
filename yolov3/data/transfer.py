"""Moves batches from loader workers to the training process, also when shared memory is scarce."""

import shutil
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from yolov3.data.batches import Batch

_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_RESERVED_BYTES = 2**24
"""Left free for the semaphores of worker queues."""
_CONCURRENT_ALLOCATIONS = 16
"""The number of batches that other workers may allocate between the check for space and the allocation."""


class _PickledBatch:
    """Unpickles as a `Batch`. Tensors outside shared memory travel through the worker's pipe, as arrays."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __reduce__(self) -> tuple[Any, ...]:
        fields = [tensor if tensor.is_shared() else tensor.numpy() for tensor in self.batch.tensors]
        return _rebuild_batch, (fields, self.batch.unreadable)


def _rebuild_batch(fields: list[Tensor | np.ndarray], unreadable: dict[int, str]) -> Batch:
    return Batch._make((*map(torch.as_tensor, fields), unreadable))


def prepare_for_transfer(batch: Any) -> Any:
    """A `collate_fn` that puts the images of `batch` in shared memory if there is space, and pipes the rest.

    By default, a worker whose allocation fails drops the batch, and the training process waits for it forever.
    Docker's default /dev/shm of 64 MB holds two large batches.
    """
    if get_worker_info() is None or sys.platform != "linux":
        return batch
    required_bytes = _RESERVED_BYTES + _CONCURRENT_ALLOCATIONS * batch.images.nbytes
    if shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free >= required_bytes:
        batch.images.share_memory_()  # A failure here reaches the training process, unlike one in the queue's thread.
    return _PickledBatch(batch)
