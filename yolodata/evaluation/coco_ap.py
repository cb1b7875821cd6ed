"""COCO's greedy matching and 101-point average precision, vectorized over images, classes and IoU thresholds."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints, get_row_offsets
from yolodata.evaluation.pairs import Pairs, find_pairs, get_counted_mask
from yolodata.evaluation.voc_ap import PrecisionRecallCurve
from yolodata.geometry.box_ops import get_box_sizes
from yolodata.structures.boxes import Boxes
from yolodata.structures.predictions import Predictions

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
AREA_RANGES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
"""Inclusive bounds on a box's area, in square pixels."""
_RECALL_POINTS = np.linspace(0, 1, 101)
_MAX_DETECTIONS = 100


class CocoMatches(NamedTuple):
    """The result for one area range. Detections are in the order of the input."""

    matched_box: Ints
    """(thresholds, detections) the index of the matched box, or -1."""
    is_ignored: Bools
    """(thresholds, detections)"""
    counted_mask: Bools
    """(boxes,) the boxes that count toward recall."""


class CocoEvaluator:
    """Scores `predictions` as pycocotools does. Difficult boxes are ignored, and a box's area is width times height."""

    def __init__(self, predictions: Predictions, ground_truth: Boxes, pairs: Pairs | None = None) -> None:
        """`pairs` is the result of `find_pairs` for the same arguments, if the caller has it."""
        self.predictions, self.ground_truth = predictions, ground_truth
        self.pairs = find_pairs(predictions, ground_truth) if pairs is None else pairs
        self.num_classes = int(max(predictions.label.max(initial=0), ground_truth.label.max(initial=0))) + 1
        self.score_order = np.argsort(-predictions.score, kind="stable")
        self._class_order = self.score_order[np.argsort(predictions.label[self.score_order], kind="stable")]

        objects = ground_truth.where(~ground_truth.crowd)
        max_objects = int(_rank_within_groups(self._get_group_keys(objects)).max(initial=0)) + 1
        self.max_detections = _MAX_DETECTIONS if max_objects <= _MAX_DETECTIONS else 2 * max_objects
        """Per image and class. It is above COCO's 100 only where that would cap recall."""
        self.keep_mask = np.zeros(len(predictions.score), bool)
        ranks = _rank_within_groups(self._get_group_keys(predictions)[self.score_order])
        self.keep_mask[self.score_order] = ranks < self.max_detections
        self._rounds = self._schedule_rounds()

    def _get_group_keys(self, boxes: Boxes | Predictions) -> Ints:
        keys: Ints = boxes.image.astype(np.int64) * self.num_classes + boxes.label
        return keys

    def _schedule_rounds(self) -> list[Pairs]:
        """Split the candidate pairs so that round k has the k-th best candidate detection of each image and class.

        The detections of one round cannot compete for a box, so the greedy loop processes them together.
        """
        pairs = self.pairs
        pairs = pairs.select(pairs.same_class & (pairs.overlap >= IOU_THRESHOLDS[0]) & self.keep_mask[pairs.detection])
        is_candidate = np.bincount(pairs.detection, minlength=len(self.keep_mask)) > 0
        candidates = self.score_order[is_candidate[self.score_order]]
        detection_round = np.zeros(len(is_candidate), np.int64)
        detection_round[candidates] = _rank_within_groups(self._get_group_keys(self.predictions)[candidates])
        pair_round = detection_round[pairs.detection]
        order = np.lexsort((pairs.box, pairs.overlap, pairs.detection, pair_round))
        offsets = get_row_offsets(pair_round[order], int(pair_round.max(initial=-1)) + 1)
        return [pairs.select(order[start:stop]) for start, stop in pairwise(offsets)]

    def get_counted_mask(self, area_range: str) -> Bools:
        """Return the mask (boxes,) of the boxes that count toward recall in `area_range`."""
        return get_counted_mask(self.ground_truth) & _is_in_area_range(self.ground_truth.xyxy, area_range)

    def match(self, area_range: str = "all", thresholds: Floats = IOU_THRESHOLDS) -> CocoMatches:
        """Match at each of `thresholds` (t,), ignoring the boxes outside `area_range`, a key of AREA_RANGES."""
        boxes = self.ground_truth
        counted_mask = self.get_counted_mask(area_range)
        matched_box = np.full((len(thresholds), len(self.keep_mask)), -1, np.int32)
        is_available = np.ones((len(thresholds), len(boxes)), bool)
        for detection, box, overlap, _ in self._rounds:
            # A detection prefers any counted box to an ignored one, then the later pair, which has the higher overlap.
            priority = np.arange(len(box)) + len(box) * counted_mask[box]
            is_eligible = is_available[:, box] & (overlap >= thresholds[:, None])
            first_pairs = np.flatnonzero(np.diff(detection, prepend=-1))
            best_priority = np.maximum.reduceat(np.where(is_eligible, priority, -1), first_pairs, axis=1)
            threshold_index, column = np.nonzero(best_priority >= 0)
            chosen = best_priority[threshold_index, column] % len(box)
            matched_box[threshold_index, detection[chosen]] = box[chosen]
            is_available[threshold_index, box[chosen]] = boxes.crowd[box[chosen]]
        is_out_of_range = ~_is_in_area_range(self.predictions.xyxy, area_range)
        is_ignored = np.where(matched_box >= 0, ~np.pad(counted_mask, (0, 1))[matched_box], is_out_of_range)
        return CocoMatches(matched_box, np.logical_or(is_ignored, ~self.keep_mask), counted_mask)

    def compute_ap(self, area_range: str = "all") -> dict[int, Floats]:
        """Return the AP (10,) at each of IOU_THRESHOLDS, for each class with a counted box in `area_range`."""
        matches, order = self.match(area_range), self._class_order
        num_gt = np.bincount(self.ground_truth.label[matches.counted_mask], minlength=self.num_classes)
        offsets = get_row_offsets(self.predictions.label[order], self.num_classes)
        is_matched, is_scored = (matches.matched_box >= 0)[:, order], ~matches.is_ignored[:, order]
        class_ap: dict[int, Floats] = {}
        for label in np.flatnonzero(num_gt).tolist():
            rows = slice(offsets[label], offsets[label + 1])
            masks = zip(is_matched[:, rows], is_scored[:, rows], strict=True)
            class_ap[label] = np.array(
                [compute_coco_ap(matched[scored], int(num_gt[label])) for matched, scored in masks]
            )
        return class_ap


def compute_coco_ap(is_true_positive: Bools, num_gt: int) -> float:
    """Return the precision envelope's mean at 101 recalls. `is_true_positive` (n,) is by descending score."""
    curve = PrecisionRecallCurve(np.empty(len(is_true_positive)), np.cumsum(is_true_positive), num_gt)
    return float(np.pad(curve.envelope, (0, 1))[np.searchsorted(curve.recall, _RECALL_POINTS)].mean())


def _is_in_area_range(xyxy: Floats, area_range: str) -> Bools:
    lower, upper = AREA_RANGES[area_range]
    area = get_box_sizes(xyxy.astype(np.float64)).prod(1)
    mask: Bools = (area >= lower) & (area <= upper)
    return mask


def _rank_within_groups(keys: Ints) -> Ints:
    """Return, for each element of `keys` (n,), the number of earlier elements with the same key."""
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(sorted_keys, sorted_keys)
    return ranks
