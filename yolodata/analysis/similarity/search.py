"""Searches an ImageIndex for overlapping images. Pairs are (n, 2) arrays of its nodes."""

import numpy as np

from yolodata.analysis.similarity.cache import StoredSearch
from yolodata.analysis.similarity.candidates import NUM_ORDERS, rank_candidates, select_best_per_key
from yolodata.analysis.similarity.features import COLOR_SIDE, MAX_KEYPOINTS, NUM_HASHES, Features
from yolodata.analysis.similarity.graph import NO_PAIRS, deduplicate_pairs, label_components
from yolodata.analysis.similarity.index import ImageIndex, compute_signature, rank_names
from yolodata.analysis.similarity.verification import MAX_FRAME_COLOR_DIFFERENCE, confirm_overlap
from yolodata.core.arrays import Bools, Floats, Ints

_MAX_ROUNDS = 8
_KEYPOINT_CANDIDATES, _MIN_KEYPOINT_SCORE = 2, 16
_MIN_HASH_SCORE = 3
_SEQUENCE_WINDOW, _MIN_LINKED_FRACTION = 15, 0.3
_MAX_SEQUENCE_COLOR_DIFFERENCE, _MIN_SEQUENCE_CORRELATION = 28, 0.7
_SCENE_SAMPLE_PAIRS, _MIN_SCENE_FRACTION = 24, 0.5


def read_stored_pairs(index: ImageIndex, kind: str) -> tuple[Ints, Bools] | None:
    """Return the pairs of the stored search that covers the most nodes, and a mask of the nodes that it leaves open.

    A node is open if it is new, or if it was paired with a removed image, which may have connected it to others.
    """
    searches = index.cache.read_searches(kind)
    if not searches:
        return None
    search = max(searches, key=lambda search: (np.isin(index.keys, search.keys).sum(), -len(search.keys)))
    pairs = index.find_nodes(search.pairs)
    is_present = (pairs >= 0).all(1)
    is_open = ~np.isin(index.keys, search.keys)
    is_open[pairs[~is_present][pairs[~is_present] >= 0]] = True
    return pairs[is_present], is_open


def find_overlap_pairs(index: ImageIndex) -> Ints:
    """Return confirmed pairs that connect all overlapping nodes, directly or through others.

    As in Borůvka's algorithm, each round pairs every component with its best candidates in other components. A video
    therefore costs a few verifications per frame, however many of its frames overlap.
    """
    num_nodes = len(index.keys)
    pairs, is_open = read_stored_pairs(index, "overlaps") or (NO_PAIRS, np.ones(num_nodes, bool))
    if not is_open.any():
        return pairs
    all_nodes = np.arange(num_nodes)
    candidates = _propose_pairs(index, all_nodes, label_components(num_nodes, pairs), np.ones_like(is_open), all_nodes)
    candidates = candidates[is_open[candidates].any(1)]
    for _ in range(_MAX_ROUNDS):
        confirmed = _confirm_pairs(index, candidates)
        pairs = deduplicate_pairs(pairs, confirmed)
        if len(confirmed) == 0:
            break
        # Single images have had their candidates. Those of a component that grew may have been hidden by its members.
        components = label_components(num_nodes, pairs)
        has_grown = np.isin(components, components[confirmed[:, 0]])
        candidates = _propose_pairs(index, np.unique(pairs), components, has_grown, components)
    neighbors = _propose_name_neighbors(index, all_nodes, label_components(num_nodes, pairs))
    pairs = deduplicate_pairs(pairs, _confirm_pairs(index, neighbors[is_open[neighbors].any(1)]))
    if index.is_complete:
        index.cache.write_search("overlaps", compute_signature(index.keys), StoredSearch(index.keys, index.keys[pairs]))
    return pairs


def match_nodes(index: ImageIndex, queries: Ints, references: Ints, known_pairs: Ints = NO_PAIRS) -> Ints:
    """Return, for each of the nodes `queries`, one of the nodes `references` that it directly overlaps, or -1.

    Both may hold repeats and -1. A node overlaps itself. `known_pairs` are taken as confirmed.
    """
    is_query, is_reference = (np.isin(np.arange(len(index.keys)), nodes) for nodes in (queries, references))
    matches = np.append(np.where(is_reference, np.arange(len(index.keys)), -1), -1)  # The last entry serves node -1.

    def record_matches(pairs: Ints) -> None:
        for query, reference in (pairs.T, pairs.T[::-1]):
            is_match = is_reference[reference] & (matches[query] < 0)
            matches[query[is_match]] = reference[is_match]

    record_matches(known_pairs)
    is_query &= matches[:-1] < 0
    if is_query.any() and is_reference.any():
        record_matches(_search_between(index, is_query, is_reference))
    query_matches: Ints = matches[queries]
    return query_matches


def _search_between(index: ImageIndex, is_query: Bools, is_reference: Bools) -> Ints:
    signature = compute_signature(index.keys[is_query], index.keys[is_reference])
    if stored := index.cache.read_searches("matches", signature):
        return index.find_nodes(stored[0].pairs)
    nodes, labels = np.flatnonzero(is_query | is_reference), is_query.astype(np.int8)
    candidates = _propose_pairs(index, nodes, labels, is_query, np.arange(len(labels)))
    pairs = _confirm_pairs(index, deduplicate_pairs(candidates, _propose_name_neighbors(index, nodes, labels)))
    if index.is_complete:
        index.cache.write_search("matches", signature, StoredSearch(index.keys[:0], index.keys[pairs]))
    return pairs


