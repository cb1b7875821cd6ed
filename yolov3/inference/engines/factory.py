"""Selects the engine for a device."""

import torch

from yolov3.inference.engines.base import Engine
from yolov3.inference.engines.cpu import CpuEngine
from yolov3.inference.engines.cuda import CudaEngine, PipelinedCudaEngine
from yolov3.inference.engines.eager import EagerEngine
from yolov3.models.fusion import fuse_conv_bn
from yolov3.models.yolo import YoloV3


def create_engine(model: YoloV3, device: torch.device, *, cuda_pipeline: bool = False) -> Engine:
    """Return the engine for `device`. It modifies `model` in place."""
    if device.type == "cuda":
        return PipelinedCudaEngine(model, device) if cuda_pipeline else CudaEngine(model, device)
    return CpuEngine(model) if device.type == "cpu" else EagerEngine(fuse_conv_bn(model), device)
