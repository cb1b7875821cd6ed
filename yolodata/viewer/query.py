"""Filters and sort orders, evaluated as array operations on the manifest's columns."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from starlette.datastructures import QueryParams

from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.core.splits import SPLITS
from yolodata.io.paths import casefold_name
from yolodata.structures.boxes import Boxes
from yolodata.structures.columns import FLAG_FIELDS, LABEL_SOURCES
from yolodata.structures.predictions import Predictions
from yolodata.viewer.parameters import parse_choice, parse_choices, parse_number
from yolodata.viewer.workspace import Workspace

SPLIT_NAMES = ("none", *SPLITS)
"""Indexed by `Manifest.splits` + 1."""
IMAGE_SORT_ORDERS = ("name", "boxes", "size", "pixels", "errors", "fp", "miss")
OBJECT_SORT_ORDERS = ("size", "aspect", "unusual", "score")
_OUTCOMES = ("tp", "fp", "miss")
_MIN_SIDE = 1e-3


@dataclass(frozen=True)
class Query:
    """Values of one filter are alternatives. An image matches if one of its boxes passes all box filters."""

    name: str
    splits: tuple[str, ...]
    sources: tuple[str, ...]
    problems: tuple[str, ...]
    classes: tuple[str, ...]
    flags: tuple[str, ...]
    min_size: float
    """The square root of a box's area, in image pixels."""
    max_size: float
    outcome: str | None
    confidence: float
    sort: str | None
    reverse: bool

    @classmethod
    def parse(cls, parameters: QueryParams, sort_orders: tuple[str, ...], default_confidence: float) -> Self:
        return cls(
            name=casefold_name(parameters.get("name", "").strip()),
            splits=parse_choices(parameters, "split", SPLIT_NAMES),
            sources=parse_choices(parameters, "source", LABEL_SOURCES),
            problems=tuple(parameters.getlist("problem")),
            classes=tuple(parameters.getlist("class")),
            flags=parse_choices(parameters, "flag", FLAG_FIELDS),
            min_size=parse_number(parameters, "min_size", 0),
            max_size=parse_number(parameters, "max_size", math.inf),
            outcome=parse_choice(parameters, "outcome", _OUTCOMES),
            confidence=parse_number(parameters, "confidence", default_confidence),
            sort=parse_choice(parameters, "sort", sort_orders),
            reverse=bool(parameters.get("reverse")),
        )

    @property
    def has_size_filter(self) -> bool:
        return self.min_size > 0 or self.max_size < math.inf

    @property
    def has_box_filter(self) -> bool:
        return bool(self.classes or self.flags or self.outcome or self.has_size_filter)


class ObjectSelection(NamedTuple):
    table: Boxes | Predictions
    indices: Ints
    """Into `table`."""


def select_images(workspace: Workspace, query: Query) -> Ints:
    """Return the matching rows in display order."""
    row_mask = _get_row_mask(workspace, query)
    if query.has_box_filter:
        row_mask &= _count_by_row(workspace, _filter_objects(workspace, query, query.outcome)) > 0
    rows = np.flatnonzero(row_mask)
    if query.sort == "name":
        rows = np.array(sorted(rows.tolist(), key=workspace.file_names.__getitem__), np.int64)
    elif query.sort is not None:
        rows = rows[np.argsort(_compute_image_sort_keys(workspace, query)[rows], kind="stable")]
    return rows[::-1] if query.reverse else rows


def select_objects(workspace: Workspace, query: Query) -> ObjectSelection:
    """Return the matching labels, or predictions for the outcomes `tp` and `fp`, by class and then in display order."""
    table, indices = _filter_objects(workspace, query, query.outcome)
    row_mask = _get_row_mask(workspace, query)
    if not row_mask.all():
        indices = indices[row_mask.take(table.image.take(indices))]
    if query.sort is not None:
        indices = indices.take(_argsort_floats(_compute_object_sort_keys(workspace, query, table, indices)))
    if query.reverse:
        indices = indices[::-1]
    # A stable sort of 8-bit or 16-bit keys is a radix sort.
    class_keys = (table.label.take(indices) + 1).astype(np.min_scalar_type(len(workspace.manifest.classes)))
    return ObjectSelection(table, indices.take(np.argsort(class_keys, kind="stable")))


def _get_row_mask(workspace: Workspace, query: Query) -> Bools:
    manifest = workspace.manifest
    mask = ~workspace.dropped_mask
    if query.splits:
        mask &= np.array([name in query.splits for name in SPLIT_NAMES])[manifest.splits + 1]
    if query.sources:
        mask &= manifest.has_label_source(*query.sources)
    if query.problems:
        mask &= workspace.checks.get_row_mask(query.problems, workspace.dropped_mask)
    if "/" in query.name:
        mask &= np.array([query.name in casefold_name(manifest.get_name(row)) for row in range(len(manifest))])
    elif query.name:
        mask &= np.array([query.name in file_name for file_name in workspace.file_names])
    return mask


