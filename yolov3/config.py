"""The settings of a training run."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from yolodata.core.errors import UsageError
from yolodata.geometry.anchors import SMALL_OBJECT_SIZE
from yolodata.geometry.letterbox import check_input_size

_CPU_CROP_SIZE, _GPU_CROP_SIZE = 352, 512


@dataclass(frozen=True)
class Recipe:
    """The tuned constants, the same for every dataset. docs/accuracy.md has the ablations."""

    learning_rate: float = 4e-3
    backbone_rate: float = 0.25
    """A pretrained backbone's learning rate, as a fraction of the heads'."""
    weight_decay: float = 0.05
    warm_up: float = 0.04
    frozen_stride: int = 4
    """Pretrained layers at this stride or finer are not trained."""
    extra_positive_iou: float = 0.5
    ignore_iou: float = 0.7
    box_weight: float = 5.0
    mosaic: float = 0.5
    zoom: float = 1.5
    colour: float = 1.0
    class_weight: float = 1.0
    objectness_weight: float = 2.0
    lite_heads: Literal["narrow", "wide", "residual"] = "residual"
    scale_xy: float = 2.0
    box_voting: bool = True
    """See ModelSpec. These three apply to new models with a timm backbone."""
    object_size: float | None = SMALL_OBJECT_SIZE
    """The input size is chosen so that small objects measure this many pixels. None keeps the anchors' size."""
    crop_size: int | Literal["auto"] | None = "auto"
    """The longest side of a training batch, in pixels. Larger inputs are cropped. None trains on whole images."""
    object_crop: float = 0.8
    """The fraction of crops and mosaic tiles that are placed around a box. The others supply background."""
    border: float = 0.25
    """The fraction of samples that get a border of letterbox padding."""
    class_balance: float = 0.5
    """The exponent of inverse class frequency by which rare classes are oversampled."""
    optimizer: Literal["adamw", "muon"] = "muon"
    """`muon` updates the dense convolution kernels with Muon, and the other parameters with AdamW."""
    muon_rate: float = 2.0
    """Muon's learning rate, as a multiple of `learning_rate`."""

    def get_crop_size(self, device_type: str = "cpu") -> int | None:
        """Return `crop_size`, or for `auto` its upper limit on `device_type`."""
        if self.crop_size == "auto":
            return _CPU_CROP_SIZE if device_type == "cpu" else _GPU_CROP_SIZE
        return self.crop_size


_VERSION_1_RECIPE: dict[str, Any] = {
    "class_weight": 1.0,
    "objectness_weight": 1.0,
    "lite_heads": "narrow",
    "scale_xy": 1.0,
    "box_voting": False,
    "object_size": None,
    "crop_size": None,
    "object_crop": 0.0,
    "border": 0.0,
    "class_balance": 0.0,
    "optimizer": "adamw",
}
"""Values of the fields that a run of format version 1 does not store."""


@dataclass(frozen=True)
class TrainSettings:
    model: str | None = None
    """yolov3, tiny, lite or a timm backbone. By default yolov3 on a GPU and lite on a CPU."""
    weights: str | None = None
    """A checkpoint or Darknet file to fine-tune."""
    pretrained: bool = True
    epochs: int | None = None
    time: float | None = None
    """Seconds for the whole run. With `epochs` too, whichever ends first."""
    batch: int | None = None
    """Images per step in each process."""
    size: int | None = None
    loss: Literal["iou", "paper"] = "iou"
    """`paper` is the paper's box term and its one anchor per box."""
    augment: bool = True
    flip: bool = True
    seed: int = 0
    device: str | None = None
    workers: int | None = None
    recipe: Recipe = field(default_factory=Recipe)
    cuda_graph: bool = False
    """Replay each step as one CUDA graph. Experimental."""

    def __post_init__(self) -> None:
        positive_fields = {
            "epochs": self.epochs,
            "time": self.time,
            "batch": self.batch,
            "learning_rate": self.recipe.learning_rate,
        }
        for name, value in positive_fields.items():
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"`{name}` must be above 0; got {value}.")
        if self.loss not in ("iou", "paper"):
            raise UsageError(f"`loss` must be iou or paper; got '{self.loss}'.")
        if self.size is not None and check_input_size(self.size) < 64:
            raise UsageError(f"`size` must be at least 64 for training; got {self.size}.")

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        other_fields = {name: value for name, value in data.items() if name != "recipe"}
        return cls(**other_fields, recipe=Recipe(**_VERSION_1_RECIPE | data["recipe"]))
