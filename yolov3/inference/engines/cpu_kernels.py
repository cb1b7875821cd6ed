"""Convolutions for x86 CPUs: prepacked weights, a fused activation, and Winograd's algorithm for 3x3 kernels.

The two `torch.ops.mkldnn` operators are those that torch.compile emits; calling them directly avoids its compile time.
"""

import math
import platform
from functools import lru_cache, reduce
from itertools import product

import torch
from torch import Tensor, nn

from yolov3.models.blocks import ConvBlock, Stages
from yolov3.models.yolo import YoloV3

# F(4x4, 3x3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
_INPUT_TRANSFORM = ((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0), (0, -2, -1, 2, 1, 0),
                    (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1))  # fmt: skip
_KERNEL_TRANSFORM = ((1 / 4, 0, 0), (-1 / 6, -1 / 6, -1 / 6), (-1 / 6, 1 / 6, -1 / 6), (1 / 24, 1 / 12, 1 / 6),
                     (1 / 24, -1 / 12, 1 / 6), (0, 0, 1))  # fmt: skip
_OUTPUT_TRANSFORM = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
_MIN_WINOGRAD_CHANNELS = 64
"""With fewer input channels, the transforms cost more than they save."""
_CHUNK_BYTES = 10_000_000
"""The size of a chunk's transformed inputs and products, which should stay in the L3 cache."""
_MIN_CHUNK_TILES = 100
"""Enough to amortize reading the weights from memory."""
_MAX_TRANSFORMED_BYTES = 10_000_000
"""Larger Winograd weights are split by output channel. Each new input shape costs the packing of one part."""


def _build_2d_transform(rows: tuple[tuple[float, ...], ...]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float64)
    return torch.kron(matrix, matrix).float()


