"""Features that describe how detections support or contradict each label, and which detections have no label."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolodata.analysis.calibration import apply_sigmoid
from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.evaluation.pairs import Pairs, find_group_maxima, find_nearest_boxes, find_pairs
from yolodata.geometry.box_ops import get_box_sizes
from yolodata.structures.boxes import Boxes
from yolodata.structures.predictions import Predictions

MATCH_IOU = 0.5
_MIN_PROBABILITY = 0.003
_MIN_CLASS_BOXES = 10
_MIN_LOG_DEVIATION = 0.15

Features = dict[str, Floats]


@dataclass(frozen=True)
class ShapeStatistics:
    """Each class's median and robust standard deviation of log size and log aspect ratio: (classes, 2) each."""

    median: Floats
    deviation: Floats
    """Infinite for a class with too few boxes."""

    @classmethod
    def fit(cls, boxes: Boxes, image_sizes: Ints, num_classes: int) -> "ShapeStatistics":
        shapes = compute_log_shapes(boxes, image_sizes)
        median, deviation = np.zeros((num_classes, 2)), np.full((num_classes, 2), np.inf)
        for label in np.flatnonzero(np.bincount(boxes.label[~boxes.crowd]) >= _MIN_CLASS_BOXES):
            lower, median[label], upper = np.percentile(shapes[(boxes.label == label) & ~boxes.crowd], (16, 50, 84), 0)
            deviation[label] = ((upper - lower) / 2).clip(_MIN_LOG_DEVIATION)
        return cls(median, deviation)

    def compute_z_scores(self, boxes: Boxes | Predictions, image_sizes: Ints) -> Floats:
        """Return the signed deviations (n, 2) of size and aspect ratio from those of each box's class."""
        z_scores: Floats = (compute_log_shapes(boxes, image_sizes) - self.median[boxes.label]) / self.deviation[
            boxes.label
        ]
        return z_scores


def compute_log_shapes(boxes: Boxes | Predictions, image_sizes: Ints) -> Floats:
    """Return the log of size relative to the image, and of width over height: (n, 2). `image_sizes` is (images, 2)."""
    log_width, log_height = np.log(get_box_sizes(boxes.xyxy).clip(0.5)).T
    log_image_size = np.log(image_sizes.clip(1)).mean(1)[boxes.image]
    return np.stack([(log_width + log_height) / 2 - log_image_size, log_width - log_height], axis=1)


class LabelEvidence(NamedTuple):
    features: Features
    """(boxes,) each."""
    relocation: Ints
    """(boxes,) the detection that best says where the labeled object is, or -1."""
    rival: Ints
    """(boxes,) the best detection of another class at the label's position, or -1."""
    mean_support: float


