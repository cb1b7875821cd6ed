"""The sparse table of overlapping detections and boxes, from which every matching is computed."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints, expand_ranges, get_row_offsets
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.predictions import Predictions

MIN_PAIR_OVERLAP = 0.05
_CHUNK_PAIRS = 500_000


class Pairs(NamedTuple):
    """Pairs of one detection and one box in the same image, sorted by detection and then by box."""

    detection: Ints
    box: Ints
    overlap: Floats
    """IoU, or for a crowd box the fraction of the detection's area inside it, as in pycocotools."""
    same_class: Bools
    """True also for an ignore region, which applies to every class."""

    def select(self, rows: Bools | Ints) -> Self:
        return type(self)(self.detection[rows], self.box[rows], self.overlap[rows], self.same_class[rows])


def find_pairs(predictions: Predictions, boxes: Boxes) -> Pairs:
    """Return the pairs whose overlap is at least MIN_PAIR_OVERLAP. `boxes` must be sorted by image."""
    num_images = int(max(predictions.image.max(initial=0), boxes.image.max(initial=0))) + 1
    box_offsets = get_row_offsets(boxes.image, num_images)
    first_boxes, pair_counts = box_offsets[predictions.image], np.diff(box_offsets)[predictions.image]
    pair_offsets = np.cumsum(pair_counts) - pair_counts
    chunk_edges = [0, *(np.flatnonzero(np.diff(pair_offsets // _CHUNK_PAIRS)) + 1), len(pair_counts)]
    detection_edges, box_edges = (np.ascontiguousarray(item.xyxy.T, np.float64) for item in (predictions, boxes))
    detection_areas, box_areas = ((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (detection_edges, box_edges))

    chunks = []
    for start, stop in pairwise(chunk_edges):
        box, chunk_indices = expand_ranges(first_boxes[start:stop], pair_counts[start:stop])
        detection = chunk_indices.astype(np.int64) + start
        intersection = np.ones(len(detection))
        for axis in (0, 1):  # Most pairs are disjoint along x, so y is computed for few.
            lower = np.maximum(detection_edges[axis][detection], box_edges[axis][box])
            side = np.minimum(detection_edges[axis + 2][detection], box_edges[axis + 2][box]) - lower
            indices = np.flatnonzero(side > 0)
            detection, box, intersection = detection[indices], box[indices], intersection[indices] * side[indices]
        area = detection_areas[detection]
        overlap = intersection / np.where(boxes.crowd[box], area, area + box_areas[box] - intersection)
        same_class = (predictions.label[detection] == boxes.label[box]) | (boxes.label[box] == ANY_CLASS)
        chunks.append(Pairs(detection, box, overlap, same_class).select(overlap >= MIN_PAIR_OVERLAP))
    return Pairs(*map(np.concatenate, zip(*chunks, strict=True)))


def find_group_maxima(groups: Ints, values: Floats, items: Ints, num_groups: int) -> tuple[Floats, Ints]:
    """Return each group's highest positive value and the lowest item that has it: (num_groups,) each.

    `groups`, `values` and `items` are (n,). A group with no positive value gets 0 and -1.
    """
    maxima = np.zeros(num_groups)
    np.maximum.at(maxima, groups, values.astype(np.float64, copy=False))
    is_maximum = (values == maxima[groups]) & (values > 0)
    best_items = np.full(num_groups, np.iinfo(np.int64).max)
    np.minimum.at(best_items, groups[is_maximum], items[is_maximum])
    return maxima, np.where(maxima > 0, best_items, -1)


def find_nearest_boxes(pairs: Pairs, keep_mask: Bools, num_detections: int) -> tuple[Floats, Ints]:
    """Return each detection's highest overlap among the pairs in `keep_mask`, and that box's index or -1."""
    return find_group_maxima(pairs.detection[keep_mask], pairs.overlap[keep_mask], pairs.box[keep_mask], num_detections)


def get_counted_mask(boxes: Boxes) -> Bools:
    """Return the mask (n,) of the boxes that count toward recall: neither difficult nor crowd."""
    return ~(boxes.difficult | boxes.crowd)
