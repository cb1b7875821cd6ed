"""The interface of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from yolov3.models.spec import ModelSpec

Outputs = tuple[Tensor, Tensor]
"""Boxes (batch, anchors, 4) as xyxy in input pixels, and scores (batch, anchors, classes), before NMS."""


class Engine(ABC):
    """Runs a model on uint8 RGB or RGBX images (batch, height, width, 3 or 4) that are in CPU memory."""

    spec: ModelSpec
    model: nn.Module | None = None
    """The torch module, if the engine runs one."""
    fixed_shape: tuple[int, int] | None = None
    """The only width and height that the engine accepts, or None for any multiples of 32."""

    @abstractmethod
    def __call__(self, images: Tensor) -> Outputs:
        """Return the outputs for `images`. The caller may modify them."""

    def run_eagerly(self, images: Tensor) -> Outputs:
        """Like a call, but the model's hooks always run, and no CUDA graph or packed weights are added to memory."""
        return self(images)

    def submit(self, images: Tensor) -> Callable[[], Outputs]:
        """Start work on `images`, and return a function that returns the outputs."""
        outputs = self(images)
        return lambda: outputs

    def allocate_batch(self, shape: tuple[int, ...]) -> Tensor:
        """Return an uninitialized uint8 tensor in the memory that the engine reads fastest."""
        return torch.empty(shape, dtype=torch.uint8)
