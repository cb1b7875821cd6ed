"""Turns a detector's disagreements with the labels, and outlying box shapes, into findings."""

from collections.abc import Iterator

import numpy as np

from yolodata.analysis.calibration import apply_sigmoid, calibrate_detections
from yolodata.analysis.label_error_model import LABEL_KINDS, ErrorProbabilities, estimate_error_probabilities
from yolodata.analysis.label_evidence import MATCH_IOU, Scene, ShapeStatistics
from yolodata.core.arrays import Bools, Floats
from yolodata.evaluation.pairs import find_group_maxima, find_pairs
from yolodata.geometry.box_ops import box_iou
from yolodata.structures.boxes import Boxes
from yolodata.structures.findings import Box, Finding, FindingKind
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions

MIN_SCORE = 0.01
_OUTLIER_Z_SCORE, _MAX_OUTLIER_SCORE = 6.0, 0.4
_MAX_RELOCATION_IOU = 0.75


def rank_label_errors(
    predictions: Predictions, manifest: Manifest, processed_mask: Bools | None = None
) -> tuple[list[Finding], float]:
    """Return findings with a score of at least MIN_SCORE, unsorted, and the estimated number of errors.

    `processed_mask` (images,) marks the images that the detector ran on, by default all. The other images' labels,
    and those of a class without detections, are checked only for their size and shape.
    """
    boxes, num_classes = manifest.boxes, len(manifest.classes)
    processed_mask = np.ones(len(manifest), bool) if processed_mask is None else processed_mask
    clipped_xyxy = predictions.xyxy.clip(0, np.tile(manifest.sizes, 2)[predictions.image]).astype(np.float32)
    predictions = Predictions(predictions.image, clipped_xyxy, predictions.score, predictions.label)
    predictions, is_processed = predictions[processed_mask[predictions.image]], processed_mask[boxes.image]
    detections, raw_scores = calibrate_detections(predictions, boxes.where(is_processed), num_classes)
    scene = Scene(detections, boxes, manifest.sizes, ShapeStatistics.fit(boxes, manifest.sizes, num_classes))
    # A labeler marks an object as difficult because a detector is not expected to find it.
    audited_mask = is_processed & np.isin(boxes.label, detections.label) & ~boxes.crowd & ~boxes.difficult
    probabilities = estimate_error_probabilities(scene, audited_mask)
    builder = _FindingBuilder(manifest, scene, raw_scores, probabilities)
    findings = [*builder.iterate_label_findings(), *builder.iterate_missing_findings()]
    return findings, probabilities.error_rate * int(audited_mask.sum())


def round_box(xyxy: Floats) -> Box:
    x1, y1, x2, y2 = (round(value, 2) for value in xyxy.tolist())
    return x1, y1, x2, y2


class _FindingBuilder:
    def __init__(self, manifest: Manifest, scene: Scene, raw_scores: Floats, probabilities: ErrorProbabilities) -> None:
        self.manifest, self.scene, self.raw_scores = manifest, scene, raw_scores
        self.probabilities, self.evidence = probabilities, probabilities.evidence
        self.missing_scores = probabilities.missing.copy()

    def iterate_label_findings(self) -> Iterator[Finding]:
        boxes, evidence, kind_probabilities = self.scene.boxes, self.evidence, self.probabilities.label
        z_scores = self.scene.shapes.compute_z_scores(boxes, self.manifest.sizes)
        outlier_scores = _MAX_OUTLIER_SCORE * apply_sigmoid(2 * (abs(z_scores).max(1) - _OUTLIER_Z_SCORE))
        outlier_scores *= (1 - evidence.features["log_tight_support"]) * ~boxes.crowd
        model_scores = kind_probabilities.sum(1)
        scores = 1 - (1 - model_scores) * (1 - outlier_scores)
        for index in np.flatnonzero(scores >= MIN_SCORE).tolist():
            kind, detection = self._select_kind(index)
            box, label = round_box(boxes.xyxy[index]), self.manifest.classes[boxes.label[index]]
            suggestion, reason = self._suggest_correction(kind, index, detection)
            if outlier_scores[index] > model_scores[index]:
                reason = _describe_outlier(z_scores[index], label)
            if detection >= 0:  # One object gives one finding: either this label is its, or it has none.
                self.missing_scores[detection] *= 1 - kind_probabilities[index, LABEL_KINDS.index(kind)]
            image_id = self.manifest.ids[boxes.image[index]]
            yield Finding(image_id, kind, float(scores[index]), box, label, *suggestion, reason)

    def _select_kind(self, index: int) -> tuple[FindingKind, int]:
        """Return the likeliest kind for which label `index` has a correction, and the detection behind it or -1."""
        relocation, rival = int(self.evidence.relocation[index]), int(self.evidence.rival[index])
        candidates: dict[FindingKind, int] = {}
        if relocation >= 0:
            iou = box_iou(self.scene.detections.xyxy[relocation], self.scene.boxes.xyxy[index])
            candidates |= {"bad-box": relocation} if iou < _MAX_RELOCATION_IOU else {}
        if rival >= 0:
            candidates["wrong-class"] = rival
        candidates["spurious"] = -1
        kind = max(candidates, key=lambda kind: self.probabilities.label[index, LABEL_KINDS.index(kind)])
        return kind, candidates[kind]

    def _suggest_correction(
        self, kind: FindingKind, index: int, detection: int
    ) -> tuple[tuple[Box | None, str | None], str]:
        """Return the suggested box and class for label `index`, and the reason."""
        if kind == "spurious":
            return (None, None), "no confident detection supports it"
        label_xyxy, detected_xyxy = self.scene.boxes.xyxy[index], self.scene.detections.xyxy[detection]
        name, score = self.manifest.classes[self.scene.detections.label[detection]], self.raw_scores[detection]
        if kind == "wrong-class":
            return (round_box(label_xyxy), name), f"detected as {name} with confidence {score:.2g}"
        iou = box_iou(detected_xyxy, label_xyxy)
        return (round_box(detected_xyxy), name), f"IoU {iou:.2f} with a detection of confidence {score:.2g}"

    def iterate_missing_findings(self) -> Iterator[Finding]:
        """Yield the unlabeled detections, but of those that overlap each other only the likeliest."""
        indices = np.flatnonzero(self.missing_scores >= MIN_SCORE)
        candidates, scores = self.scene.detections[indices], self.missing_scores[indices]
        pairs = find_pairs(candidates, Boxes(candidates.image, candidates.xyxy, candidates.label))
        ranks = np.argsort(np.argsort(scores, kind="stable"))
        pairs = pairs.select(ranks[pairs.box] > ranks[pairs.detection])
        overlap, _ = find_group_maxima(pairs.detection, pairs.overlap, pairs.box, len(indices))
        for index in np.flatnonzero(overlap < MATCH_IOU).tolist():
            box, name = round_box(candidates.xyxy[index]), self.manifest.classes[candidates.label[index]]
            reason = f"detected with confidence {self.raw_scores[indices[index]]:.2g}"
            image_id = self.manifest.ids[candidates.image[index]]
            yield Finding(image_id, "missing", float(scores[index]), box, None, box, name, reason)


def _describe_outlier(z_scores: Floats, label: str) -> str:
    axis = int(abs(z_scores).argmax())
    adjective = (("small", "large"), ("tall", "wide"))[axis][int(z_scores[axis] > 0)]
    return f"unusually {adjective} for {label} ({abs(z_scores[axis]):.0f} standard deviations)"
