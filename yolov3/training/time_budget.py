"""Maps elapsed time to schedule progress, and limits the time spent on validation and saving."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_EXIT_SECONDS = 2.0
"""Reserved for the last checkpoints, the plot and the interpreter's exit."""
_MAX_GPU_SHUTDOWN_FRACTION = 0.25
"""A GPU's first step and first validation include kernel tuning. An estimate from them must not end the run."""
_VALIDATION_MARGIN = 1.2
_INFERENCE_COST = 0.3
"""The assumed time to validate a pixel, relative to training on it, until a validation has been measured."""
_TRAINING_PER_VALIDATION = 40
"""Seconds of training per second of intermediate validation. The last epoch is nearly always the best."""
_TRAINING_BEFORE_FIRST_VALIDATION = 20
"""The first comes sooner, because it replaces the assumed cost with a measured one."""
_LAST_VALIDATION_PROGRESS = 0.85
_TRAINING_PER_SAVE, _TRAINING_PER_SAVE_WITH_LIMIT = 12, 100
_FAST_SAVE_SECONDS = 0.5


@dataclass
class OverheadTimer:
    """Duration and end time, in seconds, of the last validation or checkpoint save."""

    end_time: float
    duration: float = 0

    def get_idle_seconds(self) -> float:
        """Return the time since the last measured operation ended."""
        return time.monotonic() - self.end_time

    @contextmanager
    def measure(self) -> Iterator[None]:
        """Record the duration of the `with` block."""
        start_time = time.monotonic()
        yield
        self.end_time = time.monotonic()
        self.duration = self.end_time - start_time


class TimeBudget:
    """The clock of a run. Create it just before the first step.

    Args:
        limit: Seconds for the whole run, or None for no limit.
        start_time: The `time.monotonic()` at which this process began its part of the run.
        previous_seconds: The time that the run used before it was resumed.
        validation_steps: The validation set's pixel count, in units of training batches.
        is_gpu: Whether the first steps include kernel tuning.
    """

    def __init__(
        self, limit: float | None, start_time: float, previous_seconds: float, validation_steps: float, *, is_gpu: bool
    ) -> None:
        self.limit = limit
        self._origin = start_time - previous_seconds
        self._validation_steps = validation_steps
        self._max_shutdown_fraction = _MAX_GPU_SHUTDOWN_FRACTION if is_gpu else 1.0
        self._is_resumed = previous_seconds > 0
        self._schedule_start = 0.0 if self._is_resumed else self.get_elapsed_seconds()
        self._step_count, self._first_step_end = 0, 0.0
        self.validation_timer, self.save_timer = OverheadTimer(time.monotonic()), OverheadTimer(time.monotonic())

    def get_elapsed_seconds(self) -> float:
        """Return the run's total time, including start-up and the time before it was resumed."""
        return time.monotonic() - self._origin

    def record_step(self) -> None:
        """Count a finished step. The first is start-up: compilation must not consume the learning rate's warm-up."""
        self._step_count += 1
        if self._step_count == 1:
            self._first_step_end = self.get_elapsed_seconds()
            self._schedule_start = 0.0 if self._is_resumed else self._first_step_end

    def get_progress(self) -> float:
        """Return the used fraction of the time available for training, or 0 without a limit."""
        if self.limit is None:
            return 0.0
        validation_seconds = _VALIDATION_MARGIN * self._estimate_validation_seconds()
        shutdown_seconds = validation_seconds + 2 * self.save_timer.duration + self._get_step_seconds() + _EXIT_SECONDS
        shutdown_seconds = min(shutdown_seconds, self.limit * self._max_shutdown_fraction)
        training_seconds = self.limit - shutdown_seconds - self._schedule_start
        return (self.get_elapsed_seconds() - self._schedule_start) / training_seconds if training_seconds > 0 else 1.0

    def is_validation_due(self, epoch_progress: float) -> bool:
        """Return whether to validate after an epoch. `epoch_progress` is the completed fraction of `epochs`, or 0."""
        if epoch_progress >= self.get_progress():  # The epoch count ends the run, so there is time to spare.
            return True
        ratio = _TRAINING_PER_VALIDATION if self.validation_timer.duration else _TRAINING_BEFORE_FIRST_VALIDATION
        interval = ratio * self._estimate_validation_seconds()
        return self.validation_timer.get_idle_seconds() >= interval and self.get_progress() < _LAST_VALIDATION_PROGRESS

    def is_save_due(self) -> bool:
        """Return whether to save the training state after an epoch."""
        if self.limit is None and self.save_timer.duration < _FAST_SAVE_SECONDS:
            return True
        ratio = _TRAINING_PER_SAVE if self.limit is None else _TRAINING_PER_SAVE_WITH_LIMIT
        return self.save_timer.get_idle_seconds() >= ratio * self.save_timer.duration

    def _get_step_seconds(self) -> float:
        if self._step_count < 2:
            return 0.0
        return (self.get_elapsed_seconds() - self._first_step_end) / (self._step_count - 1)

    def _estimate_validation_seconds(self) -> float:
        return self.validation_timer.duration or self._get_step_seconds() * self._validation_steps * _INFERENCE_COST
