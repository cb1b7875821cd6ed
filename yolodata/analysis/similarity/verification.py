"""Confirms that two images show the same scene.

Matched keypoints propose an affine transform, and the aligned thumbnails then have to agree over most of their common
area. Keypoints alone would also match a watermark, a border, or one object in front of different backgrounds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from yolodata.analysis.similarity.features import MIRROR_MASK, THUMBNAIL_SIDE, Features, Pixels, resize_pixels
from yolodata.core.arrays import Bools, Floats

# Distances are in thumbnail pixels.
_MAX_HAMMING_DISTANCE = 14
_MIN_INLIERS, _INLIER_DISTANCE, _MAX_TRANSFORMS = 6, 1.0, 3
_MIN_WHOLE_IMAGE_CORRELATION = 0.65
_MAX_SCALE, _MAX_ANISOTROPY = 5, 4
_MARGIN = 7
"""Ignored where the images nearly coincide, since borders, timestamps and logos are there."""
_MIN_COMMON_PIXELS, _MIN_COMMON_FRACTION = 150, 0.2
_MIN_CORRELATION, _MIN_AGREEMENT = 0.3, 0.12
_WINDOW, _MIN_WINDOW_CORRELATION, _EXACT_WINDOW_CORRELATION = (7, 7), 0.55, 0.88
_NOISE_VARIANCE, _TEXTURE_VARIANCE = 0.05, 0.5
"""Of the gradient within a window, in (gray levels per pixel)²."""
MAX_FRAME_COLOR_DIFFERENCE = 24
"""Mean absolute difference of `Features.colors` between neighboring video frames."""


class Alignment(NamedTuple):
    """How well two thumbnails agree under a transform. All values are fractions or correlations."""

    common_fraction: float
    """The common area, relative to the smaller of the two views."""
    agreement: float
    """The matching part of the common area that has texture in either image."""
    support: float
    """The matching, textured part of the whole common area."""
    exact_support: float
    """The same, for windows that match almost exactly, as those under a translucent watermark do not."""
    correlation: float
    """Of the gray levels in the common area."""
    residual_correlation: float
    """The same, outside the matching part."""
    spread: float
    """The extent of the matching part relative to that of the common area, along the axis where that is smallest."""


def confirm_overlap(first: Features, second: Features) -> bool:
    """Return whether the two images show the same scene."""
    color_difference = np.abs(first.colors.astype(np.int16) - second.colors).mean()
    may_be_frames = (first.size == second.size).all() and color_difference <= MAX_FRAME_COLOR_DIFFERENCE
    for transform, inliers in _propose_transforms(first, second):
        alignment = _measure_alignment(first.thumbnail, second.thumbnail, transform)
        if alignment is None:
            continue
        if _is_same_view(alignment, transform) or (may_be_frames and _is_nearby_frame(alignment, transform, inliers)):
            return True
        # A fit to a few keypoints in one region is imprecise elsewhere.
        if inliers.size:
            transform = _refine_transform(first, second, transform)
            alignment = _measure_alignment(first.thumbnail, second.thumbnail, transform)
            if alignment is not None and _is_same_view(alignment, transform):
                return True
    return False


def _is_same_view(alignment: Alignment, transform: Floats) -> bool:
    if alignment.spread >= 0.77:
        is_mostly_matching = alignment.agreement >= 0.7 and alignment.support >= 0.35
        if is_mostly_matching or alignment.exact_support >= 0.33:
            return True
    # One compact region matches. It could be one object in two poses on a plain background, so the transform has to be
    # one that editing produces: a crop, a shift, or a rotation about the center.
    center = np.full(2, (THUMBNAIL_SIDE - 1) / 2)
    is_centered = np.linalg.norm(transform @ (*center, 1) - center) < 1.5
    if alignment.common_fraction < 0.93 and not is_centered and _measure_rotation(transform) > 0.025:
        return False
    if alignment.support >= 0.35:
        return alignment.agreement >= 0.7 and alignment.correlation >= 0.6
    return alignment.support >= 0.05 and alignment.agreement >= 0.85 and alignment.correlation >= 0.95


def _is_nearby_frame(alignment: Alignment, transform: Floats, inliers: Floats) -> bool:
    """Parallax and moving objects leave only part of two video frames aligned, but the rest still looks alike."""
    if alignment.correlation < 0.8 or _measure_rotation(transform) > 0.15 or (np.diag(transform) < 0.5).any():
        return False
    motion = np.linalg.norm(inliers[0] - inliers[1], axis=1)
    if len(motion) < 8 or np.median(motion) < 0.3:  # A fixed camera or a watermark, so more has to match.
        return alignment.exact_support >= 0.36 and bool(np.allclose(transform, np.eye(2, 3), atol=0.7))
    is_similar = alignment.support >= 0.15 and alignment.residual_correlation >= 0.7
    return is_similar and bool(motion.max() < THUMBNAIL_SIDE / 3)


def _measure_rotation(transform: Floats) -> float:
    """Return the angle in radians between the transformed axes and the nearest image axes."""
    linear = np.abs(transform[:, :2])
    return float(np.arctan2(linear.min(0), linear.max(0)).mean())


def _propose_transforms(first: Features, second: Features) -> Iterator[tuple[Floats, Floats]]:
    """Yield affine transforms (2, 3) from `first` to `second`, each with its inliers (2, n, 2) in both images."""
    if (transform := _align_whole_images(first.thumbnail, second.thumbnail)) is not None:
        yield transform, np.empty((2, 0, 2), np.float32)
    if min(len(first.points), len(second.points)) < _MIN_INLIERS:
        return
    match_sets = [_match_keypoints(first, second, mask) for mask in (np.uint64(0), MIRROR_MASK)]
    # The first transform may be that of a watermark, so the search repeats without its inliers.
    for _ in range(_MAX_TRANSFORMS):
        match_sets = sorted((m for m in match_sets if m.shape[1] >= _MIN_INLIERS), key=lambda m: m.shape[1])
        if not match_sets:
            return
        matches = match_sets.pop()
        transform, inlier_flags = cv2.estimateAffine2D(
            matches[0], matches[1], method=cv2.USAC_PROSAC, ransacReprojThreshold=_INLIER_DISTANCE, maxIters=200
        )
        if transform is not None and np.count_nonzero(inlier_flags) >= _MIN_INLIERS:
            is_inlier = inlier_flags.ravel() > 0
            yield np.asarray(transform, np.float64), matches[:, is_inlier]
            match_sets.append(np.ascontiguousarray(matches[:, ~is_inlier]))


def _align_whole_images(first: Pixels, second: Pixels) -> Floats | None:
    """Return the quarter turn or mirroring that maps `first` onto `second`. It needs no keypoints."""
    source, target = (resize_pixels(thumbnail, 16, 16)[2:-2, 2:-2].astype(np.float32) for thumbnail in (first, second))
    source, target = source - source.mean(), target - target.mean()
    steps = [(step_x, step_y) for step_x in (1, -1) for step_y in (1, -1)]
    orientations = np.array([image[::y, ::x] for image in (source, source.T) for x, y in steps])
    products = orientations.reshape(len(orientations), -1) @ target.ravel()
    if products.max() <= _MIN_WHOLE_IMAGE_CORRELATION * np.linalg.norm(source) * np.linalg.norm(target):
        return None
    is_transposed, step_index = divmod(int(np.argmax(products)), len(steps))
    step = np.array(steps[step_index], np.float64)
    linear = np.diag(step)[:, ::-1] if is_transposed else np.diag(step)
    return np.column_stack([linear, (step < 0) * (THUMBNAIL_SIDE - 1)])


def _match_keypoints(first: Features, second: Features, mirror_mask: np.uint64) -> Floats:
    """Return the positions (2, n, 2) of one-to-one descriptor matches, closest first."""
    distances = np.bitwise_count(first.descriptors[:, None] ^ (second.descriptors ^ mirror_mask))
    nearest = distances.argmin(1)
    nearest_distances = distances[np.arange(len(nearest)), nearest]
    indices = np.argsort(nearest_distances, kind="stable")
    indices = indices[nearest_distances[indices] <= _MAX_HAMMING_DISTANCE]
    indices = indices[np.sort(np.unique(nearest[indices], return_index=True)[1])]
    first_points, second_points = first.points[indices], second.points[nearest[indices]]
    return np.stack([first_points, second_points], dtype=np.float32)


def _refine_transform(first: Features, second: Features, transform: Floats) -> Floats:
    """Fit `transform` again, to the weaker descriptor matches that lie near the positions it predicts."""
    source, target = first.points.astype(np.float32), second.points.astype(np.float32)
    mirror_mask = MIRROR_MASK if np.linalg.det(transform[:, :2]) < 0 else np.uint64(0)
    distances = np.bitwise_count(first.descriptors[:, None] ^ (second.descriptors ^ mirror_mask))
    source_indices, target_indices = np.divmod(np.flatnonzero(distances <= _MAX_HAMMING_DISTANCE + 4), len(target))
    source, target = np.column_stack([source, np.ones(len(source))])[source_indices], target[target_indices]
    for radius in (4, 3, 2, 1):
        is_near = np.linalg.norm(source @ transform.T - target, axis=1) < radius * _INLIER_DISTANCE
        if np.count_nonzero(is_near) >= _MIN_INLIERS:
            transform = np.linalg.lstsq(source[is_near], target[is_near])[0].T
    return np.ascontiguousarray(transform)


def _measure_alignment(first: Pixels, second: Pixels, transform: Floats) -> Alignment | None:
    """Compare the thumbnails at the coarser one's resolution. Return None if they clearly do not match."""
    largest, smallest = np.linalg.svd(transform[:, :2], compute_uv=False)
    if smallest < 1 / _MAX_SCALE or largest > min(_MAX_SCALE, _MAX_ANISOTROPY * smallest):
        return None
    scale = float(np.sqrt(largest * smallest))
    if scale > 1:
        first, second, scale = second, first, 1 / scale
        transform = np.asarray(cv2.invertAffineTransform(transform), np.float64)
    shape = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    footprint = cv2.warpAffine(np.ones(shape, np.uint8), transform, shape, flags=cv2.INTER_NEAREST)
    covered_fraction = np.count_nonzero(footprint) / footprint.size
    if covered_fraction > 0.8:
        footprint = np.pad(footprint[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], _MARGIN)
    is_common = cv2.erode(footprint, np.ones((3, 3), np.uint8)) > 0
    common_count, common_fraction = int(is_common.sum()), covered_fraction / scale**2
    if common_count < _MIN_COMMON_PIXELS or common_fraction < _MIN_COMMON_FRACTION:
        return None

    smoothed = cv2.GaussianBlur(first.astype(np.float32), (0, 0), 0.7 / scale)
    warped = np.asarray(cv2.warpAffine(smoothed, transform, shape, borderMode=cv2.BORDER_REPLICATE), np.float32)
    target = np.asarray(cv2.GaussianBlur(second.astype(np.float32), (0, 0), 0.7), np.float32)
    correlation = _correlate(warped[is_common], target[is_common])
    if correlation < _MIN_CORRELATION:
        return None
    window_correlations, is_textured = _compare_windows(warped, target, is_common)
    is_matching = is_textured & (window_correlations > _MIN_WINDOW_CORRELATION)
    if np.count_nonzero(is_matching) < _MIN_AGREEMENT * np.count_nonzero(is_textured):
        return None
    is_residual = is_common & ~is_matching
    return Alignment(
        common_fraction=common_fraction,
        agreement=int(is_matching.sum()) / max(int(is_textured.sum()), 1),
        support=int(is_matching.sum()) / common_count,
        exact_support=int(np.sum(is_matching & (window_correlations > _EXACT_WINDOW_CORRELATION))) / common_count,
        correlation=correlation,
        residual_correlation=_correlate(warped[is_residual], target[is_residual]),
        spread=_measure_spread(is_matching, is_common),
    )


