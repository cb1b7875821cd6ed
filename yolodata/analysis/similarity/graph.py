"""Connected components of pairs."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from yolodata.core.arrays import Floats, Ints

NO_PAIRS: Ints = np.empty((0, 2), np.int64)


def label_components(count: int, *pair_sets: Ints) -> Ints:
    """Return the component index (count,) of each item, given sets of pairs (n, 2) of connected items."""
    from scipy.sparse.csgraph import connected_components

    graph = _build_graph(count, np.concatenate([NO_PAIRS, *pair_sets]))
    labels: Ints = connected_components(graph, directed=False)[1]
    return labels


def list_groups(labels: Ints) -> list[list[int]]:
    """Return the sorted members of each label that has several."""
    members: dict[int, list[int]] = {}
    for item in np.flatnonzero(np.bincount(labels)[labels] > 1).tolist():
        members.setdefault(int(labels[item]), []).append(item)
    return list(members.values())


def pair_equal_values(values: Iterable[Hashable | None]) -> Ints:
    """Return pairs (n, 2) of indices that connect equal `values`. None equals nothing."""
    first_indices: dict[Hashable, int] = {}
    pairs = [(first_indices.setdefault(value, index), index) for index, value in enumerate(values) if value is not None]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], np.int64).reshape(-1, 2)


def deduplicate_pairs(*pair_sets: Ints) -> Ints:
    """Return the distinct unordered pairs (n, 2) of different items, with the smaller item first."""
    pairs = np.sort(np.concatenate([NO_PAIRS, *pair_sets]), axis=1)
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


def measure_hops(count: int, pairs: Ints, sources: Ints) -> tuple[Floats, Ints]:
    """Return each item's distance (count,) in `pairs` to the nearest of `sources`, and that source (count,).

    An item that no source reaches has an infinite distance and a negative source.
    """
    from scipy.sparse.csgraph import dijkstra

    graph = _build_graph(count, pairs)
    hops, _, nearest = dijkstra(graph, False, sources, return_predecessors=True, unweighted=True, min_only=True)
    return hops, nearest


def _build_graph(count: int, pairs: Ints) -> Any:
    from scipy.sparse import coo_array

    return coo_array((np.ones(len(pairs), bool), tuple(pairs.T.astype(np.int32))), shape=(count, count)).tocsr()
