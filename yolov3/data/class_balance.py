"""Oversampling of rare classes, by image and by crop."""

import numpy as np

from yolodata.core.arrays import Floats
from yolodata.structures.manifest import Manifest

_MAX_REPEAT_FACTOR = 8
_MAX_RESAMPLED_FRACTION = 0.5


class ClassBalancer:
    """Repeat-factor sampling (Gupta et al., LVIS) that keeps the length of an epoch.

    A class's repeat factor is (frequency of the most common class / its frequency) ** `exponent`.
    """

    def __init__(self, manifest: Manifest, exponent: float) -> None:
        boxes, num_classes = manifest.boxes, len(manifest.classes)
        image, label = boxes.image[~boxes.crowd], boxes.label[~boxes.crowd]

        def compute_repeat_factors(labels: np.ndarray) -> Floats:
            counts = np.bincount(labels, minlength=num_classes).clip(1)
            factors: Floats = np.minimum((counts.max(initial=1) / counts) ** exponent, _MAX_REPEAT_FACTOR)
            return factors

        self.box_weights: Floats = np.zeros(len(boxes))
        """(boxes,) the relative probability of placing a crop around each box of an image. 0 for crowd boxes."""
        self.box_weights[~boxes.crowd] = compute_repeat_factors(label)[label]

        image_class_pairs = np.unique(image * np.int64(num_classes) + label)
        extra_repeats = np.zeros(len(manifest))
        np.maximum.at(extra_repeats, image, compute_repeat_factors(image_class_pairs % max(num_classes, 1))[label] - 1)
        self._cumulative_repeats = extra_repeats.cumsum()
        total = float(extra_repeats.sum())
        self._resampled_fraction = min(total / (max(len(manifest), 1) + total), _MAX_RESAMPLED_FRACTION)

    def resample_rows(self, rows: list[int], rng: np.random.Generator) -> list[int]:
        """Replace some of the uniformly sampled manifest `rows` with images of rare classes."""
        if not self._resampled_fraction:
            return rows
        rare_rows = self._cumulative_repeats.searchsorted(rng.random(len(rows)) * self._cumulative_repeats[-1])
        resampled: list[int] = np.where(rng.random(len(rows)) < self._resampled_fraction, rare_rows, rows).tolist()
        return resampled
