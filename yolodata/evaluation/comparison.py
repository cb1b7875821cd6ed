"""The paired difference between two models on the same images."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from yolodata.evaluation.bootstrap import compute_interval
from yolodata.evaluation.metrics import Metrics


class ImageChange(NamedTuple):
    id: str
    path: str | None
    errors: int
    """False positives plus misses, at the model's own threshold."""
    other_errors: int


@dataclass(frozen=True)
class Comparison:
    """Differences are this model's value minus the other's."""

    other_map50: float
    other_map50_95: float
    other_threshold: float
    map50_difference: float
    """VOC12."""
    map50_difference_interval: tuple[float, float] | None
    """95%, from resamples that the two models share."""
    map50_95_difference: float
    """COCO."""
    per_class_ap50_difference: dict[str, float]
    improved: list[ImageChange]
    """The images with fewer errors than under the other model, largest change first."""
    regressed: list[ImageChange]

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes 0."""
        interval = self.map50_difference_interval
        return interval is not None and not interval[0] <= 0 <= interval[1]

    def to_json(self) -> dict[str, Any]:
        changes = {name: [change._asdict() for change in getattr(self, name)] for name in ("improved", "regressed")}
        return asdict(self) | changes | {"is_significant": self.is_significant}


def compare_metrics(metrics: Metrics, other: Metrics) -> Comparison:
    """Compare two results that have the same manifest and groups."""
    manifest, errors, other_errors = metrics.manifest, metrics.count_image_errors(), other.count_image_errors()
    rows = np.argsort(-abs(errors - other_errors), kind="stable")[: np.count_nonzero(errors != other_errors)]
    changes = [
        ImageChange(manifest.ids[row], manifest.paths[row], int(errors[row]), int(other_errors[row]))
        for row in rows.tolist()
    ]
    difference, resamples = metrics.mean("ap50") - other.mean("ap50"), metrics.map50_resamples - other.map50_resamples
    return Comparison(
        other_map50=other.mean("ap50"),
        other_map50_95=other.mean("ap50_95"),
        other_threshold=other.threshold,
        map50_difference=difference,
        map50_difference_interval=compute_interval(difference, resamples, metrics.num_groups, lowest=-1),
        map50_95_difference=metrics.mean("ap50_95") - other.mean("ap50_95"),
        per_class_ap50_difference={
            name: score.ap50 - other.per_class[name].ap50 for name, score in metrics.per_class.items()
        },
        improved=[change for change in changes if change.errors < change.other_errors],
        regressed=[change for change in changes if change.errors > change.other_errors],
    )
