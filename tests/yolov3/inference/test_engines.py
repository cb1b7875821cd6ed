import copy

import pytest
import torch
from torch import nn

from tests.models import make_random_model
from tests.yolov3.inference.helpers import make_spec
from yolov3.inference.engines import cpu_kernels
from yolov3.inference.engines.cpu import CpuEngine
from yolov3.inference.engines.eager import EagerEngine
from yolov3.models.blocks import ConvBlock
from yolov3.models.spec import LITE_BACKBONE

pytestmark = pytest.mark.skipif(not cpu_kernels.has_fast_convolutions(), reason="needs oneDNN on x86")
SPECS = {
    "yolov3": make_spec("yolov3"),
    "tiny": make_spec("tiny"),
    "narrow": make_spec("test_resnet", lite_heads="narrow"),
    "residual": make_spec(LITE_BACKBONE, lite_heads="residual", scale_xy=2),
}


@pytest.mark.parametrize("name", SPECS)
@torch.inference_mode()
def test_fast_kernels_run_and_match_the_eager_engine(name):
    model = make_random_model(SPECS[name])
    reference, engine = EagerEngine(model, torch.device("cpu")), CpuEngine(copy.deepcopy(model))
    for shape in ((1, 32, 64), (2, 64, 96), (1, 160, 32)):
        images = torch.randint(256, (*shape, 3), dtype=torch.uint8)
        for actual, expected, tolerance in zip(engine(images), reference(images), (0.05, 1e-5), strict=True):
            torch.testing.assert_close(actual, expected, atol=tolerance, rtol=2e-3)
    kernels = [module for module in engine.model.modules() if isinstance(module, cpu_kernels.PackedConv)]
    assert not any(isinstance(module, ConvBlock) for module in engine.model.modules())
    assert any(isinstance(module, cpu_kernels.WinogradConv) for module in engine.model.modules())
    assert all(kernel._packed_weights for kernel in kernels)  # A kernel packs its weights when it first runs.


@pytest.mark.parametrize("activation", [nn.LeakyReLU(0.1), nn.SiLU()], ids=["leaky", "silu"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 13, 10), (2, 23, 9), (1, 3, 130)])
@torch.inference_mode()
def test_winograd_matches_conv2d_across_chunk_boundaries(activation, shape):
    torch.manual_seed(0)
    conv = nn.Conv2d(8, 16, 3, padding=1)
    winograd = cpu_kernels.WinogradConv(conv.weight, conv.bias, activation)
    winograd._max_chunk_tiles = 30 if shape[0] == 7 else 8
    x = torch.randn(*shape, 8).permute(0, 3, 1, 2)
    torch.testing.assert_close(winograd(x), activation(conv(x)), atol=1e-4, rtol=0)
