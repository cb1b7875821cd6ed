"""Score thresholding and non-maximum suppression (NMS) of decoded predictions."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolodata.core.arrays import Floats, get_row_offsets
from yolodata.geometry.letterbox import MAX_INPUT_SIZE, Letterbox
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions
from yolov3.models.box_voting import MIN_VOTER_SCORE_RATIO, apply_box_voting

DEFAULT_SCORE_THRESHOLD = 0.25
NMS_IOU = 0.45
_MIN_BOX_SIDE = 0.1
_CANDIDATES_PER_DETECTION = 10
_CPU_NMS_CHUNK_SIZE, _CUDA_NMS_CHUNK_SIZE = 128, 8192
_SCORE_COLUMN, _LABEL_COLUMN, _IMAGE_COLUMN = 4, 5, 6


class PostprocessConfig(NamedTuple):
    """Which predictions count as detections."""

    score_threshold: float
    nms_iou: float = NMS_IOU
    max_detections: int = 1000

    @property
    def max_candidates(self) -> int:
        """The number of predictions per image that enter NMS."""
        return _CANDIDATES_PER_DETECTION * self.max_detections


def get_scoring_config(manifest: Manifest) -> PostprocessConfig:
    """Return the settings for AP: a low threshold, and twice the largest box count of an image in `manifest`."""
    return PostprocessConfig(0.001, NMS_IOU, max(100, 2 * int(np.diff(manifest.box_offsets).max(initial=0))))


def postprocess_detections(
    boxes: Tensor,
    scores: Tensor,
    letterboxes: Letterbox,
    postprocess_config: PostprocessConfig,
    box_voting: bool = False,
) -> list[Predictions]:
    """Apply the score threshold and per-class NMS, on the device of `boxes`.

    Args:
        boxes: (batch, anchors, 4) xyxy in input pixels.
        scores: (batch, anchors, classes).
        letterboxes: The transform from each original image to the input.
        postprocess_config: The thresholds and the detection limit.
        box_voting: Refine the surviving boxes with `apply_box_voting`.

    Returns:
        Each image's detections by descending score, as xyxy in the pixels of the original image.
    """
    num_images, (score_threshold, nms_iou, max_detections) = len(boxes), postprocess_config
    boxes, scores = select_top_anchors(boxes, scores, letterboxes, postprocess_config.max_candidates)
    min_score = score_threshold * (MIN_VOTER_SCORE_RATIO if box_voting else 1)
    candidates = _select_candidates(boxes, scores, min_score, postprocess_config.max_candidates)
    confident = candidates[candidates[:, _SCORE_COLUMN] >= score_threshold] if box_voting else candidates
    predictions = _to_predictions(_apply_nms(confident, nms_iou, scores.shape[2]))
    ranks = np.arange(len(predictions.image)) - get_row_offsets(predictions.image, num_images)[predictions.image]
    predictions = predictions[ranks < max_detections]
    if box_voting:
        predictions = apply_box_voting(predictions, _to_predictions(candidates.cpu().numpy()), nms_iou)
    xyxy = letterboxes.inverse_transform_boxes(predictions.xyxy, predictions.image)
    offsets = get_row_offsets(predictions.image, num_images).tolist()
    predictions = Predictions(np.zeros_like(predictions.image), xyxy, predictions.score, predictions.label)
    return [predictions[np.arange(start, stop)] for start, stop in pairwise(offsets)]


def select_top_anchors(boxes: Tensor, scores: Tensor, letterboxes: Letterbox, max_count: int) -> tuple[Tensor, Tensor]:
    """Clip `boxes` to their images, and keep the `max_count` anchors of each image with the highest class score.

    Shapes and units are those of `postprocess_detections`. A box that lies in the padding gets the score -1.
    """
    top_left, bottom_right = letterboxes.pad, letterboxes.pad + letterboxes.size
    limits = np.hstack([top_left, top_left, bottom_right, bottom_right], dtype=np.float32)[:, None]
    boxes = boxes.clamp(*torch.from_numpy(limits).to(boxes.device).split(4, dim=2))
    is_inside = (boxes[..., 2:] - boxes[..., :2] > _MIN_BOX_SIDE).all(2)
    if scores.shape[1] > max_count:
        anchors = scores.amax(2).where(is_inside, -1).topk(max_count, sorted=False).indices
        indices = torch.arange(len(boxes), device=boxes.device)[:, None], anchors
        boxes, scores, is_inside = boxes[indices], scores[indices], is_inside[indices]
    return boxes, scores.where(is_inside[..., None], -1)


def _select_candidates(boxes: Tensor, scores: Tensor, min_score: float, max_count: int) -> Tensor:
    """Return (candidates, 7) rows of x1, y1, x2, y2, score, class index and image index, ordered by image."""
    keep_mask = scores >= min_score
    # An undertrained model scores every class of every anchor above a low threshold.
    if int(keep_mask.count_nonzero()) > max_count and int(keep_mask.count_nonzero((1, 2)).max()) > max_count:
        min_scores = scores.flatten(1).topk(max_count, sorted=False).values.amin(1).clamp(min=min_score)
        keep_mask = scores >= min_scores[:, None, None]
    images, anchors, labels = keep_mask.nonzero(as_tuple=True)
    columns = [boxes[images, anchors], scores[images, anchors, labels, None], labels[:, None], images[:, None]]
    return torch.cat(columns, dim=1)


def _to_predictions(rows: Floats) -> Predictions:
    labels, image_indices = rows[:, _LABEL_COLUMN].astype(np.int32), rows[:, _IMAGE_COLUMN].astype(np.int32)
    return Predictions(image_indices, rows[:, :4], rows[:, _SCORE_COLUMN], labels)


def _apply_nms(candidates: Tensor, nms_iou: float, num_classes: int) -> Floats:
    """Return the surviving rows of `candidates`, by image and then by descending score.

    A group is one class in one image. The cost of a call is quadratic, so each takes a chunk of whole groups.
    """
    from torchvision.ops import nms

    candidates = candidates if candidates.is_cuda else candidates.cpu()  # MPS has no float64.
    groups = candidates[:, _IMAGE_COLUMN].double() * num_classes + candidates[:, _LABEL_COLUMN]
    groups, order = groups.sort(stable=True)
    candidates = candidates[order]
    boxes = candidates[:, :4] + groups[:, None] * MAX_INPUT_SIZE  # Boxes of different groups are then disjoint.
    scores = candidates[:, _SCORE_COLUMN].double()
    chunk_size = _CUDA_NMS_CHUNK_SIZE if candidates.is_cuda else _CPU_NMS_CHUNK_SIZE
    chunk_starts = torch.searchsorted(groups, groups[chunk_size::chunk_size].contiguous()).tolist()
    kept_indices = [
        start + nms(boxes[start:stop], scores[start:stop], nms_iou)
        for start, stop in pairwise([0, *chunk_starts, len(boxes)])
    ]
    rows: Floats = candidates[torch.cat(kept_indices)].cpu().numpy()
    return rows[np.lexsort((-rows[:, _SCORE_COLUMN], rows[:, _IMAGE_COLUMN]))]
