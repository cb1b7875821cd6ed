"""Replays the whole training step as one CUDA graph, which removes the host's cost of launching its kernels."""

import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from yolov3.data.batches import Batch

_WARM_UP_STEPS = 2
"""Eager steps before an image shape is captured. They create the optimizer's state and tune cuDNN."""
_MAX_QUEUED_STEPS = 2
"""How far the host may run ahead of the device. More would make the time budget's clock wrong."""


class _CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    """The tensors that the graph reads."""
    losses: Tensor
    """The tensor that the graph writes."""


class CudaGraphRunner:
    """Calls `update` through one CUDA graph for each combination of batch tensor shapes.

    Args:
        update: Trains on a batch on the device and returns the losses. It must keep its state in fixed tensors.
        device: The current CUDA device.
        on_fallback: Receives the cause if `update` cannot be captured, after which it runs eagerly.
    """

    def __init__(
        self, update: Callable[[Batch], Tensor], device: torch.device, on_fallback: Callable[[str], None]
    ) -> None:
        self._update, self._device, self._on_fallback = update, device, on_fallback
        self._is_capturable = True
        self._upload_stream, self._capture_stream = torch.cuda.Stream(), torch.cuda.Stream()
        self._queued_steps: deque[torch.cuda.Event] = deque()
        self._eager_step_counts: Counter[torch.Size] = Counter()
        self.captured_steps: dict[tuple[torch.Size, ...], _CapturedStep] = {}

    def __call__(self, host_batch: Batch) -> Tensor:
        """Train on `host_batch`, and return the losses (3,) without waiting for them."""
        if len(self._queued_steps) == _MAX_QUEUED_STEPS:
            self._queued_steps.popleft().synchronize()
        losses = self._run(self._upload(host_batch))
        self._queued_steps.append(torch.cuda.current_stream().record_event())
        return losses

    def reset(self) -> None:
        """Release the graphs and their memory. Call it when a tensor that `update` uses is replaced."""
        self.captured_steps.clear()
        self._eager_step_counts.clear()

    def _upload(self, host_batch: Batch) -> Batch:
        """Copy on a second stream, so that the transfer overlaps the previous step."""
        stream = torch.cuda.current_stream()
        with torch.cuda.stream(self._upload_stream):
            batch = host_batch.to(self._device)
        stream.wait_stream(self._upload_stream)
        for tensor in batch.tensors:
            tensor.record_stream(stream)
        return batch

    def _run(self, batch: Batch) -> Tensor:
        if self._eager_step_counts[batch.images.shape] < _WARM_UP_STEPS:
            return self._warm_up(batch)
        shapes = tuple(tensor.shape for tensor in batch.tensors)
        if self._is_capturable and shapes not in self.captured_steps:
            try:
                self.captured_steps[shapes] = self._capture(batch)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._is_capturable = False
                self.captured_steps.clear()
                self._on_fallback(f"Training without a CUDA graph, which is slower: {str(error).splitlines()[0]}")
        if (captured := self.captured_steps.get(shapes)) is None:
            return self._update(batch)
        for static_tensor, tensor in zip(captured.batch.tensors, batch.tensors, strict=True):
            static_tensor.copy_(tensor)
        captured.graph.replay()
        return captured.losses.clone()

    def _warm_up(self, batch: Batch) -> Tensor:
        """Run a real step eagerly on the capture stream, for which cuBLAS and cuDNN then have their workspaces."""
        self._capture_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._capture_stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            losses = self._update(batch)
        torch.cuda.current_stream().wait_stream(self._capture_stream)
        self._eager_step_counts[batch.images.shape] += 1
        return losses

    def _capture(self, batch: Batch) -> _CapturedStep:
        """Record a step on `batch` without running it."""
        # The graphs never run concurrently and keep nothing between steps, so they share one memory pool.
        pool = next((step.graph.pool() for step in self.captured_steps.values()), None)
        graph = torch.cuda.CUDAGraph()
        # The loader's thread allocates pinned memory meanwhile, which the default, global mode forbids.
        with (
            torch.cuda.graph(graph, pool, self._capture_stream, capture_error_mode="thread_local"),
            _forbid_synchronization(),
        ):
            losses = self._update(batch)
        return _CapturedStep(graph, batch, losses)


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make a synchronizing operation raise before it reaches CUDA, where it would leave the stream unusable."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
