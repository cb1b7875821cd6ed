"""YOLOv3: a backbone, and one head per grid."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from yolov3.models.blocks import ConvBlock, ShortcutBlock, build_darknet53, build_darknet_tiny
from yolov3.models.spec import DARKNET_MODELS, DARKNET_SLOPE, ModelSpec


class HeadLayout(NamedTuple):
    widths: tuple[int, ...]
    """One per head, coarsest first."""
    depths: tuple[int, ...]
    """Each head's number of plain blocks before the branch to the next head."""
    slope: float | None = DARKNET_SLOPE
    """Of the leaky ReLU. None selects SiLU."""
    has_shortcut: bool = False
    """Whether a residual block follows the plain blocks."""
    expansion: int = 2
    """The ratio of the last 3x3 convolution's width to the head's."""


_HEAD_LAYOUTS = {
    "yolov3": HeadLayout((512, 256, 128), (5, 5, 5)),
    "tiny": HeadLayout((256, 128), (1, 0)),
    "narrow": HeadLayout((128, 64, 32), (5, 5, 5)),
    "wide": HeadLayout((128, 96, 64), (3, 3, 3), slope=None),
    "residual": HeadLayout((128, 96, 64), (1, 1, 1), slope=None, has_shortcut=True, expansion=1),
}
_OBJECTNESS_PRIOR = 0.0025


class Head(nn.Module):
    """A detection head. `coarser_channels` is the width of the head that feeds it, or 0."""

    def __init__(
        self, in_channels: int, coarser_channels: int, width: int, depth: int, out_channels: int, layout: HeadLayout
    ) -> None:
        super().__init__()
        slope = layout.slope
        self.lateral = ConvBlock(coarser_channels, coarser_channels // 2, 1, slope=slope) if coarser_channels else None
        channels = in_channels + coarser_channels // 2
        self.trunk = nn.Sequential()
        for index in range(depth):
            block_channels, kernel_size = (2 * width, 3) if index % 2 else (width, 1)
            self.trunk.append(ConvBlock(channels, block_channels, kernel_size, slope=slope))
            channels = block_channels
        if layout.has_shortcut:
            self.trunk.append(ShortcutBlock(width))
        output_width = layout.expansion * width
        self.widen = ConvBlock(channels, output_width, 3, slope=slope)
        self.output = nn.Conv2d(output_width, out_channels, 1)

    def forward(self, features: Tensor, coarser_features: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the features for the next head, and the logits."""
        if self.lateral is not None:
            upsampled = nn.functional.interpolate(self.lateral(coarser_features), scale_factor=2.0)
            features = torch.cat([upsampled, features], dim=1)
        features = self.trunk(features)
        return features, self.output(self.widen(features))


class YoloV3(nn.Module):
    """Maps RGB / 255 (batch, 3, height, width) to one map of logits per head, coarsest first.

    A map's channels are anchor-major: x, y, w, h, objectness, classes.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.normalizes_input = (spec.mean, spec.std) != ((0, 0, 0), (1, 1, 1))
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(1, 3, 1, 1))
        self.backbone: nn.Module
        if spec.model in DARKNET_MODELS:
            stages = build_darknet53(spec.backbone_slope) if spec.model == "yolov3" else build_darknet_tiny()
            self.backbone, feature_channels, layout = stages, stages.channels, _HEAD_LAYOUTS[spec.model]
        else:
            from yolov3.models.backbones import create_timm_backbone  # Darknet models do not import timm.

            (self.backbone, feature_channels), layout = create_timm_backbone(spec.model), _HEAD_LAYOUTS[spec.lite_heads]

        anchors_per_cell, num_classes = spec.grids().anchors_per_cell, len(spec.classes)
        # Biases start at the class and objectness priors, which avoids a large loss in the first steps.
        bias = [0.0] * 4 + [_logit(_OBJECTNESS_PRIOR)] + [_logit(min(0.9, 1 / num_classes))] * num_classes
        self.heads = nn.ModuleList()
        coarser_channels = 0
        for in_channels, width, depth in zip(feature_channels[::-1], layout.widths, layout.depths, strict=True):
            head = Head(in_channels, coarser_channels, width, depth, anchors_per_cell * len(bias), layout)
            head.output.bias = nn.Parameter(torch.tensor(bias * anchors_per_cell))
            self.heads.append(head)
            coarser_channels = width

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.normalizes_input:
            images = (images - self.mean) / self.std
        head_outputs, coarser_features = [], None
        for head, features in zip(self.heads, self.backbone(images)[::-1], strict=True):
            coarser_features, logits = head(features, coarser_features)
            head_outputs.append(logits)
        return head_outputs


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
