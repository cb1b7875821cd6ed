"""Held-out images that overlap an image of an earlier split, in the order train, val, test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolodata.analysis.groups import Grouping
from yolodata.analysis.similarity.graph import label_components
from yolodata.core.arrays import Bools, Ints
from yolodata.core.splits import SPLITS
from yolodata.structures.manifest import Manifest

_MIN_SHARED_SCENE_FRACTION, _MIN_SHARED_SCENE_IMAGES = 0.5, 10


class SplitOverlap(NamedTuple):
    """How many images of a held-out split overlap a training image."""

    images: int
    overlapping: int

    @property
    def fraction(self) -> float:
        return self.overlapping / self.images

    def describe(self, split: str) -> str:
        return f"{self.overlapping:,} of {self.images:,} {split} images ({self.fraction:.1%}) overlap a training image."


@dataclass(frozen=True)
class Leaks:
    """Arrays have one entry per manifest row."""

    splits: Ints
    """The index into SPLITS, or -1."""
    source_rows: Ints
    """A row of an earlier split that the row directly overlaps, in train if there is one, or -1."""
    group_source_rows: Ints
    """A row of an earlier split in the same group of the user's, or -1. Groups that `split` cut are exempt."""
    is_shared_scene: Bools
    """The row's overlap is one that no split can avoid."""

    @property
    def is_leaked(self) -> Bools:
        """The rows that a better split would not hold out."""
        return (self.source_rows >= 0) & ~self.is_shared_scene | (self.group_source_rows >= 0)

    def count_train_overlaps(self) -> dict[str, SplitOverlap]:
        """Return the counts of val and test, where they have images."""
        overlaps_train = (self.source_rows >= 0) & (self.splits[self.source_rows] == 0)
        masks = {name: self.splits == split for split, name in enumerate(SPLITS) if split}
        return {name: SplitOverlap(int(m.sum()), int(overlaps_train[m].sum())) for name, m in masks.items() if m.any()}


def mark_left_out(manifest: Manifest) -> Bools:
    """Return a mask (images,) of the rows that `split` left out, and that the user has not given a split since."""
    mask: Bools = (manifest.get_numbers("left_out") > 0) & (manifest.splits < 0)
    return mask


def get_effective_splits(manifest: Manifest) -> Ints:
    """Return `manifest.splits`, in which rows without a split are train if training would use them."""
    return np.where(manifest.in_split("train"), 0, manifest.splits)


def find_leaks(grouping: Grouping, splits: Ints, left_out: Bools) -> Leaks:
    """Find the leaks between `splits` (images,), given the rows `left_out` (images,) at cuts."""
    source_rows = np.full(len(splits), -1)
    for earlier_split in range(len(SPLITS) - 1):
        matches = grouping.match_rows((splits > earlier_split) & (source_rows < 0), splits == earlier_split)
        source_rows = np.maximum(source_rows, matches)

    is_cut = np.isin(grouping.labels, grouping.labels[left_out])
    is_shared_scene = (source_rows >= 0) & (is_cut | _mark_dominant_scene(grouping))
    is_shared_scene &= grouping.copy_labels != grouping.copy_labels[source_rows]

    group_source_rows = find_earliest_rows(label_components(len(splits), grouping.user_pairs), splits)
    group_source_rows[is_cut | (splits <= splits[group_source_rows])] = -1
    return Leaks(splits, source_rows, group_source_rows, is_shared_scene)


def _mark_dominant_scene(grouping: Grouping) -> Bools:
    """Mark the rows of the scene that most of the dataset shows, if there is one."""
    largest_group = int(np.bincount(grouping.labels, minlength=1).argmax())
    mask: Bools = grouping.labels == largest_group
    is_dominant = mask.sum() >= max(_MIN_SHARED_SCENE_FRACTION * len(mask), _MIN_SHARED_SCENE_IMAGES)
    return mask & bool(is_dominant and grouping.is_one_scene(largest_group))


def find_earliest_rows(labels: Ints, splits: Ints) -> Ints:
    """Return, per row, the row with its label that is in the earliest split."""
    order = np.argsort(np.where(splits < 0, len(SPLITS), splits), kind="stable")
    return order[np.unique(labels[order], return_index=True)[1]][labels]
