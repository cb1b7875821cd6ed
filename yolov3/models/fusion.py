"""Fuses each batch norm layer into the convolution before it."""

import copy
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from yolov3.models.spec import DARKNET_MODELS
from yolov3.models.yolo import YoloV3

_RELATIVE_TOLERANCE = 1e-4


@torch.no_grad()
def fuse_conv_bn(model: YoloV3) -> YoloV3:
    """Fuse `model`, which must be on the CPU, in place. It computes the same outputs and can no longer be trained."""
    model.eval().requires_grad_(False)
    _fuse_adjacent_modules(model.heads)
    if model.spec.model in DARKNET_MODELS:
        _fuse_adjacent_modules(model.backbone)
        return model
    # In a timm model, modules that are declared consecutively need not run consecutively, so verify the result.
    fused_backbone = copy.deepcopy(model.backbone)
    _fuse_adjacent_modules(fused_backbone)
    images = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    outputs = zip(model.backbone(images), fused_backbone(images), strict=True)
    if all(
        (actual - expected).abs().max() <= _RELATIVE_TOLERANCE * expected.abs().max() for expected, actual in outputs
    ):
        model.backbone = fused_backbone
    return model


def _fuse_adjacent_modules(root: nn.Module) -> None:
    for parent in list(root.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if (
                isinstance(conv, nn.Conv2d)
                and isinstance(norm, nn.BatchNorm2d)
                and conv.out_channels == norm.num_features
            ):
                assert norm.running_mean is not None
                assert norm.running_var is not None
                statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                setattr(parent, name, getattr(norm, "act", nn.Identity()))  # timm keeps the activation in the norm.
