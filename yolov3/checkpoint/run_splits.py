"""Finds a run's manifest, and selects the images of a split as the run saw it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.errors import YoloError
from yolodata.storage.manifest_file import DEFAULT_PATH, ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest
from yolov3.checkpoint.runs import Run


def find_run_manifest(weights: Path) -> Path | None:
    """Return the manifest file of the run that contains `weights`, if both exist."""
    run = Run(weights.parent)
    try:
        manifest_path = run.manifest_file()
    except YoloError:
        return None
    return manifest_path if manifest_path and manifest_path.exists() else None


def find_manifest_path(weights: Path) -> Path:
    """Return the default manifest for `weights`: its run's if that exists, or else manifest.parquet."""
    return find_run_manifest(weights) or Path(DEFAULT_PATH)


@dataclass(frozen=True)
class RunManifest:
    """A manifest in which the images that a run held out of train count as val."""

    manifest: Manifest
    name: str
    """For messages."""
    held_out_mask: Bools

    @classmethod
    def load(cls, weights: Path, source: ManifestLike | None) -> Self:
        """Load `source`: by default the manifest of the run that contains `weights`, or else manifest.parquet."""
        run, run_manifest_path = Run(weights.parent), find_run_manifest(weights)
        source = find_manifest_path(weights) if source is None else source
        manifest = as_manifest(source)
        is_other_file = not isinstance(source, Manifest) and run_manifest_path not in (None, Path(source).resolve())
        try:
            held_out_ids = [] if is_other_file else run.record()["held_out"]
        except YoloError:
            held_out_ids = []
        # An image that was assigned to val or test since then belongs to that split.
        held_out_mask = manifest.has_id(held_out_ids) & (manifest.splits <= 0) & manifest.has_ground_truth
        return cls(manifest, "The manifest" if isinstance(source, Manifest) else str(source), held_out_mask)

    def get_split_mask(self, split: str) -> Bools:
        """Return the mask (images,) of the rows of `split` that have an image file."""
        mask = self.manifest.in_split(split)
        if split in ("train", "val"):
            mask = np.where(self.held_out_mask, split == "val", mask)
        return mask & self.manifest.has_image

    def select_split(self, split: str | None) -> tuple[Bools, str]:
        """Return the mask and the name of `split`: by default the first of test, val and all that has images."""
        for name in [split] if split else ["test", "val", "all"]:
            if (mask := self.get_split_mask(name)).any():
                return mask, name
        raise YoloError(f"{self.name} has no image files in split '{name}'. Name another with `split`.")


def select_split_images(weights: Path, source: ManifestLike | None, split: str | None) -> tuple[Manifest, str]:
    """Return the images of `split` and its name. See `RunManifest.load` and `select_split` for the defaults."""
    run_manifest = RunManifest.load(weights, source)
    mask, name = run_manifest.select_split(split)
    return run_manifest.manifest.where(mask), name
