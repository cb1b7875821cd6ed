"""A progress bar on standard error, for terminals only."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from yolodata.core.progress import Progress, ignore_progress

if TYPE_CHECKING:
    from rich.progress import Progress as RichProgress

_DELAY_SECONDS = 0.3


class ProgressBar:
    """One line that follows whichever stage is running."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        columns = (progress.SpinnerColumn(), progress.TextColumn("{task.description}"), progress.BarColumn(),
                   progress.TaskProgressColumn(text_format_no_percentage="{task.fields[count]}"),
                   progress.TimeRemainingColumn())  # fmt: skip
        self.display: RichProgress = progress.Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._stage = ""

    def update(self, stage: str, done: int, total: int) -> None:
        display = self.display
        if stage != self._stage:
            for task in display.task_ids:
                display.remove_task(task)
            display.add_task(stage, total=total or None, count="")
            self._stage = stage
        display.update(display.task_ids[0], completed=done, count=f"{done:,}" if done else "")


@contextmanager
def progress_bar(first_stage: str | None = None) -> Iterator[Progress]:
    """The bar shows at once with `first_stage`; otherwise only if the job turns out to take a while."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    bar: ProgressBar | None = None
    show_time = time.monotonic() + (0 if first_stage else _DELAY_SECONDS)

    def update(stage: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() >= show_time:
            bar = ProgressBar()
            bar.display.start()
        if bar:
            bar.update(stage, done, total)

    try:
        if first_stage:
            update(first_stage, 0, 0)
        yield update
    finally:
        if bar:
            bar.display.stop()
