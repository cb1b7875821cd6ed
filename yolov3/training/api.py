"""`train` and `resume`."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from yolodata.storage.manifest_file import ManifestLike
from yolov3.checkpoint.metrics import ValidationMetrics, parse_validation_metrics
from yolov3.checkpoint.native import read_checkpoint_metadata
from yolov3.checkpoint.runs import Run
from yolov3.config import TrainSettings
from yolov3.device import scope_training_globals
from yolov3.distributed import init_distributed
from yolov3.training.checkpointer import read_trainer_state
from yolov3.training.events import EpochRecord, Observer, select_best_epoch
from yolov3.training.factory import build_trainer
from yolov3.training.plan import RunPlan, plan_new_run, plan_resumed_run


@dataclass(frozen=True)
class TrainResult:
    """A finished run, and one record per epoch."""

    run: Run
    history: list[EpochRecord]

    @property
    def best(self) -> EpochRecord:
        """The epoch whose weights are in `run.weights()`."""
        return select_best_epoch(self.history)

    @property
    def validation(self) -> ValidationMetrics | None:
        """The best epoch's validation metrics and score threshold, or None if its checkpoint stores none."""
        return parse_validation_metrics(read_checkpoint_metadata(self.run.weights()))

    @property
    def pretrained(self) -> bool:
        """False if the run began with random weights, by choice or because the model hub supplied none."""
        return bool(self.run.record()["pretrained"])


def train(
    manifest: ManifestLike = "manifest.parquet",
    settings: TrainSettings | None = None,
    out: str | Path | None = None,
    observer: Observer | None = None,
    *,
    started: float | None = None,
    validate: bool = True,
) -> TrainResult:
    """Train a detector on the train split of `manifest`. The test split is never read.

    Args:
        manifest: A manifest, or the path of one.
        settings: The model, the schedule and the recipe.
        out: The run directory, which must be new or empty. By default a new `runs/train-N`.
        observer: Receives notes, progress and epoch records.
        started: The `time.monotonic()` from which `settings.time` counts. By default the time of the call.
        validate: If False, hold out no images, never validate, and write no metrics or plots.

    Raises:
        Interrupted: SIGINT or SIGTERM arrived. The run was saved, and `resume` continues it.
    """
    settings = settings or TrainSettings()
    make_plan = partial(plan_new_run, manifest, settings, None if out is None else Path(out), validate=validate)
    return _run_training(make_plan, settings, observer, started)


def resume(
    folder: str | Path | None = None,
    observer: Observer | None = None,
    *,
    started: float | None = None,
    manifest: ManifestLike | None = None,
) -> TrainResult:
    """Continue a run with the settings and the images that it began with. A finished run is returned as it is.

    Args:
        folder: The run directory. By default the newest under `runs/`.
        observer: Receives notes, progress and epoch records.
        started: The `time.monotonic()` from which the rest of the time budget counts.
        manifest: Where to find the run's images. By default the manifest file that the run recorded.
    """
    run = Run(Path(folder)) if folder else Run.newest(trained=False)
    settings = TrainSettings.from_json(run.record()["settings"])
    if run.last.exists() and (state := read_trainer_state(run)).finished:
        _get_rank_observer(observer).note(f"{run.folder} is finished, after epoch {state.history[-1].epoch}.")
        return TrainResult(run, state.history)
    return _run_training(partial(plan_resumed_run, run, manifest), settings, observer, started)


def _get_rank_observer(observer: Observer | None) -> Observer:
    return observer if observer is not None and os.environ.get("RANK", "0") == "0" else Observer()


def _run_training(
    make_plan: Callable[..., RunPlan], settings: TrainSettings, observer: Observer | None, start_time: float | None
) -> TrainResult:
    start_time = time.monotonic() if start_time is None else start_time
    observer = _get_rank_observer(observer)
    with (
        init_distributed(settings.device, observer.note) as distributed,
        scope_training_globals(distributed.device, settings.seed),
    ):
        plan = distributed.run_on_main_process(partial(make_plan, distributed, observer))
        trainer = build_trainer(plan, distributed, observer, start_time)
        trainer.fit()
    return TrainResult(plan.run, trainer.state.history)
