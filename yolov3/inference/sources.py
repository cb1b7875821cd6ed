"""Resolves the sources that a user names to image files, video files and live streams."""

import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from yolodata.core.errors import UsageError, YoloError
from yolodata.formats.coco_ids import get_coco_ids
from yolodata.ingest.discovery import find_images
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.paths import get_relative_path
from yolodata.storage.manifest_file import read_manifest
from yolov3.checkpoint.run_splits import find_manifest_path, select_split_images
from yolov3.inference.live import get_display_name, is_live_source

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"})


@dataclass(frozen=True)
class Inputs:
    sources: list[str]
    """Image files, video files, camera indices and stream URLs."""
    manifest_path: Path | None = None
    split: str | None = None
    manifest_ids: list[str] = field(default_factory=list)
    """With `manifest_path`, the id of each source's row."""

    @classmethod
    def resolve(cls, sources: Sequence[str], weights: Path, split: str | None = None) -> Self:
        """Expand `sources`. An empty list means the images that the run of `weights` held out."""
        manifests = [Path(source) for source in sources if source.lower().endswith(".parquet")]
        if manifests and len(sources) > 1:
            raise UsageError("A manifest must be the only source.")
        if manifests or not sources:
            manifest_path = manifests[0] if manifests else find_manifest_path(weights)
            selection, split = select_split_images(weights, manifests[0] if manifests else None, split)
            paths = [get_relative_path(selection.image_file(row), os.curdir) for row in range(len(selection))]
            return cls(paths, manifest_path, split, list(selection.ids))
        if split:
            raise UsageError("`split` needs a manifest as the source, or no source.")
        return cls(expand_sources(sources))

    def read_coco_ids(self) -> tuple[dict[str, int | str], dict[str, int]]:
        """Return the COCO ids by source and by class name. Either is empty if the sources do not determine it."""
        if self.manifest_path:
            manifest = read_manifest(self.manifest_path)
            image_ids, category_ids = get_coco_ids(manifest)
            by_manifest_id = dict(zip(manifest.ids, image_ids, strict=True))
            return dict(
                zip(self.sources, map(by_manifest_id.__getitem__, self.manifest_ids), strict=True)
            ), category_ids
        # The files of the COCO dataset are named by their ids.
        stems = {path: Path(path).stem for path in self.sources if not (is_video(path) or is_live_source(path))}
        numbers: dict[str, int | str] = {path: int(stem) for path, stem in stems.items() if stem.isdecimal()}
        return numbers if len(set(numbers.values())) == len(self.sources) else {}, {}


def is_video(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES


def expand_sources(sources: Iterable[str]) -> list[str]:
    """Replace directories by the images under them, and globs by their matches. Keep the order, and drop repeats."""
    paths: list[str] = []
    for source in sources:
        if os.path.isfile(source) or is_live_source(source):  # Before globs: a file name may contain brackets.
            paths.append(source)
            continue
        matches = [source] if os.path.isdir(source) else sorted(glob.glob(source, recursive=True))
        if not matches:
            raise YoloError(
                f"{get_display_name(source) if '://' in source else source} does not exist. "
                "Give an image, a video, a directory, a glob, a manifest, a camera index or a stream URL."
            )
        media_paths = [path for match in matches for path in _list_media_files(match)]
        if not media_paths:
            raise YoloError(f"{source} holds no images. Videos are read only when named, or matched by a glob.")
        paths += media_paths
    return list(dict.fromkeys(paths))


def _list_media_files(path: str) -> list[str]:
    if os.path.isdir(path):
        return [os.path.join(path, relative_path) for relative_path in find_images(Path(path))]
    return [path] if os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES else []
