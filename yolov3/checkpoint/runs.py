"""Run directories: their creation, their files, and the newest one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from yolodata.core.errors import YoloError
from yolodata.io.atomic import require_unused
from yolodata.io.run_directories import RUNS_DIRECTORY, create_run_directory


@dataclass(frozen=True)
class Run:
    """The files of the training run in the directory `folder`."""

    folder: Path

    @property
    def best(self) -> Path:
        return self.folder / "best.safetensors"

    @property
    def last(self) -> Path:
        return self.folder / "last.safetensors"

    @property
    def settings_file(self) -> Path:
        return self.folder / "settings.json"

    @property
    def images_file(self) -> Path:
        """The ids of the training and validation images. A run of format version 1 has none."""
        return self.folder / "images.json"

    @classmethod
    def create(cls, directory: Path | None) -> Self:
        """Create a run in `directory`, which must be new or empty, or by default in a new `runs/train-N`."""
        if directory is None:
            return cls(create_run_directory("train"))
        require_unused(directory)
        directory.mkdir(parents=True, exist_ok=True)
        return cls(directory)

    @classmethod
    def newest(cls, *, trained: bool = True) -> Self:
        """Return the run directly under `runs/` that was started or resumed last. `trained` requires a checkpoint."""
        runs = [cls(path.parent) for path in RUNS_DIRECTORY.glob("*/settings.json")]
        runs = [run for run in runs if not trained or run.best.exists() or run.last.exists()]
        if not runs:
            parameter = "weights" if trained else "out"
            raise YoloError(
                f"There is no trained run under {RUNS_DIRECTORY}/. Run `yolov3 train`, or name one with `{parameter}`."
            )
        return max(runs, key=lambda run: run.settings_file.stat().st_mtime_ns)

    def weights(self) -> Path:
        """Return the best checkpoint, or the last one if no epoch was validated."""
        if not (self.best.exists() or self.last.exists()):
            raise YoloError(f"{self.folder} holds no checkpoint. Run `yolov3 train`, and give its run directory.")
        return self.best if self.best.exists() else self.last

    def record(self) -> dict[str, Any]:
        """Return settings.json: the settings, the manifest's path relative to the run, and the held-out ids."""
        try:
            record = json.loads(self.settings_file.read_bytes())
        except (OSError, ValueError) as error:
            raise YoloError(f"{self.folder} is not a run directory: its settings.json cannot be read.") from error
        if not isinstance(record, dict) or not {"settings", "manifest", "held_out"} <= record.keys():
            raise YoloError(f"{self.folder} is not a run directory: its settings.json is another program's.")
        return record

    def manifest_file(self) -> Path | None:
        """Return the path of the run's manifest, or None if it was given as a `Manifest` object."""
        relative_path = self.record()["manifest"]
        return None if relative_path is None else Path(self.folder.resolve(), relative_path).resolve()


def find_weights(weights: str | Path | None) -> Path:
    """Return the file that `weights` means: itself, a run directory's best checkpoint, or for None the newest run's."""
    if weights is None:
        return Run.newest().weights()
    if not (path := Path(weights)).exists():
        raise YoloError(f"{path} does not exist. Give a run directory, a checkpoint or a Darknet .weights file.")
    return Run(path).weights() if path.is_dir() else path
