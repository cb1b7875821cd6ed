"""Duplicates: images with the same pixels up to re-saving and resizing, inside every labeled box too."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from yolodata.analysis.similarity.cache import StoredSearch
from yolodata.analysis.similarity.features import COLOR_SIDE, Features
from yolodata.analysis.similarity.graph import deduplicate_pairs, label_components, list_groups
from yolodata.analysis.similarity.index import ImageIndex, compute_signature, open_index
from yolodata.analysis.similarity.pixels import have_same_pixels, have_same_thumbnails
from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.core.progress import Progress, ignore_progress
from yolodata.geometry.box_ops import box_iou
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest

_MAX_ROUNDS = 5
_SEARCH_RADIUS = 16
"""Euclidean distance between the 4x4 gray levels and mean colors of two duplicates."""
_BOX_POSITION_WEIGHT = 200
_MIN_LABEL_IOU = 0.5


@dataclass(frozen=True)
class Duplicates:
    groups: list[list[int]]
    """Sorted manifest rows that show one image."""
    conflicting: list[list[int]]
    """The groups in which people's labels disagree."""
    drop_mask: Bools
    """(images,) the rows that can be dropped without losing labels."""
    kept_row: Ints
    """(images,) the copy that replaces each dropped row. Other rows map to themselves."""
    unreadable: Bools
    """(images,) the rows whose image file is missing or cannot be decoded."""


def find_duplicates(manifest: ManifestLike, progress: Progress = ignore_progress) -> Duplicates:
    """Group the duplicates of `manifest`, and choose which copy of each to keep.

    The kept copy is the first by these criteria: labeled by a person, edited, more boxes, held out, more pixels.
    A copy whose labels differ from it, but are no worse by the first three, is kept too.
    """
    manifest = as_manifest(manifest)
    with open_index(manifest, progress) as index:
        return describe_duplicates(manifest, index, find_duplicate_pairs(manifest, index))


def find_unreadable_rows(manifest: ManifestLike, progress: Progress = ignore_progress) -> Bools:
    """Return a mask (images,) of the rows whose image file is missing or cannot be decoded."""
    manifest = as_manifest(manifest)
    with open_index(manifest, progress) as index:
        return manifest.has_image & (index.nodes < 0)


def describe_duplicates(manifest: Manifest, index: ImageIndex, node_pairs: Ints) -> Duplicates:
    """Build the result of `find_duplicates` from the result of `find_duplicate_pairs`."""
    groups = list_groups(label_components(len(manifest), index.list_file_pairs(node_pairs)))
    label_quality, ranks, boxes = _rate_labels(manifest), _rank_rows(manifest), _normalize_boxes(manifest)
    kept_row, conflicting = np.arange(len(manifest)), []
    for rows in groups:
        best_row, *other_rows = sorted(rows, key=lambda row: -ranks[row])
        kept_by_labels: dict[bytes, int] = {}
        has_conflict = False
        for row in other_rows:
            kept_row[row] = best_row
            if manifest.has_ground_truth[row] and not _labels_agree(manifest, boxes, best_row, row):
                has_conflict = True
                if (label_quality[row] == label_quality[best_row]).all():
                    box_slice = manifest.get_box_slice(row)
                    labels = boxes[box_slice].tobytes() + manifest.boxes.label[box_slice].tobytes()
                    kept_row[row] = kept_by_labels.setdefault(labels, row)
        if has_conflict:
            conflicting.append(rows)
    drop_mask = kept_row != np.arange(len(manifest))
    return Duplicates(groups, conflicting, drop_mask, kept_row, manifest.has_image & (index.nodes < 0))


def _rate_labels(manifest: Manifest) -> Ints:
    """Return (images, 4) criteria of label quality, the most important first."""
    criteria = (manifest.has_ground_truth, manifest.is_labeled, manifest.has_label_source("edited"))
    return np.column_stack([*criteria, np.diff(manifest.box_offsets)])


def _rank_rows(manifest: Manifest) -> Ints:
    """Return (images,) distinct ranks. Of several copies, the one with the highest is kept."""
    # Keeping the held-out copy leaves scores comparable with earlier ones.
    criteria = [*_rate_labels(manifest).T, manifest.splits, manifest.sizes.prod(1), -np.arange(len(manifest))]
    return np.argsort(np.lexsort(criteria[::-1]))


def _normalize_boxes(manifest: Manifest) -> Floats:
    """Return (boxes, 4) x1, y1, x2, y2 as fractions of the image size."""
    return np.asarray(manifest.boxes.xyxy / np.tile(manifest.sizes, 2)[manifest.boxes.image], np.float32)


def _labels_agree(manifest: Manifest, boxes: Floats, first_row: int, second_row: int) -> bool:
    """Return whether each box of either row has a counterpart of its class in the other."""
    first, second = manifest.get_box_slice(first_row), manifest.get_box_slice(second_row)
    labels = manifest.boxes.label
    if len(labels[first]) != len(labels[second]):
        return False
    if np.array_equal(boxes[first], boxes[second]) and np.array_equal(labels[first], labels[second]):
        return True
    is_match = box_iou(boxes[first, None], boxes[None, second]) >= _MIN_LABEL_IOU
    is_match &= labels[first, None] == labels[None, second]
    return bool(is_match.any(0).all() and is_match.any(1).all())