def _filter_objects(workspace: Workspace, query: Query, outcome: str | None) -> ObjectSelection:
    """Apply the box filters of `query`, with `outcome` in place of its own."""
    boxes, outcomes = workspace.manifest.boxes, workspace.outcomes
    table: Boxes | Predictions = boxes
    if outcome is not None and (outcomes is None or (query.flags and outcome != "miss")):
        return ObjectSelection(boxes, np.zeros(0, np.int64))
    if outcomes is not None and outcome in ("tp", "fp"):
        table, mask = outcomes.predictions, outcomes.get_outcome_mask(outcome, query.confidence)
    else:
        mask = np.logical_or.reduce([getattr(boxes, flag) for flag in query.flags]) if query.flags else ~boxes.crowd
        if outcomes is not None and outcome == "miss":
            mask &= outcomes.get_miss_mask(query.confidence)
    if query.classes:
        # The last entry is for the label -1.
        mask &= np.array([*(name in query.classes for name in workspace.manifest.classes), False]).take(table.label)
    if query.has_size_filter:
        sizes = np.sqrt(np.multiply(*_get_sides(table.xyxy)))
        mask &= (sizes >= query.min_size) & (sizes <= query.max_size)
    return ObjectSelection(table, np.flatnonzero(mask))


def _get_sides(xyxy: Floats) -> tuple[Floats, Floats]:
    """Return widths (n,) and heights (n,). Operations on single columns are faster than on an (n, 2) array."""
    return np.maximum(xyxy[:, 2] - xyxy[:, 0], _MIN_SIDE), np.maximum(xyxy[:, 3] - xyxy[:, 1], _MIN_SIDE)


def _count_by_row(workspace: Workspace, selection: ObjectSelection) -> Ints:
    return np.bincount(selection.table.image.take(selection.indices), minlength=len(workspace.manifest))


def _compute_image_sort_keys(workspace: Workspace, query: Query) -> Floats | Ints:
    """Return ascending keys (images,). Only the boxes that pass the box filters count."""
    if query.sort == "pixels":
        widths, heights = workspace.manifest.sizes.T
        pixel_counts: Ints = widths.astype(np.int64) * heights
        return -pixel_counts
    if query.sort == "boxes":
        return -_count_by_row(workspace, _filter_objects(workspace, query, query.outcome))
    if query.sort == "size":
        table, indices = _filter_objects(workspace, query, query.outcome)
        min_areas = np.full(len(workspace.manifest), np.inf, np.float32)
        np.minimum.at(min_areas, table.image.take(indices), np.multiply(*_get_sides(table.xyxy)).take(indices))
        return min_areas
    outcomes = ("fp", "miss") if query.sort == "errors" else (query.sort,)
    counts = [_count_by_row(workspace, _filter_objects(workspace, query, outcome)) for outcome in outcomes]
    keys: Ints = -np.sum(counts, axis=0)
    return keys


def _compute_object_sort_keys(workspace: Workspace, query: Query, table: Boxes | Predictions, indices: Ints) -> Floats:
    """Return ascending keys for `indices`."""
    if query.sort == "score":
        uses_matches = isinstance(table, Boxes) and workspace.outcomes is not None
        scores = workspace.outcomes.match_scores if workspace.outcomes and uses_matches else table.score
        return scores.take(indices)
    widths, heights = (sides.take(indices) for sides in _get_sides(table.xyxy))
    if query.sort == "size":
        return widths * heights
    if query.sort == "aspect":
        return widths / heights
    class_indices = table.label.take(indices).astype(np.intp) + 1
    deviations = [
        _compute_squared_z_scores(np.log(values), class_indices) for values in (widths * heights, widths / heights)
    ]
    return -(deviations[0] + deviations[1])


def _compute_squared_z_scores(values: Floats, group_indices: Ints) -> Floats:
    counts = np.maximum(np.bincount(group_indices), 1)
    means = (np.bincount(group_indices, values) / counts).astype(np.float32)
    squared_errors = np.square(values - means.take(group_indices))
    variances = np.maximum(np.bincount(group_indices, squared_errors) / counts, 1e-6).astype(np.float32)
    scores: Floats = squared_errors / variances.take(group_indices)
    return scores


def _argsort_floats(keys: Floats) -> Ints:
    """A stable argsort of `keys` (n,) as float32. Sorting packed (key, index) integers is several times faster."""
    bits = keys.astype(np.float32).view(np.int32)
    packed = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)  # Integer order is now float order.
    packed <<= 32
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed
