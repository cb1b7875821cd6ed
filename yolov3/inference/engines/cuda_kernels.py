"""A Triton kernel that adds a convolution's bias, applies its activation and adds a shortcut in one pass."""

import subprocess

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from yolov3.models.blocks import ConvBlock, Residual
from yolov3.models.yolo import YoloV3

_BLOCK_SIZE = 2048
_MIN_COMPUTE_CAPABILITY = (8, 0)
"""The oldest architecture that Triton supports."""


@triton.jit  # type: ignore[untyped-decorator]
def _epilogue_kernel(  # type: ignore[no-untyped-def]
    output_pointer,
    bias_pointer,
    shortcut_pointer,
    element_count,
    slope,
    num_channels: tl.constexpr,
    is_silu: tl.constexpr,
    has_shortcut: tl.constexpr,
    block_size: tl.constexpr,
):
    offsets = tl.program_id(0).to(tl.int64) * block_size + tl.arange(0, block_size)
    mask = offsets < element_count
    values = tl.load(output_pointer + offsets, mask).to(tl.float32)
    values += tl.load(bias_pointer + offsets % num_channels).to(tl.float32)
    values = values / (1 + tl.exp(-values)) if is_silu else tl.where(values > 0, values, values * slope)
    if has_shortcut:
        values += tl.load(shortcut_pointer + offsets, mask).to(tl.float32)
    tl.store(output_pointer + offsets, values.to(output_pointer.dtype.element_ty), mask)


class FusedConvBlock(nn.Module):
    """A `ConvBlock` with fused batch norm: a cuDNN convolution without bias, then the kernel."""

    def __init__(self, block: ConvBlock) -> None:
        super().__init__()
        assert isinstance(block.conv, nn.Conv2d)
        self.conv = block.conv
        self._is_silu = isinstance(block.act, nn.SiLU)
        self._slope = block.act.negative_slope if isinstance(block.act, nn.LeakyReLU) else 0.0

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        conv = self.conv
        output = nn.functional.conv2d(x, conv.weight, None, conv.stride, conv.padding, conv.dilation, conv.groups)
        output = output.contiguous(memory_format=torch.channels_last)
        _epilogue_kernel[(triton.cdiv(output.numel(), _BLOCK_SIZE),)](
            output,
            conv.bias,
            output if shortcut is None else shortcut.contiguous(memory_format=torch.channels_last),
            output.numel(),
            self._slope,
            conv.out_channels,
            self._is_silu,
            shortcut is not None,
            _BLOCK_SIZE,
            enable_fp_fusion=False,  # Its default depends on the version of Triton, which warns of that.
        )
        return output


class FusedResidual(nn.Module):
    def __init__(self, residual: Residual) -> None:
        super().__init__()
        self.narrow, self.widen = FusedConvBlock(residual.narrow), FusedConvBlock(residual.widen)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.widen(self.narrow(x), x)
        return output


def use_fused_epilogues(model: YoloV3) -> None:
    """Replace the blocks of `model`, which has fused batch norm and is on the current device, if Triton runs there."""
    if _can_launch_kernel(next(module for module in model.modules() if isinstance(module, ConvBlock))):
        replace_blocks(model)


def _can_launch_kernel(block: ConvBlock) -> bool:
    if torch.cuda.get_device_capability() < _MIN_COMPUTE_CAPABILITY:
        return False
    fused = FusedConvBlock(block)
    try:
        fused(fused.conv.weight.new_zeros(1, fused.conv.in_channels, 4, 4))
    except (RuntimeError, OSError, subprocess.CalledProcessError, triton.TritonError):
        return False  # Triton needs a C compiler, Python's headers and a writable cache directory.
    return True


def replace_blocks(parent: nn.Module) -> None:
    """Replace the supported blocks under `parent` by their fused equivalents."""
    for name, child in list(parent.named_children()):
        if isinstance(child, Residual):
            setattr(parent, name, FusedResidual(child))
        elif isinstance(child, ConvBlock) and isinstance(child.act, nn.LeakyReLU | nn.SiLU):
            setattr(parent, name, FusedConvBlock(child))
        else:
            replace_blocks(child)
