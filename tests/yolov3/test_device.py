import pytest
import torch

from yolodata import YoloError
from yolov3.device import select_device

CUDA_ERRORS = [
    "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver.",
    "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be reported later",
]


@pytest.fixture(params=CUDA_ERRORS, ids=["driver", "architecture"])
def cuda_error(request, monkeypatch):
    def raise_cuda_error(*_, **__):
        raise RuntimeError(request.param)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    return request.param[:40]


def test_unusable_default_gpu_falls_back_to_the_cpu(cuda_error):
    messages = []
    assert select_device(None, messages.append) == torch.device("cpu")
    assert cuda_error in messages[0]
    assert "\n" not in messages[0]


def test_unusable_named_gpu_is_an_error(cuda_error):
    with pytest.raises(YoloError, match=cuda_error):
        select_device("cuda")


@pytest.mark.parametrize("name", ["tpu", "cuda:99", "cuda:x", "cpu:1"])
def test_absent_device_is_an_error(name):
    with pytest.raises(YoloError, match=f"no device '{name}'"):
        select_device(name)
