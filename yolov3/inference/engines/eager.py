"""Inference with torch's standard operators."""

import torch
from torch import Tensor

from yolov3.data.preprocess import to_input_tensor
from yolov3.inference.engines.base import Engine, Outputs
from yolov3.models.decoder import Decoder
from yolov3.models.yolo import YoloV3


class EagerEngine(Engine):
    """Runs `model` unmodified. It is the engine for MPS, and the reference that the others are tested against."""

    model: YoloV3

    def __init__(self, model: YoloV3, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self.spec, self.device, self.dtype = model.spec, device, dtype
        self.model, self.decoder = model.to(device, dtype).eval(), Decoder(model.spec).to(device)

    def __call__(self, images: Tensor) -> Outputs:
        return self._forward(images.to(self.device))

    def run_eagerly(self, images: Tensor) -> Outputs:
        return self._forward(images.to(self.device))

    def _forward(self, images: Tensor) -> Outputs:
        boxes, scores = self.decoder(self.model(to_input_tensor(images, self.dtype)))
        return boxes, scores
