"""Groups of images that must share a split: duplicates, overlaps, augmented copies and the user's own groups."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from yolodata.analysis.duplicates import find_duplicate_pairs
from yolodata.analysis.similarity.graph import NO_PAIRS, label_components, pair_equal_values
from yolodata.analysis.similarity.index import ImageIndex, open_index, rank_names
from yolodata.analysis.similarity.search import find_overlap_pairs, find_sequence_pairs, is_one_scene, match_nodes
from yolodata.analysis.user_groups import apply_stored_group_rule, read_group_column
from yolodata.core.arrays import Bools, Ints
from yolodata.core.progress import Progress, ignore_progress
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{16,}(?:\.\w+)?$")
_MIN_FALLBACK_BLOCKS, _MAX_FALLBACK_BLOCK_ROWS = 200, 50


@dataclass(frozen=True)
class Grouping:
    """The relations between the rows of a manifest. Its methods need the index to be open."""

    manifest: Manifest
    index: ImageIndex
    duplicate_pairs: Ints
    """(n, 2) nodes of `index`."""
    overlap_pairs: Ints
    """(n, 2) nodes of `index`."""
    user_pairs: Ints
    """(n, 2) rows that connect each of the user's groups."""
    row_pairs: Ints
    """(n, 2) rows, for every relation."""
    copy_labels: Ints
    """(images,) equal for duplicates and for augmented copies of one image. Not even a cut separates these."""
    labels: Ints
    """(images,) the group index."""

    @cached_property
    def name_ranks(self) -> Ints:
        """(images,) each row's position in the natural order of the file names."""
        return _rank_rows_by_name(self.manifest)

    def match_rows(self, is_query: Bools, is_reference: Bools) -> Ints:
        """Return, per row, a reference row of its group that it directly overlaps. Rows that are no query get -1."""
        is_query = is_query & np.isin(self.labels, self.labels[is_reference])
        references = np.flatnonzero(is_reference & np.isin(self.labels, self.labels[is_query]))
        matches = _lookup_values(self.copy_labels, self.copy_labels[references], references)
        queries = np.flatnonzero(is_query & (matches < 0))
        nodes = self.index.nodes
        matched_nodes = match_nodes(self.index, nodes[queries], nodes[references], self.overlap_pairs)
        matches[queries] = _lookup_values(matched_nodes, nodes[references], references)
        return np.where(is_query, matches, -1)

    def is_one_scene(self, group: int) -> bool:
        """Return whether most images of `group` overlap each other directly, as those of a fixed camera do."""
        return is_one_scene(self.index, self.index.nodes[self.labels == group])


def _lookup_values(queries: Ints, keys: Ints, values: Ints) -> Ints:
    """Return one of `values` whose key equals each of `queries`, or -1. The key -1 matches nothing."""
    table = np.full(max(queries.max(initial=0), keys.max(initial=0)) + 2, -1)
    table[keys] = values
    table[-1] = -1
    query_values: Ints = table[queries]
    return query_values


@contextmanager
def open_grouping(
    manifest: Manifest,
    progress: Progress = ignore_progress,
    *,
    scheduler: str | None = None,
    time_limit: float | None = None,
) -> Iterator[Grouping]:
    """Search the images of `manifest`, and yield their groups. See `open_index` for the options."""
    with open_index(manifest, progress, scheduler=scheduler, time_limit=time_limit) as index:
        overlap_pairs = find_overlap_pairs(index)
        duplicate_pairs = find_duplicate_pairs(manifest, index)
        copy_pairs = np.concatenate([index.list_file_pairs(duplicate_pairs), _pair_roboflow_copies(manifest)])
        user_keys = (read_group_column(manifest), apply_stored_group_rule(manifest))
        user_pairs = np.concatenate([pair_equal_values(keys) for keys in user_keys])
        scene_pairs = index.first_files[np.concatenate([overlap_pairs, find_sequence_pairs(index, overlap_pairs)])]
        fallback_pairs = NO_PAIRS if index.is_complete else _estimate_pairs(manifest)
        row_pairs = np.concatenate([copy_pairs, user_pairs, scene_pairs, fallback_pairs])
        copy_labels, labels = (label_components(len(manifest), pairs) for pairs in (copy_pairs, row_pairs))
        yield Grouping(manifest, index, duplicate_pairs, overlap_pairs, user_pairs, row_pairs, copy_labels, labels)


def compute_group_indices(
    manifest: ManifestLike, progress: Progress = ignore_progress, *, time_limit: float | None = None
) -> Ints:
    """Return the index (images,) of each row's group, from 0 to the number of groups minus 1.

    If the search does not finish within `time_limit` seconds, files that are adjacent by name are also grouped.
    """
    with open_grouping(as_manifest(manifest), progress, time_limit=time_limit) as grouping:
        return grouping.labels


def _pair_roboflow_copies(manifest: Manifest) -> Ints:
    """Roboflow names the augmented copies of one image `source.rf.HASH`."""
    names = map(manifest.get_name, range(len(manifest)))
    matches = (_ROBOFLOW_COPY.search(name.rpartition("/")[2]) if ".rf." in name else None for name in names)
    return pair_equal_values(match[1] if match else None for match in matches)


def _rank_rows_by_name(manifest: Manifest) -> Ints:
    return rank_names([manifest.get_name(row) for row in range(len(manifest))])


def _estimate_pairs(manifest: Manifest) -> Ints:
    """Stand in for an unfinished search: the groups that `split` stored, and blocks of files adjacent by name."""
    block_size = np.clip(len(manifest) // _MIN_FALLBACK_BLOCKS, 1, _MAX_FALLBACK_BLOCK_ROWS)
    blocks = (_rank_rows_by_name(manifest) // block_size).tolist()
    return np.concatenate([pair_equal_values(blocks), pair_equal_values(read_group_column(manifest, automatic=True))])
