"""DataLoader construction and the image cache budget."""

import signal
from collections.abc import Iterable

import psutil
import torch
from torch.utils.data import DataLoader

from yolodata.core.parallel import choose_start_method
from yolov3.data.batches import Batch, BatchDataset
from yolov3.data.samplers import BatchSpec
from yolov3.data.transfer import prepare_for_transfer
from yolov3.device import configure_malloc

_CACHE_MEMORY_FRACTION = 0.3


def get_cache_budget(num_processes: int) -> int:
    """Return the bytes of decoded images that each of `num_processes` may cache."""
    available = psutil.virtual_memory().available
    try:
        with open("/sys/fs/cgroup/memory.max", "rb") as limit:  # A container sees the host's memory otherwise.
            available = min(available, int(limit.read()))
    except (OSError, ValueError):
        pass
    return int(available * _CACHE_MEMORY_FRACTION / num_processes)


def build_data_loader(
    dataset: BatchDataset, sampler: Iterable[BatchSpec], num_workers: int, device: torch.device
) -> Iterable[Batch]:
    """Load the batches of `sampler` in order, in `num_workers` processes or, with 0, in this one."""
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=sampler,
        collate_fn=prepare_for_transfer,
        num_workers=num_workers,
        persistent_workers=num_workers > 0,
        multiprocessing_context=choose_start_method() if num_workers else None,
        worker_init_fn=_init_worker,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),
    )


def _init_worker(worker_id: int) -> None:
    configure_malloc()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The trainer finishes its step and saves first.
