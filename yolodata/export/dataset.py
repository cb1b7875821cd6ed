"""Writes a manifest as a self-contained directory of images and labels."""

import os
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolodata.core.progress import Progress, ignore_progress
from yolodata.core.splits import SPLITS
from yolodata.export.image_copies import CopyTask, write_images
from yolodata.export.selection import Names, select_rows, to_name_list
from yolodata.export.tiles import DEFAULT_TILE_OVERLAP, TiledManifest, tile_manifest
from yolodata.formats.coco_ids import get_coco_ids
from yolodata.formats.protocol import (
    UNSPLIT,
    ExportDataset,
    ExportImage,
    LabeledBox,
    LabelFormat,
    OutputFiles,
    SourceId,
)
from yolodata.formats.registry import get_writable_format
from yolodata.io.atomic import atomic_directory, require_unused
from yolodata.io.output_marker import mark_output_directory
from yolodata.io.paths import StemAllocator
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest

_BATCH_IMAGE_COUNT = 256


class ExportResult(NamedTuple):
    manifest: Manifest
    """The rows and boxes that the writer received: the selected images, or their tiles."""
    source_image_count: int
    cut_object_count: int
    """The number of objects that no tile contains whole."""


def export_manifest(
    manifest: ManifestLike,
    to: str,
    output_directory: str | Path,
    progress: Progress = ignore_progress,
    *,
    split: Names = "all",
    classes: Names | None = None,
    containing: Names | None = None,
    ids: Names | None = None,
    tile: int | None = None,
    tile_overlap: float = DEFAULT_TILE_OVERLAP,
) -> ExportResult:
    """Write the labels and a copy of the images. An image with an EXIF rotation is saved rotated, without the tag.

    Args:
        manifest: A manifest, or the path of one.
        to: The name of a format that has a writer.
        output_directory: A new or empty directory. It is written atomically.
        progress: Receives the step's name, the completed count and the total.
        split: Export only the images of these splits.
        classes: Export only the boxes of these classes, in this class order, and the images that have any.
        containing: Export only the images that have a box of one of these classes, with all of their boxes.
        ids: Export only these images, each given by its id, path or file name.
        tile: Cut the images into tiles with sides of this many pixels. Tiles keep their image's split.
        tile_overlap: The minimum overlap of adjacent tiles, as a fraction of `tile`.
    """
    label_format = get_writable_format(to)
    assert label_format.image_directory is not None
    require_unused(Path(output_directory))
    manifest = as_manifest(manifest)
    classes = None if classes is None else to_name_list(classes)

    # Names and ids are assigned before the selection, so that they agree between exports of one manifest.
    all_stems, coco_ids = _allocate_stems(manifest), get_coco_ids(manifest)
    row_mask = select_rows(manifest, split, classes, containing, ids)
    selected_rows = np.flatnonzero(row_mask).tolist()
    sources = manifest.where(row_mask).with_classes(classes or manifest.classes)
    stems = [all_stems[row] for row in selected_rows]
    image_ids: Sequence[SourceId] = [coco_ids.image_ids[row] for row in selected_rows]
    if tile is None:
        tiles = TiledManifest(sources, np.arange(len(sources)), np.zeros((len(sources), 2), np.int32), 0)
    else:
        tiles = tile_manifest(sources, tile, tile_overlap)
        stems = [f"{stems[row]}_{x}_{y}" for row, (x, y) in zip(tiles.source_rows, tiles.origins.tolist(), strict=True)]
        image_ids = range(1, len(stems) + 1)

    splits, label_sources = _get_splits_and_label_sources(tiles.manifest, label_format)
    image_directories = {name: label_format.image_directory.format(split=name) for name in set(splits)}
    paths = [f"{image_directories[name]}/{stem}" for name, stem in zip(splits, stems, strict=True)]
    with atomic_directory(Path(output_directory)) as directory:
        mark_output_directory(directory)
        for name in image_directories.values():
            (directory / name).mkdir(parents=True, exist_ok=True)
        tasks = _plan_copies(sources, tiles, [f"{directory}/{path}" for path in paths])
        suffixes = write_images(str(manifest.root), tasks, progress)
        paths = [path + suffix for path, suffix in zip(paths, suffixes, strict=True)]
        images = _iterate_images(tiles.manifest, paths, splits, label_sources, image_ids, progress)
        category_ids = {name: coco_ids.category_ids[name] for name in sources.classes}
        _write_files(directory, label_format.write(ExportDataset(images, sources.classes, category_ids)))
    return ExportResult(tiles.manifest, len(sources), tiles.cut_object_count)


