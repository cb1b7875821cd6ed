"""Backbones from timm."""

import logging
import re
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from yolodata.core.errors import UsageError
from yolodata.geometry.anchors import STRIDES


class _Features(nn.Module):
    """The maps at strides 8, 16 and 32, channels first."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.channels_last = getattr(getattr(model, "output_fmt", None), "value", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        features: list[Tensor] = self.model(images)
        return [feature.permute(0, 3, 1, 2) for feature in features] if self.channels_last else features


def _create_feature_model(name: str, *, pretrained: bool = False, **options: Any) -> Any:
    # A name with a prefix such as `hf-hub:` would make timm download and apply a third party's configuration.
    if not re.fullmatch(r"[\w.-]+", name) or not timm.is_model(name):
        raise UsageError(f"'{name}' is not a model. Use yolov3, tiny, lite, or a timm backbone such as resnet18.")
    logger = logging.getLogger("timm.models._builder")
    logger.addFilter(_is_error)  # timm warns about the unused classifier weights.
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True, **options)
    finally:
        logger.removeFilter(_is_error)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def create_timm_backbone(name: str, *, weights_path: Path | None = None) -> tuple[nn.Module, tuple[int, ...]]:
    """Return the backbone `name`, loaded from `weights_path` if given, and the channels of its three feature maps."""
    try:
        model = _create_feature_model(name, out_indices=(-3, -2, -1))
        if model.feature_info.reduction() != sorted(STRIDES):
            strides = [entry["reduction"] for entry in model.feature_info.info]
            last_index_by_stride = {stride: index for index, stride in enumerate(strides)}
            model = _create_feature_model(
                name, out_indices=tuple(last_index_by_stride[stride] for stride in sorted(STRIDES))
            )
    except (KeyError, RuntimeError, IndexError, AssertionError) as error:
        raise UsageError(f"timm's '{name}' has no feature maps at strides 8, 16 and 32. Try resnet18.") from error
    if weights_path:
        overlay, out_indices = {"file": str(weights_path)}, model.feature_info.out_indices
        model = _create_feature_model(name, pretrained=True, pretrained_cfg_overlay=overlay, out_indices=out_indices)
    return _Features(model), tuple(model.feature_info.channels())
