"""Simulates label errors beside a detector's real output, and returns the features that they produce."""

from dataclasses import replace

import numpy as np

from yolodata.analysis.label_evidence import MATCH_IOU, Scene, stack_features
from yolodata.core.arrays import Bools, Floats, expand_ranges, get_row_offsets
from yolodata.evaluation.pairs import find_group_maxima, find_nearest_boxes, find_pairs
from yolodata.geometry.box_ops import box_iou, get_box_sizes
from yolodata.structures.boxes import Boxes
from yolodata.structures.findings import FindingKind
from yolodata.structures.predictions import Predictions

_SIMULATED_IMAGES, _SIMULATED_DETECTIONS = 2000, 150_000
_BAD_BOX_IOU = (0.2, 0.55)
_PLACEMENT_ATTEMPTS = 12


class ErrorSimulator:
    """Draws audited labels at random, and gives each a private copy of its image in which to corrupt it."""

    def __init__(self, scene: Scene, audited_mask: Bools, rng: np.random.Generator) -> None:
        self._shapes, self._rng, num_images = scene.shapes, rng, len(scene.image_sizes)
        audited = np.flatnonzero(audited_mask)
        self._audited_labels = np.unique(scene.boxes.label[audited])
        sources = rng.choice(audited, _SIMULATED_IMAGES) if len(audited) else audited
        detection_offsets = get_row_offsets(scene.detections.image, num_images)
        box_offsets = get_row_offsets(scene.boxes.image, num_images)
        detection_counts, box_counts = np.diff(detection_offsets), np.diff(box_offsets)
        costs = (detection_counts + box_counts)[scene.boxes.image[sources]]
        sources = sources[np.cumsum(costs) - costs < _SIMULATED_DETECTIONS]
        images = scene.boxes.image[sources]
        detection_rows, detection_images = expand_ranges(detection_offsets[images], detection_counts[images])
        box_rows, box_images = expand_ranges(box_offsets[images], box_counts[images])
        self._detections = replace(scene.detections[detection_rows], image=detection_images)
        self._boxes = replace(replace(scene.boxes, extra={}).take(box_rows), image=box_images)
        self._image_sizes = scene.image_sizes[images]
        self._target_mask = box_rows == sources[box_images]

    def _build_scene(self, boxes: Boxes) -> Scene:
        return Scene(self._detections, boxes, self._image_sizes, self._shapes)

    def simulate_label_errors(self, kind: FindingKind, mean_support: float) -> Floats:
        """Return the features (m, k) of labels with an error of `kind`.

        `mean_support` is that of the actual labels. The copies' own mean is lower, which would identify them.
        """
        boxes, error_mask = self._boxes, self._target_mask.copy()
        if not error_mask.any() or (kind == "wrong-class" and len(self._audited_labels) < 2):
            return np.zeros((0, 0))
        if kind == "wrong-class":
            shifts = self._rng.integers(1, len(self._audited_labels), len(boxes))
            indices = (np.searchsorted(self._audited_labels, boxes.label) + shifts) % len(self._audited_labels)
            boxes = replace(boxes, label=np.where(error_mask, self._audited_labels[indices], boxes.label))
        elif kind == "bad-box":
            xyxy = boxes.xyxy.copy()
            xyxy[self._target_mask], error_mask[self._target_mask] = self._displace_targets()
            boxes = replace(boxes, xyxy=xyxy)
        else:
            xyxy, is_placed = self._place_on_background()
            added = replace(boxes.where(error_mask), xyxy=xyxy).where(is_placed)
            order = np.argsort(np.concatenate([boxes.image, added.image]), kind="stable")
            boxes, error_mask = Boxes.concatenate([boxes, added]), order >= len(boxes)
        features: Floats = stack_features(self._build_scene(boxes).describe_labels(mean_support).features)[error_mask]
        return features

    def _displace_targets(self) -> tuple[Floats, Bools]:
        """Return shifted and resized target boxes (m, 4), and the mask of those with an IoU within _BAD_BOX_IOU."""
        original, limits = self._boxes.xyxy[self._target_mask], np.tile(self._image_sizes, 2)
        noise = self._rng.normal(0, 0.3, (_PLACEMENT_ATTEMPTS, *original.shape))
        candidates = (original + noise * np.tile(get_box_sizes(original), 2)).clip(0, limits)
        iou = box_iou(candidates, original)
        return _select_first_valid(candidates, (iou > _BAD_BOX_IOU[0]) & (iou < _BAD_BOX_IOU[1]))

    def _place_on_background(self) -> tuple[Floats, Bools]:
        """Return boxes (m, 4) of the targets' sizes at random positions, and the mask of those clear of labels."""
        targets = self._boxes.where(self._target_mask)
        sizes = get_box_sizes(targets.xyxy)
        origins = self._rng.random((_PLACEMENT_ATTEMPTS, *sizes.shape)) * (self._image_sizes - sizes)
        candidates = np.concatenate([origins, origins + sizes], axis=2)
        is_clear = []
        for xyxy in candidates:
            pairs = find_pairs(Predictions(targets.image, xyxy, targets.score, targets.label), self._boxes)
            is_clear.append(find_nearest_boxes(pairs, pairs.overlap > 0, len(targets))[0] < _BAD_BOX_IOU[0])
        return _select_first_valid(candidates, np.array(is_clear))

    def simulate_missing(self) -> tuple[Floats, int]:
        """Delete the targets. Return the features (m, k) of the best detection of each, and the number deleted."""
        deleted, scene = self._boxes.where(self._target_mask), self._build_scene(self._boxes.where(~self._target_mask))
        pairs = find_pairs(self._detections, deleted)
        is_eligible = (pairs.overlap >= MATCH_IOU) & scene.find_unlabeled_detections()[pairs.detection]
        scores = self._detections.score[pairs.detection] * is_eligible
        _, best = find_group_maxima(pairs.box, scores, pairs.detection, len(deleted))
        return stack_features(scene.describe_detections())[best[best >= 0]], len(deleted)


def _select_first_valid(candidates: Floats, is_valid: Bools) -> tuple[Floats, Bools]:
    """Reduce `candidates` (attempts, m, 4) to (m, 4), and `is_valid` (attempts, m) to whether any attempt was."""
    has_valid: Bools = np.logical_or.reduce(is_valid)
    return candidates[is_valid.argmax(0), np.arange(candidates.shape[1])].astype(np.float32), has_valid
