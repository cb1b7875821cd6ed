"""`audit` and `resume_audit`: predict every image with a model that never saw it, and rank the label errors."""

import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolodata.analysis.duplicates import find_duplicates
from yolodata.analysis.label_errors import DEFAULT_CROP_COUNT, PREDICTIONS_FILE_NAME, LabelAudit, find_label_errors
from yolodata.core.arrays import Bools
from yolodata.core.errors import UsageError, YoloError
from yolodata.io.atomic import require_unused
from yolodata.io.output_marker import mark_output_directory
from yolodata.io.paths import get_relative_path
from yolodata.io.run_directories import RUNS_DIRECTORY, create_run_directory
from yolodata.storage.findings_file import FINDINGS_FILE_NAME
from yolodata.storage.manifest_file import DEFAULT_PATH, ManifestLike, as_manifest
from yolodata.storage.predictions_file import read_predictions, write_predictions
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions
from yolov3.checkpoint.runs import Run
from yolov3.config import TrainSettings
from yolov3.cross_validation.augmented_inference import predict_with_views
from yolov3.cross_validation.plan import PLAN_FILE_NAME, AuditPlan, create_plan
from yolov3.training.api import resume, train
from yolov3.training.events import Interrupted, Observer


@dataclass(frozen=True)
class AuditResult:
    directory: Path
    audit: LabelAudit

    @property
    def predictions_file(self) -> Path:
        """The out-of-fold predictions, as JSON lines."""
        return self.directory / PREDICTIONS_FILE_NAME


def audit(
    manifest: ManifestLike = DEFAULT_PATH,
    settings: TrainSettings | None = None,
    out: str | Path | None = None,
    observer: Observer | None = None,
    *,
    folds: int | None = None,
    crop_count: int = DEFAULT_CROP_COUNT,
    started: float | None = None,
) -> AuditResult:
    """Cross-validate on the labeled images of every split, and rank the likely label errors.

    Args:
        settings: As for `train`, but `time` is the budget of the whole audit, and `epochs` applies to each fold.
        out: The audit directory, which must be new or empty. By default a new `runs/audit-N`.
        folds: The number of models. Each trains on all folds but one, and predicts that one. By default it
            follows the time per image.
        crop_count: The number of findings to save as cropped images.
        started: The `time.monotonic()` from which `settings.time` counts. By default the time of the call.

    Raises:
        Interrupted: SIGINT or SIGTERM arrived. `resume_audit` continues in its `folder`.
    """
    started, observer = started or time.monotonic(), observer or Observer()
    if out is not None:
        if _is_unfinished(Path(out)):
            raise YoloError(f"{out} contains an unfinished audit. Set `resume`, or name a new directory.")
        require_unused(Path(out))
    images = as_manifest(manifest)
    plan = create_plan(images, settings or TrainSettings(), folds, observer)
    directory = Path(out) if out else create_run_directory("audit")
    mark_output_directory(directory)
    if not isinstance(manifest, Manifest):
        plan = replace(plan, manifest=get_relative_path(Path(manifest).resolve(), directory.resolve()))
    plan.write(directory)
    return _run_plan(plan, images, directory, observer, crop_count, started)


def resume_audit(
    directory: str | Path | None = None,
    observer: Observer | None = None,
    *,
    manifest: ManifestLike | None = None,
    crop_count: int = DEFAULT_CROP_COUNT,
    started: float | None = None,
) -> AuditResult:
    """Continue the audit in `directory`, by default the newest unfinished one, with the settings that it began with.

    `manifest` replaces the recorded manifest file. See `audit` for the other parameters.
    """
    started, directory = started or time.monotonic(), find_unfinished_audit(directory)
    plan = AuditPlan.read(directory)
    if manifest is None and (manifest := plan.get_manifest_path(directory)) is None:
        raise UsageError(f"{directory} was started on a Manifest object. Pass it as `manifest`.")
    return _run_plan(plan, as_manifest(manifest), directory, observer or Observer(), crop_count, started)


def _is_unfinished(directory: Path) -> bool:
    return (directory / PLAN_FILE_NAME).exists() and not (directory / FINDINGS_FILE_NAME).exists()


