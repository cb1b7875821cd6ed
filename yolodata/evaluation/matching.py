"""Pascal VOC matching of detections to ground truth, and the outcome of each detection and box."""

from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools, Ints, get_row_offsets
from yolodata.evaluation.pairs import Pairs, find_nearest_boxes, find_pairs, get_counted_mask
from yolodata.evaluation.voc_ap import PrecisionRecallCurve
from yolodata.structures.boxes import Boxes
from yolodata.structures.predictions import Predictions

IGNORED, TRUE_POSITIVE, FALSE_POSITIVE, MISSED, BELOW_THRESHOLD = range(5)
OUTCOME_NAMES = ("ignored", "true-positive", "false-positive", "missed", "below-threshold")


class Outcomes(NamedTuple):
    """Indices into OUTCOME_NAMES, in the order of the input."""

    detection: Ints
    """(detections,) TRUE_POSITIVE, FALSE_POSITIVE, IGNORED or BELOW_THRESHOLD."""
    box: Ints
    """(boxes,) TRUE_POSITIVE, MISSED, or IGNORED for a difficult or crowd box."""
    matched_box: Ints
    """(detections,) a true positive's index into the boxes, otherwise -1."""


class DetectionMatcher:
    """Assigns each detection the box of highest IoU: of its class, unless `any_class`.

    As in pycocotools, a crowd box absorbs any number of otherwise unmatched detections that lie inside it.
    The attributes and masks over detections are in order of descending score, as `predictions` is.
    """

    def __init__(
        self, predictions: Predictions, ground_truth: Boxes, *, any_class: bool = False, pairs: Pairs | None = None
    ) -> None:
        """`pairs` is the result of `find_pairs` for the same arguments, if the caller has it."""
        pairs = find_pairs(predictions, ground_truth) if pairs is None else pairs
        is_eligible, is_crowd = pairs.same_class | any_class, ground_truth.crowd[pairs.box]
        iou, nearest = find_nearest_boxes(pairs, is_eligible & ~is_crowd, len(predictions.score))
        crowd_overlap, _ = find_nearest_boxes(pairs, pairs.same_class & is_crowd, len(predictions.score))
        self.order = np.argsort(-predictions.score, kind="stable")
        self.predictions, self.ground_truth = predictions[self.order], ground_truth
        self.nearest, self.iou, self.crowd_overlap = nearest[self.order], iou[self.order], crowd_overlap[self.order]

    def get_true_positives(self, min_iou: float = 0.5) -> tuple[Bools, Bools]:
        """Return the masks (detections,) of the true positives, and of those ignored on a difficult or crowd box."""
        candidates = np.flatnonzero(self.iou >= min_iou)
        is_first, is_ignored = np.zeros(len(self.iou), bool), np.zeros(len(self.iou), bool)
        is_first[candidates[np.unique(self.nearest[candidates], return_index=True)[1]]] = True
        is_ignored[candidates] = self.ground_truth.difficult[self.nearest[candidates]]
        is_ignored |= ~is_first & (self.crowd_overlap >= min_iou)
        return is_first & ~is_ignored, is_ignored

    def get_class_rows(self, keep_mask: Bools) -> dict[int, tuple[Ints, int]]:
        """Return, for each class with a counted box, its detections in `keep_mask` and its number of counted boxes."""
        rows = np.flatnonzero(keep_mask)
        rows = rows[np.argsort(self.predictions.label[rows], kind="stable")]
        num_gt = np.bincount(self.ground_truth.label[get_counted_mask(self.ground_truth)])
        offsets = get_row_offsets(self.predictions.label[rows], len(num_gt))
        labels = np.flatnonzero(num_gt).tolist()
        return {label: (rows[offsets[label] : offsets[label + 1]], int(num_gt[label])) for label in labels}

    def compute_curves(self, min_iou: float = 0.5) -> dict[int, PrecisionRecallCurve]:
        """Return the curve of each class that has a counted box."""
        is_true_positive, is_ignored = self.get_true_positives(min_iou)
        return {
            label: PrecisionRecallCurve(self.predictions.score[rows], np.cumsum(is_true_positive[rows]), num_gt)
            for label, (rows, num_gt) in self.get_class_rows(~is_ignored).items()
        }

    def compute_pooled_curve(self, min_iou: float = 0.5) -> PrecisionRecallCurve:
        """Return one curve over the detections of all classes."""
        is_true_positive, is_ignored = self.get_true_positives(min_iou)
        num_gt = int(get_counted_mask(self.ground_truth).sum())
        scores = self.predictions.score[~is_ignored]
        return PrecisionRecallCurve(scores, np.cumsum(is_true_positive[~is_ignored]), num_gt)

    def mean_ap(self, min_iou: float = 0.5) -> float:
        """Return VOC12 AP, averaged over the classes that have a counted box."""
        return float(np.mean([curve.compute_voc12_ap() for curve in self.compute_curves(min_iou).values()] or 0))

    def get_outcomes(self, min_score: float = -np.inf, min_iou: float = 0.5) -> Outcomes:
        """Return the outcomes when only detections with a score of at least `min_score` are kept."""
        is_true_positive, is_ignored = self.get_true_positives(min_iou)
        conditions = [self.predictions.score < min_score, is_ignored, is_true_positive]
        detection = np.select(conditions, [BELOW_THRESHOLD, IGNORED, TRUE_POSITIVE], FALSE_POSITIVE).astype(np.int8)
        matched_box = np.where(detection == TRUE_POSITIVE, self.nearest, -1)
        box = np.where(get_counted_mask(self.ground_truth), MISSED, IGNORED).astype(np.int8)
        box[matched_box[matched_box >= 0]] = TRUE_POSITIVE
        input_order = np.argsort(self.order)
        return Outcomes(detection[input_order], box, matched_box[input_order])


def compute_outcomes(
    predictions: Predictions, ground_truth: Boxes, min_score: float = -np.inf, min_iou: float = 0.5
) -> Outcomes:
    """Classify every detection and box. Detections with a score below `min_score` match nothing."""
    return DetectionMatcher(predictions, ground_truth).get_outcomes(min_score, min_iou)


def compute_confusion_matrix(predictions: Predictions, ground_truth: Boxes, num_classes: int) -> Ints:
    """Return counts at IoU 0.5: (num_classes + 1,) * 2, labeled class by row. The last index is background."""
    outcomes = DetectionMatcher(predictions, ground_truth, any_class=True).get_outcomes()
    labeled_class = np.r_[ground_truth.label, num_classes][outcomes.matched_box]
    is_counted = outcomes.detection != IGNORED
    matrix = np.zeros((num_classes + 1, num_classes + 1), np.int64)
    np.add.at(matrix, (labeled_class[is_counted], predictions.label[is_counted]), 1)
    matrix[:, num_classes] = np.bincount(ground_truth.label[outcomes.box == MISSED], minlength=num_classes + 1)
    return matrix
