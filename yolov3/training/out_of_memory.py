"""Reduces the batch size when the device runs out of memory."""

import copy

import torch

from yolodata.core.errors import YoloError
from yolov3.data.batches import BatchDataset
from yolov3.data.samplers import BatchSpec
from yolov3.distributed import DistributedContext
from yolov3.training.events import Observer
from yolov3.training.step import TrainStep


def halve_batch_size(batch_size: int, observer: Observer) -> int:
    """Return half of `batch_size` and report it to `observer`. Raise `YoloError` if it is already 1."""
    if batch_size == 1:
        raise YoloError("The GPU ran out of memory at batch size 1. Use a smaller `size`, or set `model` to lite.")
    observer.note(f"The GPU ran out of memory; continuing with batches of {batch_size // 2}.")
    return batch_size // 2


def find_batch_size(
    train_step: TrainStep, dataset: BatchDataset, batch_size: int, distributed: DistributedContext, observer: Observer
) -> int:
    """Halve `batch_size` until a trial pass fits on every rank. Ranks cannot abandon a real step together."""
    while True:
        batch = dataset[BatchSpec([0] * batch_size, (0,))].to(distributed.device)
        try:
            train_step.forward(copy.deepcopy(train_step.model), batch)[1].sum().backward()
            has_failed = False
        except torch.OutOfMemoryError:
            has_failed = True
        if not distributed.all_reduce_max(has_failed)[0]:
            return batch_size
        batch_size = halve_batch_size(batch_size, observer)
