"""The runner's control flow, with torch.cuda mocked. tests/gpu covers the real capture."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from yolov3.data.batches import Batch
from yolov3.training.cuda_graph import CudaGraphRunner


@pytest.fixture
def device(monkeypatch):
    """Its `update` appends a batch's value to `trained`, but during a capture only records the tensors to read."""
    device = SimpleNamespace(trained=[], capturing_graph=None, capture_error=None, capture_count=0)

    @contextmanager
    def capture(graph, *_, **__):
        device.capturing_graph, device.capture_count = graph, device.capture_count + 1
        try:
            yield
        finally:
            device.capturing_graph = None

    def update(batch):
        losses = torch.zeros(3)

        def run_kernels():
            device.trained.append(batch.labels[0].item())
            losses.fill_(device.trained[-1])

        if device.capturing_graph is None:
            run_kernels()
        elif device.capture_error:
            raise device.capture_error
        else:
            device.capturing_graph.replay = run_kernels
        return losses

    monkeypatch.setattr(torch, "cuda", mock.MagicMock(graph=capture, CUDAGraph=mock.Mock))
    monkeypatch.setattr(torch.Tensor, "record_stream", mock.Mock())
    device.update = update
    return device


def run_batches(runner, lengths):
    """Train on batches with the values 0, 1, ..., whose targets have `lengths`. Return the first loss of each."""
    batches = [
        Batch(torch.zeros(1), *(torch.full((length,), value) for _ in Batch._fields[2:]), {})
        for value, length in enumerate(lengths)
    ]
    losses = [runner(batch) for batch in batches]
    return torch.stack(losses)[:, 0].tolist()


def test_each_batch_is_trained_on_once_with_one_graph_per_shape(device):
    runner = CudaGraphRunner(device.update, torch.device("cpu"), pytest.fail)
    assert run_batches(runner, [1, 4, 1, 1, 4, 1, 4, 4]) == list(range(8))
    assert device.trained == list(range(8))
    assert device.capture_count == 2


def test_failed_capture_is_reported_once_and_trains_eagerly(device):
    device.capture_error = RuntimeError("called a synchronizing CUDA operation")
    runner = CudaGraphRunner(device.update, torch.device("cpu"), (messages := []).append)
    assert run_batches(runner, [1] * 5) == list(range(5))
    assert device.trained == list(range(5))
    assert len(messages) == 1


def test_out_of_memory_during_capture_propagates_and_reset_warms_up_again(device):
    device.capture_error = torch.OutOfMemoryError()
    runner = CudaGraphRunner(device.update, torch.device("cpu"), pytest.fail)
    with pytest.raises(torch.OutOfMemoryError):
        run_batches(runner, [1] * 3)
    runner.reset()
    assert run_batches(runner, [1] * 2) == [0, 1]
    assert device.capture_count == 1
