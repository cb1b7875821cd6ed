"""CUDA inference in float16, with CUDA graphs."""

from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from yolov3.inference.engines.base import Outputs
from yolov3.inference.engines.eager import EagerEngine
from yolov3.models.fusion import fuse_conv_bn
from yolov3.models.yolo import YoloV3

_CALLS_BEFORE_CAPTURE = 3
_MAX_GRAPHS = 16


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    images: Tensor
    outputs: Outputs


class CudaEngine(EagerEngine):
    """Captures each recurring input shape as a graph, which replays in one launch."""

    def __init__(self, model: YoloV3, device: torch.device) -> None:
        super().__init__(fuse_conv_bn(model).to(memory_format=torch.channels_last), device, torch.float16)
        self._call_counts: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, _CapturedGraph] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, images: Tensor) -> Outputs:
        with torch.cuda.device(self.device):
            return self._run_batch(images.to(self.device))

    def run_eagerly(self, images: Tensor) -> Outputs:
        with torch.cuda.device(self.device):
            return super().run_eagerly(images)

    def _run_batch(self, images: Tensor) -> Outputs:
        shape = images.shape
        self._call_counts[shape] += 1
        if len(self._graphs) < _MAX_GRAPHS and self._call_counts[shape] == _CALLS_BEFORE_CAPTURE:
            self._graphs[shape] = self._capture_graph(images)
        if (captured := self._graphs.get(shape)) is None:
            return self._forward(images)
        captured.images.copy_(images)
        captured.graph.replay()
        boxes, scores = captured.outputs
        return boxes.clone(), scores.clone()  # The next replay of any graph overwrites its outputs.

    def _capture_graph(self, images: Tensor) -> _CapturedGraph:
        graph, static_images = torch.cuda.CUDAGraph(), images.clone()
        with torch.cuda.graph(graph, self._memory_pool, capture_error_mode="thread_local"):
            return _CapturedGraph(graph, static_images, self._forward(static_images))


class PipelinedCudaEngine(CudaEngine):
    """Adds Triton kernels, and runs uploads and the model on their own streams, beside the previous batch's NMS."""

    def __init__(self, model: YoloV3, device: torch.device) -> None:
        super().__init__(model, device)
        self._upload_stream, self._compute_stream = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._compute_stream.wait_stream(torch.cuda.current_stream(device))

    def __call__(self, images: Tensor) -> Outputs:
        return self.submit(images)()

    def allocate_batch(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=torch.uint8, pin_memory=True)

    def submit(self, images: Tensor) -> Callable[[], Outputs]:
        num_images = len(images)
        with torch.cuda.device(self.device):
            with torch.cuda.stream(self._upload_stream):
                batch = images.new_zeros((_round_batch_size(num_images), *images.shape[1:]), device=self.device)
                batch[:num_images].copy_(images, non_blocking=True)
            self._compute_stream.wait_stream(self._upload_stream)
            batch.record_stream(self._compute_stream)
            with torch.cuda.stream(self._compute_stream):
                boxes, scores = self._run_batch(batch)
            finished = self._compute_stream.record_event()

        def get_outputs() -> Outputs:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(finished)
            boxes.record_stream(stream)
            scores.record_stream(stream)
            return boxes[:num_images], scores[:num_images]

        return get_outputs

    def _capture_graph(self, images: Tensor) -> _CapturedGraph:
        if not self._graphs and find_spec("triton"):  # Compiling the kernels does not pay for a few images.
            from yolov3.inference.engines.cuda_kernels import use_fused_epilogues

            use_fused_epilogues(self.model)
        self._forward(images)  # Triton compiles and loads its kernels outside the capture.
        return super()._capture_graph(images)


def _round_batch_size(num_images: int) -> int:
    """Round up to 1, 2, 4 or a multiple of 8: each new batch size costs a cuDNN plan per layer and a graph."""
    return 1 << (num_images - 1).bit_length() if num_images < 8 else -(-num_images // 8) * 8
