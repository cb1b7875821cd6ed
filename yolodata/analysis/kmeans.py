"""Anchor sizes that maximize mean best IoU.

K-means with 1 - IoU as the distance gives good initial anchors, but its mean update does not maximize IoU. Each start
then runs gradient ascent on mean IoU, and the best are restarted with one anchor replaced. All starts run as one
array, on weighted bins of the sizes. No step uses threads, so a seed gives the same anchors on any core count.
"""

import numpy as np

from yolodata.core.arrays import Floats, Ints
from yolodata.geometry.box_ops import size_iou

_NUM_STARTS = 24
_RESTART_ROUNDS = 7
_SEARCH_BINS, _REFINEMENT_BINS = 600, 6000
_TOP_K = 4


def cluster_sizes(sizes: Floats, k: int, seed: int = 0) -> Floats:
    """Return up to `k` anchors for positive `sizes` (n, 2): fewer only where there are fewer distinct sizes."""
    fine_sizes, fine_weights = _bin_sizes(sizes, np.ones(len(sizes)), _REFINEMENT_BINS)
    if len(fine_sizes) <= k:
        return fine_sizes
    coarse_sizes, weights = _bin_sizes(fine_sizes, fine_weights, _SEARCH_BINS)
    if len(coarse_sizes) <= k:
        coarse_sizes, weights = fine_sizes, fine_weights
    rng = np.random.default_rng(seed)

    starts = coarse_sizes[rng.choice(len(coarse_sizes), (_NUM_STARTS, 1), p=weights / weights.sum())]
    while starts.shape[1] < k:
        starts = _add_anchor(starts, coarse_sizes, weights, rng)
    candidates, scores = _maximize_iou_rprop(
        _run_kmeans(starts, coarse_sizes, weights), coarse_sizes, weights, 30, 0.05
    )

    for _ in range(_RESTART_ROUNDS if k > 1 else 0):
        parents = np.repeat(candidates[_select_top_k(scores, _TOP_K)], _NUM_STARTS // _TOP_K, axis=0)
        kept_indices = rng.permuted(np.tile(np.arange(k), (len(parents), 1)), axis=1)[:, 1:, None]
        starts = _add_anchor(np.take_along_axis(parents, kept_indices, 1), coarse_sizes, weights, rng)
        children, child_scores = _maximize_iou_rprop(starts, coarse_sizes, weights, 30, 0.05)
        candidates, scores = np.concatenate([candidates, children]), np.concatenate([scores, child_scores])

    refined, scores = _maximize_iou_rprop(candidates[_select_top_k(scores, _TOP_K)], fine_sizes, fine_weights, 50, 0.01)
    best: Floats = refined[scores.argmax()]
    return best


def _select_top_k(scores: Floats, count: int) -> Ints:
    """Return the indices of the `count` best distinct scores. Equal scores indicate the same local maximum."""
    _, distinct = np.unique(-scores.round(4), return_index=True)
    return distinct[:count]


def _bin_sizes(sizes: Floats, weights: Floats, max_bins: int) -> tuple[Floats, Floats]:
    """Merge sizes on the finest logarithmic grid that leaves at most `max_bins` of them."""
    logs = np.log(sizes, dtype=np.float64)
    origin = logs.min()
    step = 0.001
    while True:
        cells = ((logs - origin) / step).astype(np.int64)
        _, assignments = np.unique(cells[:, 0] << 32 | cells[:, 1], return_inverse=True)
        totals = np.bincount(assignments, weights).astype(np.float64)
        means = np.stack([np.bincount(assignments, weights * side) for side in logs.T], 1) / totals[:, None]
        if len(totals) <= max_bins:
            return np.exp(means).astype(np.float32), totals
        if step == 0.001:  # Coarser grids can start from this one, however many boxes there are.
            logs, weights = means, totals
        step *= max(1.2, (len(totals) / max_bins) ** 0.5)


def _add_anchor(anchors: Floats, sizes: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    """Add one anchor to each start, sampled in proportion to the squared IoU distance, as in k-means++."""
    cumulative_weights = np.cumsum(weights * (1 - size_iou(anchors, sizes).max(1)) ** 2, axis=1)
    sampled_indices = (cumulative_weights < rng.random((len(anchors), 1)) * cumulative_weights[:, -1:]).sum(1)
    return np.concatenate([anchors, sizes[sampled_indices, None]], axis=1)


def _assign_anchors(anchors: Floats, sizes: Floats) -> tuple[Ints, Floats]:
    """Each size's best anchor in each start, as an index into the flattened anchors, and its IoU: (starts, n)."""
    num_starts, k, _ = anchors.shape
    # Positive floats order like their bits, so one max finds the IoU and, in its last bits, the anchor.
    bits = size_iou(anchors, sizes).view(np.int32)
    bits &= ~127
    bits |= np.arange(k, dtype=np.int32)[:, None]
    best = bits.max(1)
    return (best & 127) + k * np.arange(num_starts)[:, None], best.view(np.float32)


def _sum_by_anchor(assignments: Ints, values: Floats, anchors: Floats) -> Floats:
    sums = np.bincount(assignments.ravel(), np.broadcast_to(values, assignments.shape).ravel(), anchors.size // 2)
    return sums.reshape(anchors.shape[:2]).astype(np.float64)


def _run_kmeans(anchors: Floats, sizes: Floats, weights: Floats) -> Floats:
    for _ in range(10):
        assignments, _ = _assign_anchors(anchors, sizes)
        counts = _sum_by_anchor(assignments, weights, anchors)[..., None]
        sums = np.stack([_sum_by_anchor(assignments, weights * side, anchors) for side in np.log(sizes.T)], -1)
        anchors = np.where(counts > 0, np.exp(sums / counts.clip(1e-9)), anchors).astype(np.float32)
    return anchors


def _maximize_iou_rprop(
    anchors: Floats, sizes: Floats, weights: Floats, num_steps: int, initial_step_size: float
) -> tuple[Floats, Floats]:
    """Ascend mean IoU in log size; return each start's best anchors and score.

    IoU is not differentiable at any box size, so only the gradient's sign is used, with a step that adapts (Rprop).
    """
    step, last_sign = np.full(anchors.shape, initial_step_size), np.zeros(anchors.shape)
    best, best_scores = anchors.copy(), np.zeros(len(anchors))
    normalized_weights = (weights / weights.sum()).astype(np.float32)
    width, height = np.ascontiguousarray(sizes.T)
    for _ in range(num_steps):
        assignments, iou = _assign_anchors(anchors, sizes)
        weighted_iou = iou * normalized_weights
        scores = weighted_iou.sum(1, dtype=np.float64)
        improved = scores > best_scores
        best[improved], best_scores[improved] = anchors[improved], scores[improved]

        anchor_width, anchor_height = anchors[..., 0].take(assignments), anchors[..., 1].take(assignments)
        anchor_area = anchor_width * anchor_height
        # d IoU / d log side = IoU (1 + IoU) ([side < the box's side] - anchor area / both areas)
        weighted_iou *= 1 + iou
        area_fraction = anchor_area / (anchor_area + width * height)
        gradients = [
            weighted_iou * ((anchor_width < width) - area_fraction),
            weighted_iou * ((anchor_height < height) - area_fraction),
        ]
        sign = np.sign(np.stack([_sum_by_anchor(assignments, gradient, anchors) for gradient in gradients], -1))
        step = (step * np.where(sign * last_sign < 0, 0.5, 1.2)).clip(1e-4, 0.2)
        anchors, last_sign = (anchors * np.exp(sign * step)).astype(np.float32), sign
    return best, best_scores