def find_duplicate_pairs(manifest: Manifest, index: ImageIndex) -> Ints:
    """Return pairs (n, 2) of a node of `index` and the duplicate that is kept in its stead.

    Every node is compared with that one directly, so the frames of a slow video do not form a chain of duplicates.
    """
    num_nodes, row_nodes = len(index.keys), index.nodes[: len(manifest)]
    if num_nodes < 2:
        return np.empty((0, 2), np.int64)
    node_ranks = np.full(num_nodes + 1, -1)
    np.maximum.at(node_ranks, row_nodes, _rank_rows(manifest))
    box_nodes, boxes = row_nodes[manifest.boxes.image], _normalize_boxes(manifest)
    signature = compute_signature(index.keys, node_ranks, box_nodes, boxes)
    if stored := index.cache.read_searches("duplicates", signature):
        return index.find_nodes(stored[0].pairs)

    if index.is_out_of_time():
        return np.empty((0, 2), np.int64)
    comparer = _PixelComparer(index, box_nodes, boxes)
    points = _build_search_points(index, box_nodes, boxes)
    all_nodes = kept_nodes = np.arange(num_nodes)
    for _ in range(_MAX_ROUNDS):
        if index.is_out_of_time():
            break
        candidates = _propose_pairs(points, np.unique(kept_nodes))
        confirmed = candidates[comparer.compare(candidates)]
        if len(confirmed) == 0:
            break
        components = label_components(num_nodes, confirmed, np.column_stack([all_nodes, kept_nodes]))
        by_rank = np.argsort(-node_ranks[:-1], kind="stable")
        best_nodes = by_rank[np.unique(components[by_rank], return_index=True)[1]][components]
        members = np.flatnonzero(best_nodes != all_nodes)
        members = members[comparer.compare(np.sort(np.column_stack([members, best_nodes[members]])))]
        kept_nodes = all_nodes.copy()
        kept_nodes[members] = best_nodes[members]
    pairs: Ints = np.column_stack([all_nodes, kept_nodes])[kept_nodes != all_nodes]
    if index.is_complete:
        index.cache.write_search("duplicates", signature, StoredSearch(index.keys, index.keys[pairs]))
    return pairs


def _build_search_points(index: ImageIndex, box_nodes: Ints, boxes: Floats) -> Floats:
    """Return (nodes, 21): 4x4 gray levels, the mean color, and the mean box center."""
    num_nodes, cell = len(index.keys), COLOR_SIDE // 4
    colors = index.read_field("colors", np.arange(num_nodes), 3 * COLOR_SIDE**2).reshape(-1, 4, cell, 4, cell, 3)
    gray, mean_color = colors.mean((2, 4, 5)).reshape(-1, 16), colors.mean((1, 2, 3, 4))
    box_counts = np.bincount(box_nodes + 1, minlength=num_nodes + 1)[1:].clip(1)
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    mean_centers = [np.bincount(box_nodes + 1, axis, num_nodes + 1)[1:] / box_counts for axis in centers.T]
    return np.column_stack([gray, mean_color, _BOX_POSITION_WEIGHT * np.column_stack(mean_centers)])


def _propose_pairs(points: Floats, nodes: Ints) -> Ints:
    """Pair each of `nodes` with its nearest ones: by pixels, and also by labels, which tell a fixed camera's apart."""
    from scipy.spatial import KDTree

    pair_sets = []
    for coordinates, num_neighbors in ((points[nodes, :-2], 2), (points[nodes], 1)):
        tree = KDTree(coordinates)
        _, neighbors = tree.query(coordinates, num_neighbors + 1, 0.5, distance_upper_bound=_SEARCH_RADIUS, workers=-1)
        queries, columns = np.nonzero(neighbors < len(nodes))
        pair_sets.append(nodes[np.column_stack([queries, neighbors[queries, columns]])])
    return deduplicate_pairs(*pair_sets)


type _Task = tuple[tuple[Features, Features], tuple[Path, Path], Floats]


class _PixelComparer:
    """Compares pairs of nodes, within the boxes of all rows that have those nodes."""

    def __init__(self, index: ImageIndex, box_nodes: Ints, boxes: Floats) -> None:
        order = np.argsort(box_nodes, kind="stable")
        self._index, self._boxes = index, boxes[order]
        self._offsets = np.searchsorted(box_nodes[order], np.arange(len(index.keys) + 1))
        self._get_boxes = cache(self._collect_boxes)

    def _collect_boxes(self, node: int) -> Floats:
        return np.unique(self._boxes[self._offsets[node] : self._offsets[node + 1]], axis=0)

    def _make_task(self, first: int, second: int) -> _Task:
        index = self._index
        first_path, second_path = (Path(index.get_path(index.first_files[node])) for node in (first, second))
        boxes = np.concatenate([self._get_boxes(first), self._get_boxes(second)])
        return index.read_pair_features(first, second), (first_path, second_path), boxes

    def compare(self, pairs: Ints) -> Bools:
        """Return a mask (n,) of the duplicates among `pairs` (n, 2)."""
        test_ids = np.array([compute_signature(*map(self._get_boxes, pair)) for pair in pairs.tolist()], np.int64)
        return self._index.verify_pairs(pairs, test_ids, self._make_task, _confirm_duplicate)


def _confirm_duplicate(task: _Task) -> bool:
    (first, second), paths, boxes = task
    return have_same_thumbnails(first, second) and have_same_pixels(paths, np.stack([first.size, second.size]), boxes)