def _allocate_stems(manifest: Manifest) -> list[str]:
    allocator = StemAllocator()
    return [
        allocator.allocate(os.path.splitext(path.rpartition("/")[2])[0] if path else image_id.rpartition("/")[2])
        for path, image_id in zip(manifest.paths, manifest.ids, strict=True)
    ]


def _get_splits_and_label_sources(manifest: Manifest, label_format: LabelFormat) -> tuple[list[str], list[str]]:
    splits = [(*SPLITS, UNSPLIT)[code] for code in manifest.splits.tolist()]
    label_sources = [source or "file" for source in manifest.get_values("label_source")]
    if label_format.omits_background_files:
        # In a split's directory, an image with no boxes would become background that a person confirmed.
        has_no_objects = np.bincount(manifest.boxes.image[~manifest.boxes.crowd], minlength=len(manifest)) == 0
        for row in np.flatnonzero(~manifest.has_ground_truth & has_no_objects):
            splits[row] = label_sources[row] = "unlabeled"
    return splits, label_sources


def _plan_copies(sources: Manifest, tiles: TiledManifest, output_stems: list[str]) -> list[CopyTask]:
    sizes = sources.sizes.tolist()
    tasks = [CopyTask(path, (width, height), []) for path, (width, height) in zip(sources.paths, sizes, strict=True)]
    windows = np.hstack([tiles.origins, tiles.origins + tiles.manifest.sizes]).tolist()
    for row, stem, (x1, y1, x2, y2) in zip(tiles.source_rows.tolist(), output_stems, windows, strict=True):
        tasks[row].outputs.append((stem, (x1, y1, x2, y2)))
    return tasks


def _get_labeled_boxes(manifest: Manifest, box_slice: slice) -> list[LabeledBox]:
    boxes = manifest.boxes
    names = np.array([*manifest.classes, None], object)[boxes.label[box_slice]]  # ANY_CLASS selects None.
    scores = boxes.score[box_slice].astype(object)
    scores[np.isnan(boxes.score[box_slice])] = None
    flags = (boxes.difficult[box_slice], boxes.truncated[box_slice], boxes.crowd[box_slice])
    columns = [column.tolist() for column in (names, *boxes.xyxy[box_slice].T, *flags, scores)]
    return list(map(LabeledBox._make, zip(*columns, strict=True)))


def _iterate_images(
    manifest: Manifest,
    paths: list[str],
    splits: list[str],
    label_sources: list[str],
    image_ids: Sequence[SourceId],
    progress: Progress,
) -> Iterator[ExportImage]:
    """Yield the writer's input. Boxes become Python objects one batch of images at a time, which bounds memory."""
    has_subpixel_boxes = [is_subpixel is not False for is_subpixel in manifest.get_values("subpixel")]
    sizes, offsets = manifest.sizes.tolist(), manifest.box_offsets.tolist()
    for rows in batched(range(len(manifest)), _BATCH_IMAGE_COUNT):
        first_box = offsets[rows[0]]
        batch_boxes = _get_labeled_boxes(manifest, slice(first_box, offsets[rows[-1] + 1]))
        for row in rows:
            boxes = batch_boxes[offsets[row] - first_box : offsets[row + 1] - first_box]
            size = sizes[row][0], sizes[row][1]
            yield ExportImage(
                paths[row], size, boxes, splits[row], image_ids[row], label_sources[row], has_subpixel_boxes[row]
            )
        progress("Writing labels", rows[-1] + 1, len(manifest))


def _write_files(directory: Path, files: OutputFiles) -> None:
    existing_directories = set()
    for name, content in files:
        if (parent := name.rpartition("/")[0]) not in existing_directories:
            (directory / parent).mkdir(parents=True, exist_ok=True)
            existing_directories.add(parent)
        with open(f"{directory}/{name}", "wb") as file:
            file.write(content)
