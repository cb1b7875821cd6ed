"""Labeled boxes as flat columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from yolodata.core import arrow
from yolodata.core.arrays import Bools, Floats, Ints, mark_duplicate_keys
from yolodata.structures.columns import FLAG_FIELDS

ANY_CLASS = -1
"""The label of an ignore region: a crowd box that applies to every class."""
_ARRAY_FIELDS = ("image", "xyxy", "label", *FLAG_FIELDS, "score")


def _make_unset() -> Any:
    return None


@dataclass(frozen=True)
class Boxes:
    """Every box of a dataset, one row per box, sorted by `image`. Omitted flags are False, and omitted scores NaN."""

    image: Ints
    """(n,) int32 manifest row."""
    xyxy: Floats
    """(n, 4) float32 x1, y1, x2, y2: 0-based continuous edges, in pixels of the EXIF-oriented image."""
    label: Ints
    """(n,) int32 index into the manifest's classes. A crowd box may have ANY_CLASS."""
    difficult: Bools = field(default_factory=_make_unset)
    truncated: Bools = field(default_factory=_make_unset)
    crowd: Bools = field(default_factory=_make_unset)
    """A region of many objects, which is neither a target nor background."""
    score: Floats = field(default_factory=_make_unset)
    """(n,) float32 detector confidence. NaN for a label that a person made or accepted."""
    extra: dict[str, pa.Array] = field(default_factory=dict)
    """Fields that a user added to `objects`, preserved unchanged."""

    def __post_init__(self) -> None:
        for name in FLAG_FIELDS:
            if getattr(self, name) is None:
                object.__setattr__(self, name, np.zeros(len(self), bool))
        if self.score is None:
            object.__setattr__(self, "score", np.full(len(self), np.nan, np.float32))

    def __len__(self) -> int:
        return len(self.image)

    def where(self, keep_mask: Bools) -> Self:
        """Return the boxes where `keep_mask` (n,) is True."""
        return self if keep_mask.all() else self.take(np.flatnonzero(keep_mask))

    def get_range(self, start: int, stop: int) -> Self:
        """Return the boxes from index `start` up to `stop`, without copying them."""
        extra = {name: values[start:stop] for name, values in self.extra.items()}
        return type(self)(**{name: getattr(self, name)[start:stop] for name in _ARRAY_FIELDS}, extra=extra)

    def take(self, indices: Ints) -> Self:
        """Return the boxes at `indices`, in that order."""
        extra = {name: values.take(arrow.from_numpy(indices)) for name, values in self.extra.items()}
        return type(self)(**{name: getattr(self, name).take(indices, 0) for name in _ARRAY_FIELDS}, extra=extra)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join `parts` and stable-sort by image. A user field that a part lacks is null for that part's boxes."""
        extra_types = {name: values.type for part in parts for name, values in part.extra.items()}
        extra = {
            name: pa.concat_arrays([part.extra.get(name, pa.nulls(len(part))).cast(dtype) for part in parts])
            for name, dtype in extra_types.items()
        }
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAY_FIELDS}
        boxes = cls(**arrays, extra=extra)
        is_sorted = (boxes.image[1:] >= boxes.image[:-1]).all()
        return boxes if is_sorted else boxes.take(np.argsort(boxes.image, kind="stable"))

    def find_duplicate_boxes(self) -> Bools:
        """Return a mask (n,) of the boxes that have the image, label and coordinates of an earlier box."""
        columns = [self.image, self.label, *self.xyxy.view(np.int32).T]
        # Sorting one hash is faster than sorting six columns, which only the hash collisions then need.
        hashes = np.zeros(len(self), np.int64)
        for column in columns:
            hashes *= 0x9E3779B97F4A7C1
            hashes += column
        candidates = np.flatnonzero(mark_duplicate_keys(hashes))
        candidate_rows = np.stack([column[candidates] for column in columns], 1)
        _, first_indices = np.unique(candidate_rows, axis=0, return_index=True)
        duplicate_mask = np.zeros(len(self), bool)
        duplicate_mask[np.delete(candidates, first_indices)] = True
        return duplicate_mask
