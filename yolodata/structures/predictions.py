"""Detections as flat columns, and a detector's output aligned with a manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Predictions:
    """Detections in many images, one row per detection, sorted by `image`."""

    image: Ints
    """(n,) int32 manifest row."""
    xyxy: Floats
    """(n, 4) float32 x1, y1, x2, y2, in pixels of the EXIF-oriented image."""
    score: Floats
    """(n,) detector confidence."""
    label: Ints
    """(n,) int32 class index."""

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def in_image(self, image: int) -> Self:
        """Return the detections with `image` as the manifest row of each."""
        return replace(self, image=np.full(len(self.score), image, np.int32))

    def select_images(self, keep_mask: Bools) -> Self:
        """Return the detections of the rows in `keep_mask` (images,), renumbered as `Manifest.where` does."""
        selected = self[keep_mask[self.image]]
        return replace(selected, image=(np.cumsum(keep_mask, dtype=np.int32) - 1)[selected.image])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join `parts` and stable-sort by image."""
        empty = cls(np.zeros(0, np.int32), np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))
        columns = (np.concatenate([getattr(part, column.name) for part in (empty, *parts)]) for column in fields(cls))
        joined = cls(*columns)
        return joined[np.argsort(joined.image, kind="stable")]


@dataclass(frozen=True)
class PredictionSet:
    """A detector's output in the rows and classes of one manifest, with what could not be matched to it."""

    predictions: Predictions
    listed_mask: Bools
    """(images,) the manifest rows that the source names."""
    is_exhaustive: bool = False
    """The source names every image that the detector processed, also those without detections."""
    unmatched_images: dict[str, str] = field(default_factory=dict)
    """The cause, by the name or id in the source."""
    unmatched_classes: dict[str, int] = field(default_factory=dict)
    """The detection count, by the name or id of a class that the manifest lacks."""
    known_class_mask: Bools | None = None
    """(classes,) the manifest classes that the detector can predict. None if the source does not declare them."""
    notes: tuple[str, ...] = ()
    """Assumptions made while matching, as sentences for the user."""

    def get_known_class_mask(self, num_classes: int) -> Bools:
        """Return `known_class_mask` (num_classes,), or else the mask of the classes that have a detection."""
        if self.known_class_mask is not None:
            return self.known_class_mask
        return np.bincount(self.predictions.label, minlength=num_classes) > 0
