"""The workers' results as columns, with one entry per item."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from yolodata.core.arrays import Floats, Ints, expand_ranges
from yolodata.core.problems import Problem
from yolodata.ingest.worker import ITEM_FIELDS, BatchResult


@dataclass
class ItemResults:
    items: Ints
    """(items, len(ITEM_FIELDS)) int64."""
    xyxy: Floats
    """(boxes, 4) float32, in the order of the items."""
    scores: Floats
    labels: Ints
    """(boxes,) int32 indices into `classes`."""
    flags: NDArray[np.uint8]
    classes: list[str | None]
    """None is the class of ignore regions."""
    problems: list[tuple[int, Problem]]
    """With the index of the item, in ascending order."""

    def __len__(self) -> int:
        return len(self.items)

    def get_field(self, name: str) -> Ints:
        """Return the column `name` of ITEM_FIELDS: (items,)."""
        return self.items[:, ITEM_FIELDS.index(name)]

    @classmethod
    def from_batch(cls, result: BatchResult) -> Self:
        items = np.frombuffer(result.items, np.int64).reshape(-1, len(ITEM_FIELDS))
        values = np.frombuffer(result.box_values, np.float32).reshape(5, -1)
        labels, flags = np.frombuffer(result.labels, np.int32), np.frombuffer(result.flags, np.uint8)
        return cls(items, values[:4].T, values[4], labels, flags, result.classes, result.problems)

    @classmethod
    def concatenate(cls, shards: list[Self]) -> Self:
        """Join `shards` and empty the list, so that the boxes are never in memory twice."""
        num_boxes = sum(len(shard.labels) for shard in shards)
        items = np.concatenate([np.empty((0, len(ITEM_FIELDS)), np.int64), *(shard.items for shard in shards)])
        xyxy, scores = np.empty((num_boxes, 4), np.float32), np.empty(num_boxes, np.float32)
        labels, flags = np.empty(num_boxes, np.int32), np.empty(num_boxes, np.uint8)
        class_indices: dict[str | None, int] = {}
        problems: list[tuple[int, Problem]] = []
        item_offset = box_offset = 0
        shards.reverse()
        while shards:
            shard = shards.pop()
            boxes = slice(box_offset, box_offset + len(shard.labels))
            mapping = np.array([class_indices.setdefault(name, len(class_indices)) for name in shard.classes], np.int32)
            xyxy[boxes], scores[boxes], flags[boxes] = shard.xyxy, shard.scores, shard.flags
            labels[boxes] = mapping[shard.labels]
            problems += [(item_offset + index, problem) for index, problem in shard.problems]
            item_offset, box_offset = item_offset + len(shard), boxes.stop
        return cls(items, xyxy, scores, labels, flags, list(class_indices), problems)

    def take(self, indices: Ints) -> Self:
        """Return the items at `indices`, which may repeat, with their boxes and problems."""
        if np.array_equal(indices, np.arange(len(self))):
            return self
        counts = self.get_field("num_boxes")
        boxes, _ = expand_ranges((np.cumsum(counts) - counts)[indices], counts[indices])
        problems_by_item: dict[int, list[Problem]] = {}
        for index, problem in self.problems:
            problems_by_item.setdefault(index, []).append(problem)
        has_problems = np.isin(indices, list(problems_by_item))
        problems = [
            (new_index, problem)
            for new_index, old_index in zip(
                np.flatnonzero(has_problems).tolist(), indices[has_problems].tolist(), strict=True
            )
            for problem in problems_by_item[old_index]
        ]
        box_columns = self.xyxy.take(boxes, 0), self.scores[boxes], self.labels[boxes], self.flags[boxes]
        return type(self)(self.items[indices], *box_columns, self.classes, problems)
