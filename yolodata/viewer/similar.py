"""The stored duplicates and overlaps of a manifest, as groups to display side by side."""

from itertools import chain, zip_longest
from typing import Literal, NamedTuple

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.splits import SPLITS
from yolodata.structures.manifest import Manifest

type Relation = Literal["duplicate", "overlap"]

RELATIONS = ("duplicate", "overlap")
MAX_DISPLAYED_IMAGES = 8
"""A larger group of overlaps, such as a video, is listed as its directly overlapping pairs."""


class Group(NamedTuple):
    relation: Relation
    rows: list[int]
    """Alternating between the splits, so that the first few show a leak."""
    splits: list[str]

    @property
    def is_leak(self) -> bool:
        return len(self.splits) > 1


class SimilarImages:
    """Reads what `yolodata check` stored. It decodes no image and runs no search."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self.reload()

    def reload(self) -> None:
        from yolodata.analysis.overlap import read_stored_relations

        self._dropped_mask: Bools | None = None
        self._stored_groups: list[tuple[Relation, list[int]]] = []
        stored = read_stored_relations(self._manifest)
        self.is_searched = stored is not None
        self.is_complete = stored is not None and stored.is_complete
        """False if images were added or changed after the search."""
        if stored is None:
            return
        large_group_mask = np.zeros(len(self._manifest), bool)
        large_group_mask[[row for rows in stored.overlaps if len(rows) > MAX_DISPLAYED_IMAGES for row in rows]] = True
        overlaps = [rows for rows in stored.overlaps if len(rows) <= MAX_DISPLAYED_IMAGES]
        overlaps += stored.pairs[large_group_mask[stored.pairs[:, 0]]].tolist()
        original_by_row = {row: rows[0] for rows in stored.duplicates for row in rows}
        self._stored_groups += [("duplicate", rows) for rows in stored.duplicates]
        self._stored_groups += [
            ("overlap", rows) for rows in overlaps if len({original_by_row.get(row, row) for row in rows}) > 1
        ]

    def list_groups(self, dropped_mask: Bools) -> list[Group]:
        """Return the groups that have at least two rows outside `dropped_mask` (images,), leaks first."""
        self._update(dropped_mask)
        return self._groups

    def list_related(self, row: int, dropped_mask: Bools) -> dict[int, Relation]:
        """Return the relation of `row` to each other row of its groups."""
        self._update(dropped_mask)
        groups = sorted(self._groups_by_row.get(row, ()), key=lambda group: group.relation != "duplicate")
        related: dict[int, Relation] = {}
        for group in groups:
            related |= {other: group.relation for other in group.rows if other != row and other not in related}
        return related

    def get_problem_messages(self, dropped_mask: Bools) -> dict[str, dict[int, list[str]]]:
        """Return the messages by problem code and row."""
        self._update(dropped_mask)
        return self._messages

    def _update(self, dropped_mask: Bools) -> None:
        if self._dropped_mask is not None and np.array_equal(dropped_mask, self._dropped_mask):
            return
        self._dropped_mask = dropped_mask
        splits = np.where(self._manifest.in_split("train"), 0, self._manifest.splits).tolist()
        dropped_rows = set(np.flatnonzero(dropped_mask).tolist())
        groups = (
            _build_group(relation, [row for row in rows if row not in dropped_rows], splits)
            for relation, rows in self._stored_groups
        )
        self._groups = sorted((group for group in groups if len(group.rows) > 1), key=lambda group: not group.is_leak)
        self._groups_by_row: dict[int, list[Group]] = {}
        self._messages: dict[str, dict[int, list[str]]] = {"split-leak": {}, "duplicate-image": {}}
        for group in self._groups:
            for row in group.rows:
                self._groups_by_row.setdefault(row, []).append(group)
                if group.is_leak:
                    self._messages["split-leak"][row] = [f"the same scene is in {' and '.join(group.splits)}"]
                if group.relation == "duplicate":
                    self._messages["duplicate-image"][row] = [f"one of {len(group.rows):,} copies"]


def _build_group(relation: Relation, rows: list[int], splits: list[int]) -> Group:
    rows_by_split: dict[int, list[int]] = {}
    for row in sorted(rows, key=splits.__getitem__):
        rows_by_split.setdefault(splits[row], []).append(row)
    alternating_rows = [row for row in chain.from_iterable(zip_longest(*rows_by_split.values())) if row is not None]
    return Group(relation, alternating_rows, [SPLITS[split] for split in rows_by_split if split >= 0])
