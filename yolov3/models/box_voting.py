"""Box voting: each detection takes the weighted mean of the predictions that agree with it."""

from dataclasses import replace

import numpy as np

from yolodata.core.arrays import Floats, expand_ranges
from yolodata.geometry.box_ops import average_boxes, box_iou, get_box_sizes
from yolodata.structures.predictions import Predictions

MIN_VOTING_IOU = 0.45
MIN_VOTER_SCORE_RATIO = 0.5
"""A voter's lowest score, relative to its detection's. It makes a box independent of the score threshold."""


def apply_box_voting(detections: Predictions, candidates: Predictions, nms_iou: float) -> Predictions:
    """Return `detections` with each box replaced by the mean of its voters, weighted by their squared scores.

    A voter is one of `candidates` with the detection's image and class, an IoU above both `nms_iou` and MIN_VOTING_IOU,
    and at least MIN_VOTER_SCORE_RATIO of its score. `candidates` must include `detections`.
    """
    min_iou = max(nms_iou, MIN_VOTING_IOU)
    if min_iou >= 1 or len(detections.score) == 0:
        return detections
    # Above that IoU, centers differ by less than `radius` along x. A sorted key finds such pairs in linear memory.
    radius = get_box_sizes(detections.xyxy)[:, 0] * (1 / min_iou - 1) / 2
    class_count, group_spacing = int(candidates.label.max()) + 1, 4 * float(candidates.xyxy.max())

    def compute_keys(predictions: Predictions) -> Floats:
        groups = predictions.image.astype(np.float64) * class_count + predictions.label
        keys: Floats = groups * group_spacing + predictions.xyxy[:, ::2].mean(1)
        return keys

    detection_keys, candidate_keys = compute_keys(detections), compute_keys(candidates)
    order = candidate_keys.argsort()
    starts, stops = candidate_keys[order].searchsorted([detection_keys - radius, detection_keys + radius])
    sorted_indices, detection_indices = expand_ranges(starts, stops - starts)
    candidate_indices = order[sorted_indices]
    xyxy, scores = candidates.xyxy[candidate_indices], candidates.score[candidate_indices]
    is_voter = scores >= MIN_VOTER_SCORE_RATIO * detections.score[detection_indices]
    is_voter &= box_iou(xyxy, detections.xyxy[detection_indices]) > min_iou
    weights = scores[is_voter].astype(np.float64) ** 2 + np.finfo(np.float32).tiny
    return replace(detections, xyxy=average_boxes(xyxy[is_voter], weights, detection_indices[is_voter], len(starts)))
