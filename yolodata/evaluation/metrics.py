"""Every metric of one set of predictions on one set of images. Each is computed on first use."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from yolodata.core.arrays import Floats, Ints, get_row_offsets
from yolodata.evaluation.bootstrap import compute_interval, resample_mean_ap
from yolodata.evaluation.coco_ap import AREA_RANGES, CocoEvaluator
from yolodata.evaluation.error_types import ERROR_TYPES, ErrorAnalysis, ErrorSummary
from yolodata.evaluation.matching import FALSE_POSITIVE, MISSED, DetectionMatcher, Outcomes
from yolodata.evaluation.pairs import find_pairs
from yolodata.evaluation.thresholds import Thresholds
from yolodata.evaluation.voc_ap import OperatingPoint, PrecisionRecallCurve
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions

AP_DEFINITIONS = {
    "map50": "VOC12 at IoU 0.5",
    "map50_voc07": "VOC07 at IoU 0.5",
    "map50_coco": "COCO at IoU 0.5",
    "map50_95": "COCO at IoU 0.5 to 0.95",
    "map50_interval": "VOC12 at IoU 0.5",
    "per_size": "COCO",
    "ap_gain": "COCO at IoU 0.5",
}
_CONFIDENCE_STEPS = 20


@dataclass(frozen=True)
class ClassScore:
    boxes: int
    ap50: float
    """VOC12: the area under the precision envelope."""
    ap50_voc07: float
    ap50_coco: float
    ap50_95: float
    """COCO."""
    f1: float
    precision: float
    recall: float
    threshold: float
    """The class's score threshold, at which F1, precision and recall are measured. It is never chosen on test."""


@dataclass(frozen=True)
class SizeScore:
    """COCO AP on the boxes in one of AREA_RANGES. It is None if there are none."""

    boxes: int
    ap50_coco: float | None
    ap50_95: float | None


