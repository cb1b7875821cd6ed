"""Everything but the weights that is needed to rebuild a model and run it."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from yolodata.geometry.anchors import STRIDES, Anchors
from yolodata.geometry.targets import Grids

DARKNET_MODELS = ("yolov3", "tiny")
LITE_BACKBONE = "mobilenetv3_large_100.ra_in1k"
DARKNET_SLOPE = 0.1


def get_strides(model: str) -> tuple[int, ...]:
    return STRIDES[:2] if model == "tiny" else STRIDES


@dataclass(frozen=True)
class ModelSpec:
    model: str
    """`yolov3`, `tiny`, or the name of the timm backbone under lite heads."""
    classes: tuple[str, ...]
    anchors: Anchors
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    """The network takes RGB / 255 and applies these itself."""
    backbone_slope: float = DARKNET_SLOPE
    pixel_rule: int = 2
    """The version of `load_image`'s conversion of high bit depths and transparency that training used."""
    image_size: int | None = None
    """The median longer side of the training images, in their own pixels. None where it was not recorded."""
    lite_heads: str = "narrow"
    """The heads over a timm backbone: `narrow` (five blocks, leaky ReLU), `wide` (three, SiLU) or `residual`."""
    scale_xy: float = 1
    """The width, in cells, of the range of centers that a cell can predict: Darknet's `scale_x_y`."""
    box_voting: bool = False
    """Whether a detection's box is the weighted mean of the predictions that NMS suppressed in its favor."""

    @property
    def strides(self) -> tuple[int, ...]:
        return get_strides(self.model)

    @property
    def input_size(self) -> int:
        return self.anchors.input_size

    def grids(self, input_shape: tuple[int, int] | None = None) -> Grids:
        return Grids(self.anchors, input_shape, self.strides)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        anchors = data["anchors"]
        sizes = tuple((float(width), float(height)) for width, height in anchors["sizes"])
        return cls(
            str(data["model"]),
            tuple(map(str, data["classes"])),
            Anchors(sizes, int(anchors["input_size"]), bool(anchors["fitted"])),
            tuple(map(float, data["mean"])),
            tuple(map(float, data["std"])),
            float(data["backbone_slope"]),
            int(data.get("pixel_rule", 1)),
            data.get("image_size"),
            str(data.get("lite_heads", "narrow")),
            float(data.get("scale_xy", 1)),
            bool(data.get("box_voting", False)),
        )
