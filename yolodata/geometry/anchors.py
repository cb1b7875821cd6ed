"""Anchor sizes, and which head each belongs to."""

import math
import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from yolodata.core.arrays import Floats
from yolodata.core.errors import UsageError
from yolodata.geometry.letterbox import check_input_size

STRIDES = (32, 16, 8)
DEFAULT_INPUT_SIZE = 416
MAX_ANCHORS = 96
SMALL_OBJECT_SIZE = 24
"""The size that small objects should have, in input pixels: three cells of the finest grid."""
_DARKNET_SIZES = {
    3: ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)),
    2: ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)),
}


@dataclass(frozen=True)
class Anchors:
    """Widths and heights in input pixels. The heads share them evenly, the first ones going to the finest grid."""

    sizes: tuple[tuple[float, float], ...]
    input_size: int = DEFAULT_INPUT_SIZE
    fitted: bool = False
    """Fitted anchors are reset when the training boxes change. User-supplied anchors are kept."""

    def __post_init__(self) -> None:
        check_input_size(self.input_size)
        sides = [side for size in self.sizes for side in size]
        if not 0 < len(self.sizes) <= MAX_ANCHORS or not all(0 < side < math.inf for side in sides):
            raise UsageError(f"Anchors must be 1 to {MAX_ANCHORS} pairs of positive numbers.")

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def from_sizes(cls, sizes: ArrayLike, input_size: int, *, fitted: bool = False) -> Self:
        """Sort `sizes` (k, 2) by area, and round them to the two decimals that are printed."""
        pairs = [(round(width, 2), round(height, 2)) for width, height in np.asarray(sizes, float).tolist()]
        return cls(tuple(sorted(pairs, key=lambda pair: (pair[0] * pair[1], pair))), input_size, fitted)

    @classmethod
    def default(cls, input_size: int = DEFAULT_INPUT_SIZE, heads: int = 3) -> Self:
        """Darknet's anchors for yolov3, or with two heads for yolov3-tiny. They do not scale with the input size."""
        return cls(_DARKNET_SIZES[heads], input_size)

    @classmethod
    def parse(cls, text: str, input_size: int) -> Self:
        """Read `10,13, 16,30 ...`, also with brackets, with `x`, or as a whole `anchors =` line."""
        if text.strip() == "default":
            return cls.default(input_size)
        tokens = re.split(r"[\s,;x\[\]()]+", re.sub(r"^\s*anchors\s*[=:]|#.*|-\s*(?=\[)", "", text))
        try:
            return cls.from_sizes(np.array([float(token) for token in tokens if token]).reshape(-1, 2), input_size)
        except ValueError as error:
            raise UsageError(f"Anchors are pairs of width and height, as in '10,13 16,30'; got '{text}'.") from error

    @property
    def array(self) -> Floats:
        return np.array(self.sizes, np.float32)

    def group_by_head(self, num_heads: int = len(STRIDES)) -> Floats:
        """(heads, anchors per head, 2), coarsest grid first, as the network orders its outputs."""
        if len(self) % num_heads:
            raise UsageError(f"{num_heads} heads cannot share {len(self)} anchors. Use a multiple of {num_heads}.")
        return self.array.reshape(num_heads, -1, 2)[::-1].copy()

    def rescale(self, input_size: int) -> Self:
        """Return the anchors for `input_size`. Only fitted anchors are scaled."""
        if not self.fitted:
            return type(self)(self.sizes, input_size)
        return self.from_sizes(np.array(self.sizes) * (input_size / self.input_size), input_size, fitted=True)

    def format_darknet_line(self) -> str:
        return "anchors = " + ", ".join(f"{width:g},{height:g}" for width, height in self.sizes)

    def format_yolov5_yaml(self) -> str:
        rows = (", ".join(f"{width:g},{height:g}" for width, height in head) for head in self.group_by_head()[::-1])
        return "anchors:\n" + "\n".join(f"  - [{row}]" for row in rows)
