import copy

import pytest
import torch

import yolov3
from tests.models import make_random_model
from tests.yolov3.inference.helpers import assert_same_detections, make_spec
from yolov3.inference.engines.cuda import CudaEngine, PipelinedCudaEngine
from yolov3.inference.engines.eager import EagerEngine

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize(
    "spec", [make_spec("yolov3"), make_spec("test_resnet", lite_heads="residual")], ids=["leaky", "silu"]
)
@pytest.mark.parametrize("engine_type", [CudaEngine, PipelinedCudaEngine])
def test_float16_graphs_and_fused_kernels_agree_with_the_cpu(spec, engine_type):
    from yolov3.inference.engines.cuda_kernels import FusedConvBlock

    model = make_random_model(spec)
    engine, reference = engine_type(copy.deepcopy(model), CUDA), EagerEngine(model, torch.device("cpu"))
    batches = [torch.randint(256, (*shape, 3), dtype=torch.uint8) for shape in [(1, 64, 64), (3, 64, 96)] * 4]
    with torch.inference_mode():
        pending = [engine.submit(images) for images in batches]  # Later batches must not overwrite earlier outputs.
        for images, get_outputs in zip(batches, pending, strict=True):
            for actual, expected, tolerance in zip(get_outputs(), reference(images), (4, 3e-4), strict=True):
                torch.testing.assert_close(actual.cpu(), expected, atol=tolerance, rtol=0.1)
    assert len(engine._graphs) == 2
    has_fused_kernels = any(isinstance(module, FusedConvBlock) for module in engine.model.modules())
    assert has_fused_kernels == (engine_type is PipelinedCudaEngine)


@pytest.mark.parametrize("cuda_pipeline", [False, True])
def test_long_stream_agrees_with_the_cpu(trained_run, cuda_pipeline):
    paths = sorted((trained_run.parent / "val/JPEGImages").iterdir())
    expected = list(yolov3.Detector(trained_run, device="cpu", conf=0.1).stream(paths))
    actual = list(yolov3.Detector(trained_run, device="cuda", conf=0.1, cuda_pipeline=cuda_pipeline).stream(paths * 80))
    for actual_result, expected_result in zip(actual, expected * 80, strict=True):
        assert actual_result.path == expected_result.path
        assert_same_detections(actual_result, expected_result, min_iou=0.9, score_tolerance=0.03)


def test_nms_on_the_device_gives_the_same_ap(trained_run):
    detectors = [yolov3.Detector(trained_run, device=device) for device in ("cpu", "cuda")]
    scores = [yolov3.evaluate(detector, split="train").mean("ap50") for detector in detectors]
    assert scores[1] == pytest.approx(scores[0], abs=0.03)
