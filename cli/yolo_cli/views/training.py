"""Displays a training run: a live table on a terminal, one line per epoch in a log, and the final summary."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Group
from rich.live import Live

from yolo_cli.app import print_stderr, print_stdout
from yolo_cli.hints import format_hint
from yolo_cli.progress import ProgressBar
from yolo_cli.views.common import make_table
from yolov3.training.events import EpochRecord, Observer, select_best_epoch

if TYPE_CHECKING:
    from yolov3.training.api import TrainResult

_COLUMNS = ("epoch", "time", "box", "object", "class", "val loss", "AP50", "AP50:95")
_MAX_DISPLAYED_EPOCHS = 12
_MIN_DISPLAYED_VALIDATION_BATCHES = 50
"""A shorter validation would only reset the estimate of the remaining time."""


def _format_cells(record: EpochRecord) -> list[str]:
    minutes, seconds = divmod(round(record.seconds), 60)
    losses = (record.box_loss, record.objectness_loss, record.class_loss, record.val_loss)
    loss_cells = ("" if loss is None else f"{loss:.2f}" for loss in losses)
    ap_cells = ("" if ap is None else f"{ap:.3f}" for ap in (record.ap50, record.ap50_95))
    return [str(record.epoch), f"{minutes}:{seconds:02}", *loss_cells, *ap_cells]


class LogDisplay(Observer):
    """Prints notes and epochs to standard error, on rank 0."""

    def __init__(self) -> None:
        self.is_main_process = os.environ.get("RANK", "0") == "0"

    def note(self, message: str) -> None:
        if self.is_main_process:
            print_stderr(message)

    def epoch(self, record: EpochRecord) -> None:
        cells = zip(_COLUMNS, _format_cells(record), strict=True)
        print_stderr("  ".join(f"{name} {cell}" for name, cell in cells if cell))


class LiveDisplay(LogDisplay):
    """Shows the latest epochs as a table, above a progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.history = ProgressBar(), list[EpochRecord]()
        self.live = Live(
            self.bar.display, console=self.bar.display.console, refresh_per_second=2, redirect_stdout=False
        )
        self.epoch_table = Group()

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage != "Validating" or total > _MIN_DISPLAYED_VALIDATION_BATCHES:
            self.bar.update(stage, done, total)

    def epoch(self, record: EpochRecord) -> None:
        self.history.append(record)
        best = select_best_epoch(self.history)
        epoch_table = make_table(*_COLUMNS)
        for row in self.history[-_MAX_DISPLAYED_EPOCHS:]:
            is_best = row is best and row.ap50 is not None
            epoch_table.add_row(*_format_cells(row), style="bold green" if is_best else "")
        self.epoch_table = Group(epoch_table)
        self.live.update(Group(epoch_table, self.bar.display))


@contextmanager
def open_training_display() -> Iterator[LogDisplay]:
    """Yield the observer that suits standard error and this process's rank."""
    log_display = LogDisplay()
    if not (log_display.is_main_process and sys.stderr.isatty()):
        yield log_display
        return
    display = LiveDisplay()
    display.progress("Starting", 0, 0)
    with display.live:
        try:
            yield display
        finally:
            display.live.update(display.epoch_table)


def format_summary_json(result: "TrainResult") -> dict[str, Any]:
    """Return what `train --json` prints."""
    validation = result.validation
    return {
        "run": str(result.run.folder),
        "best": result.best._asdict(),
        "history": [record._asdict() for record in result.history],
        "validation": validation and validation._asdict(),
        "input_size": result.run.record()["model"]["anchors"]["input_size"],
        "pretrained": result.pretrained,
    }


def print_summary(result: "TrainResult") -> None:
    """Print the best epoch, what limits its meaning, and the next commands."""
    best, run, validation = result.best, result.run, result.validation
    settings = run.record()["settings"]
    if best.ap50 is not None:
        print_stdout(f"Best validation AP50 (VOC12): {best.ap50:.3f}, at epoch {best.epoch}. Saved in {run.weights()}.")
    if validation and not validation.is_held_out:
        print_stdout("That AP was measured on images that the model trained on, so it is an overestimate.")
    if settings["pretrained"] and not result.pretrained:
        print_stdout("No ImageNet weights were available, so the model trained from scratch, which lowers its AP.")
    options = {"weights": run.folder, "device": settings["device"]}
    print_stdout(format_hint("yolov3 detect", [], options))
    print_stdout(format_hint("yolov3 eval", [], options))
