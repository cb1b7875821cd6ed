"""Draws the images with the most false positives and misses."""

from pathlib import Path

import numpy as np

from yolodata.core.errors import FileError
from yolodata.evaluation.matching import FALSE_POSITIVE, MISSED, TRUE_POSITIVE
from yolodata.evaluation.metrics import Metrics
from yolodata.io.images import load_image, save_image
from yolodata.io.paths import StemAllocator
from yolodata.visualization.drawing import Color, LineStyle, draw_boxes, get_class_color

_MAX_IMAGES, _IMAGE_SIDE = 12, 1280
_TRUE_COLOR, _FALSE_COLOR, _MISSED_COLOR = (60, 200, 90), (230, 60, 50), (255, 200, 0)


def save_worst_images(metrics: Metrics, directory: Path) -> list[FileError]:
    """Draw true positives in green, false positives in red and misses in yellow. Return the unreadable images."""
    manifest, stems, errors = metrics.manifest, StemAllocator(), []
    error_counts = metrics.count_image_errors() * manifest.has_image
    rows = np.argsort(-error_counts, kind="stable")[: min(_MAX_IMAGES, np.count_nonzero(error_counts))]
    for rank, row in enumerate(rows.tolist(), 1):
        try:
            _save_image(metrics, row, directory / f"{stems.allocate(f'{rank:02}-{manifest.image_file(row).stem}')}.jpg")
        except FileError as error:
            errors.append(error)
    return errors


def _save_image(metrics: Metrics, row: int, path: Path) -> None:
    manifest, outcomes = metrics.manifest, metrics.outcomes
    image, (full_width, _) = load_image(manifest.image_file(row), _IMAGE_SIDE)
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    in_image, box_in_image = metrics.predictions.image == row, manifest.boxes.image == row
    false_positives = metrics.predictions[in_image & (outcomes.detection == FALSE_POSITIVE)]
    misses = manifest.boxes.where(box_in_image & (outcomes.box == MISSED))
    true_xyxy = metrics.predictions.xyxy[in_image & (outcomes.detection == TRUE_POSITIVE)]
    crowd_xyxy = manifest.boxes.xyxy[box_in_image & manifest.boxes.crowd]
    layers: list[tuple[list[str], Color, LineStyle]] = [
        ([f"false {manifest.classes[label]}" for label in false_positives.label], _FALSE_COLOR, "solid"),
        ([f"missed {manifest.classes[label]}" for label in misses.label], _MISSED_COLOR, "solid"),
        ([""] * len(true_xyxy), _TRUE_COLOR, "solid"),
        ([""] * len(crowd_xyxy), get_class_color(-1), "hatched"),
    ]
    xyxy = np.concatenate([false_positives.xyxy, misses.xyxy, true_xyxy, crowd_xyxy]) * (image.width / full_width)
    entries = [(text, color, style) for texts, color, style in layers for text in texts]
    texts, colors, styles = zip(*entries, strict=True)
    draw_boxes(image, xyxy, texts, colors, styles=styles, avoid_boxes=True)
    save_image(image, path)
