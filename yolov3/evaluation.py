"""`evaluate`: runs a Detector on a manifest's split, and scores it on the images that it was not trained on."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from yolodata.analysis.overlap import match_reference_images
from yolodata.analysis.scoring import attach_comparison, compute_bootstrap_groups
from yolodata.core.arrays import Bools
from yolodata.core.errors import FileError, YoloError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.evaluation.evaluator import Evaluation, ImageSelection, require_counted_boxes, select_thresholds
from yolodata.evaluation.metrics import Metrics
from yolodata.evaluation.pairs import get_counted_mask
from yolodata.evaluation.thresholds import ThresholdRequest, Thresholds
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.storage.predictions_file import PredictionsLike, as_prediction_set
from yolodata.structures.class_names import match_class_names
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions, PredictionSet
from yolov3.checkpoint.metrics import parse_validation_metrics
from yolov3.checkpoint.provenance import TrainingRecord, find_training_images, read_training_record
from yolov3.checkpoint.run_splits import RunManifest, find_run_manifest
from yolov3.inference.detector import Detector
from yolov3.models.postprocess import get_scoring_config

_MAX_THRESHOLD_IMAGES = 2000


@dataclass(frozen=True)
class OverlapFreeScore:
    """AP without the images that show the same scene as a training image. It is None if no box remains."""

    overlapping_images: int
    map50: float | None
    """VOC12."""
    map50_95: float | None
    """COCO."""


class ModelEvaluation(Evaluation):
    """An evaluation that also knows the model's training images."""

    excluded_training_images = 0
    is_verified = True
    """False if the weights have no complete record of their training images."""
    without_overlaps: OverlapFreeScore | None = None
    """None if no scored image overlaps a training image."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "excluded_training_images": self.excluded_training_images,
            "training_images_verified": self.is_verified,
            "without_overlaps": self.without_overlaps and vars(self.without_overlaps),
        }


def evaluate(
    detector: Detector,
    manifest: ManifestLike | None = None,
    split: str | None = None,
    progress: Progress = ignore_progress,
    *,
    compare: Detector | PredictionsLike | None = None,
    conf: float | None = None,
    precision: float | None = None,
    recall: float | None = None,
) -> ModelEvaluation:
    """Score `detector` on the images of `split` whose labels a person made or accepted.

    Args:
        manifest: By default that of the detector's run.
        split: By default test, or else the images that the run validated on. Training images are recognized by content
            and excluded, unless `split` is "train".
        compare: A second detector, or its predictions, for `comparison`. Its training images are excluded too.
        conf: A fixed score threshold. By default the threshold is that of the best F1 on val.
        precision: Choose the threshold on val that reaches this precision with the highest recall.
        recall: Choose the threshold on val that reaches this recall with the highest precision.
    """
    request, run_manifest = ThresholdRequest(conf, precision, recall), RunManifest.load(detector.weights, manifest)
    keeps_training_images, images = split == "train", run_manifest.manifest
    split_mask, split = run_manifest.select_split(split)
    split_mask = split_mask & images.has_ground_truth
    models = [_Model(item, images) for item in (detector, compare) if isinstance(item, Detector)]
    seen_mask = np.logical_or.reduce([model.find_training_images(split_mask, progress) for model in models])
    scored_mask = split_mask if keeps_training_images else split_mask & ~seen_mask
    if split_mask.any() and not scored_mask.any():
        raise YoloError(
            f"All {split_mask.sum():,} images of split '{split}' were trained on, so none is left to score. Give "
            "a manifest with other images, or train again on the present split."
        )
    require_counted_boxes(images.where(scored_mask), split)

    val_mask = run_manifest.get_split_mask("val") & (conf is None)
    results = [model.predict(scored_mask, val_mask, progress) for model in models]
    if compare is not None and not isinstance(compare, Detector):
        other_set = as_prediction_set(compare, images, split)
        results.append((other_set, val_mask & other_set.listed_mask))
    for prediction_set, _ in results:
        scored_mask = scored_mask & (prediction_set.listed_mask | (not prediction_set.is_exhaustive))
    if not scored_mask.any() and (unreadable := models[0].unreadable):
        raise YoloError(f"The images of split '{split}' cannot be read, such as {unreadable[0]}. Check their paths.")
    groups = compute_bootstrap_groups(images, scored_mask, progress)

    progress("Scoring", 0, 0)
    evaluations = []
    for index, (prediction_set, threshold_mask) in enumerate(results):
        selection = ImageSelection(images, split, scored_mask, threshold_mask, groups)
        thresholds = select_thresholds(selection, prediction_set, request)
        if index < len(models) and thresholds.source in ("default", "train") and not request.has_target:
            thresholds = models[index].get_stored_thresholds() or thresholds
        evaluations.append(ModelEvaluation(selection, prediction_set, thresholds))
    evaluation, *others = evaluations
    evaluation.unreadable = models[0].unreadable
    _report_training_images(evaluation, models, int(seen_mask.sum()), is_excluded=not keeps_training_images)
    if not keeps_training_images:
        evaluation.without_overlaps = _score_without_overlaps(evaluation, models[0], progress)
    for other in others:
        attach_comparison(evaluation, other)
    return evaluation


class _Model:
    """A detector, with its training record and its classes matched to those of `manifest`."""

    def __init__(self, detector: Detector, manifest: Manifest) -> None:
        self.detector, self.manifest = detector, manifest
        self.labels = match_class_names(detector.classes, manifest.classes)
        if (self.labels < 0).all():
            raise YoloError(
                f"The classes of {detector.weights} ({', '.join(detector.classes[:5])}) are not the manifest's "
                f"({', '.join(manifest.classes[:5])}). Give the right manifest, or use `yolodata edit --rename`."
            )
        self.record: TrainingRecord = read_training_record(detector.weights, self.detector.metadata)
        self.unreadable: list[FileError] = []

    def find_training_images(self, mask: Bools, progress: Progress) -> Bools:
        """Return the mask (images,) of the rows in `mask` that the model was trained on."""
        seen_mask = np.zeros(len(mask), bool)
        seen_mask[mask] = find_training_images(self.record, self.manifest.where(mask), progress)
        return seen_mask

    def predict(self, scored_mask: Bools, val_mask: Bools, progress: Progress) -> tuple[PredictionSet, Bools]:
        """Detect in the scored images and in a sample of val. Return the result, and the val rows for thresholds."""
        extra_rows = np.random.default_rng(0).permutation(np.flatnonzero(val_mask & ~scored_mask))
        val_mask = val_mask & ~np.isin(np.arange(len(val_mask)), extra_rows[_MAX_THRESHOLD_IMAGES:])
        val_mask &= ~self.find_training_images(val_mask, progress)
        prediction_set = self._detect(scored_mask | val_mask, progress)
        return prediction_set, val_mask & prediction_set.listed_mask

    def _detect(self, mask: Bools, progress: Progress) -> PredictionSet:
        manifest, detector = self.manifest, self.detector
        config = get_scoring_config(manifest.where(mask))._replace(nms_iou=detector.postprocess_config.nms_iou)
        rows = np.flatnonzero(mask).tolist()
        paths = [str(manifest.image_file(row)) for row in rows]
        pending, parts = zip(rows, paths, strict=True), []
        listed_mask, unmatched_counts = np.zeros(len(manifest), bool), Counter[str]()
        for result in detector.with_postprocess_config(config).stream(paths, self.unreadable.append):
            row = next(row for row, path in pending if path == result.path)  # Unreadable files yield no result.
            labels, listed_mask[row] = self.labels[result.found.label], True
            unmatched_counts.update(detector.classes[label] for label in result.found.label[labels < 0])
            parts.append(replace(result.found, label=labels)[labels >= 0].in_image(row))
            progress("Detecting", len(parts) + len(self.unreadable), len(rows))
        model_only = [name for name, label in zip(detector.classes, self.labels, strict=True) if label < 0]
        return PredictionSet(
            Predictions.concatenate(parts),
            listed_mask,
            is_exhaustive=True,
            unmatched_classes={name: unmatched_counts[name] for name in model_only},
            known_class_mask=np.isin(np.arange(len(manifest.classes)), self.labels),
        )

    def get_stored_thresholds(self) -> Thresholds | None:
        metrics = parse_validation_metrics(self.detector.metadata)
        return Thresholds(metrics.threshold, "checkpoint") if metrics and metrics.threshold is not None else None

    def list_training_files(self, progress: Progress) -> list[Path]:
        """Return the training images that are still in the run's manifest, or else in the scored one."""
        manifest = as_manifest(find_run_manifest(self.detector.weights) or self.manifest)
        rows = np.flatnonzero(find_training_images(self.record, manifest, progress))
        return [manifest.image_file(row) for row in rows.tolist()]


