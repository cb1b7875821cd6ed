"""Target encoding: assigns each box to one anchor of one cell.

Heads are numbered from the coarsest grid: at 416, scales 0, 1 and 2 are the 13, 26 and 52 grids.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints, mark_duplicate_keys
from yolodata.geometry.anchors import STRIDES, Anchors
from yolodata.geometry.box_ops import get_box_sizes, size_iou

MIN_SIDE = 0.01
"""Sizes are floored here, in input pixels, before their logarithm is taken."""


@dataclass(frozen=True)
class Targets:
    """Sparse positives, one row each, in the order of their boxes."""

    image: Ints
    scale: Ints
    row: Ints
    column: Ints
    anchor: Ints
    """Within its head."""
    offsets: Floats
    """(n, 4): the center within its cell, then log(size / anchor)."""
    label: Ints

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


class Grids:
    """The anchors of one input shape, in the order of the network's predictions: head, row, column, anchor.

    Args:
        anchors: The anchor sizes, in input pixels.
        input_shape: The input's width and height. By default a square of `anchors.input_size`.
        strides: Each head's stride, coarsest first.
    """

    def __init__(
        self, anchors: Anchors, input_shape: tuple[int, int] | None = None, strides: tuple[int, ...] = STRIDES
    ):
        self.anchors = anchors.group_by_head(len(strides))
        self.input_size = anchors.input_size
        self.anchors_per_cell = self.anchors.shape[1]
        self.strides = np.array(strides, np.float32)
        self.shapes = np.array(input_shape or (anchors.input_size,) * 2) // np.array(strides)[:, None]
        """Columns and rows of each head."""
        self._head_starts = np.cumsum([0, *self.shapes.prod(1) * self.anchors_per_cell])
        self.num_anchors = int(self._head_starts[-1])

    def get_flat_indices(self, targets: Targets) -> Ints:
        """Each target's index among the predictions of all images."""
        cell = targets.row * self.shapes[targets.scale, 0] + targets.column
        head_start = targets.image.astype(np.int64) * self.num_anchors + self._head_starts[targets.scale]
        flat_indices: Ints = head_start + cell * self.anchors_per_cell + targets.anchor
        return flat_indices

    def encode_offsets(
        self, xyxy: Floats, label: Ints, image: Ints, anchor_indices: Ints, cell_shift: Ints | int = 0
    ) -> Targets:
        """Encode `xyxy` (n, 4) for `anchor_indices` (n,), counted across heads, `cell_shift` (n, 2) from the center."""
        scale, anchor = np.divmod(anchor_indices, self.anchors_per_cell)
        center = (xyxy[:, :2] + xyxy[:, 2:]) / (2 * self.strides[scale, None])
        cell = (center.astype(np.int32) + cell_shift).clip(0, self.shapes.take(scale, 0) - 1).astype(np.int16)
        ratio = np.maximum(get_box_sizes(xyxy), MIN_SIDE) / self.anchors.reshape(-1, 2).take(anchor_indices, 0)
        offsets = np.concatenate([center - cell, np.log(ratio)], axis=1, dtype=np.float32)
        return Targets(image, scale.astype(np.int8), cell[:, 1], cell[:, 0], anchor.astype(np.int8), offsets, label)

    def compute_anchor_iou(self, xyxy: Floats) -> Floats:
        """The IoU of each box's size with each anchor, counted across heads: (anchors, n)."""
        return size_iou(self.anchors.reshape(-1, 2), np.maximum(get_box_sizes(xyxy), MIN_SIDE))


def encode_boxes(grids: Grids, xyxy: Floats, label: Ints, image: Ints) -> Targets:
    """Assign each box to its best anchor by size IoU, in the cell of its center.

    Where boxes collide, the highest IoU wins and the others take their next best free anchor. A box gets no target
    only if all anchors of its cells are occupied.

    Args:
        grids: The anchors and grid shapes.
        xyxy: (n, 4) x1, y1, x2, y2 in input pixels.
        label: (n,) class indices.
        image: (n,) each box's image index.
    """
    iou = grids.compute_anchor_iou(xyxy)
    anchor_indices = iou.argmax(0)
    targets = grids.encode_offsets(xyxy, label, image, anchor_indices)
    flat_indices = grids.get_flat_indices(targets)
    collision_mask = mark_duplicate_keys(flat_indices)
    if not collision_mask.any():
        return targets

    occupied = np.sort(flat_indices[~collision_mask])
    unassigned = np.flatnonzero(collision_mask)
    for _ in range(len(iou)):
        boxes = xyxy[unassigned]
        anchor_indices[unassigned] = iou[:, unassigned].argmax(0)
        requested = grids.get_flat_indices(
            grids.encode_offsets(boxes, label[unassigned], image[unassigned], anchor_indices[unassigned])
        )
        # Ties are broken by the boxes themselves, so that their order in the file cannot matter.
        order = np.lexsort((label[unassigned], *boxes.T, -iou[anchor_indices[unassigned], unassigned], requested))
        unassigned, requested = unassigned[order], requested[order]
        position = np.searchsorted(occupied, requested)
        is_assigned = (np.diff(requested, prepend=-1) > 0) & (np.append(occupied, -1)[position] != requested)
        occupied = np.insert(occupied, position[is_assigned], requested[is_assigned])
        unassigned = unassigned[~is_assigned]
        iou[anchor_indices[unassigned], unassigned] = -1
        if len(unassigned) == 0:
            break
    targets = grids.encode_offsets(xyxy, label, image, anchor_indices)
    return targets[np.delete(np.arange(len(xyxy)), unassigned)] if len(unassigned) else targets


def decode_targets(grids: Grids, targets: Targets) -> Floats:
    """Return the boxes (n, 4) that `targets` encode, as x1, y1, x2, y2 in input pixels."""
    cell = np.stack([targets.column, targets.row], axis=1)
    center = (cell + targets.offsets[:, :2]) * grids.strides[targets.scale, None]
    half_size = np.exp(targets.offsets[:, 2:]) * grids.anchors[targets.scale, targets.anchor] / 2
    return np.concatenate([center - half_size, center + half_size], axis=1, dtype=np.float32)


def dense_targets(grids: Grids, targets: Targets, num_classes: int) -> list[Floats]:
    """Return one image's `targets` as a (rows, columns, anchors, 5 + classes) array per head, coarsest first."""
    arrays: list[Floats] = []
    for scale, (columns, rows) in enumerate(grids.shapes):
        head_targets = targets[targets.scale == scale]
        dense = np.zeros((rows, columns, grids.anchors_per_cell, 5 + num_classes), np.float32)
        dense[head_targets.row, head_targets.column, head_targets.anchor, :4] = head_targets.offsets
        dense[head_targets.row, head_targets.column, head_targets.anchor, 4] = 1
        dense[head_targets.row, head_targets.column, head_targets.anchor, 5 + head_targets.label] = 1
        arrays.append(dense)
    return arrays
