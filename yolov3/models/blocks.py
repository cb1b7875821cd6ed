"""Darknet's building blocks and backbones. Modules are declared in the order of a `.weights` file."""

from collections import OrderedDict

from torch import Tensor, nn

from yolov3.models.spec import DARKNET_SLOPE


class ConvBlock(nn.Sequential):
    """Convolution, batch norm, and leaky ReLU with `slope`, or SiLU where `slope` is None."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        slope: float | None = DARKNET_SLOPE,
    ) -> None:
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
        activation = nn.SiLU(inplace=True) if slope is None else nn.LeakyReLU(slope, inplace=True)
        super().__init__(OrderedDict(conv=conv, norm=nn.BatchNorm2d(out_channels), act=activation))


class Residual(nn.Module):
    def __init__(self, channels: int, slope: float) -> None:
        super().__init__()
        self.narrow = ConvBlock(channels, channels // 2, 1, slope=slope)
        self.widen = ConvBlock(channels // 2, channels, 3, slope=slope)
        # Each block starts as the identity, which speeds up training from scratch.
        nn.init.zeros_(self.widen.get_parameter("norm.weight"))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + self.widen(self.narrow(x))
        return output


class ShortcutBlock(nn.Module):
    """Adds a 3x3 ConvBlock with SiLU to its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.block = ConvBlock(channels, channels, 3, slope=None)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + self.block(x)
        return output


class Stages(nn.ModuleList):
    """Runs its stages in sequence, and returns the last `len(channels)` outputs, finest first."""

    def __init__(self, stages: list[nn.Module], channels: tuple[int, ...]) -> None:
        super().__init__(stages)
        self.channels = channels

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for index, stage in enumerate(self):
            x = stage(x)
            if index >= len(self) - len(self.channels):
                features.append(x)
        return features


def build_darknet53(slope: float) -> Stages:
    stages: list[nn.Module] = [ConvBlock(3, 32, 3, slope=slope)]
    for channels, num_blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        downsample = ConvBlock(channels // 2, channels, 3, 2, slope)
        stages.append(nn.Sequential(downsample, *(Residual(channels, slope) for _ in range(num_blocks))))
    return Stages(stages, (256, 512, 1024))


def build_darknet_tiny() -> Stages:
    early: list[nn.Module] = [ConvBlock(3, 16, 3)]
    for channels in (32, 64, 128, 256):
        early += [nn.MaxPool2d(2), ConvBlock(channels // 2, channels, 3)]
    # Replication padding does not change a maximum.
    same_size_pool = (nn.ReplicationPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1))
    late = nn.Sequential(nn.MaxPool2d(2), ConvBlock(256, 512, 3), *same_size_pool, ConvBlock(512, 1024, 3))
    return Stages([nn.Sequential(*early), late], (256, 1024))
