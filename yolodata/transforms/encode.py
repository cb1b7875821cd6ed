"""Encodes a manifest's targets, and summarizes the assignment."""

from dataclasses import dataclass

import numpy as np

from yolodata.core.errors import YoloError
from yolodata.geometry.anchors import DEFAULT_INPUT_SIZE, Anchors
from yolodata.geometry.box_ops import size_iou
from yolodata.structures.manifest import Manifest
from yolodata.structures.stored_targets import get_stored_targets


@dataclass(frozen=True)
class EncodingSummary:
    positives: dict[int, int]
    """By the head's grid size."""
    moved: int
    """Boxes assigned to another anchor because their best one was occupied."""
    unplaced: int


def encode_manifest(manifest: Manifest, input_size: int | None = None, anchors: str | None = None) -> Manifest:
    """Encode with `anchors` as `Anchors.parse` reads them, or else with the stored ones, at `input_size`."""
    stored = manifest.anchors
    if input_size is None:
        input_size = stored.input_size if stored else DEFAULT_INPUT_SIZE
    if anchors is not None:
        return manifest.with_anchors(Anchors.parse(anchors, input_size))
    if stored is None:
        raise YoloError("The manifest has no anchors. Run `yolodata anchors`, or pass `anchors`.")
    return manifest.with_anchors(stored.rescale(input_size))


def summarize_targets(manifest: Manifest) -> EncodingSummary:
    grids, targets = get_stored_targets(manifest)
    anchors, moved = grids.anchors.reshape(-1, 2), 0
    for start in range(0, len(targets), 16384):
        chunk = targets[start : start + 16384]
        anchor_indices = chunk.scale * np.int32(grids.anchors_per_cell) + chunk.anchor
        iou = size_iou(anchors, np.exp(chunk.offsets[:, 2:]) * anchors.take(anchor_indices, 0))
        moved += int((iou[anchor_indices, np.arange(len(chunk))] < iou.max(0) - 1e-5).sum())
    counts = np.bincount(targets.scale, minlength=len(grids.shapes))
    positives = dict(zip(grids.shapes[:, 0].tolist(), counts.tolist(), strict=True))
    return EncodingSummary(positives, moved, int((~manifest.boxes.crowd).sum()) - len(targets))
