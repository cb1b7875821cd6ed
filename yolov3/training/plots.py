"""Loss and AP curves of a run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from yolodata.visualization.figures import save_figure
from yolov3.training.events import EpochRecord


def plot_curves(history: Sequence[EpochRecord], path: Path) -> None:
    """Save the losses and validation AP of `history`, by epoch, as an image at `path`."""
    figure = Figure((10, 3.6))
    figure.subplots_adjust(0.06, 0.14, 0.98, 0.9)
    panels = {"Loss": EpochRecord._fields[2:6], "Validation AP (VOC12)": EpochRecord._fields[6:]}
    for axes, (title, names) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for name in names:
            points = [(record.epoch, value) for record in history if (value := getattr(record, name)) is not None]
            axes.plot(*np.reshape(points, (-1, 2)).T, ".-", markersize=3, label=name)
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.legend()
    save_figure(figure, path)