def _report_training_images(
    evaluation: ModelEvaluation, models: list[_Model], seen_count: int, *, is_excluded: bool
) -> None:
    warnings = evaluation.coverage.warnings
    evaluation.is_verified = all(model.record.is_complete for model in models)
    warnings += dict.fromkeys(model.record.warning for model in models if model.record.warning)
    subject = "the model" if len(models) == 1 else "one of the models"
    if seen_count and is_excluded:
        evaluation.excluded_training_images = seen_count
        warnings.append(
            f"{seen_count:,} images of split '{evaluation.split}' are excluded: {subject} was trained on them."
        )


def _score_without_overlaps(evaluation: Evaluation, model: _Model, progress: Progress) -> OverlapFreeScore | None:
    if not (training_files := model.list_training_files(progress)):
        return None
    keep_mask = ~match_reference_images(evaluation.manifest, training_files, progress).is_overlapping
    if keep_mask.all():
        return None
    overlapping_count, remaining = int((~keep_mask).sum()), evaluation.manifest.where(keep_mask)
    if not get_counted_mask(remaining.boxes).any():
        return OverlapFreeScore(overlapping_count, None, None)
    predictions = evaluation.predictions.select_images(keep_mask)
    metrics = Metrics(remaining, predictions, evaluation.thresholds, np.arange(len(remaining)))
    return OverlapFreeScore(overlapping_count, metrics.mean("ap50"), metrics.mean("ap50_95"))
