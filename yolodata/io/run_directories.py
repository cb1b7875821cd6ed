"""Numbered output directories under `runs/`."""

from itertools import count
from pathlib import Path

RUNS_DIRECTORY = Path("runs")


def create_run_directory(stem: str, parent: Path = RUNS_DIRECTORY) -> Path:
    """Create `parent/STEM-N` with the next unused N. `mkdir` is atomic, so two processes never get the same one."""
    parent.mkdir(parents=True, exist_ok=True)
    suffixes = (path.name.removeprefix(f"{stem}-") for path in parent.glob(f"{stem}-*"))
    indices = count(max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0) + 1)
    while True:
        directory = parent / f"{stem}-{next(indices)}"
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        return directory
