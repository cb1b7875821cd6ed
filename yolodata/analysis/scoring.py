"""`evaluate_predictions`: scores any detector's output against a manifest."""

from pathlib import Path

import numpy as np

from yolodata.analysis.groups import compute_group_indices
from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import YoloError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.evaluation.comparison import compare_metrics
from yolodata.evaluation.evaluator import Evaluation, ImageSelection, select_thresholds
from yolodata.evaluation.thresholds import ThresholdRequest
from yolodata.storage.manifest_file import DEFAULT_PATH, ManifestLike, as_manifest
from yolodata.storage.predictions_file import PredictionsLike, as_prediction_set
from yolodata.storage.predictions_lookup import ImageIdScheme
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import PredictionSet

_MAX_SEARCHED_IMAGES = 1000
_MIN_LISTED_FRACTION = 0.5


def evaluate_predictions(
    predictions: PredictionsLike,
    manifest: ManifestLike = DEFAULT_PATH,
    split: str | None = None,
    *,
    compare: PredictionsLike | None = None,
    conf: float | None = None,
    precision: float | None = None,
    recall: float | None = None,
    names: str | Path | None = None,
    image_ids: ImageIdScheme | None = None,
    listed_only: bool = False,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Score `predictions` on the images of `split` whose labels a person made or accepted.

    Args:
        predictions: Anything that `read_predictions` reads, or its result. `names` and `image_ids` are passed to it.
        split: train, val, test or all. By default test, val or all: the first that the predictions cover.
        compare: A second detector's predictions, for `Evaluation.comparison`.
        conf: A fixed score threshold. By default the threshold is that of the best F1 on val.
        precision: Choose the threshold on val that reaches this precision with the highest recall.
        recall: Choose the threshold on val that reaches this recall with the highest precision.
        listed_only: Exclude the images that the predictions do not name, instead of counting their objects as missed.
    """
    manifest, request = as_manifest(manifest), ThresholdRequest(conf, precision, recall)
    progress("Reading predictions", 0, 0)
    sources = [predictions] if compare is None else [predictions, compare]
    prediction_sets = [
        as_prediction_set(source, manifest, split, names=names, image_ids=image_ids) for source in sources
    ]
    split = split or _select_default_split(manifest, prediction_sets[0].listed_mask)
    split_mask = scored_mask = manifest.in_split(split) & manifest.has_ground_truth
    for prediction_set in prediction_sets:
        _require_listed_images(manifest, split, split_mask, prediction_set.listed_mask)
        if listed_only or prediction_set.is_exhaustive:
            scored_mask = scored_mask & prediction_set.listed_mask
    groups = compute_bootstrap_groups(manifest, scored_mask, progress)

    progress("Scoring", 0, 0)
    evaluations = []
    for prediction_set in prediction_sets:
        val_mask = get_processed_mask(prediction_set, manifest, listed_only) & manifest.in_split("val")
        selection = ImageSelection(manifest, split, scored_mask, val_mask & manifest.has_ground_truth, groups)
        evaluations.append(Evaluation(selection, prediction_set, select_thresholds(selection, prediction_set, request)))
    evaluation, *others = evaluations
    if skipped_count := int((split_mask & ~scored_mask).sum()):
        evaluation.coverage.images_without_predictions += skipped_count
        evaluation.coverage.warnings.append(f"{skipped_count:,} images without predictions are not scored.")
    if unverified_count := int((manifest.in_split(split) & ~manifest.has_ground_truth).sum()):
        evaluation.coverage.warnings.append(f"{unverified_count:,} images with predicted or no labels are not scored.")
    for other in others:
        attach_comparison(evaluation, other)
    return evaluation


def attach_comparison(evaluation: Evaluation, other: Evaluation) -> None:
    """Set `evaluation.comparison`, and add the warnings that concern only `other`, a result on the same images."""
    evaluation.comparison = compare_metrics(evaluation, other)
    warnings = evaluation.coverage.warnings
    warnings += [f"Other model: {warning}" for warning in other.coverage.warnings if warning not in warnings]


def get_processed_mask(prediction_set: PredictionSet, manifest: Manifest, listed_only: bool = False) -> Bools:
    """Return the mask (images,) of the rows that the detector presumably processed.

    Most formats omit an image without detections, so a split counts whole if at least half of it is listed.
    """
    listed_mask = prediction_set.listed_mask
    if listed_only or prediction_set.is_exhaustive:
        return listed_mask
    split_codes = manifest.splits + 1
    listed_fractions = np.bincount(split_codes, listed_mask) / np.bincount(split_codes).clip(1)
    mask: Bools = listed_mask | (listed_fractions >= _MIN_LISTED_FRACTION)[split_codes]
    return mask


def compute_bootstrap_groups(manifest: Manifest, scored_mask: Bools, progress: Progress) -> Ints:
    """Return group indices (images,), valid within `scored_mask`.

    A search for overlapping images would dominate the time on a large split, which therefore uses only the groups
    that file names, the user, `check` or `split` have already established.
    """
    groups = np.zeros(len(manifest), np.int64)
    if scored_mask.any():
        time_limit = None if scored_mask.sum() <= _MAX_SEARCHED_IMAGES else 0
        groups[scored_mask] = compute_group_indices(manifest.where(scored_mask), progress, time_limit=time_limit)
    return groups


def _select_default_split(manifest: Manifest, listed_mask: Bools) -> str:
    """Return the first held-out split that is mostly listed, or else the first with any listed image."""
    masks = {split: manifest.in_split(split) & manifest.has_ground_truth for split in ("test", "val")}
    fractions = {split: listed_mask[mask].mean() for split, mask in masks.items() if mask.any()}
    if listed_splits := [split for split, fraction in fractions.items() if fraction >= _MIN_LISTED_FRACTION]:
        return listed_splits[0]
    if not fractions:
        return "all"
    return max(fractions, key=fractions.__getitem__) if any(fractions.values()) or not listed_mask.any() else "train"


def _require_listed_images(manifest: Manifest, split: str, split_mask: Bools, listed_mask: Bools) -> None:
    if not split_mask.any():
        raise YoloError(f"Split '{split}' has no image with labels that a person made or accepted. Set `split`.")
    if listed_mask.any() and not (listed_mask & split_mask).any():
        example = manifest.get_name(int(listed_mask.argmax()))
        raise YoloError(
            f"The predictions name no labeled image of split '{split}'; they are for {listed_mask.sum():,} others, "
            f"such as {example}. Set `split`, or run the detector on that split."
        )
