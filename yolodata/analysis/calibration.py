"""Maps any detector's scores, class by class, to the probability that a detection is correct."""

from dataclasses import replace

import numpy as np

from yolodata.core.arrays import Floats, get_row_offsets
from yolodata.evaluation.matching import DetectionMatcher
from yolodata.structures.boxes import Boxes
from yolodata.structures.predictions import Predictions

_MAX_DETECTIONS_PER_BOX, _MIN_DETECTIONS_PER_CLASS = 10, 100
_REFERENCE_QUANTILE = 0.75
_PRIOR_WEIGHTS = np.array([-2.0, 0.5, 4.0, -0.5])
"""For the intercept, the log of the relative score, the relative score and the log of the relative rank."""
_PRIOR_PRECISION, _CLASS_PRIOR_PRECISION = 2.0, 5.0


def apply_sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def fit_logistic_regression(
    features: Floats, targets: Floats, sample_weights: Floats, prior_weights: Floats, prior_precision: float
) -> Floats:
    """Return the most probable weights (k,) under a Gaussian prior with mean `prior_weights` (k,).

    `features` is (n, k), and `targets`, from 0 to 1, and `sample_weights` are (n,). Unlike a penalty toward zero,
    the prior gives a sensible model from few samples, or none.
    """
    from scipy.optimize import minimize

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        logits, offset = features @ weights, weights - prior_weights
        loss = sample_weights @ (np.logaddexp(0, logits) - targets * logits) + prior_precision / 2 * offset @ offset
        return float(loss), (sample_weights * (apply_sigmoid(logits) - targets)) @ features + prior_precision * offset

    fitted: Floats = minimize(compute_loss, prior_weights, jac=True, method="L-BFGS-B").x
    return fitted


def calibrate_detections(predictions: Predictions, boxes: Boxes, num_classes: int) -> tuple[Predictions, Floats]:
    """Return the plausible detections with probabilities as scores, and their original scores (n,).

    The probability is fitted to whether a detection matches one of `boxes`, most of which are assumed correct. Its
    inputs are relative to the class, so multiplying one class's scores by any factor changes nothing.
    """
    matcher = DetectionMatcher(predictions, boxes)
    is_true_positive, is_ignored = matcher.get_true_positives()
    ranked = matcher.predictions
    scores = (apply_sigmoid(ranked.score) if ranked.score.min(initial=0) < 0 else ranked.score).clip(1e-12)
    box_counts = np.bincount(boxes.label[~boxes.crowd], minlength=num_classes).clip(1)
    class_order = np.argsort(ranked.label, kind="stable")
    class_rows = [
        rows[: max(_MAX_DETECTIONS_PER_BOX * box_count, _MIN_DETECTIONS_PER_CLASS)]
        for rows, box_count in zip(
            np.split(class_order, get_row_offsets(ranked.label[class_order], num_classes)[1:-1]),
            box_counts,
            strict=True,
        )
    ]
    class_rows = [rows for rows in class_rows if len(rows)]
    if not class_rows:
        return predictions, predictions.score

    features = np.zeros((len(scores), len(_PRIOR_WEIGHTS)))
    for rows in class_rows:
        class_scores, box_count = scores[rows].astype(np.float64), box_counts[ranked.label[rows[0]]]
        relative_score = class_scores / np.quantile(class_scores[:box_count], _REFERENCE_QUANTILE)
        relative_rank = (np.searchsorted(-class_scores, -class_scores) + 1) / box_count
        columns = (
            np.ones(len(rows)),
            np.log(relative_score),
            relative_score.clip(max=1.5),
            np.log(relative_rank + 0.3),
        )
        features[rows] = np.stack(columns, axis=1)

    def fit(rows: np.ndarray, prior_weights: Floats, prior_precision: float) -> Floats:
        targets, sample_weights = is_true_positive[rows].astype(float), (~is_ignored[rows]).astype(float)
        return fit_logistic_regression(features[rows], targets, sample_weights, prior_weights, prior_precision)

    pooled_weights, probabilities = (
        fit(np.concatenate(class_rows), _PRIOR_WEIGHTS, _PRIOR_PRECISION),
        np.zeros(len(scores)),
    )
    for rows in class_rows:
        class_probabilities = apply_sigmoid(features[rows] @ fit(rows, pooled_weights, _CLASS_PRIOR_PRECISION))
        probabilities[rows] = np.maximum.accumulate(class_probabilities[::-1])[
            ::-1
        ]  # Never against the detector's order.
    kept_rows = np.concatenate(class_rows)
    kept_rows = kept_rows[np.lexsort((-probabilities[kept_rows], ranked.image[kept_rows]))]
    return replace(ranked, score=probabilities)[kept_rows], ranked.score[kept_rows]
