"""Confidence intervals for VOC12 AP50, by resampling groups of images."""

from collections.abc import Iterator
from itertools import batched

import numpy as np

from yolodata.core.arrays import Floats, Ints
from yolodata.evaluation.matching import DetectionMatcher
from yolodata.evaluation.pairs import get_counted_mask

NUM_RESAMPLES = 1000
_PERCENTILES = (2.5, 97.5)
_CHUNK_ELEMENTS = 4_000_000


def sample_group_weights(num_groups: int, num_resamples: int) -> Iterator[Ints]:
    """Yield how often each group (num_groups,) is drawn. The seed is fixed, so two models get paired resamples."""
    rng = np.random.default_rng(0)
    for _ in range(num_resamples):
        yield np.bincount(rng.integers(num_groups, size=num_groups), minlength=num_groups)


def resample_mean_ap(matcher: DetectionMatcher, groups: Ints, num_resamples: int = NUM_RESAMPLES) -> Floats:
    """Return mean VOC12 AP50 (num_resamples,) on datasets whose groups are drawn with replacement.

    `groups` (images,) has indices from 0 to G - 1. A resample with no counted box gives NaN.

    Matching is per image, so a resample only reweights the detections. AP depends on the precision at true positives
    alone, so the false positives between two of those are summed by one sparse product for many resamples at once.
    """
    from scipy.sparse import csr_array

    num_groups, boxes = int(groups.max()) + 1, matcher.ground_truth.where(get_counted_mask(matcher.ground_truth))
    is_true_positive, is_ignored = matcher.get_true_positives()
    detection_groups = groups[matcher.predictions.image]
    class_terms = []
    for label, (rows, _) in matcher.get_class_rows(~is_ignored).items():
        hits = rows[is_true_positive[rows]]
        # Each detection is counted in the segment that ends with the next true positive.
        segment = np.cumsum(is_true_positive[rows]) - is_true_positive[rows]
        is_used = segment < len(hits)
        entries = (np.ones(is_used.sum(), np.float32), (segment[is_used], detection_groups[rows[is_used]]))
        segment_counts = csr_array(entries, shape=(len(hits), num_groups))
        class_terms.append((segment_counts, detection_groups[hits], groups[boxes.image[boxes.label == label]]))

    chunk_size = max(1, _CHUNK_ELEMENTS // max(num_groups, *(len(terms[2]) for terms in class_terms), 1))
    chunks = []
    for weight_columns in batched(sample_group_weights(num_groups, num_resamples), chunk_size):
        weights = np.stack(weight_columns, axis=1, dtype=np.float32)
        ap_sum, class_count = np.zeros((2, weights.shape[1]))
        for segment_counts, hit_groups, box_groups in class_terms:
            hit_weights, num_gt = weights[hit_groups], weights[box_groups].sum(0)
            precision = np.cumsum(hit_weights, axis=0) / np.cumsum(segment_counts @ weights, axis=0).clip(1)
            envelope = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
            ap_sum += (hit_weights * envelope).sum(0) / num_gt.clip(1)
            class_count += num_gt > 0
        chunks.append(np.where(class_count > 0, ap_sum / class_count.clip(1), np.nan))
    return np.concatenate(chunks)


def compute_interval(
    estimate: float, resamples: Floats, num_groups: int, lowest: float = 0.0
) -> tuple[float, float] | None:
    """Return a 95% interval within [`lowest`, 1] that contains `estimate`, or None for a single group.

    It is for the mean AP over datasets of this size. Repeated images raise the precision envelope, so the central 95%
    of `resamples` (n,) is shifted back by their bias.
    """
    if num_groups < 2:
        return None
    bias = np.nanmean(resamples) - estimate
    lower, upper = (np.nanpercentile(resamples, _PERCENTILES) - bias).clip(lowest, 1).tolist()
    return min(lower, estimate), max(upper, estimate)
