"""Chooses confidence thresholds, never on test images."""

from dataclasses import dataclass, field
from typing import Literal

from yolodata.core.errors import UsageError, YoloError
from yolodata.evaluation.matching import DetectionMatcher
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions

DEFAULT_THRESHOLD = 0.25


@dataclass(frozen=True)
class ThresholdRequest:
    """At most one field is set. With none, the threshold of best F1 is requested."""

    conf: float | None = None
    precision: float | None = None
    recall: float | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in vars(self).values()) > 1:
            raise UsageError("Set at most one of `conf`, `precision` and `recall`.")
        for name, value in vars(self).items():
            if value is not None and not 0 <= value <= 1:
                raise UsageError(f"`{name}` must be from 0 to 1; got {value}.")

    @property
    def has_target(self) -> bool:
        return self.precision is not None or self.recall is not None

    def describe(self) -> str:
        if self.precision is not None:
            return f"a precision of {self.precision:g}"
        return "the best F1" if self.recall is None else f"a recall of {self.recall:g}"


@dataclass(frozen=True)
class Thresholds:
    overall: float
    source: Literal["val", "train", "checkpoint", "given", "default"]
    """`train` stands for any scored images outside val and test."""
    by_class: dict[str, float] = field(default_factory=dict)
    """A class that is absent has the overall threshold."""
    criterion: str | None = None
    """What `overall` achieves on the images that it was chosen on."""
    notes: tuple[str, ...] = ()


def choose_thresholds(
    manifest: Manifest, predictions: Predictions, request: ThresholdRequest, source: Literal["val", "train"]
) -> Thresholds:
    """Choose thresholds at IoU 0.5 on all of `manifest`, which must contain no test image and may be empty."""
    if request.conf is not None:
        return Thresholds(request.conf, "given")
    if request.has_target and len(manifest) == 0:
        raise YoloError(
            f"The threshold for {request.describe()} must be chosen on val images, and there are no predictions for "
            "any. Run the detector on the val split too, or set `conf`."
        )
    matcher = DetectionMatcher(predictions, manifest.boxes)
    pooled_curve = matcher.compute_pooled_curve()
    if (best_f1_threshold := pooled_curve.find_threshold()) is None:
        cause = f"No detection on {source} is correct" if len(manifest) else "There are no predictions for val images"
        note = f"{cause}, so the threshold is the default of {DEFAULT_THRESHOLD}. It is never tuned on test."
        return Thresholds(DEFAULT_THRESHOLD, "default", notes=(note,))

    notes, by_class, unreachable = [], {}, []
    overall, criterion = pooled_curve.find_threshold(precision=request.precision, recall=request.recall), request
    if overall is None:
        overall, criterion = best_f1_threshold, ThresholdRequest()
        notes.append(f"No threshold reaches {request.describe()} on {source}, so that of the best F1 is used.")
    for label, curve in matcher.compute_curves().items():
        if (threshold := curve.find_threshold(precision=request.precision, recall=request.recall)) is None:
            unreachable.append(manifest.classes[label])
        else:
            by_class[manifest.classes[label]] = threshold
    if unreachable and request.has_target:
        notes.append(
            f"{len(unreachable):,} classes do not reach {request.describe()} on {source}, and have the overall "
            f"threshold: {', '.join(unreachable[:10])}."
        )
    return Thresholds(overall, source, by_class, criterion.describe(), tuple(notes))
