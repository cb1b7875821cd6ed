"""Classifies a model's layers: which to freeze, and which kernels Muon updates."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from yolov3.models.yolo import YoloV3

_TRACE_SIZE = 224


class TracedLayer(NamedTuple):
    """A backbone module that has parameters of its own."""

    module: nn.Module
    stride: float | None
    """Input pixels per output row. None for a layer on globally pooled features, as in squeeze-and-excitation."""


def trace_backbone(model: YoloV3) -> list[TracedLayer]:
    """Return the backbone's layers in execution order, from one forward pass. Leaves `model` in evaluation mode."""
    layers: list[TracedLayer] = []

    def record_layer(module: nn.Module, _: object, output: Tensor) -> None:
        height = output.shape[-2]
        layers.append(TracedLayer(module, _TRACE_SIZE / height if height > 1 else None))

    modules = [module for module in model.backbone.modules() if list(module.parameters(recurse=False))]
    hooks = [module.register_forward_hook(record_layer) for module in modules]
    with torch.no_grad():
        model.eval().backbone(model.mean.new_zeros(1, 3, _TRACE_SIZE, _TRACE_SIZE))
    for hook in hooks:
        hook.remove()
    return layers


def freeze_early_layers(layers: list[TracedLayer], max_stride: int) -> None:
    """Freeze the parameters and statistics of the `layers` before the first with a stride above `max_stride`."""
    coarse_indices = (index for index, layer in enumerate(layers) if (layer.stride or 0) > max_stride)
    for layer in layers[: next(coarse_indices, 0)]:
        layer.module.eval().requires_grad_(False)


def select_muon_parameters(model: YoloV3, layers: list[TracedLayer]) -> set[Tensor]:
    """Return the dense kernels, without those of the stem and the depthwise, squeeze-excitation and output layers."""
    excluded = {layers[0].module, *(layer.module for layer in layers if layer.stride is None)}
    excluded |= {head.get_submodule("output") for head in model.heads}
    return {
        module.weight
        for module in model.modules()
        if isinstance(module, nn.Linear) or (isinstance(module, nn.Conv2d) and module.groups == 1)
        if module not in excluded
    }


def freeze_depthwise_kernels(model: YoloV3) -> None:
    """Freeze the depthwise convolutions. oneDNN has no fast kernel for their gradients, which take half of a step."""
    for conv in _list_depthwise_convolutions(model):
        conv.requires_grad_(False)


def disable_autocast_for_strided_depthwise(model: YoloV3) -> None:
    """Run the strided depthwise convolutions in float32. oneDNN has no fast bfloat16 kernel for their gradients."""
    for conv in _list_depthwise_convolutions(model):
        if conv.stride != (1, 1):
            conv.forward = partial(_run_in_float32, conv.forward)  # type: ignore[method-assign]


def _list_depthwise_convolutions(model: YoloV3) -> list[nn.Conv2d]:
    return [conv for conv in model.modules() if isinstance(conv, nn.Conv2d) and conv.groups == conv.in_channels > 1]


def _run_in_float32(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return forward(features.float()).to(features.dtype)
