"""CPU inference."""

import torch
from torch import Tensor

from yolov3.inference.engines.base import Outputs
from yolov3.inference.engines.cpu_kernels import use_fast_convolutions
from yolov3.inference.engines.eager import EagerEngine
from yolov3.models.fusion import fuse_conv_bn
from yolov3.models.yolo import YoloV3


class CpuEngine(EagerEngine):
    """Runs in float32, with the kernels of `cpu_kernels` from the second image on."""

    def __init__(self, model: YoloV3) -> None:
        super().__init__(fuse_conv_bn(model), torch.device("cpu"))
        self._image_count = 0

    def __call__(self, images: Tensor) -> Outputs:
        # Transforming the weights takes longer than it saves on a single image.
        if self._image_count <= 1 < self._image_count + len(images):
            use_fast_convolutions(self.model)
        self._image_count += len(images)
        return self._forward(images)
