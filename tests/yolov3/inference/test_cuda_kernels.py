"""Tests of the Triton kernel that need no GPU."""

import pytest
import torch
from torch import nn

from yolov3.models.blocks import ConvBlock, Residual
from yolov3.models.fusion import _fuse_adjacent_modules

triton = pytest.importorskip("triton")


@torch.no_grad()
def test_interpreted_kernel_matches_the_blocks(monkeypatch):
    from triton.runtime.interpreter import InterpretedFunction

    from yolov3.inference.engines import cuda_kernels

    monkeypatch.setattr(cuda_kernels, "_epilogue_kernel", InterpretedFunction(cuda_kernels._epilogue_kernel.fn))
    torch.manual_seed(0)
    blocks = nn.Sequential(ConvBlock(3, 24, 3, 2), Residual(24, 0.01), ConvBlock(24, 20, 1, slope=None)).eval()
    for parameter in blocks.parameters():
        parameter.normal_(std=0.5)
    _fuse_adjacent_modules(blocks)
    x = torch.randn(2, 3, 18, 14)
    expected = blocks(x)
    cuda_kernels.replace_blocks(blocks)
    assert not any(isinstance(module, ConvBlock) for module in blocks.modules())
    torch.testing.assert_close(blocks(x), expected)


@pytest.mark.parametrize("is_silu", [False, True])
def test_kernel_compiles_for_an_h100(is_silu, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from yolov3.inference.engines.cuda_kernels import _epilogue_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    constants = {"num_channels": 96, "is_silu": is_silu, "has_shortcut": not is_silu, "block_size": 2048}
    types = ["*fp16", "*fp16", "*fp16", "i32", "fp32", *["constexpr"] * len(constants)]
    source = triton.compiler.ASTSource(
        _epilogue_kernel, dict(zip(_epilogue_kernel.arg_names, types, strict=True)), constants
    )
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"enable_fp_fusion": False}).asm["cubin"]
