"""Collects the report's content and renders report.html.jinja. The page has no script and loads nothing."""

import base64
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from yolodata.analysis.checks import CheckResult, check_manifest
from yolodata.analysis.statistics import HISTOGRAMS, Statistics, compute_statistics
from yolodata.core.errors import FileError, YoloError
from yolodata.core.problems import PROBLEM_TYPES, group_by_code
from yolodata.core.progress import Progress, ignore_progress
from yolodata.core.splits import SPLITS
from yolodata.core.text import escape_control_characters
from yolodata.geometry.anchors import Anchors
from yolodata.io.atomic import write_text
from yolodata.io.images import load_image
from yolodata.report.charts import build_size_scatter
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest
from yolodata.visualization.drawing import draw_labels

_SIGNATURE = b'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="generator" content="yolodata">'
"""The start of the template, and so of every report."""
_MAX_THUMBNAIL_BYTES = 11_000_000
"""With the limits on rows and text, this keeps any report under 15 MB."""
_MAX_TEXT_LENGTH = 300
_THUMBNAIL_SIDE, _MAX_CAPTIONED_BOXES = 256, 8
_MAX_SAMPLED_CLASSES, _MAX_GROUPS, _MAX_EXAMPLES = 60, 40, 4


class _Figure(NamedTuple):
    jpeg_base64: str
    """Empty if there is no thumbnail."""
    caption: str


class _Card(NamedTuple):
    title: str
    figures: list[_Figure]
    total: int = 0
    """The number of items that `figures` are examples of."""
    severity: str = ""
    advice: str = ""


class _Gallery:
    """Draws thumbnails with their boxes, until _MAX_THUMBNAIL_BYTES is used up."""

    def __init__(self, manifest: Manifest, progress: Progress) -> None:
        self.manifest, self._progress = manifest, progress
        self._remaining_bytes, self._thumbnail_count = _MAX_THUMBNAIL_BYTES, 0

    def build_figures(self, rows: Iterable[int], label: int | None = None) -> list[_Figure]:
        """Caption each row with its name and split. With `label`, draw only the boxes of that class."""
        manifest, split_names = self.manifest, (*SPLITS, "no split")
        return [
            _Figure(
                self.encode_thumbnail(row, label), f"{manifest.get_name(row)} ({split_names[manifest.splits[row]]})"
            )
            for row in rows
        ]

    def encode_thumbnail(self, row: int | None, label: int | None = None) -> str:
        manifest = self.manifest
        if row is None or self._remaining_bytes <= 0 or not manifest.has_image[row]:
            return ""
        try:
            image, _ = load_image(manifest.image_file(row), _THUMBNAIL_SIDE)
        except FileError:
            return ""
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        boxes = manifest.boxes.take(np.arange(*manifest.box_offsets[row : row + 2]))
        if label is not None:
            boxes = boxes.where(boxes.label == label)
        has_captions = label is None and len(boxes) <= _MAX_CAPTIONED_BOXES
        draw_labels(image, boxes, manifest.classes, tuple(manifest.sizes[row].tolist()), captions=has_captions)
        image.save(buffer := io.BytesIO(), "JPEG", quality=80, subsampling=0)
        encoded = base64.b64encode(buffer.getvalue()).decode()
        self._remaining_bytes -= len(encoded)
        self._thumbnail_count += 1
        self._progress("Drawing thumbnails", self._thumbnail_count, 0)
        return encoded


