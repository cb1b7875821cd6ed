"""The training loop."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch

from yolodata.core.errors import YoloError
from yolov3.data.batches import Batch, BatchDataset
from yolov3.data.loader import build_data_loader
from yolov3.data.samplers import BatchSpec, sample_training_batches
from yolov3.distributed import DistributedContext
from yolov3.training.checkpointer import Checkpointer, TrainerState
from yolov3.training.events import EpochRecord, Interrupted, Observer, select_best_epoch
from yolov3.training.metrics_writer import MetricsWriter
from yolov3.training.out_of_memory import halve_batch_size
from yolov3.training.signals import StopRequest, defer_stop_signals
from yolov3.training.step import TrainStep
from yolov3.training.time_budget import TimeBudget
from yolov3.training.validation import Validator

_PROGRESS_UNITS = 1000


@dataclass
class Trainer:
    """Runs steps, validation and checkpointing from `state` to the end of the schedule."""

    state: TrainerState
    train_step: TrainStep
    dataset: BatchDataset
    validator: Validator | None
    validation_interval: int
    """Epochs between validations, where the time budget allows them."""
    checkpointer: Checkpointer
    metrics_writer: MetricsWriter | None
    budget: TimeBudget
    distributed: DistributedContext
    observer: Observer
    _unreadable_rows: set[int] = field(default_factory=set)
    _reported_errors: set[str] = field(default_factory=set)

    def fit(self) -> None:
        """Train until `state.finished`. Raise `Interrupted` after saving if SIGINT or SIGTERM arrives."""
        with defer_stop_signals(allow_abort=self.distributed.world_size == 1) as stop_request:
            try:
                while not self.state.finished:
                    self._train_with_oom_recovery(stop_request)
            finally:
                if self.metrics_writer:
                    self.metrics_writer.save_curves(self.state.history)

    def _train_with_oom_recovery(self, stop_request: StopRequest) -> None:
        try:
            self._train(stop_request)
        except torch.OutOfMemoryError as error:
            if self.distributed.world_size > 1:
                message = f"The GPU ran out of memory at batch size {self.state.batch_size}. Use a smaller `batch`."
                raise YoloError(message) from error
            self.state.batch_size = halve_batch_size(self.state.batch_size, self.observer)
            self.train_step.reset_after_oom()

    def _train(self, stop_request: StopRequest) -> None:
        state, distributed = self.state, self.distributed
        loss_sum, step_count = torch.zeros(3, device=distributed.device), 0
        (progress,) = distributed.all_reduce_max(self._get_progress())
        signal_number = 0.0
        for batch in self._load_batches(stop_request):
            if self.metrics_writer and self.train_step.step_count == 0:
                self.metrics_writer.save_batch_preview(batch)
            self._unreadable_rows.update(batch.unreadable)
            self._log_skipped_images(batch.unreadable.values())
            loss_sum += self.train_step.step(batch, progress).nan_to_num(0, 0, 0)
            step_count += 1
            self.budget.record_step()
            state.advance(state.batch_size * distributed.world_size, len(self.dataset.manifest))

            progress, signal_number = distributed.all_reduce_max(self._get_progress(), stop_request.signal_number)
            self.observer.progress("Training", round(_PROGRESS_UNITS * min(progress, 1)), _PROGRESS_UNITS)
            if state.position == 0 or progress >= 1:
                losses = (loss_sum / step_count).tolist()
                self._end_epoch(losses, stop_request, is_last=progress >= 1)
                loss_sum, step_count = torch.zeros_like(loss_sum), 0
            if state.finished:
                return
            if signal_number or progress >= 1:
                break
        self._save_last()
        raise Interrupted(self.checkpointer.run.folder, int(signal_number) or stop_request.signal_number)

    def _load_batches(self, stop_request: StopRequest) -> Iterator[Batch]:
        """Yield batches from the current position. Ends only if a stop signal has terminated the loader workers."""
        state, settings, distributed = self.state, self.train_step.settings, self.distributed
        batch_specs = sample_training_batches(
            len(self.dataset.manifest),
            state.epoch,
            state.position,
            state.batch_size,
            settings.seed,
            distributed.rank,
            distributed.world_size,
        )
        if not settings.augment:
            batch_specs = (BatchSpec(batch_spec.rows) for batch_spec in batch_specs)
        with stop_request.suppress_worker_errors():
            yield from build_data_loader(self.dataset, batch_specs, settings.workers or 0, distributed.device)

    def _get_epoch_progress(self) -> float:
        epochs_done = self.state.epoch + self.state.position / len(self.dataset.manifest)
        return epochs_done / (self.train_step.settings.epochs or math.inf)

    def _get_progress(self) -> float:
        """Return the completed fraction of the schedule: by epochs, or by time if that is further."""
        return max(self._get_epoch_progress(), self.budget.get_progress())

    def _end_epoch(self, losses: list[float], stop_request: StopRequest, *, is_last: bool) -> None:
        state, budget = self.state, self.budget
        if len(self._unreadable_rows) == len(self.dataset.manifest):
            raise YoloError(f"None of the {len(self._unreadable_rows):,} training images can be read. Check the files.")
        self.checkpointer.require_saveable()
        is_scheduled = state.epoch % self.validation_interval == 0
        should_validate, should_save = self.distributed.all_reduce_max(
            is_last or (is_scheduled and budget.is_validation_due(self._get_epoch_progress())),
            is_last or budget.is_save_due(),
        )
        record = EpochRecord(state.epoch + (state.position > 0), budget.get_elapsed_seconds(), *losses)
        if self.validator and should_validate:
            with stop_request.suppress_worker_errors():
                record = self._validate(self.validator, record)
        state.history.append(record)
        state.finished = is_last and (self.validator is None or record.ap50 is not None)
        if should_save:
            self._save_last()
        if self.metrics_writer:
            self.metrics_writer.write_epoch(state.history)
        self.observer.epoch(record)

    def _validate(self, validator: Validator, record: EpochRecord) -> EpochRecord:
        """Return `record` with validation metrics, and save the weights if they are the best so far."""
        with self.budget.validation_timer.measure():
            val_loss, metrics = validator.run(self.train_step, self.state.batch_size, self.observer)
        self._log_skipped_images(validator.unreadable.values())
        record = record._replace(
            seconds=self.budget.get_elapsed_seconds(), val_loss=val_loss, ap50=metrics.ap50, ap50_95=metrics.ap50_95
        )
        if select_best_epoch([*self.state.history, record]) is record:
            self.checkpointer.require_saveable()
            self.checkpointer.save_best(metrics)
        return record

    def _save_last(self) -> None:
        self.checkpointer.require_saveable()
        self.state.seconds = self.budget.get_elapsed_seconds()
        with self.budget.save_timer.measure():
            self.checkpointer.save_last(self.state)

    def _log_skipped_images(self, messages: Iterable[str]) -> None:
        for message in sorted(set(messages) - self._reported_errors):
            self._reported_errors.add(message)
            self.observer.note(f"Skipping {message}")