def find_unfinished_audit(directory: str | Path | None) -> Path:
    """Return `directory` if it is an unfinished audit, or for None the newest such directory under `runs/`."""
    if directory is not None:
        if Path(directory, FINDINGS_FILE_NAME).exists():  # Ranking again would renumber findings under review.
            raise YoloError(f"The audit in {directory} is finished. To rank again, run `yolodata audit` on it.")
        return Path(directory)
    plan_files = [path for path in RUNS_DIRECTORY.glob(f"*/{PLAN_FILE_NAME}") if _is_unfinished(path.parent)]
    if not plan_files:
        raise YoloError(f"There is no unfinished audit under {RUNS_DIRECTORY}/. Name one with `out`, or omit `resume`.")
    return max(plan_files, key=lambda path: path.stat().st_mtime_ns).parent


def _run_plan(
    plan: AuditPlan, manifest: Manifest, directory: Path, observer: Observer, crop_count: int, started: float
) -> AuditResult:
    fold_paths = [directory / f"fold-{index + 1}" / "predictions.parquet" for index in range(plan.num_folds)]
    pending_folds = [index for index, path in enumerate(fold_paths) if not path.exists()]
    try:
        duplicates = find_duplicates(manifest, observer.progress).conflicting
        runner = _FoldRunner(plan, manifest, observer, started, len(pending_folds))
        for fold_index in pending_folds:
            runner.run(fold_index, fold_paths[fold_index])
        fold_sets = [read_predictions(path, manifest) for path in fold_paths]
        predictions = Predictions.concatenate([fold_set.predictions for fold_set in fold_sets])
        listed_mask = np.logical_or.reduce([fold_set.listed_mask for fold_set in fold_sets])
        write_predictions(directory / PREDICTIONS_FILE_NAME, predictions, manifest, listed_mask)
        # Ranking the saved file makes `yolodata audit` on it give the same findings.
        prediction_set = read_predictions(directory / PREDICTIONS_FILE_NAME, manifest)
        label_audit = find_label_errors(prediction_set, manifest, duplicates=duplicates, progress=observer.progress)
        label_audit.save_findings(directory, crop_count)
    except Interrupted as interrupt:
        raise Interrupted(directory, interrupt.signal_number) from None
    except KeyboardInterrupt:
        raise Interrupted(directory) from None
    return AuditResult(directory, label_audit)


class _FoldObserver(Observer):
    """Names the fold in progress reports, and drops the notes that an earlier fold already gave."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._notes, self.prefix = observer, set[str](), ""

    def note(self, message: str) -> None:
        if message not in self._notes:
            self._notes.add(message)
            self._observer.note(message)

    def progress(self, stage: str, done: int, total: int) -> None:
        self._observer.progress(self.prefix + stage, done, total)


class _FoldRunner:
    """Trains and applies the pending folds' models in turn, and divides the remaining time among them."""

    def __init__(
        self, plan: AuditPlan, manifest: Manifest, observer: Observer, started: float, pending_count: int
    ) -> None:
        self._plan, self._manifest, self._observer = plan, manifest, _FoldObserver(observer)
        self._pending_count, self._inference_seconds = pending_count, plan.inference_seconds
        self._deadline = started + (plan.settings.time or np.inf) * pending_count / plan.num_folds

    def run(self, fold_index: int, predictions_path: Path) -> None:
        plan, observer = self._plan, self._observer
        observer.prefix = f"Fold {fold_index + 1} of {plan.num_folds}: "
        training_mask, prediction_mask = plan.get_fold_masks(self._manifest, fold_index)
        run = self._train(training_mask, Run(predictions_path.parent))
        inference_start, rows = time.monotonic(), np.flatnonzero(prediction_mask)
        predictions, read_mask = predict_with_views(
            run.weights(),
            self._manifest,
            rows,
            plan.views,
            plan.settings.device,
            lambda done_count: observer.progress("Detecting", done_count, len(rows)),
            lambda error: observer.note(f"Skipped {error}"),
        )
        write_predictions(predictions_path, predictions, self._manifest, read_mask)
        self._pending_count, self._inference_seconds = self._pending_count - 1, time.monotonic() - inference_start

    def _train(self, training_mask: Bools, run: Run) -> Run:
        training = self._manifest.where(training_mask)
        training = training.with_splits(np.zeros(len(training), np.int8))
        if run.last.exists():
            return resume(run.folder, self._observer, manifest=training).run
        if run.folder.exists():  # The process was killed before the first checkpoint.
            shutil.rmtree(run.folder)
        settings = self._plan.settings
        if settings.time:
            remaining_seconds = self._deadline - time.monotonic()
            seconds = self._plan.get_training_seconds(remaining_seconds, self._pending_count, self._inference_seconds)
            settings = replace(settings, time=seconds)
        return train(training, settings, run.folder, self._observer, validate=False).run
