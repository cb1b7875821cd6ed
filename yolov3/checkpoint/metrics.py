"""The validation metrics that a checkpoint's metadata stores."""

from collections.abc import Mapping
from typing import Any, NamedTuple

METRICS_KEY = "validation"


class ValidationMetrics(NamedTuple):
    """How a checkpoint's weights scored on its run's validation images."""

    ap50: float
    """VOC12 AP at IoU 0.5, averaged over classes."""
    ap50_95: float
    """VOC12 AP averaged over classes and over IoU 0.5 to 0.95."""
    threshold: float | None
    """The score threshold with the best F1 over all classes at IoU 0.5. None if no detection was correct."""
    image_count: int
    is_held_out: bool
    """False if the run had to validate on its training images, which overestimates AP."""


def parse_validation_metrics(metadata: Mapping[str, Any]) -> ValidationMetrics | None:
    """Return the metrics in a checkpoint's `metadata`, or None for weights that were saved without them."""
    values = metadata.get(METRICS_KEY)
    return ValidationMetrics(*(values[name] for name in ValidationMetrics._fields)) if values else None
