import copy
import functools
import math

import pytest
import timm.optim.muon
import torch

from yolov3.training.muon import Muon

SHAPES = [(16, 8, 3, 3), (16, 8, 3, 3), (24, 8, 1, 1), (8, 24)]


def make_parameters(memory_format=torch.channels_last):
    torch.manual_seed(0)
    tensors = [torch.randn(shape) for shape in SHAPES]
    return [torch.nn.Parameter(t.contiguous(memory_format=memory_format) if t.ndim == 4 else t) for t in tensors]


def set_gradients(parameters, seed):
    generator = torch.Generator().manual_seed(seed)
    for parameter in parameters:
        parameter.grad = torch.empty_like(parameter).copy_(torch.randn(parameter.shape, generator=generator))


@pytest.mark.parametrize("memory_format", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("learning_rate", [0.01, torch.tensor(0.01)], ids=["float", "tensor"])
def test_updates_match_timm(monkeypatch, memory_format, learning_rate):
    in_float32 = functools.partial(timm.optim.muon.zeropower_via_newtonschulz, dtype=torch.float32)
    monkeypatch.setattr(timm.optim.muon, "zeropower_via_newtonschulz", in_float32)
    actual, expected = make_parameters(memory_format), make_parameters(torch.contiguous_format)
    optimizer = Muon([{"params": actual, "lr": learning_rate, "weight_decay": 0.5}], torch.float32)
    reference = timm.optim.Muon(expected, 0.01, 0.5, nesterov=True, ns_coefficients="original")
    for seed in range(4):
        set_gradients(actual, seed)
        set_gradients(expected, seed)
        optimizer.step()
        reference.step()
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-6)


def test_found_inf_leaves_parameters_and_momenta_unchanged():
    parameters = make_parameters()
    optimizer = Muon([{"params": parameters, "lr": 0.01, "weight_decay": 0.5}], torch.float32)
    set_gradients(parameters, 0)
    optimizer.step()
    tensors = [*parameters, *(state["momentum_buffer"] for state in optimizer.state.values())]
    expected = copy.deepcopy(tensors)
    parameters[0].grad[0] = math.nan
    parameters[2].grad[0] = math.inf
    optimizer.found_inf = torch.tensor(1.0)
    optimizer.step()
    torch.testing.assert_close(tensors, expected, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(32, 144), (144, 32)])
@pytest.mark.parametrize("singular_value_decay", [1, 0.7, 0.1, 0], ids=["flat", "decaying", "steep", "rank 1"])
@pytest.mark.parametrize("scale", [0, 1e-5, 10])
def test_cholesky_reduction_matches_the_direct_iteration(shape, singular_value_decay, scale):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    updates = []
    for use_cholesky in (True, False):
        parameter = torch.nn.Parameter(torch.zeros(shape))
        parameter.grad = scale * left * singular_value_decay ** torch.arange(32) @ right
        Muon([{"params": [parameter], "lr": 1, "weight_decay": 0}], torch.float32, use_cholesky=use_cholesky).step()
        updates.append(parameter.detach())
    assert (updates[0] - updates[1]).norm() <= 0.06 * updates[1].norm()
