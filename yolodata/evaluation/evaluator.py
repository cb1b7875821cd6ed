"""Scores a PredictionSet on part of a manifest, and saves the result."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import FileError, YoloError
from yolodata.evaluation.advice import write_advice
from yolodata.evaluation.comparison import Comparison
from yolodata.evaluation.matching import compute_confusion_matrix
from yolodata.evaluation.metrics import Metrics
from yolodata.evaluation.pairs import get_counted_mask
from yolodata.evaluation.thresholds import ThresholdRequest, Thresholds, choose_thresholds
from yolodata.io.atomic import atomic_directory
from yolodata.io.output_marker import mark_output_directory
from yolodata.storage.predictions_file import write_predictions
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import PredictionSet

_MIN_RELIABLE_GROUPS = 10
_MAX_NAMES = 5


@dataclass(frozen=True)
class ImageSelection:
    """The rows of a manifest that an evaluation uses. Masks and `groups` are (images,)."""

    manifest: Manifest
    split: str
    scored_mask: Bools
    val_mask: Bools
    """The rows on which thresholds may be chosen."""
    groups: Ints


@dataclass
class Coverage:
    """What an evaluation could not match, read or verify."""

    unmatched_classes: list[str] = field(default_factory=list)
    """Labeled classes that the detector never predicts, then predicted classes that the manifest lacks."""
    unmatched_images: dict[str, str] = field(default_factory=dict)
    images_without_predictions: int = 0
    warnings: list[str] = field(default_factory=list)


class Evaluation(Metrics):
    """The metrics of a detector on one split. `manifest` contains the scored images only."""

    def __init__(self, selection: ImageSelection, prediction_set: PredictionSet, thresholds: Thresholds) -> None:
        scored_mask = selection.scored_mask
        manifest, predictions = selection.manifest.where(scored_mask), prediction_set.predictions
        require_counted_boxes(manifest, selection.split)
        super().__init__(manifest, predictions.select_images(scored_mask), thresholds, selection.groups[scored_mask])
        self.split = selection.split
        self.coverage = describe_coverage(prediction_set, selection.manifest, scored_mask, "They score 0.")
        self.coverage.warnings += [*thresholds.notes, *self._check_plausibility()]
        self.comparison: Comparison | None = None
        self.unreadable: list[FileError] = []

    def _check_plausibility(self) -> list[str]:
        warnings = []
        if self.num_groups < min(_MIN_RELIABLE_GROUPS, len(self.manifest)):
            warnings.append(f"The images form only {self.num_groups} independent groups, too few for an interval.")
        class_errors = self.errors["classification"].count_at_threshold
        if class_errors > max(10, 2 * self.operating_point.recall * self.pooled_curve.num_gt):
            warnings.append("Most detected objects have the wrong class. Check the order of the detector's classes.")
        return warnings

    @property
    def advice(self) -> str:
        """What to do next, in one or two sentences."""
        return write_advice(self, self.comparison)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "split": self.split,
            **vars(self.coverage),
            "unreadable": [error.file for error in self.unreadable],
            **({"comparison": self.comparison.to_json()} if self.comparison else {}),
            "advice": self.advice,
        }

    def save_pictures(self, folder: str | Path) -> None:
        """Write the charts, the worst images, each image's errors, the metrics and the predictions.

        `folder` must be new or empty. Images that cannot be drawn are reported in `coverage.warnings`.
        """
        from yolodata.evaluation import plots
        from yolodata.evaluation.error_images import save_worst_images

        classes, confident = self.manifest.classes, self.predictions[self.predictions.score >= self.threshold]
        with atomic_directory(Path(folder)) as directory:
            mark_output_directory(directory)
            plots.plot_precision_recall(self.curves, classes, directory / "precision-recall.png")
            plots.plot_confidence(self.pooled_curve, self.threshold, directory / "confidence.png")
            matrix = compute_confusion_matrix(confident, self.manifest.boxes, len(classes))
            plots.plot_confusion(matrix, classes, self.threshold, directory / "confusion.png")
            if errors := save_worst_images(self, directory / "worst"):
                self.coverage.warnings.append(f"{len(errors)} images could not be drawn, such as {errors[0]}.")
            write_predictions(directory / "predictions.parquet", self.predictions, self.manifest)
            with (directory / "image-errors.jsonl").open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(record) + "\n" for record in self.iterate_image_errors())
            (directory / "evaluation.json").write_text(json.dumps(self.to_json(), indent=1), encoding="utf-8")


def require_counted_boxes(manifest: Manifest, split: str) -> None:
    """Raise YoloError unless `manifest`, the images of `split`, has a box that counts toward recall."""
    if not get_counted_mask(manifest.boxes).any():
        raise YoloError(
            f"The {len(manifest):,} scored images of split '{split}' have no boxes to score against. Predicted labels "
            "and difficult or crowd boxes do not count. Give another manifest or `split`."
        )


def select_thresholds(
    selection: ImageSelection, prediction_set: PredictionSet, request: ThresholdRequest
) -> Thresholds:
    """Choose thresholds on val, or if it has no boxes on the scored images that are not in test."""
    manifest = selection.manifest
    has_val_boxes = (selection.val_mask[manifest.boxes.image] & get_counted_mask(manifest.boxes)).any()
    mask = (selection.val_mask if has_val_boxes else selection.scored_mask) & ~manifest.in_split("test")
    predictions = prediction_set.predictions.select_images(mask)
    return choose_thresholds(manifest.where(mask), predictions, request, "val" if has_val_boxes else "train")


def describe_coverage(prediction_set: PredictionSet, manifest: Manifest, used_mask: Bools, effect: str) -> Coverage:
    """Report what does not match between `prediction_set` and the rows of `manifest` in `used_mask` (images,).

    `effect` is a sentence on what happens to labeled classes that the detector never predicts.
    """
    boxes, warnings = manifest.boxes, list(prediction_set.notes)
    labels = np.unique(boxes.label[used_mask[boxes.image] & get_counted_mask(boxes)])
    known_mask = prediction_set.get_known_class_mask(len(manifest.classes))
    unknown_classes = [manifest.classes[label] for label in labels[~known_mask[labels]]]
    if unknown_classes:
        warnings.append(f"The detector never predicts these classes: {_list_names(unknown_classes)}. {effect}")
    if extra_classes := prediction_set.unmatched_classes:
        warnings.append(
            f"The manifest lacks these predicted classes: {_list_names(list(extra_classes))}. Their "
            f"{sum(extra_classes.values()):,} detections are ignored. If a class was renamed, match the names with "
            "`yolodata edit --rename OLD=NEW -o COPY.parquet`."
        )
    if unmatched_images := prediction_set.unmatched_images:
        name, cause = next(iter(unmatched_images.items()))
        warnings.append(f"{len(unmatched_images):,} images of the predictions are ignored, such as '{name}': {cause}.")
    unlisted_count = int((used_mask & ~prediction_set.listed_mask).sum())
    if unlisted_count:
        example = manifest.get_name(int((used_mask & ~prediction_set.listed_mask).argmax()))
        warnings.append(
            f"{unlisted_count:,} of the {used_mask.sum():,} images have no entry in the predictions, such as "
            f"{example}. They count as images without detections; `listed_only` excludes them."
        )
    return Coverage([*unknown_classes, *extra_classes], unmatched_images, unlisted_count, warnings)


def _list_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMES]) + (f" and {len(names) - _MAX_NAMES:,} more" if names[_MAX_NAMES:] else "")