class Scene:
    """Calibrated detections beside the labels of the same images. Crowd boxes get features, which callers ignore."""

    def __init__(self, detections: Predictions, boxes: Boxes, image_sizes: Ints, shapes: ShapeStatistics) -> None:
        self.detections, self.boxes, self.image_sizes, self.shapes = detections, boxes, image_sizes, shapes
        pairs = find_pairs(detections, boxes)
        is_crowd = boxes.crowd[pairs.box]
        self._crowd_overlap = find_nearest_boxes(pairs, is_crowd & pairs.same_class, len(detections.score))[0]
        self.pairs = pairs.select(~is_crowd)
        self._label_iou = self._get_detection_maxima(self.pairs, self.pairs.overlap)

    def _get_detection_maxima(self, pairs: Pairs, values: Floats) -> Floats:
        return find_group_maxima(pairs.detection, values, pairs.box, len(self.detections.score))[0]

    def _get_box_maxima(self, values: Floats) -> tuple[Floats, Ints]:
        return find_group_maxima(self.pairs.box, values, self.pairs.detection, len(self.boxes))

    def describe_labels(self, mean_support: float | None = None) -> LabelEvidence:
        """`mean_support` is the reference for `image_support`, by default the mean over this scene's labels."""
        pairs, boxes = self.pairs, self.boxes
        iou, probability = pairs.overlap, self.detections.score[pairs.detection]
        # A detection that fits another label of its class better says little about this one.
        class_iou = self._get_detection_maxima(pairs, iou * pairs.same_class)[pairs.detection]
        is_unclaimed = np.where(pairs.same_class, (iou >= class_iou) | (class_iou < 0.4), class_iou < MATCH_IOU)
        same_class, other_class = (probability * is_unclaimed * mask for mask in (pairs.same_class, ~pairs.same_class))

        def compute_support(weights: Floats, min_iou: float) -> tuple[Floats, Ints]:
            return self._get_box_maxima(weights * apply_sigmoid((iou - min_iou) / 0.05))

        _, relocation = self._get_box_maxima(same_class * iou.clip(max=0.5) * (iou > 0.1))
        is_relocation = pairs.detection == relocation[pairs.box]
        relocation_iou, confidence = (self._get_box_maxima(values * is_relocation)[0] for values in (iou, probability))
        rival_support, rival = compute_support(other_class * (iou >= 0.4), MATCH_IOU)
        support = {name: compute_support(same_class, min_iou)[0] for name, min_iou in _SUPPORT_LEVELS.items()}
        z_size, z_aspect = self.shapes.compute_z_scores(boxes, self.image_sizes).T
        if mean_support is None:
            mean_support = float(support["medium"].sum(where=~boxes.crowd)) / max(int((~boxes.crowd).sum()), 1)
        features = {
            "intercept": np.ones(len(boxes)),
            **{f"{name}_support": values for name, values in support.items()},
            **{f"log_{name}_support": _scale_log(values) for name, values in support.items()},
            "confidence": confidence,
            "misfit": confidence * (0.8 - relocation_iou).clip(0, 0.4) / 0.4,
            "gross_misfit": confidence * (0.35 - relocation_iou).clip(0) / 0.2,
            "rival_support": rival_support,
            "log_rival_support": _scale_log(rival_support),
            "image_support": _compute_mean_of_others(support["medium"] - mean_support, boxes.image, ~boxes.crowd),
            "size": z_size.clip(-3, 3) / 2,
            "size_deviation": np.log1p(z_size**2),
            "aspect_deviation": np.log1p(z_aspect**2),
            "neighbor_overlap": _compute_neighbor_overlap(boxes),
        }
        return LabelEvidence(features, relocation, rival, mean_support)

    def find_unlabeled_detections(self) -> Bools:
        """Return the mask (detections,) of those that match no label of any class and are outside crowd boxes."""
        has_area = (get_box_sizes(self.detections.xyxy) >= 1).all(1)
        mask: Bools = (self._label_iou < MATCH_IOU) & (self._crowd_overlap < MATCH_IOU) & has_area
        return mask

    def describe_detections(self) -> Features:
        """Return the features (detections,) for the hypothesis that a detection is an unlabeled object."""
        detections, pairs, probability = self.detections, self.pairs, self.detections.score
        inside, around = _compute_containment(pairs, detections.xyxy, self.boxes.xyxy)
        neighbors = find_pairs(detections, Boxes(detections.image, detections.xyxy, detections.label))
        stronger = neighbors.select(neighbors.box < neighbors.detection)  # Each image is sorted by probability.
        stronger_containment = np.maximum(*_compute_containment(stronger, detections.xyxy, detections.xyxy))
        label_counts = np.bincount(self.boxes.image, minlength=len(self.image_sizes))
        expected_counts = np.bincount(detections.image, probability, len(self.image_sizes))
        z_size, z_aspect = self.shapes.compute_z_scores(detections, self.image_sizes).T
        return {
            "intercept": np.ones(len(probability)),
            "probability": probability,
            "logit": np.log((probability + _MIN_PROBABILITY) / (1 - probability + _MIN_PROBABILITY)) / 3,
            "label_iou": 2 * self._label_iou,
            "high_label_iou": (self._label_iou - 0.25).clip(0) * 4,
            "inside_label": self._get_detection_maxima(pairs, inside),
            "around_label": self._get_detection_maxima(pairs, around),
            "stronger_iou": 2 * self._get_detection_maxima(stronger, stronger.overlap),
            "stronger_containment": self._get_detection_maxima(stronger, stronger_containment),
            "no_labels": (label_counts == 0)[detections.image].astype(float),
            "clutter": np.log((expected_counts + 1) / (label_counts + 2))[detections.image],
            "size": z_size.clip(-3, 3) / 2,
            "shape_deviation": np.log1p(z_size**2 + z_aspect**2),
        }


_SUPPORT_LEVELS = {"loose": 0.25, "medium": 0.5, "tight": 0.7}


def stack_features(features: Features) -> Floats:
    """Return the matrix (n, features)."""
    return np.stack(list(features.values()), axis=1)


def _scale_log(probability: Floats) -> Floats:
    """Map probabilities logarithmically to [0, 1]."""
    scaled: Floats = np.log1p(probability / _MIN_PROBABILITY) / np.log1p(1 / _MIN_PROBABILITY)
    return scaled


def _compute_mean_of_others(values: Floats, groups: Ints, valid_mask: Bools) -> Floats:
    """Return the mean of the other valid `values` (n,) in each element's group, shrunk toward 0."""
    values = values * valid_mask
    means: Floats = (np.bincount(groups, values)[groups] - values) / (np.bincount(groups, valid_mask)[groups] + 2)
    return 2 * means


def _compute_containment(pairs: Pairs, detection_xyxy: Floats, box_xyxy: Floats) -> tuple[Floats, Floats]:
    """Return the intersection as a fraction of the detection and of the box: (pairs,) each."""
    detection_area = get_box_sizes(detection_xyxy).prod(1)[pairs.detection]
    box_area = get_box_sizes(box_xyxy).prod(1)[pairs.box]
    intersection = pairs.overlap * (detection_area + box_area) / (1 + pairs.overlap)
    return intersection / detection_area, intersection / box_area


def _compute_neighbor_overlap(boxes: Boxes) -> Floats:
    """Return the largest fraction (boxes,) of each box that another label covers. Occluded objects are often missed."""
    pairs = find_pairs(Predictions(boxes.image, boxes.xyxy, boxes.score, boxes.label), boxes)
    pairs = pairs.select((pairs.detection != pairs.box) & ~boxes.crowd[pairs.box])
    covered, _ = _compute_containment(pairs, boxes.xyxy, boxes.xyxy)
    return np.sqrt(find_group_maxima(pairs.detection, covered, pairs.box, len(boxes))[0])
