"""Overlaps: images that show the same scene, such as crops, mirror images and neighboring video frames."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolodata.analysis.duplicates import find_duplicate_pairs
from yolodata.analysis.similarity.graph import NO_PAIRS, deduplicate_pairs, label_components, list_groups
from yolodata.analysis.similarity.index import ImageIndex, open_index
from yolodata.analysis.similarity.search import find_overlap_pairs, match_nodes, read_stored_pairs
from yolodata.core.arrays import Bools, Ints
from yolodata.core.progress import Progress, ignore_progress
from yolodata.io.paths import get_relative_path
from yolodata.storage.manifest_file import ManifestLike, as_manifest


@dataclass(frozen=True)
class StoredRelations:
    """The duplicates and overlaps of a manifest, as rows."""

    duplicates: list[list[int]]
    overlaps: list[list[int]]
    """Rows that overlap directly or through others. A group of nothing but duplicates is not repeated here."""
    pairs: Ints
    """(n, 2) rows that were compared directly. They connect each group."""
    is_complete: bool = True
    """False if images were added, changed or removed since the search."""


@dataclass(frozen=True)
class ReferenceMatches:
    """Masks (images,) of the rows that match a reference image."""

    is_duplicate: Bools
    is_overlapping: Bools
    """Includes the duplicates."""


def find_relations(
    manifest: ManifestLike, progress: Progress = ignore_progress, *, scheduler: str | None = None
) -> StoredRelations:
    """Find the duplicates and overlaps of `manifest`, and store them for later calls.

    `scheduler` is the address of a Dask scheduler. By default the work runs on all cores.
    """
    manifest = as_manifest(manifest)
    with open_index(manifest, progress, scheduler=scheduler) as index:
        return build_relations(index, find_duplicate_pairs(manifest, index), find_overlap_pairs(index))


def read_stored_relations(manifest: ManifestLike) -> StoredRelations | None:
    """Return what earlier searches found among the images of `manifest`, or None if there was none. Reads no image."""
    manifest = as_manifest(manifest)
    with open_index(manifest, read_images=False) as index:
        overlaps, duplicates = read_stored_pairs(index, "overlaps"), read_stored_pairs(index, "duplicates")
        if overlaps is None or len(index.keys) == 0:
            return None
        uncached_rows = np.flatnonzero(manifest.has_image & (index.nodes < 0)).tolist()
        is_complete = not overlaps[1].any() and not any(os.path.exists(index.get_path(row)) for row in uncached_rows)
        return build_relations(index, duplicates[0] if duplicates else NO_PAIRS, overlaps[0], is_complete=is_complete)


def build_relations(
    index: ImageIndex, duplicate_pairs: Ints, overlap_pairs: Ints, *, is_complete: bool = True
) -> StoredRelations:
    """Convert pairs (n, 2) of the nodes of `index` to groups of rows."""
    duplicate_labels = label_components(len(index.paths), index.list_file_pairs(duplicate_pairs))
    row_pairs = index.list_file_pairs(deduplicate_pairs(duplicate_pairs, overlap_pairs))
    groups = list_groups(label_components(len(index.paths), row_pairs))
    overlaps = [rows for rows in groups if np.ptp(duplicate_labels[rows])]
    return StoredRelations(list_groups(duplicate_labels), overlaps, row_pairs, is_complete)


def match_reference_images(
    manifest: ManifestLike, reference_paths: Sequence[Path], progress: Progress = ignore_progress
) -> ReferenceMatches:
    """Find the rows of `manifest` whose image directly overlaps or duplicates one of the files `reference_paths`.

    Files that are missing or cannot be decoded match nothing.
    """
    manifest = as_manifest(manifest)
    num_rows = len(manifest)
    # Relative paths are those under which the cache knows the images of other manifests in the same directory.
    extra_paths = [get_relative_path(path, manifest.root) for path in reference_paths]
    with open_index(manifest, progress, extra_paths=extra_paths) as index:
        labels = label_components(len(index.paths), index.list_file_pairs(find_duplicate_pairs(manifest, index)))
        is_duplicate = np.isin(labels[:num_rows], labels[num_rows:])
        known_pairs, _ = read_stored_pairs(index, "overlaps") or (NO_PAIRS, None)
        matches = match_nodes(index, index.nodes[:num_rows], index.nodes[num_rows:], known_pairs)
    return ReferenceMatches(is_duplicate, is_duplicate | (matches >= 0))
