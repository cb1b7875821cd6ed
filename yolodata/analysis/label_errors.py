"""`find_label_errors`: ranks likely label errors, from any detector's output."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from yolodata.analysis.duplicates import find_duplicates
from yolodata.analysis.label_conflicts import add_conflict_findings
from yolodata.analysis.label_crops import save_crops
from yolodata.analysis.label_ranking import rank_label_errors
from yolodata.analysis.scoring import get_processed_mask
from yolodata.core.errors import YoloError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.evaluation.evaluator import Coverage, describe_coverage
from yolodata.evaluation.matching import DetectionMatcher
from yolodata.io.atomic import atomic_directory
from yolodata.io.output_marker import mark_output_directory
from yolodata.storage.findings_file import FINDINGS_FILE_NAME, write_findings
from yolodata.storage.manifest_file import DEFAULT_PATH, ManifestLike, as_manifest
from yolodata.storage.predictions_file import PredictionsLike, as_prediction_set, write_predictions
from yolodata.storage.predictions_lookup import ImageIdScheme
from yolodata.structures.findings import FINDING_KINDS, Finding
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import PredictionSet

LIKELY_SCORE = 0.5
PREDICTIONS_FILE_NAME, CROPS_DIRECTORY_NAME = "predictions.jsonl", "crops"
DEFAULT_CROP_COUNT = 50
_MIN_USEFUL_AP = 0.5


@dataclass(frozen=True)
class LabelAudit:
    manifest: Manifest
    prediction_set: PredictionSet
    """Its `listed_mask` marks the images whose labels were compared with detections."""
    findings: list[Finding]
    """By descending score. A finding's rank is its index plus 1."""
    box_count: int
    """The number of labels that were compared with detections."""
    estimated_errors: float
    map50: float
    """The detector's VOC12 AP50 against the present labels. The higher it is, the more reliable the findings."""
    rejected_count: int
    """The number of findings omitted because a person rejected them before."""
    coverage: Coverage

    @property
    def error_rate(self) -> float:
        """Estimated errors per label, missing labels included."""
        return self.estimated_errors / max(self.box_count, 1)

    def count_findings(self, min_score: float = LIKELY_SCORE) -> dict[str, dict[str, int]]:
        """Return the number of findings with at least `min_score` by class and kind, most affected class first."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for finding in self.findings:
            if finding.score >= min_score:
                counts[finding.class_name][finding.kind] += 1
        ordered = sorted(counts.items(), key=lambda item: -item[1].total())
        return {name: {kind: kind_counts[kind] for kind in FINDING_KINDS} for name, kind_counts in ordered}

    def to_json(self) -> dict[str, Any]:
        rows, splits = self.manifest.row_by_id, self.manifest.images["split"].to_pylist()
        findings = [
            {"rank": rank, **finding.to_json(), "path": self.manifest.paths[row], "split": splits[row]}
            for rank, finding in enumerate(self.findings, 1)
            for row in [rows[finding.id]]
        ]
        return {
            "images": int(self.prediction_set.listed_mask.sum()),
            "boxes": self.box_count,
            "map50": self.map50,
            "estimated_errors": self.estimated_errors,
            "error_rate": self.error_rate,
            "likely_by_class": self.count_findings(),
            "rejected": self.rejected_count,
            **vars(self.coverage),
            "findings": findings,
        }

    def save(self, directory: str | Path, crop_count: int = DEFAULT_CROP_COUNT) -> None:
        """Write the findings, crops of the first `crop_count` and the predictions into a new or empty `directory`."""
        with atomic_directory(Path(directory)) as temporary_directory:
            mark_output_directory(temporary_directory)
            predictions, listed_mask = self.prediction_set.predictions, self.prediction_set.listed_mask
            write_predictions(temporary_directory / PREDICTIONS_FILE_NAME, predictions, self.manifest, listed_mask)
            self.save_findings(temporary_directory, crop_count)

    def save_findings(self, directory: Path, crop_count: int = DEFAULT_CROP_COUNT) -> None:
        """Add the crops and then the findings file to `directory`. Unreadable images become a warning."""
        if errors := save_crops(self.findings[:crop_count], self.manifest, directory / CROPS_DIRECTORY_NAME):
            self.coverage.warnings.append(f"{len(errors)} findings could not be drawn, such as {errors[0]}.")
        write_findings(directory / FINDINGS_FILE_NAME, self.to_json())


def find_label_errors(
    predictions: PredictionsLike,
    manifest: ManifestLike = DEFAULT_PATH,
    split: str | None = None,
    *,
    names: str | Path | None = None,
    image_ids: ImageIdScheme | None = None,
    listed_only: bool = False,
    duplicates: list[list[int]] | None = None,
    progress: Progress = ignore_progress,
) -> LabelAudit:
    """Rank the likely errors among the labels that a person made or accepted. The manifest is not changed.

    Args:
        predictions: Anything that `read_predictions` reads, or its result. `names` and `image_ids` are passed to it.
            The detector should not have been trained on these images: it would reproduce their errors.
        split: Report only on train, val or test. By default on all images.
        listed_only: Skip the images that the predictions do not name, instead of assuming that nothing was detected.
        duplicates: Groups of rows that are copies of one image. By default they are searched for.
    """
    manifest = as_manifest(manifest)
    progress("Reading predictions", 0, 0)
    prediction_set = as_prediction_set(predictions, manifest, split, names=names, image_ids=image_ids)
    split_mask = manifest.in_split(split or "all") & manifest.has_ground_truth
    processed_mask = get_processed_mask(prediction_set, manifest, listed_only) & split_mask
    if not processed_mask.any():
        raise YoloError(
            f"The predictions cover no image of split '{split or 'all'}' with labels that a person made or accepted. "
            "Run the detector on labeled images, or set `split`."
        )
    coverage = describe_coverage(prediction_set, manifest, processed_mask, "Only their box shapes are checked.")
    if unprocessed_count := int((split_mask & ~processed_mask).sum()):
        coverage.images_without_predictions += unprocessed_count
        coverage.warnings.append(
            f"{unprocessed_count:,} images have no predictions. Only their box shapes are checked."
        )
    if duplicates is None:
        duplicates = find_duplicates(manifest, progress).conflicting

    progress("Ranking", 0, 0)
    labeled = replace(manifest, boxes=manifest.boxes.where(manifest.has_ground_truth[manifest.boxes.image]))
    detections = prediction_set.predictions[processed_mask[prediction_set.predictions.image]]
    findings, estimated_errors = rank_label_errors(detections, labeled, processed_mask)
    labeled_copies = [[row for row in rows if manifest.has_ground_truth[row]] for rows in duplicates]
    findings = add_conflict_findings(findings, labeled, labeled_copies)
    findings = [finding for finding in findings if split_mask[manifest.row_by_id[finding.id]]]
    open_findings = [finding for finding in findings if not manifest.edits.is_rejected(finding.to_json())]

    boxes = manifest.boxes.where(processed_mask[manifest.boxes.image])
    box_count, map50 = int((~boxes.crowd).sum()), DetectionMatcher(detections, boxes).mean_ap()
    if map50 < _MIN_USEFUL_AP:
        coverage.warnings.append(
            f"The detector reaches only {map50:.2f} VOC12 AP50 on these labels, so many findings will be its own "
            "errors, and the estimate is unreliable. A better or longer-trained detector finds more."
        )
    rejected_score = sum(finding.score for finding in findings) - sum(finding.score for finding in open_findings)
    likely_score = sum(finding.score for finding in open_findings if finding.score >= LIKELY_SCORE)
    return LabelAudit(
        manifest,
        replace(prediction_set, predictions=detections, listed_mask=processed_mask, is_exhaustive=True),
        sorted(open_findings, key=lambda finding: -finding.score),
        box_count,
        max(estimated_errors - rejected_score, likely_score, 0.0),
        map50,
        len(findings) - len(open_findings),
        coverage,
    )
