"""Box sizes and IoU. A box is `x1, y1, x2, y2`: 0-based continuous edges."""

import numpy as np

from yolodata.core.arrays import Floats, Ints


def get_box_sizes(xyxy: Floats) -> Floats:
    """Width and height: (..., 4) -> (..., 2)."""
    return xyxy[..., 2:] - xyxy[..., :2]


def box_iou(boxes1: Floats, boxes2: Floats) -> Floats:
    """IoU of boxes that broadcast against each other: (..., 4), (..., 4) -> (...)."""
    top_left: Floats = np.maximum(boxes1[..., :2], boxes2[..., :2])
    bottom_right: Floats = np.minimum(boxes1[..., 2:], boxes2[..., 2:])
    sides = (bottom_right - top_left).clip(0)
    intersection = sides[..., 0] * sides[..., 1]
    union = get_box_sizes(boxes1).prod(-1) + get_box_sizes(boxes2).prod(-1) - intersection
    iou: Floats = intersection / np.maximum(union, 1e-12)
    return iou


def average_boxes(xyxy: Floats, weights: Floats, groups: Ints, group_count: int) -> Floats:
    """Return each group's weighted mean (group_count, 4) of `xyxy` (n, 4). An empty group gives zeros."""
    sums = np.zeros((group_count, 4))
    np.add.at(sums, groups, xyxy * weights[:, None])
    total_weights = np.bincount(groups, weights, group_count)
    means: Floats = sums / np.where(total_weights > 0, total_weights, 1)[:, None]
    return means.astype(np.float32)


def size_iou(anchors: Floats, sizes: Floats) -> Floats:
    """IoU of sizes that share a center: (..., k, 2), (n, 2) -> (..., k, n)."""
    width, height = np.ascontiguousarray(sizes.T)
    anchor_width, anchor_height = anchors[..., :1], anchors[..., 1:]
    intersection: Floats = np.minimum(anchor_width, width)
    intersection *= np.minimum(anchor_height, height)
    union = anchor_width * anchor_height + width * height
    union -= intersection
    intersection /= union
    return intersection
