"""Charts of an evaluation. They do not use pyplot, so they open no window and change no global state."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from yolodata.core.arrays import Ints
from yolodata.evaluation.voc_ap import PrecisionRecallCurve
from yolodata.visualization.drawing import get_class_color
from yolodata.visualization.figures import format_user_text, save_figure, style_user_text

_MAX_LEGEND_CLASSES, _MAX_CONFUSION_CLASSES = 20, 30
_MAX_POINTS = 500


def _select_points(curve: PrecisionRecallCurve) -> Ints:
    """Return at most 2 * _MAX_POINTS indices, spaced evenly in recall and in score."""
    if len(curve.score) <= _MAX_POINTS:
        return np.arange(len(curve.score))
    by_recall = np.searchsorted(curve.cumulative_tp, np.linspace(0, curve.cumulative_tp[-1], _MAX_POINTS))
    by_score = np.searchsorted(-curve.score, -np.linspace(curve.score[-1], curve.score[0], _MAX_POINTS))
    return np.union1d(by_recall, by_score.clip(max=len(curve.score) - 1))


def plot_precision_recall(curves: dict[int, PrecisionRecallCurve], classes: Sequence[str], path: Path) -> None:
    """Plot one curve per class index. The legend names the most frequent classes."""
    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    lines, texts = [], []
    for rank, (label, curve) in enumerate(sorted(curves.items(), key=lambda item: -item[1].num_gt)):
        points = _select_points(curve)
        (line,) = axes.plot(curve.recall[points], curve.precision[points], color="0.85", linewidth=0.5, zorder=1)
        if rank < _MAX_LEGEND_CLASSES:
            line.set(color=np.divide(get_class_color(label), 270), linewidth=1.5, zorder=2)
            lines.append(line)
            texts.append(f"{format_user_text(classes[label][:30])[:42]} {curve.compute_voc12_ap():.3f}")
    for text in figure.legend(lines, texts, loc="outside right upper", title="VOC12 AP50").get_texts():
        style_user_text(text)
    axes.set(title="Precision and recall at IoU 0.5", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    save_figure(figure, path)


def plot_confidence(curve: PrecisionRecallCurve, threshold: float, path: Path) -> None:
    """Plot precision, recall and F1 against the score threshold, and mark `threshold`."""
    figure = Figure((7, 4.5))
    axes, points = figure.subplots(), _select_points(curve)
    precision, recall = curve.precision[points], curve.recall[points]
    f1 = 2 * precision * recall / (precision + recall).clip(1e-12)
    for name, values in {"precision": precision, "recall": recall, "F1": f1}.items():
        axes.plot(curve.score[points], values, label=name)
    axes.axvline(threshold, color="0.5", linestyle=":", label=f"threshold {threshold:.3g}")
    axes.set(title="All classes at IoU 0.5", xlabel="confidence threshold", ylim=(0, 1.02))
    axes.legend(loc="lower center", ncols=4, fontsize=8)
    save_figure(figure, path)


def plot_confusion(matrix: Ints, classes: Sequence[str], threshold: float, path: Path) -> None:
    """Plot the result of `compute_confusion_matrix`, for the classes with the most errors."""
    error_counts = (matrix.sum(0) + matrix.sum(1) - 2 * matrix.diagonal())[:-1]
    indices = [*np.sort(np.argsort(-error_counts, kind="stable")[:_MAX_CONFUSION_CLASSES]), len(classes)]
    names = [*(format_user_text(classes[label][:24])[:30] for label in indices[:-1]), "background"]
    counts = matrix[np.ix_(indices, indices)]
    fractions = counts / matrix.sum(1)[indices, None].clip(1)
    figure = Figure((4.5 + len(indices) / 4,) * 2, layout="constrained")
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(counts), strict=True):
        color = "white" if fractions[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", size=8, color=color, in_layout=False)
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    for text in (*axes.get_xticklabels(), *axes.get_yticklabels()):
        style_user_text(text)
    subset = f", the {_MAX_CONFUSION_CLASSES} most confused classes" * (len(classes) > _MAX_CONFUSION_CLASSES)
    axes.set(title=f"At score {threshold:.2f}{subset}", xlabel="detected", ylabel="labeled")
    save_figure(figure, path)
