"""The processes that `torchrun` started, or the current process alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from yolodata.core.errors import YoloError
from yolov3.device import select_device


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank, and the collectives that training needs."""

    device: torch.device
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1
    """The number of ranks on this machine."""

    @property
    def is_main_process(self) -> bool:
        """True on rank 0, the only rank that writes files."""
        return self.rank == 0

    def all_gather[Value](self, value: Value) -> list[Value]:
        """Return the picklable `value` of every rank, in rank order."""
        if self.world_size == 1:
            return [value]
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the element-wise maximum of `values` across ranks. Uses gloo, so it causes no CUDA synchronization."""
        if self.world_size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def run_on_main_process[Value](self, function: Callable[[], Value]) -> Value:
        """Call `function` on rank 0. Return its picklable result, or raise its `YoloError`, on every rank."""
        if self.world_size == 1:
            return function()
        outcome: list[Any] = [None]
        if self.is_main_process:
            try:
                outcome[0] = function()
            except YoloError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, src=0)
        if isinstance(outcome[0], YoloError):
            raise outcome[0]
        result: Value = outcome[0]
        return result


@contextmanager
def init_distributed(device_name: str | None, on_fallback: Callable[[str], None]) -> Iterator[DistributedContext]:
    """Select this rank's device and make it current, and under `torchrun` join the process group, until exit.

    Args:
        device_name: See `select_device`. Under `torchrun`, each rank takes the CUDA device of its local rank.
        on_fallback: See `select_device`.
    """
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if world_size == 1:
        device = select_device(device_name, on_fallback)
    else:
        # One rank must not fall back to the CPU alone, so a present GPU is requested by name.
        device_type = (device_name or ("cuda" if torch.cuda.device_count() else "cpu")).partition(":")[0]
        device = select_device(device_type, default_index=int(os.environ.get("LOCAL_RANK", 0)))
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if world_size == 1:
            yield DistributedContext(device)
            return
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        stack.callback(dist.destroy_process_group)
        yield DistributedContext(device, dist.get_rank(), world_size, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
