"""The anchors and YOLOv3 targets of one image, mapped from the letterboxed input to image pixels."""

from dataclasses import replace
from typing import Any

import numpy as np

from yolodata.core.arrays import Floats
from yolodata.geometry.anchors import STRIDES
from yolodata.geometry.letterbox import Letterbox
from yolodata.geometry.targets import Grids, decode_targets
from yolodata.structures.manifest import Manifest


def describe_targets(manifest: Manifest, row: int) -> list[dict[str, Any]]:
    """Return one record per head, coarsest first. Empty if the manifest has no anchors for three heads.

    The row is encoded as `yolodata encode` does, so the result equals the stored targets and follows each edit.
    """
    if manifest.anchors is None or len(manifest.anchors) % len(STRIDES):
        return []
    grids = Grids(manifest.anchors)
    boxes = manifest.get_boxes(row)
    boxes = replace(boxes, image=np.zeros_like(boxes.image))
    targets = replace(manifest, images=manifest.images.slice(row, 1), boxes=boxes, targets=None).encode(grids)
    letterbox = Letterbox.fit(manifest.sizes[row], grids.input_size)

    def to_image_pixels(xyxy: Floats) -> list[Any]:
        """Unlike `Letterbox.inverse_transform_boxes`, this does not clip: cells and anchors extend into the padding."""
        coordinates: list[Any] = ((xyxy - np.tile(letterbox.pad, 2)) / np.tile(letterbox.scale, 2)).round(2).tolist()
        return coordinates

    heads = []
    for head_index, stride in enumerate(STRIDES):
        positives = targets[targets.scale == head_index]
        corners = np.stack([positives.column, positives.row], axis=1).astype(np.float64)
        cells = to_image_pixels(np.hstack([corners, corners + 1]) * stride)
        anchor_offsets = positives.offsets * np.array([1, 1, 0, 0], np.float32)
        anchors = to_image_pixels(decode_targets(grids, replace(positives, offsets=anchor_offsets)))
        columns = zip(cells, anchors, positives.label.tolist(), strict=True)
        head = {
            "size": grids.input_size // stride,
            "extent": to_image_pixels(np.array([0.0, 0.0, grids.input_size, grids.input_size])),
            "anchors": (grids.anchors[head_index] / letterbox.scale).round(2).tolist(),
            "positives": [{"cell": cell, "anchor": anchor, "label": label} for cell, anchor, label in columns],
        }
        heads.append(head)
    return heads
