"""Pascal VOC average precision and operating points, from a precision-recall curve."""

from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints


class OperatingPoint(NamedTuple):
    """The metrics of the detections whose score is at least `threshold`."""

    f1: float
    precision: float
    recall: float
    threshold: float


class PrecisionRecallCurve(NamedTuple):
    """Detections by descending score, without the ignored ones."""

    score: Floats
    """(n,)"""
    cumulative_tp: Ints
    """(n,) true positives among the first 1 to n detections."""
    num_gt: int

    @property
    def precision(self) -> Floats:
        return self.cumulative_tp / np.arange(1, len(self.score) + 1)

    @property
    def recall(self) -> Floats:
        return self.cumulative_tp / max(self.num_gt, 1)

    @property
    def envelope(self) -> Floats:
        """(n,) the highest precision at this recall or a higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def compute_voc12_ap(self) -> float:
        """Return the area under the precision envelope."""
        return float((np.diff(self.recall, prepend=0) * self.envelope).sum())

    def compute_voc07_ap(self) -> float:
        """Return the envelope's mean at 11 recalls. Integers are compared, because 3 / 10 < 0.1 * 3 in floats."""
        indices = np.searchsorted(self.cumulative_tp * 10, np.arange(11) * self.num_gt)
        return float(np.pad(self.envelope, (0, 1))[indices].mean())

    def get_operating_point(self, threshold: float) -> OperatingPoint:
        """Return the metrics at `threshold`. Precision is 0 if no detection reaches it."""
        count = int(np.count_nonzero(self.score >= threshold))
        true_positives = int(self.cumulative_tp[count - 1]) if count else 0
        f1 = 2 * true_positives / max(count + self.num_gt, 1)
        return OperatingPoint(f1, true_positives / max(count, 1), true_positives / max(self.num_gt, 1), threshold)

    def find_threshold(self, *, precision: float | None = None, recall: float | None = None) -> float | None:
        """Return the threshold of highest recall at `precision`, of highest precision at `recall`, or else of best F1.

        Returns None if no threshold reaches the request with at least one true positive.
        """
        is_feasible: Bools = (np.diff(self.score, append=-np.inf) < 0) & (self.cumulative_tp > 0)  # Ties stay together.
        objective: Floats = self.cumulative_tp / (np.arange(1, len(self.score) + 1) + self.num_gt)
        if recall is not None:
            is_feasible, objective = is_feasible & (self.recall >= recall), self.precision
        if precision is not None:
            is_feasible, objective = is_feasible & (self.precision >= precision), self.recall
        return float(self.score[np.where(is_feasible, objective, -1).argmax()]) if is_feasible.any() else None
