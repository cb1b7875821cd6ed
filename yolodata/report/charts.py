"""The geometry of the report's size chart."""

from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Floats
from yolodata.geometry.anchors import Anchors

_MAX_POINTS = 3000
_PLOT_SIDE = 420


class SizeScatter(NamedTuple):
    """Box width against height on logarithmic axes. Positions are SVG units from the origin of the axes."""

    side: int
    ticks: list[tuple[int, float]]
    """The size in pixels, and its position on either axis."""
    points: list[list[float]]
    anchors: list[tuple[list[float], tuple[float, float]]]
    """The position and the size of each anchor."""


def build_size_scatter(sizes: Floats, anchors: Anchors) -> SizeScatter:
    """Lay out a sample of `sizes` (n, 2), which are widths and heights in input pixels, and `anchors`."""
    max_exponent = np.log2(max(anchors.input_size, float(anchors.array.max())) * 1.2)

    def project(values: Floats) -> Floats:
        return np.round(np.log2(np.maximum(values, 1), dtype=np.float64) / max_exponent * _PLOT_SIDE, 1)

    tick_sizes = 2 ** np.arange(int(max_exponent) + 1)
    ticks = list(zip(tick_sizes.tolist(), project(tick_sizes.astype(float)).tolist(), strict=True))
    sample = sizes[np.random.default_rng(0).permutation(len(sizes))[:_MAX_POINTS]]
    anchor_points = list(zip(project(anchors.array).tolist(), anchors.sizes, strict=True))
    return SizeScatter(_PLOT_SIDE, ticks, project(sample).tolist(), anchor_points)
