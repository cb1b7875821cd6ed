"""Detection with test-time augmentation. Averaged boxes are more precise, which separates good labels from bad."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import FileError
from yolodata.core.parallel import count_usable_cores
from yolodata.evaluation.pairs import find_group_maxima, find_pairs
from yolodata.geometry.box_ops import average_boxes
from yolodata.io.images import load_image
from yolodata.structures.boxes import Boxes
from yolodata.structures.class_names import match_class_names
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions
from yolov3.inference.detector import Detector
from yolov3.models.postprocess import get_scoring_config

_MIN_SCORE, _CANDIDATE_NMS_IOU, _FUSION_IOU = 0.005, 0.7, 0.5
_CHUNK_PIXELS, _MAX_CHUNK_IMAGES = 64 * 2**20, 64


class View(NamedTuple):
    is_mirrored: bool
    scale: float
    """Relative to the model's input size."""


VIEWS = (View(False, 1), View(True, 1), View(False, 1.2), View(True, 1.2))
"""In order of usefulness."""


def predict_with_views(
    weights: Path,
    manifest: Manifest,
    rows: Ints,
    views: Sequence[View],
    device: str | None,
    on_progress: Callable[[int], None],
    on_error: Callable[[FileError], None],
) -> tuple[Predictions, Bools]:
    """Return the fused detections in the images `rows`, and the mask (images,) of those that could be read.

    Detections of a class that `manifest` lacks are dropped. `on_progress` receives the number of images done.
    """
    limits: dict[str, Any] = {"conf": _MIN_SCORE, "nms": _CANDIDATE_NMS_IOU}
    max_detections = 2 * get_scoring_config(manifest).max_detections
    detectors = {1.0: Detector(weights, device=device, max_detections=max_detections, **limits)}
    for scale in {view.scale for view in views} - {1}:
        size = 32 * max(round(detectors[1].size * scale / 32), detectors[1].size // 32 + 1)
        detectors[scale] = Detector(weights, device=device, size=size, max_detections=max_detections, **limits)
    longer_side = max(detector.size for detector in detectors.values())

    def load_row(row: int) -> Image.Image | FileError:
        try:
            image, _ = load_image(manifest.image_file(row), longer_side)
        except FileError as error:
            return error
        image.thumbnail((longer_side, longer_side), Image.Resampling.BILINEAR)
        return image

    parts, read_mask, done_count = [], np.zeros(len(manifest), bool), 0
    with ThreadPoolExecutor(count_usable_cores()) as pool:
        for chunk in batched(rows.tolist(), max(1, min(_CHUNK_PIXELS // longer_side**2, _MAX_CHUNK_IMAGES))):
            images = {}
            for row, image in zip(chunk, pool.map(load_row, chunk), strict=True):
                if isinstance(image, FileError):
                    on_error(image)
                else:
                    images[row], read_mask[row] = image, True
            by_view = [_detect_view(detectors[view.scale], images, manifest.sizes, view) for view in views]
            parts += [fuse_views(image_views) for image_views in zip(*by_view, strict=True)]
            on_progress(done_count := done_count + len(chunk))
    predictions = Predictions.concatenate(parts)
    labels = match_class_names(detectors[1].classes, manifest.classes)[predictions.label]
    return replace(predictions, label=labels)[labels >= 0], read_mask


def _detect_view(detector: Detector, images: dict[int, Image.Image], sizes: Ints, view: View) -> list[Predictions]:
    """Return the detections in each of `images`, by row, in the unmirrored pixels of the full `sizes` (rows, 2)."""
    sources = (ImageOps.mirror(image) if view.is_mirrored else image for image in images.values())
    predictions = []
    for row, result in zip(images, detector.stream(sources), strict=True):
        xyxy = result.found.xyxy / np.tile((result.width, result.height), 2)
        if view.is_mirrored:
            xyxy[:, [0, 2]] = 1 - xyxy[:, [2, 0]]
        xyxy = (xyxy * np.tile(sizes[row], 2)).astype(np.float32)
        predictions.append(replace(result.found, xyxy=xyxy).in_image(row))
    return predictions


def fuse_views(views: Sequence[Predictions]) -> Predictions:
    """Merge the detections of one image under several views.

    Each box that survives NMS becomes the score-weighted mean of those that it suppressed. Its score is the mean over
    views of the best score among them, so a detection that only one view makes is discounted.
    """
    from torchvision.ops import batched_nms

    candidates = Predictions.concatenate(views)
    view_index = np.repeat(np.arange(len(views)), [len(view.score) for view in views])
    columns = (candidates.xyxy.astype(float), candidates.score.astype(float), candidates.label)
    survivors = candidates[batched_nms(*map(torch.from_numpy, columns), _FUSION_IOU).numpy()]
    pairs = find_pairs(candidates, Boxes(survivors.image, survivors.xyxy, survivors.label))
    pairs = pairs.select(pairs.same_class & (pairs.overlap >= _FUSION_IOU))
    _, cluster = find_group_maxima(pairs.detection, survivors.score[pairs.box], pairs.box, len(view_index))
    members, view_index, cluster = candidates[cluster >= 0], view_index[cluster >= 0], cluster[cluster >= 0]

    view_scores = np.zeros((len(survivors.score), len(views)))
    np.maximum.at(view_scores, (cluster, view_index), members.score)
    xyxy, scores = average_boxes(members.xyxy, members.score, cluster, len(survivors.score)), view_scores.mean(1)
    return replace(survivors, xyxy=xyxy, score=scores)[scores > 0]
