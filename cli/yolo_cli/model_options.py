"""Options that the `yolov3` commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

WeightsOption = Annotated[
    Path | None, Option(help="A run directory, a checkpoint, a Darknet .weights or an .onnx. [default: the newest run]")
]
CfgOption = Annotated[Path | None, Option(help="For Darknet weights: the .cfg with their anchors.")]
NamesOption = Annotated[Path | None, Option(help="For Darknet weights: the .names with their classes.")]
DeviceOption = Annotated[str | None, Option(help="cuda, cuda:1, mps or cpu. [default: the first of those present]")]
SizeOption = Annotated[int | None, Option(metavar="PIXELS", help="The input's longer side, a multiple of 32.")]
BatchOption = Annotated[int | None, Option(min=1, metavar="N", help="Images per batch.")]
SplitOption = Annotated[
    Literal["train", "val", "test", "all"] | None, Option(help="[default: test, or else what the run validated on]")
]
