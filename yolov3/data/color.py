"""Color jitter: one affine map per image, sampled in the loader and applied on the training device."""

import math

import numpy as np
import torch
from torch import Tensor

from yolodata.core.arrays import Floats

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_GRAY_AXIS_CROSS_PRODUCT = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def sample_color_matrix(strength: float, rng: np.random.Generator) -> Floats:
    """Return a random change of hue, saturation, contrast and brightness, as a (4, 3) affine map of RGB rows."""
    hue, saturation, contrast, brightness = rng.uniform(-strength, strength, 4) * (0.1, 0.5, 0.25, 0.3)
    rotation = math.cos(hue) * np.eye(3) + (1 - math.cos(hue)) / 3 + math.sin(hue) * _GRAY_AXIS_CROSS_PRODUCT
    linear = rotation @ ((1 + saturation) * np.eye(3) - saturation * _LUMA_WEIGHTS[:, None]) * (1 + contrast)
    return np.vstack([linear, np.full(3, -contrast / 2)], dtype=np.float32) * (1 + float(brightness))


def apply_color_jitter(images: Tensor, matrices: Tensor) -> Tensor:
    """Map uint8 `images` (batch, height, width, 4) through `matrices` (batch, 4, 3).

    Returns:
        float32 RGB from 0 to 1, (batch, 3, height, width), in channels-last memory format.
    """
    batch_size, height, width, _ = images.shape
    # A block-diagonal matrix maps four pixels per row: a product with only three columns is much slower.
    linear = torch.nn.functional.pad(matrices[:, :3] / 255, (0, 0, 0, 1))
    identity = torch.eye(4, device=images.device)
    blocks = (identity[:, None, :, None] * linear[:, None, :, None]).view(batch_size, 16, 12)
    rows = torch.bmm(images.view(batch_size, -1, 16).float(), blocks).view(batch_size, height, -1)
    rows += matrices[:, 3:].repeat(1, 1, width)
    return rows.clamp_(0, 1).view(batch_size, height, width, 3).permute(0, 3, 1, 2)
