"""Training-time target assignment: more positives than the stored encoding, and the anchors in crowd regions."""

from dataclasses import replace

import numpy as np

from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.geometry.box_ops import box_iou, get_box_sizes
from yolodata.geometry.targets import Grids, Targets, decode_targets

_MIN_CELLS_PER_BOX, _MAX_CELLS_PER_BOX = 2.25, 6
"""A head suits a box that spans this many of its cells. YOLOv3's default anchors imply a similar range."""


def add_extra_positives(grids: Grids, targets: Targets, min_iou: float, scale_xy: float = 1) -> Targets:
    """Assign each box to every head that suits its size, in its own cell and the two nearest.

    Fitted anchors can put a large box on a head whose receptive field is too small for it. That positive is removed.

    Args:
        grids: The anchors and grid shapes of the batch.
        targets: One positive per box, from `encode_boxes`.
        min_iou: Beside a head's best anchor, any anchor above this size IoU is positive. A cell is positive if the
            nearest box that it can predict overlaps the box by more than this.
        scale_xy: The width, in cells, of the range of centers that a cell can predict.

    Returns:
        At most one positive per anchor index, sorted by that index.
    """
    xyxy = decode_targets(grids, targets)
    is_too_fine, is_too_coarse = _mark_unsuitable_heads(grids, xyxy)
    anchor_indices, box_indices = _select_anchors(grids, xyxy, ~(is_too_fine | is_too_coarse), min_iou)
    candidates, box_indices = _encode_nearest_cells(grids, targets, xyxy, anchor_indices, box_indices)
    reachable_iou = _compute_reachable_iou(grids, candidates, xyxy[box_indices], scale_xy)
    best_first = np.argsort(-reachable_iou, kind="stable")[: np.count_nonzero(reachable_iou > min_iou)]

    keep_mask = ~is_too_fine[targets.scale, np.arange(len(targets))]
    positives = Targets.concatenate([targets[keep_mask], candidates[best_first]])
    _, first_indices = np.unique(grids.get_flat_indices(positives), return_index=True)
    return positives[first_indices]


def _mark_unsuitable_heads(grids: Grids, xyxy: Floats) -> tuple[Bools, Bools]:
    """Return two masks (heads, boxes). The coarsest head is never too fine, and the finest never too coarse."""
    cells_per_box = np.sqrt(get_box_sizes(xyxy).prod(1)) / grids.strides[:, None]
    is_too_fine, is_too_coarse = cells_per_box > _MAX_CELLS_PER_BOX, cells_per_box < _MIN_CELLS_PER_BOX
    is_too_fine[0] = is_too_coarse[-1] = False
    return is_too_fine, is_too_coarse


def _select_anchors(grids: Grids, xyxy: Floats, head_mask: Bools, min_iou: float) -> tuple[Ints, Ints]:
    """Return pairs of anchor index (across heads) and box index, on the heads of `head_mask` (heads, boxes)."""
    num_heads = len(grids.strides)
    iou = grids.compute_anchor_iou(xyxy).reshape(num_heads, grids.anchors_per_cell, len(xyxy))
    anchor_mask = ((iou > min_iou) | (iou == iou.max(1, keepdims=True))) & head_mask[:, None]
    anchor_indices, box_indices = np.nonzero(anchor_mask.reshape(num_heads * grids.anchors_per_cell, len(xyxy)))
    return anchor_indices, box_indices


def _encode_nearest_cells(
    grids: Grids, targets: Targets, xyxy: Floats, anchor_indices: Ints, box_indices: Ints
) -> tuple[Targets, Ints]:
    """Encode each pair in its center cell and the nearest cell along each axis. Also return the box indices."""

    def encode(repeats: int, cell_shift: Ints | int) -> Targets:
        boxes, anchors = np.tile(box_indices, repeats), np.tile(anchor_indices, repeats)
        return grids.encode_offsets(xyxy[boxes], targets.label[boxes], targets.image[boxes], anchors, cell_shift)

    direction = np.where(encode(1, 0).offsets[:, :2] < 0.5, -1, 1)
    cell_shifts = np.concatenate([direction * axis for axis in ((0, 0), (1, 0), (0, 1))], dtype=np.int32)
    return encode(3, cell_shifts), np.tile(box_indices, 3)


def _compute_reachable_iou(grids: Grids, candidates: Targets, xyxy: Floats, scale_xy: float) -> Floats:
    """Return the IoU of each box with itself, once its center is clipped to the range that the cell can predict."""
    centers = candidates.offsets[:, :2].clip(0.5 - scale_xy / 2, 0.5 + scale_xy / 2)
    reachable = replace(candidates, offsets=np.hstack([centers, candidates.offsets[:, 2:]]))
    return box_iou(decode_targets(grids, reachable), xyxy)


def compute_crowd_mask(grids: Grids, xyxy: Floats, image: Ints, batch_size: int) -> Bools:
    """Mark the anchors of every cell that a crowd region intersects.

    Args:
        grids: The grid shapes of the batch.
        xyxy: (n, 4) crowd regions, in input pixels.
        image: (n,) each region's index in the batch.
        batch_size: The number of images.

    Returns:
        (batch_size, anchors), in the order of `Grids.get_flat_indices`.
    """
    head_masks = []
    for stride, (num_columns, num_rows) in zip(grids.strides, grids.shapes, strict=True):
        mask = np.zeros((batch_size, num_rows, num_columns, grids.anchors_per_cell), bool)
        starts, stops = np.floor(xyxy[:, :2] / stride).astype(int), np.ceil(xyxy[:, 2:] / stride).astype(int)
        for batch_index, (left, top), (right, bottom) in zip(image, starts, stops, strict=True):
            mask[batch_index, top:bottom, left:right] = True
        head_masks.append(mask.reshape(batch_size, -1))
    return np.concatenate(head_masks, axis=1)
