"""Fits anchors to a manifest, and measures how well they cover its boxes."""

from dataclasses import dataclass

import numpy as np

from yolodata.analysis.kmeans import cluster_sizes
from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.core.errors import UsageError, YoloError
from yolodata.geometry.anchors import DEFAULT_INPUT_SIZE, MAX_ANCHORS, Anchors
from yolodata.geometry.box_ops import size_iou
from yolodata.geometry.letterbox import check_input_size
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest

TINY_SIDE = 8
"""A box is tiny if a side is shorter than this in input pixels: one cell of the finest grid."""
_MIN_ANCHOR_SIDE = 0.5
_CHUNK_BOXES = 16384


def _mask_split_boxes(manifest: Manifest, split: str) -> Bools:
    mask: Bools = manifest.in_split(split)[manifest.boxes.image] & ~manifest.boxes.crowd
    return mask


def get_split_box_sizes(manifest: Manifest, input_size: int, split: str) -> Floats:
    """Return the widths and heights (n, 2) of the boxes of `split` in input pixels, without crowd boxes."""
    sizes = manifest.get_input_box_sizes(check_input_size(input_size))[_mask_split_boxes(manifest, split)]
    if len(sizes) == 0:
        has_objects = not manifest.boxes.crowd.all()
        hint = "Set `split` to all, or run `yolodata split --replace`." if has_objects else "Label some objects."
        raise YoloError(f"There are no boxes in split '{split}' to fit anchors to. {hint}")
    return sizes


def fit_anchors(
    manifest: ManifestLike, k: int = 9, input_size: int = DEFAULT_INPUT_SIZE, split: str = "train", seed: int = 0
) -> Anchors:
    """Fit anchors that maximize the mean best IoU. Store them with `Manifest.with_anchors`.

    Args:
        manifest: A manifest, or its path.
        k: The number of anchors, from 1 to 96. Three heads need a multiple of 3.
        input_size: The longer side of the letterboxed images, in pixels. The anchors are in these pixels.
        split: The boxes to fit to: `train`, `val`, `test` or `all`.
        seed: Seeds the initializations.
    """
    return fit_anchors_to_sizes(get_split_box_sizes(as_manifest(manifest), input_size, split), k, input_size, seed)


def fit_anchors_to_sizes(sizes: Floats, k: int, input_size: int, seed: int = 0) -> Anchors:
    """Fit `k` anchors to `sizes` (n, 2). With fewer distinct sizes than `k`, filler anchors cover other sizes."""
    if not 1 <= k <= MAX_ANCHORS:
        raise UsageError(f"`k` must be from 1 to {MAX_ANCHORS}; got {k}.")
    anchor_sizes = cluster_sizes(np.maximum(sizes, _MIN_ANCHOR_SIDE), k, seed)
    sides = np.geomspace(input_size / 40, input_size * 0.8, 12, dtype=np.float32)
    filler_anchors = np.stack(np.meshgrid(sides, sides), axis=-1).reshape(-1, 2)
    squareness = filler_anchors.min(1) / filler_anchors.max(1)
    while len(anchor_sizes) < k:
        distance = 1 - size_iou(anchor_sizes, filler_anchors).max(0)
        anchor_sizes = np.vstack([anchor_sizes, filler_anchors[(distance * squareness**0.25).argmax()]])
    return Anchors.from_sizes(anchor_sizes, input_size, fitted=True)


@dataclass(frozen=True)
class AnchorMetrics:
    """How well a set of anchors covers a set of boxes."""

    iou: Floats
    """(boxes,) each box's IoU with its best anchor."""
    boxes_per_anchor: Ints

    @property
    def mean_iou(self) -> float:
        return float(self.iou.mean(dtype=np.float64))

    @property
    def recall_at_iou50(self) -> float:
        return float((self.iou > 0.5).mean())


