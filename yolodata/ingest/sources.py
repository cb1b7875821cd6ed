"""Reads label sources into a manifest, without writing it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolodata.core.errors import UsageError
from yolodata.core.parallel import count_usable_cores
from yolodata.core.problems import problems_to_json
from yolodata.core.progress import Progress, ignore_progress
from yolodata.ingest.options import ConvertOptions
from yolodata.ingest.plan import build_plan
from yolodata.ingest.reading import read_items
from yolodata.ingest.survey import survey_sources

if TYPE_CHECKING:
    from yolodata.structures.manifest import Manifest

_CACHE_FILENAME = "sources.npz"

type Sources = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Conversion:
    manifest: Manifest
    boxes_read: int
    """The number of boxes in the label files."""
    notes: list[str]
    """What was skipped, and what was kept or reset in the existing manifest."""
    boxes_dropped: int = 0
    """The number of `boxes_read` that validation removed. The user's edits do not count."""
    changes: dict[str, Any] = field(default_factory=dict)
    """How the existing manifest changed, as JSON values."""

    @property
    def boxes_kept(self) -> int:
        return self.boxes_read - self.boxes_dropped

    def to_json(self) -> dict[str, Any]:
        """Return what `convert --json` prints."""
        return {
            "images": len(self.manifest),
            "boxes_read": self.boxes_read,
            "boxes_kept": self.boxes_kept,
            "boxes_dropped": self.boxes_dropped,
            "classes": self.manifest.classes,
            "notes": self.notes,
            "problems": problems_to_json(self.manifest.problems),
            **self.changes,
        }


def to_source_paths(sources: Sources) -> list[Path]:
    """Return one path or several as a list."""
    paths = [Path(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    if not paths:
        raise UsageError("`sources` must contain at least one path.")
    return paths


def read_sources(
    sources: list[Path],
    root: Path,
    options: ConvertOptions,
    progress: Progress = ignore_progress,
    cache_directory: Path | None = None,
) -> Conversion:
    """Read the labels and image headers under `sources`.

    Args:
        sources: Directories, label files that name many images, or dataset YAML files.
        root: The existing directory that the manifest's paths are relative to.
        options: Those that concern an existing manifest are ignored.
        progress: Receives the stage, the units done and the total.
        cache_directory: Where to keep each file's result, so that the next call reads only the files that changed.
    """
    cache_path = cache_directory and cache_directory / _CACHE_FILENAME
    reads_every_image = not (options.scheduler or (cache_path and cache_path.is_file()))
    num_idle_workers = (options.workers or count_usable_cores()) - 1
    survey = survey_sources(sources, root, options, progress, num_idle_workers if reads_every_image else 0)
    plan = build_plan(survey, root, options)
    problems, skipped_outputs = survey.problems, survey.skipped_outputs
    # The listings only serve an error message. Large ones would add to the peak memory of the workers' results.
    listings = survey.listings if len(plan) < 100_000 else []
    del survey
    results = read_items(plan.batches, options, progress, cache_path)
    if not results.get_field("width").any():
        from yolodata.ingest.diagnosis import build_no_labels_error

        problems += [problem for _, problem in results.problems]
        raise build_no_labels_error(sources, listings, problems, skipped_outputs, options)

    from yolodata.ingest.assemble import assemble_manifest
    from yolodata.ingest.classes import resolve_classes

    progress("Assembling the manifest", 0, 0)
    boxes_read = int(results.get_field("num_boxes_read").sum()) + sum(problem.dropped for problem in problems)
    manifest = assemble_manifest(plan, results, root, problems, str(sources[0]))
    manifest = resolve_classes(manifest, plan.classes, options)
    category_ids = {name: plan.category_ids[name] for name in manifest.classes if name in plan.category_ids}
    manifest = replace(manifest, category_ids=category_ids)
    notes = [f"Skipped {directory}, which yolodata wrote." for directory in skipped_outputs]
    return Conversion(manifest, boxes_read, notes, sum(problem.dropped for problem in manifest.problems))