def _compare_windows(first: Floats, second: Floats, is_common: Bools) -> tuple[Floats, Bools]:
    """Return the correlation around each pixel, and a mask of the common pixels with texture in either image.

    The x and y gradients must both correlate, so a straight edge such as a border or the horizon is no match.
    """
    correlations, is_textured = np.ones_like(first), np.zeros_like(is_common)
    for dx, dy in ((1, 0), (0, 1)):
        a, b = (cv2.Sobel(image, cv2.CV_32F, dx, dy, scale=1 / 8) * is_common for image in (first, second))
        mean_a, mean_b, mean_aa, mean_bb, mean_ab = (cv2.blur(term, _WINDOW) for term in (a, b, a * a, b * b, a * b))
        variance_a, variance_b = np.abs(mean_aa - mean_a * mean_a), np.abs(mean_bb - mean_b * mean_b)
        deviations = np.sqrt((variance_a + _NOISE_VARIANCE) * (variance_b + _NOISE_VARIANCE))
        correlations = np.minimum(correlations, (mean_ab - mean_a * mean_b) / deviations)
        is_textured |= np.maximum(variance_a, variance_b) > _TEXTURE_VARIANCE
    return correlations, is_textured & is_common


def _measure_spread(is_matching: Bools, is_common: Bools) -> float:
    covariances = []
    for mask in (is_common, is_matching):
        moments = cv2.moments(mask.view(np.uint8))
        covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
        covariances.append(covariance / max(moments["m00"], 1) + np.eye(2))
    return float(np.sqrt(np.linalg.eigvals(np.linalg.solve(*covariances)).real.min()))


def _correlate(first: Floats, second: Floats) -> float:
    if len(first) == 0:
        return 1.0
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))
