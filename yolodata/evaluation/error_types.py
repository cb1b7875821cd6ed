"""The six error types of TIDE (Bolya et al., 2020), and the COCO AP50 that correcting each would gain."""

from dataclasses import dataclass

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints, get_row_offsets
from yolodata.evaluation.coco_ap import IOU_THRESHOLDS, CocoEvaluator, compute_coco_ap
from yolodata.evaluation.pairs import find_group_maxima, find_nearest_boxes

ERROR_TYPES = ("classification", "localization", "both", "duplicate", "background", "missed")
_CLASSIFICATION, _LOCALIZATION, _BOTH, _DUPLICATE, _BACKGROUND, _MISSED = range(len(ERROR_TYPES))
_NO_ERROR = -1
_FOREGROUND_IOU, _BACKGROUND_IOU = 0.5, 0.1


@dataclass(frozen=True)
class ErrorSummary:
    count: int
    """Among all detections, whatever their score."""
    ap_gain: float
    """The increase in mean COCO AP50 if every error of this type, and no other, were corrected."""
    count_at_threshold: int


class ErrorAnalysis:
    """Classifies the false positives and misses of COCO's matching at IoU 0.5. Ignored detections are not errors."""

    def __init__(self, evaluator: CocoEvaluator) -> None:
        self._evaluator = evaluator
        matches = evaluator.match(thresholds=IOU_THRESHOLDS[:1])
        self._counted_mask, self._is_scored = matches.counted_mask, ~matches.is_ignored[0]
        self._is_true_positive = self._is_scored & (matches.matched_box[0] >= 0)
        self.error_type, self._target_box = self._classify_detections()
        """(detections,) indices into ERROR_TYPES, or -1."""
        self._target_box[self._is_true_positive] = matches.matched_box[0, self._is_true_positive]

    def _classify_detections(self) -> tuple[Ints, Ints]:
        """Return each detection's error type, and the box that it would match if corrected, or -1."""
        pairs, num_detections = self._evaluator.pairs, len(self._is_scored)
        is_counted = self._counted_mask[pairs.box]
        same_iou, same_box = find_nearest_boxes(pairs, is_counted & pairs.same_class, num_detections)
        other_iou, other_box = find_nearest_boxes(pairs, is_counted & ~pairs.same_class, num_detections)
        conditions = {
            _NO_ERROR: ~self._is_scored | self._is_true_positive,
            _LOCALIZATION: (same_iou >= _BACKGROUND_IOU) & (same_iou <= _FOREGROUND_IOU),
            _CLASSIFICATION: other_iou >= _FOREGROUND_IOU,
            _DUPLICATE: same_iou >= _FOREGROUND_IOU,
            _BACKGROUND: np.maximum(same_iou, other_iou) <= _BACKGROUND_IOU,
        }
        error_type = np.select(list(conditions.values()), list(conditions), _BOTH)
        target_box = np.select([error_type == _LOCALIZATION, error_type == _CLASSIFICATION], [same_box, other_box], -1)
        return error_type, target_box

    def summarize(self, threshold: float) -> dict[str, ErrorSummary]:
        """Return a summary for each of ERROR_TYPES. `threshold` is the lowest score in `count_at_threshold`."""
        evaluator, error_type, target_box = self._evaluator, self.error_type, self._target_box
        labels, box_labels = evaluator.predictions.label, evaluator.ground_truth.label
        is_corrected = self._select_correctable_detections()
        is_confident = evaluator.predictions.score >= threshold
        is_missed, is_missed_at_threshold = self._counted_mask.copy(), self._counted_mask.copy()
        is_missed[target_box[target_box >= 0]] = False
        is_missed_at_threshold[target_box[(target_box >= 0) & is_confident]] = False

        num_gt = np.bincount(box_labels[self._counted_mask], minlength=evaluator.num_classes)
        baseline = self._compute_mean_ap(self._is_scored, self._is_true_positive, labels, num_gt, num_gt > 0)
        summaries = {}
        for type_index, name in enumerate(ERROR_TYPES[:_MISSED]):
            has_type = error_type == type_index
            is_fixed = has_type & is_corrected
            fixed_labels = np.where(is_fixed, box_labels[target_box], labels)
            keep_mask = self._is_scored & (is_fixed | ~has_type)
            ap = self._compute_mean_ap(keep_mask, self._is_true_positive | is_fixed, fixed_labels, num_gt, num_gt > 0)
            summaries[name] = _build_summary(has_type, ap - baseline, has_type & is_confident)
        remaining_gt = num_gt - np.bincount(box_labels[is_missed], minlength=len(num_gt))
        has_detections = np.bincount(labels[self._is_scored], minlength=len(num_gt)) > 0
        class_mask = (remaining_gt > 0) | ((num_gt > 0) & has_detections)
        ap = self._compute_mean_ap(self._is_scored, self._is_true_positive, labels, remaining_gt, class_mask)
        return summaries | {"missed": _build_summary(is_missed, ap - baseline, is_missed_at_threshold)}

    def _select_correctable_detections(self) -> Bools:
        """Mark, for each unmatched box, the highest-scoring detection that would match it if corrected."""
        order = self._evaluator.score_order
        candidates = order[self._target_box[order] >= 0]
        # A true positive outranks every error on its box, so that no error becomes a second match.
        priority: Floats = np.arange(len(candidates), 0, -1.0) + len(candidates) * self._is_true_positive[candidates]
        _, best = find_group_maxima(self._target_box[candidates], priority, candidates, len(self._counted_mask))
        mask: Bools = np.bincount(best[best >= 0], minlength=len(order)) > 0
        return mask

    def _compute_mean_ap(
        self, keep_mask: Bools, is_true_positive: Bools, labels: Ints, num_gt: Ints, class_mask: Bools
    ) -> float:
        order = self._evaluator.score_order
        order = order[keep_mask[order]]
        order = order[np.argsort(labels[order].astype(np.min_scalar_type(len(num_gt))), kind="stable")]
        class_hits = np.split(is_true_positive[order], get_row_offsets(labels[order], len(num_gt))[1:-1])
        class_ap = [compute_coco_ap(class_hits[label], int(num_gt[label])) for label in np.flatnonzero(class_mask)]
        return float(np.mean(class_ap or 0))


def _build_summary(mask: Bools, ap_gain: float, mask_at_threshold: Bools) -> ErrorSummary:
    return ErrorSummary(int(mask.sum()), max(ap_gain, 0.0), int(mask_at_threshold.sum()))
