"""The events that a training run reports, and the choice of its best epoch."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class EpochRecord(NamedTuple):
    """The mean losses and validation metrics of one epoch. The metrics are None for an epoch without validation."""

    epoch: int
    seconds: float
    box_loss: float
    objectness_loss: float
    class_loss: float
    val_loss: float | None = None
    ap50: float | None = None
    """VOC12 AP on the validation images, at IoU 0.5."""
    ap50_95: float | None = None
    """VOC12 AP averaged over IoU 0.5 to 0.95."""

    @property
    def fitness(self) -> float:
        """The criterion for the best checkpoint. AP50 alone saturates, after which its maximum is noise."""
        return -1 if self.ap50 is None or self.ap50_95 is None else self.ap50 + self.ap50_95


def select_best_epoch(history: Sequence[EpochRecord]) -> EpochRecord:
    """Return the record of `history` with the highest fitness, and of equal ones the latest."""
    return max(reversed(history), key=lambda record: record.fitness)


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped a run, after its state was saved in `folder`."""

    def __init__(self, folder: Path, signal_number: int = signal.SIGINT) -> None:
        super().__init__(folder)
        self.folder, self.signal_number = folder, signal_number


class Observer:
    """Receives a run's events. Override the methods that you need. Under `torchrun`, only rank 0 calls them."""

    def note(self, message: str) -> None:
        """Receive a message about an automatic choice or a skipped file."""

    def progress(self, stage: str, done: int, total: int) -> None:
        """Receive the units `done` of `total` (0 while unknown) in `stage`."""

    def epoch(self, record: EpochRecord) -> None:
        """Receive the `record` of a finished epoch."""