def _pack_weight(weight: Tensor, stride: int, groups: int, input_shape: tuple[int, ...]) -> Tensor:
    geometry = ([weight.shape[2] // 2] * 2, [stride] * 2, [1, 1], groups)
    packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(input_shape))
    return packed


@lru_cache(maxsize=4096)
def _query_layout(
    weight_shape: torch.Size, stride: int, groups: int, input_shape: tuple[int, ...], num_threads: int
) -> bytes:
    """Return the weight layout that oneDNN selects for this input. With any other, each call reorders the weights."""
    packed = _pack_weight(torch.empty(weight_shape, memory_format=torch.channels_last), stride, groups, input_shape)
    return bytes(torch.ops.mkldnn._get_mkldnn_serialized_md(packed).numpy())


class PackedConv(nn.Module):
    """A convolution with "same" padding and a leaky ReLU, SiLU or no activation, whose weights are packed once."""

    def __init__(
        self, weight: Tensor, bias: Tensor, activation: nn.Module | None, stride: int = 1, groups: int = 1
    ) -> None:
        super().__init__()
        self._weight, self._bias, self._stride, self._groups = weight.detach(), bias.detach(), stride, groups
        self._weight_shape = weight.shape
        self._post_op: tuple[str, list[float]] = ("none" if activation is None else "swish", [])
        if isinstance(activation, nn.LeakyReLU):
            self._post_op = ("leaky_relu", [activation.negative_slope])
        self._packed_weights: dict[bytes, Tensor] = {}

    def _build_weight(self) -> Tensor:
        return self._weight

    def _get_layout(self, input_shape: tuple[int, ...]) -> bytes:
        return _query_layout(self._weight_shape, self._stride, self._groups, input_shape, torch.get_num_threads())

    def forward(self, x: Tensor) -> Tensor:
        layout = self._get_layout(tuple(x.shape))
        if layout not in self._packed_weights:
            self._packed_weights[layout] = _pack_weight(self._build_weight(), self._stride, self._groups, x.shape)
        geometry = ([self._weight_shape[2] // 2] * 2, [self._stride] * 2, [1, 1], self._groups)
        arguments = (x, self._packed_weights[layout], self._bias, *geometry, *self._post_op, None)
        output: Tensor = torch.ops.mkldnn._convolution_pointwise(*arguments)
        return output


class _WinogradProducts(PackedConv):
    """The 36 matrix products of a Winograd convolution, as one grouped 1x1 convolution. It is faster than `bmm`."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        out_channels, self._in_channels, _, _ = weight.shape
        product_biases = torch.zeros(36, out_channels)
        product_biases[7] = bias  # Product (1, 1) enters every output of its tile exactly once.
        super().__init__(weight, product_biases.flatten(), None, groups=36)
        self._weight_shape = torch.Size((36 * out_channels, self._in_channels, 1, 1))

    def _build_weight(self) -> Tensor:
        return (_build_2d_transform(_KERNEL_TRANSFORM) @ self._weight.reshape(-1, 9).T).view(self._weight_shape)

    def forward(self, x: Tensor) -> Tensor:
        """Map (tiles, 36, in_channels) to (tiles, 36, out_channels)."""
        products = super().forward(x.view(1, 1, len(x), -1).permute(0, 3, 1, 2))
        return products.permute(0, 2, 3, 1).reshape(len(x), 36, -1)

    def pad_tile_count(self, num_tiles: int) -> int:
        """Return a slightly larger count for which the weights are already packed.

        A second layout of Darknet-53's weights takes seconds and 500 MB. Multiples of 3 but not of 4 mostly share one.
        """
        counts = [count for count in range(num_tiles, num_tiles + 16) if count % 3 == 0 and count % 4]
        for count in counts if self._packed_weights else ():
            if self._get_layout((1, 36 * self._in_channels, 1, count)) in self._packed_weights:
                return count
        return counts[0]


class WinogradConv(nn.Module):
    """A 3x3 convolution and its in-place activation, with 36 multiplications per 4x4 output tile instead of 144."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: nn.Module) -> None:
        super().__init__()
        self.out_channels, self.in_channels, _, _ = weight.shape
        part_count = math.ceil(36 * 4 * self.in_channels * self.out_channels / _MAX_TRANSFORMED_BYTES)
        parts = list(map(_WinogradProducts, weight.chunk(part_count), bias.chunk(part_count)))
        self.parts, self._pad_tile_count = nn.ModuleList(parts), parts[0].pad_tile_count
        self._input_transform, self._output_transform = map(_build_2d_transform, (_INPUT_TRANSFORM, _OUTPUT_TRANSFORM))
        self._max_chunk_tiles = max(_MIN_CHUNK_TILES, _CHUNK_BYTES // (36 * 4 * (self.in_channels + self.out_channels)))
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        batch_size, _, height, width = x.shape
        rows, columns = math.ceil(height / 4), math.ceil(width / 4)
        padded = nn.functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns - width + 1, 1, 4 * rows - height + 1))
        input_tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 1, 2, 4, 5, 3)
        output = x.new_empty(batch_size, 4 * rows, 4 * columns, self.out_channels)
        output_tiles = output.view(batch_size, rows, 4, columns, 4, -1).transpose(2, 3)
        image_slices = _split_evenly(batch_size, self._max_chunk_tiles // (rows * columns))
        for chunk in product(image_slices, _split_evenly(rows, self._max_chunk_tiles // columns)):
            destination = output_tiles[chunk]
            destination.copy_(self._convolve_tiles(input_tiles[chunk].flatten(0, 2).flatten(1, 2)).view_as(destination))
        return output[:, :height, :width].contiguous().permute(0, 3, 1, 2)

    def _convolve_tiles(self, tiles: Tensor) -> Tensor:
        """Map (tiles, 36, in_channels) to (tiles, 16, out_channels)."""
        num_tiles = len(tiles)
        transformed = tiles.new_empty(self._pad_tile_count(num_tiles), 36, self.in_channels)
        torch.bmm(self._input_transform.expand(num_tiles, -1, -1), tiles, out=transformed[:num_tiles])
        transformed[num_tiles:] = 0
        output_transform = self._output_transform.expand(num_tiles, -1, -1)
        outputs = [torch.bmm(output_transform, part(transformed)[:num_tiles]) for part in self.parts]
        output: Tensor = self.activation(torch.cat(outputs, dim=2) if len(outputs) > 1 else outputs[0])
        return output


class PerImage(nn.Sequential):
    """Runs its modules on one image at a time, so that large activations stay in the cache."""

    def forward(self, x: Tensor) -> Tensor:
        outputs: list[Tensor] = [reduce(lambda value, module: module(value), self, image) for image in x.split(1)]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _split_evenly(length: int, max_length: int) -> list[slice]:
    step = math.ceil(length / math.ceil(length / max(1, max_length)))
    return [slice(start, start + step) for start in range(0, length, step)]


def has_fast_convolutions() -> bool:
    return torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


def use_fast_convolutions(model: YoloV3) -> None:
    """Replace the blocks of `model`, which has fused batch norm. On other processors than x86, do nothing."""
    if not has_fast_convolutions():
        return
    for parent in list(model.modules()):
        for name, block in list(parent.named_children()):
            if isinstance(block, ConvBlock) and isinstance(block.act, nn.LeakyReLU | nn.SiLU):
                setattr(parent, name, _convert_block(block.conv, block.act))
    for head in model.heads:
        head.output = _convert_block(head.output, None)
    if isinstance(model.backbone, Stages):  # Only the last two stages have weights large enough to gain from a batch.
        stages, num_outputs = list(model.backbone), len(model.backbone.channels)
        early_count = len(stages) - num_outputs + 1
        model.backbone = Stages([PerImage(*stages[:early_count]), *stages[early_count:]], model.backbone.channels)


def _convert_block(conv: Tensor | nn.Module, activation: nn.Module | None) -> nn.Module:
    assert isinstance(conv, nn.Conv2d)
    assert conv.bias is not None
    is_dense_3x3 = conv.kernel_size == (3, 3) and conv.stride == (1, 1) and conv.groups == 1
    if activation is not None and is_dense_3x3 and conv.in_channels >= _MIN_WINOGRAD_CHANNELS:
        return WinogradConv(conv.weight, conv.bias, activation)
    return PackedConv(conv.weight, conv.bias, activation, conv.stride[0], conv.groups)