def write_report(
    manifest: ManifestLike,
    path: str | Path = "report.html",
    progress: Progress = ignore_progress,
    *,
    scheduler: str | None = None,
) -> None:
    """Write the statistics and the results of `check_manifest` as one HTML file.

    Args:
        manifest: A manifest, or the path of one.
        path: The file to write. Only an earlier report is ever replaced.
        progress: Called with the stage, the units done and the total.
        scheduler: The address of a Dask scheduler for the checks. By default they run on all cores.
    """
    manifest, path = as_manifest(manifest), Path(path)
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_SIGNATURE)) not in (_SIGNATURE, b""):
                raise YoloError(f"Will not overwrite {path}, which is not a report. Name another `output` file.")
    statistics, result = compute_statistics(manifest), check_manifest(manifest, progress, scheduler=scheduler)
    anchors = manifest.anchors or Anchors.default(statistics.totals["input_size"])
    box_sizes = manifest.get_input_box_sizes(anchors.input_size)[~manifest.boxes.crowd]
    gallery = _Gallery(manifest, progress)
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["text"] = _format_value
    page = environment.get_template("report.html.jinja").render(
        statistics=statistics,
        histograms=HISTOGRAMS,
        result=result,
        anchors=anchors,
        has_anchors=manifest.anchors is not None,
        scatter=build_size_scatter(box_sizes, anchors),
        problem_cards=_build_problem_cards(result, gallery),
        leak_cards=_build_leak_cards(result, gallery),
        duplicate_cards=_build_group_cards(result.duplicates, "copies", gallery),
        overlap_cards=_build_group_cards(result.overlaps, "views of one scene", gallery),
        sample_cards=_build_sample_cards(statistics, gallery),
    )
    write_text(path, page)


def _format_value(value: object) -> str:
    """Format counts and fractions, shorten long text and spell out control characters. The template escapes HTML."""
    text = f"{value:,}" if isinstance(value, int) else f"{value:.1%}" if isinstance(value, float) else str(value)
    return escape_control_characters(text[:_MAX_TEXT_LENGTH])


def _build_problem_cards(result: CheckResult, gallery: _Gallery) -> list[_Card]:
    groups = group_by_code(result.problems)
    example_paths = {problem.file for group in groups.values() for problem in group[:_MAX_EXAMPLES]}
    images = gallery.manifest.images
    columns = [images[name].to_pylist() for name in ("label_path", "path") if name in images.column_names]
    rows = {path: row for column in columns for row, path in enumerate(column) if path in example_paths}
    cards = []
    for code, group in groups.items():
        figures = [
            _Figure(gallery.encode_thumbnail(rows.get(problem.file)), f"{problem.file}: {problem.message}")
            for problem in group[:_MAX_EXAMPLES]
        ]
        cards.append(_Card(f"{code}: {len(group):,}", figures, len(group), *PROBLEM_TYPES[code]))
    return cards


def _build_leak_cards(result: CheckResult, gallery: _Gallery) -> list[_Card]:
    """Show evenly spaced pairs, so that one video does not fill the section."""
    step = len(result.leak_pairs) // (_MAX_GROUPS + 1) + 1
    splits = gallery.manifest.splits
    return [
        _Card(f"Leaked into {SPLITS[splits[pair[0]]]}", gallery.build_figures(pair))
        for pair in result.leak_pairs[::step]
    ]


def _build_group_cards(groups: Sequence[list[int]], noun: str, gallery: _Gallery) -> list[_Card]:
    """Show the groups that span the most splits first."""
    ordered = sorted(groups, key=lambda rows: -len(np.unique(gallery.manifest.splits[rows])))
    return [
        _Card(f"{len(rows):,} {noun}", gallery.build_figures(rows[:_MAX_EXAMPLES])) for rows in ordered[:_MAX_GROUPS]
    ]


def _build_sample_cards(statistics: Statistics, gallery: _Gallery) -> list[_Card]:
    manifest, rng = gallery.manifest, np.random.default_rng(0)
    box_counts = np.array([row["boxes"] for row in statistics.tables["classes"]])
    cards = []
    for label in np.argsort(-box_counts, kind="stable")[
        : min(np.count_nonzero(box_counts), _MAX_SAMPLED_CLASSES)
    ].tolist():
        rows = np.unique(manifest.boxes.image[manifest.boxes.label == label])
        sampled_rows = rng.permutation(rows[manifest.has_image[rows]])[:_MAX_EXAMPLES].tolist()
        cards.append(_Card(manifest.classes[label], gallery.build_figures(sampled_rows, label)))
    return cards
