"""The exponential moving average (EMA) of a model, which is what gets validated and saved."""

import copy

import torch
from torch import Tensor

from yolov3.models.yolo import YoloV3


class ModelEma:
    """Tracks the parameters and floating-point buffers of `source` in `model`, a copy in evaluation mode."""

    def __init__(self, source: YoloV3) -> None:
        self.model: YoloV3 = copy.deepcopy(source).eval().requires_grad_(False)
        self._averages, self._sources = (
            [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
            for model in (self.model, source)
        )

    def update(self, weight: float | Tensor) -> None:
        """Move the average toward the source by the fraction `weight`. A CUDA graph needs it as a scalar tensor."""
        if isinstance(weight, Tensor):
            torch._foreach_lerp_(self._averages, self._sources, [weight] * len(self._sources))
        else:
            torch._foreach_lerp_(self._averages, self._sources, weight)