def is_one_scene(index: ImageIndex, nodes: Ints) -> bool:
    """Return whether most pairs of `nodes` overlap directly, as with a fixed camera and unlike a moving one."""
    nodes = np.unique(nodes[nodes >= 0])
    if len(nodes) < 2:
        return False
    pairs = deduplicate_pairs(np.random.default_rng(0).choice(nodes, (_SCENE_SAMPLE_PAIRS, 2)))
    return len(_confirm_pairs(index, pairs)) >= _MIN_SCENE_FRACTION * len(pairs)


def _propose_pairs(index: ImageIndex, nodes: Ints, labels: Ints, is_query: Bools, query_groups: Ints) -> Ints:
    """Return the best candidates among `nodes` that have different `labels`.

    `labels`, `is_query` and `query_groups` have one entry per node of the index. A query group shares one quota.
    """

    def should_stop(done_count: int) -> bool:
        index.progress("Searching for overlaps", done_count, NUM_ORDERS)
        return index.is_out_of_time()

    if np.ptp(labels[nodes]) == 0 or index.is_out_of_time():
        return NO_PAIRS
    quotas = np.sqrt(np.bincount(query_groups)).round().astype(int)
    proposals = []
    keypoints = index.read_field("points", nodes, 2 * MAX_KEYPOINTS).reshape(len(nodes), -1, 2)
    for field, length, min_score, count, points in (
        ("hashes", NUM_HASHES, _MIN_HASH_SCORE, 1, None),
        ("descriptors", MAX_KEYPOINTS, _MIN_KEYPOINT_SCORE, _KEYPOINT_CANDIDATES, keypoints),
    ):
        descriptors = index.read_field(field, nodes, length)
        pairs, scores = rank_candidates(descriptors, labels[nodes], min_score, should_stop, points)
        pairs = nodes[pairs]
        pairs, scores = pairs[is_query[pairs[:, 0]]], scores[is_query[pairs[:, 0]]]
        groups = query_groups[pairs[:, 0]]
        proposals.append(pairs[select_best_per_key(groups, scores, count * quotas[groups])])
    return deduplicate_pairs(*proposals)


def _list_name_neighbors(index: ImageIndex, nodes: Ints) -> tuple[Ints, Floats]:
    """Return the pairs (n - 1, 2) of `nodes` that are adjacent by file name, and the nodes' colors in that order."""
    nodes = nodes[np.argsort(rank_names([index.paths[file] or "" for file in index.first_files[nodes].tolist()]))]
    colors = index.read_field("colors", nodes, 3 * COLOR_SIDE**2).astype(np.float32)
    return np.column_stack([nodes[:-1], nodes[1:]]), colors


def _propose_name_neighbors(index: ImageIndex, nodes: Ints, labels: Ints) -> Ints:
    """Return the pairs of `nodes` with different `labels` that are adjacent by file name and similar in color."""
    if index.is_out_of_time():
        return NO_PAIRS
    pairs, colors = _list_name_neighbors(index, nodes)
    is_similar = np.abs(np.diff(colors, axis=0)).mean(1) <= MAX_FRAME_COLOR_DIFFERENCE
    first_labels, second_labels = labels[pairs.T]
    keep_mask = is_similar & (first_labels != second_labels)
    return deduplicate_pairs(pairs[keep_mask])


def find_sequence_pairs(index: ImageIndex, overlap_pairs: Ints) -> Ints:
    """Return the unconfirmed pairs that are probably consecutive video frames.

    Fast motion defeats the geometric test. So where many files overlap the next by name, which indicates a video,
    adjacent files of the same size need only look alike.
    """
    if len(overlap_pairs) == 0:
        return NO_PAIRS
    all_nodes, components = np.arange(len(index.keys)), label_components(len(index.keys), overlap_pairs)
    pairs, colors = _list_name_neighbors(index, all_nodes)
    is_linked = components[pairs[:, 0]] == components[pairs[:, 1]]
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(is_linked, _SEQUENCE_WINDOW // 2), _SEQUENCE_WINDOW)
    is_video = windows.mean(1) >= _MIN_LINKED_FRACTION
    sizes = index.read_field("size", all_nodes, 2)
    has_same_size = (sizes[pairs[:, 0]] == sizes[pairs[:, 1]]).all(1)
    has_similar_colors = np.abs(np.diff(colors, axis=0)).mean(1) <= _MAX_SEQUENCE_COLOR_DIFFERENCE
    gray = colors.reshape(len(colors), -1, 3).mean(2)
    gray -= gray.mean(1, keepdims=True)
    gray /= np.linalg.norm(gray, axis=1, keepdims=True) + 1e-6
    is_correlated = (gray[:-1] * gray[1:]).sum(1) >= _MIN_SEQUENCE_CORRELATION
    sequence_pairs: Ints = pairs[~is_linked & is_video & has_same_size & has_similar_colors & is_correlated]
    return sequence_pairs


def _confirm_pairs(index: ImageIndex, pairs: Ints) -> Ints:
    return pairs[index.verify_pairs(pairs, np.zeros(len(pairs), np.int64), index.read_pair_features, _confirm_task)]


def _confirm_task(features: tuple[Features, Features]) -> bool:
    return confirm_overlap(*features)