def compute_anchor_metrics(anchors: Anchors, sizes: Floats) -> AnchorMetrics:
    """Match box `sizes` (n, 2), in input pixels, to their best anchors."""
    best_iou, counts = np.empty(len(sizes), np.float32), np.zeros(len(anchors), np.int64)
    for start in range(0, len(sizes), _CHUNK_BOXES):
        chunk = slice(start, start + _CHUNK_BOXES)
        iou = size_iou(anchors.array, sizes[chunk])
        best_iou[chunk] = iou.max(0)
        counts += np.bincount((iou == best_iou[chunk]).argmax(0), minlength=len(anchors))
    return AnchorMetrics(best_iou, counts)


@dataclass(frozen=True)
class AnchorEvaluation:
    fitted: AnchorMetrics
    default: AnchorMetrics
    held_out: tuple[AnchorMetrics, AnchorMetrics] | None
    """The given and the default anchors on the boxes of the other splits."""
    worst_classes: list[tuple[str, float, int]]
    """Class name, mean IoU and box count, lowest IoU first."""


def judge_anchors(manifest: ManifestLike, anchors: Anchors, split: str = "train") -> AnchorEvaluation:
    """Compare `anchors` with YOLOv3's defaults, on the boxes of `split` and on the remaining boxes."""
    manifest = as_manifest(manifest)
    sizes, split_mask = manifest.get_input_box_sizes(anchors.input_size), _mask_split_boxes(manifest, split)

    def compare(box_sizes: Floats) -> tuple[AnchorMetrics, AnchorMetrics]:
        default_anchors = Anchors.default(anchors.input_size)
        return compute_anchor_metrics(anchors, box_sizes), compute_anchor_metrics(default_anchors, box_sizes)

    fitted, default = compare(sizes[split_mask])
    held_out_sizes = sizes[~split_mask & ~manifest.boxes.crowd]
    labels = manifest.boxes.label[split_mask]
    counts, iou_sums = np.bincount(labels), np.bincount(labels, fitted.iou)
    classes = [
        (manifest.classes[label], float(iou_sums[label] / counts[label]), int(counts[label]))
        for label in np.flatnonzero(counts)
    ]
    worst_classes = sorted(classes, key=lambda row: row[1])[:3]
    return AnchorEvaluation(fitted, default, compare(held_out_sizes) if len(held_out_sizes) else None, worst_classes)


def sweep_k(sizes: Floats, input_size: int, seed: int = 0) -> list[dict[str, float]]:
    """Return the mean IoU on `sizes` (n, 2) for several values of k, beside that of Euclidean k-means."""
    from sklearn.cluster import KMeans

    distinct, counts = np.unique(sizes.round(1).clip(_MIN_ANCHOR_SIDE).view(np.complex64), return_counts=True)
    points = np.stack([distinct.real, distinct.imag], axis=1)
    rows = []
    for k in (1, 2, 3, 6, 9, 12, 15):
        kmeans = KMeans(min(k, len(points)), n_init=3, random_state=seed).fit(points, sample_weight=counts)
        euclidean = compute_anchor_metrics(Anchors.from_sizes(kmeans.cluster_centers_, input_size), sizes)
        fitted = compute_anchor_metrics(fit_anchors_to_sizes(sizes, k, input_size, seed), sizes)
        rows.append({"k": k, "mean_iou": fitted.mean_iou, "euclidean_mean_iou": euclidean.mean_iou})
    return rows


def sweep_input_size(manifest: Manifest, split: str = "train") -> list[dict[str, float]]:
    """Return, for common input sizes, the 5th percentile of the shorter box side and the fraction of tiny boxes."""
    rows = []
    for input_size in (320, 416, 608):
        shorter_sides = get_split_box_sizes(manifest, input_size, split).min(1)
        percentile, tiny_fraction = float(np.quantile(shorter_sides, 0.05)), float((shorter_sides < TINY_SIDE).mean())
        rows.append({"input_size": input_size, "shortest_5_percent": percentile, "tiny_share": tiny_fraction})
    return rows