class Metrics:
    """AP, error types and per-image errors.

    Args:
        manifest: The images to score. They must have at least one box that is neither difficult nor crowd.
        predictions: Detections in the rows and classes of `manifest`, sorted by image.
        thresholds: Where precision, recall and the per-image errors are measured.
        groups: (images,) equal values mark images that the bootstrap resamples together.
    """

    def __init__(self, manifest: Manifest, predictions: Predictions, thresholds: Thresholds, groups: Ints) -> None:
        self.manifest, self.predictions, self.thresholds = manifest, predictions, thresholds
        self.threshold = thresholds.overall
        self._groups = np.unique(groups, return_inverse=True)[1]
        self.num_groups = int(self._groups.max()) + 1
        pairs = find_pairs(predictions, manifest.boxes)
        self.matcher = DetectionMatcher(predictions, manifest.boxes, pairs=pairs)
        self._coco = CocoEvaluator(predictions, manifest.boxes, pairs)

    @cached_property
    def curves(self) -> dict[int, PrecisionRecallCurve]:
        return self.matcher.compute_curves()

    @cached_property
    def pooled_curve(self) -> PrecisionRecallCurve:
        return self.matcher.compute_pooled_curve()

    @cached_property
    def operating_point(self) -> OperatingPoint:
        """F1, precision and recall over all classes, at `threshold`."""
        return self.pooled_curve.get_operating_point(self.threshold)

    @cached_property
    def per_class(self) -> dict[str, ClassScore]:
        """The classes that have a counted box, by name."""
        coco_ap, scores = self._coco.compute_ap(), {}
        for label, curve in self.curves.items():
            name = self.manifest.classes[label]
            scores[name] = ClassScore(
                curve.num_gt,
                curve.compute_voc12_ap(),
                curve.compute_voc07_ap(),
                float(coco_ap[label][0]),
                float(coco_ap[label].mean()),
                *curve.get_operating_point(self.thresholds.by_class.get(name, self.threshold)),
            )
        return scores

    def mean(self, figure: str) -> float:
        """Return the mean over classes of `figure`, the name of a field of ClassScore."""
        return float(np.mean([getattr(score, figure) for score in self.per_class.values()]))

    @cached_property
    def per_size(self) -> dict[str, SizeScore]:
        scores = {}
        for name in list(AREA_RANGES)[1:]:
            if box_count := int(self._coco.get_counted_mask(name).sum()):
                ap = np.mean(list(self._coco.compute_ap(name).values()), axis=0)
                scores[name] = SizeScore(box_count, float(ap[0]), float(ap.mean()))
            else:
                scores[name] = SizeScore(0, None, None)
        return scores

    @cached_property
    def _error_analysis(self) -> ErrorAnalysis:
        return ErrorAnalysis(self._coco)

    @cached_property
    def errors(self) -> dict[str, ErrorSummary]:
        """TIDE's six error types."""
        return self._error_analysis.summarize(self.threshold)

    @cached_property
    def map50_resamples(self) -> Floats:
        return resample_mean_ap(self.matcher, self._groups)

    @property
    def map50_interval(self) -> tuple[float, float] | None:
        """The 95% bootstrap interval of mean VOC12 AP50. It is None if all images form one group."""
        return compute_interval(self.mean("ap50"), self.map50_resamples, self.num_groups)

    @cached_property
    def outcomes(self) -> Outcomes:
        """At `threshold` and IoU 0.5."""
        return self.matcher.get_outcomes(self.threshold)

    def count_image_errors(self) -> Ints:
        """Return the false positives plus misses (images,) at `threshold`."""
        false_images = self.predictions.image[self.outcomes.detection == FALSE_POSITIVE]
        missed_images = self.manifest.boxes.image[self.outcomes.box == MISSED]
        return np.bincount(np.concatenate([false_images, missed_images]), minlength=len(self.manifest))

    def iterate_image_errors(self) -> Iterator[dict[str, Any]]:
        """Yield `id`, `path`, `false_positives` and `misses` for each image with an error, most errors first."""
        manifest, error_counts = self.manifest, self.count_image_errors()
        is_false = self.outcomes.detection == FALSE_POSITIVE
        false_positives, misses = self.predictions[is_false], manifest.boxes.where(self.outcomes.box == MISSED)
        # Where COCO's matching accepts a detection that VOC's rejects, its best box was already matched.
        type_names = np.array([*ERROR_TYPES, "duplicate"])[self._error_analysis.error_type[is_false]]
        false_offsets, miss_offsets = (get_row_offsets(rows.image, len(manifest)) for rows in (false_positives, misses))

        def describe_box(label: int, xyxy: Floats) -> dict[str, Any]:
            return {"label": manifest.classes[label], "box": [round(value, 2) for value in xyxy.tolist()]}

        for row in np.argsort(-error_counts, kind="stable")[: np.count_nonzero(error_counts)].tolist():
            false_entries = [
                describe_box(false_positives.label[index], false_positives.xyxy[index])
                | {"score": round(float(false_positives.score[index]), 6), "type": str(type_names[index])}
                for index in range(*false_offsets[row : row + 2])
            ]
            miss_entries = [
                describe_box(misses.label[index], misses.xyxy[index]) for index in range(*miss_offsets[row : row + 2])
            ]
            image = {"id": manifest.ids[row], "path": manifest.paths[row]}
            yield image | {"false_positives": false_entries, "misses": miss_entries}

    def to_json(self) -> dict[str, Any]:
        means = {f"m{name}": self.mean(name) for name in ("ap50", "ap50_voc07", "ap50_coco", "ap50_95")}
        thresholds = np.linspace(0, self.predictions.score.max(initial=1), _CONFIDENCE_STEPS + 1)[1:-1].round(6)
        return means | {
            "map50_interval": self.map50_interval and list(self.map50_interval),
            "images": len(self.manifest),
            "groups": self.num_groups,
            **self.operating_point._asdict(),
            "threshold_source": self.thresholds.source,
            "per_class": {name: asdict(score) for name, score in self.per_class.items()},
            "per_size": {name: asdict(score) for name, score in self.per_size.items()},
            "errors": {name: asdict(summary) for name, summary in self.errors.items()},
            "by_confidence": [self.pooled_curve.get_operating_point(value)._asdict() for value in thresholds.tolist()],
            "coco_max_detections": self._coco.max_detections,
            "ap_definitions": AP_DEFINITIONS,
        }
