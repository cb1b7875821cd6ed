"""Dataset statistics, and findings derived from them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from yolodata.analysis.anchor_fitting import TINY_SIDE
from yolodata.analysis.input_size import recommend_input_size
from yolodata.core.arrays import Bools, Floats, Ints
from yolodata.core.splits import SPLITS
from yolodata.geometry.anchors import DEFAULT_INPUT_SIZE
from yolodata.geometry.box_ops import get_box_sizes
from yolodata.geometry.letterbox import check_input_size
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest

if TYPE_CHECKING:
    import pandas as pd


Rows = list[dict[str, Any]]

SPLIT_COLUMNS = ("none", *SPLITS)
HISTOGRAMS = {
    "boxes_per_image": "Boxes per image",
    "image_sizes": "Image sizes",
    "box_sizes": "Box size (root of area, px)",
    "box_aspects": "Box aspect (width:height)",
    "coco_sizes": "Small, medium and large",
}
_CENTER_GRID_SIZE = 12
_MIN_BOXES_PER_CLASS = 20


@dataclass(frozen=True)
class Statistics:
    """`statistics["classes"]` is a pandas table; so are `"splits"` and each name in HISTOGRAMS."""

    totals: dict[str, int]
    tables: dict[str, Rows]
    centres: list[list[int]]
    """Box centers counted on a grid over the image, top row first."""
    findings: list[str]

    def __getitem__(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(self.tables[name])
        return frame.set_index(frame.columns[0]) if len(frame.columns) else frame


def compute_statistics(manifest: ManifestLike, input_size: int | None = None) -> Statistics:
    """Compute the statistics of `manifest`. Crowd boxes are counted in `totals["crowd"]` only.

    Args:
        manifest: A manifest, or its path.
        input_size: The input size at which boxes are tested for being tiny. By default the anchors' size, or 416.
    """
    manifest = as_manifest(manifest)
    background_count, crowd_count = int(_mask_background(manifest).sum()), int(manifest.boxes.crowd.sum())
    split_rows, advice = build_split_table(manifest), recommend_input_size(manifest)
    manifest = replace(manifest, boxes=manifest.boxes.where(~manifest.boxes.crowd))
    input_size = check_input_size(
        input_size or (manifest.anchors.input_size if manifest.anchors else DEFAULT_INPUT_SIZE)
    )
    boxes, per_image = manifest.boxes, np.diff(manifest.box_offsets)
    width, height = get_box_sizes(boxes.xyxy).T
    side = np.sqrt(width * height)
    tiny = np.minimum(*manifest.get_input_box_sizes(input_size).T) < TINY_SIDE
    totals = {
        "images": len(manifest),
        "boxes": len(boxes),
        "classes": len(manifest.classes),
        "background": background_count,
        "unlabeled": int((~manifest.is_labeled).sum()),
        "predicted": int(manifest.has_label_source("predicted").sum()),
        "crowd": crowd_count,
        "difficult": int(boxes.difficult.sum()),
        "truncated": int(boxes.truncated.sum()),
        "without_image": int((~manifest.has_image).sum()),
        "tiny": int(tiny.sum()),
        "input_size": input_size,
        "recommended_input_size": advice.size,
    }
    tables = {
        "splits": split_rows,
        "classes": build_class_table(manifest),
        "boxes_per_image": _build_histogram(per_image, {1: "0", 2: "1", 3: "2", 6: "3-5", 11: "6-10", 21: "11-20",
                                                  51: "21-50", np.inf: "51+"}),
        "image_sizes": _count_image_sizes(manifest.sizes),
        "box_sizes": _build_histogram(side, {8: "< 8", 16: "8-16", 32: "16-32", 64: "32-64", 128: "64-128",
                                       256: "128-256", 512: "256-512", np.inf: "512+"}),
        "box_aspects": _build_histogram(width / height, {1 / 4: "< 1:4", 1 / 2: "1:4-1:2", 4 / 5: "1:2-4:5",
                                                   5 / 4: "square", 2: "5:4-2:1", 4: "2:1-4:1", np.inf: "4:1+"}),
        "coco_sizes": _build_histogram(side, {32: "< 32 px", 96: "32-96 px", np.inf: "96+ px"}),
    }  # fmt: skip
    center = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2 / manifest.sizes.take(boxes.image, 0)
    column, row = (center * _CENTER_GRID_SIZE).astype(int).clip(0, _CENTER_GRID_SIZE - 1).T
    centres = np.bincount(row * _CENTER_GRID_SIZE + column, minlength=_CENTER_GRID_SIZE**2).reshape(
        _CENTER_GRID_SIZE, -1
    )
    return Statistics(totals, tables, centres.tolist(), [*_list_findings(totals, tables), advice.describe()])


def _mask_background(manifest: Manifest) -> Bools:
    mask: Bools = (np.diff(manifest.box_offsets) == 0) & manifest.is_labeled
    return mask


def build_split_table(manifest: Manifest) -> Rows:
    """Return the numbers of images, boxes and background images in each split that has images."""
    box_counts = np.bincount(manifest.boxes.image[~manifest.boxes.crowd], minlength=len(manifest))
    background_mask = _mask_background(manifest)
    return [
        {
            "split": SPLIT_COLUMNS[split_index + 1],
            "images": int(mask.sum()),
            "boxes": int(box_counts[mask].sum()),
            "background": int(background_mask[mask].sum()),
        }
        for split_index in (0, 1, 2, -1)
        if (mask := manifest.splits == split_index).any()
    ]


def build_class_table(manifest: Manifest) -> Rows:
    """Images, boxes, difficult boxes, and boxes in each split."""
    boxes, classes = manifest.boxes.where(~manifest.boxes.crowd), len(manifest.classes)
    cells = boxes.label * np.int64(4) + (manifest.splits[boxes.image] + 1)
    by_split = np.bincount(cells, minlength=4 * classes).reshape(classes, 4).tolist()
    pairs = np.sort(boxes.image * np.int64(classes) + boxes.label)
    images = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % max(classes, 1), minlength=classes).tolist()
    difficult = np.bincount(boxes.label[boxes.difficult], minlength=classes).tolist()
    return [
        {"class": name, "images": images[label], "boxes": sum(by_split[label]), "difficult": difficult[label]}
        | dict(zip(SPLIT_COLUMNS, by_split[label], strict=True))
        for label, name in enumerate(manifest.classes)
    ]


def _build_histogram(values: Floats | Ints, names_by_limit: dict[float, str]) -> Rows:
    cumulative_counts = [0, *(int(np.count_nonzero(values < limit)) for limit in names_by_limit)]
    return _build_histogram_rows(dict(zip(names_by_limit.values(), np.diff(cumulative_counts).tolist(), strict=True)))


def _build_histogram_rows(counts: dict[str, int]) -> Rows:
    total = max(sum(counts.values()), 1)
    return [{"bin": name, "count": count, "share": count / total} for name, count in counts.items()]


def _count_image_sizes(sizes: Ints) -> Rows:
    keys, counts = np.unique(sizes[:, 0].astype(np.int64) << 32 | sizes[:, 1], return_counts=True)
    most_common = np.argsort(-counts, kind="stable")[:6]
    size_counts = {f"{keys[index] >> 32}x{keys[index] & 0xFFFFFFFF}": int(counts[index]) for index in most_common}
    others = (
        {f"{len(keys) - len(size_counts):,} more": len(sizes) - sum(size_counts.values())}
        if len(keys) > len(size_counts)
        else {}
    )
    return _build_histogram_rows(size_counts | others)


def _format_class_names(rows: Rows) -> str:
    names = ", ".join(row["class"] for row in rows[:4])
    return f"{names} and {len(rows) - 4} more" if len(rows) > 4 else names


def _list_findings(totals: dict[str, int], tables: dict[str, Rows]) -> list[str]:
    splits = {row["split"]: row for row in tables["splits"]}
    used_classes = sorted((row for row in tables["classes"] if row["boxes"]), key=lambda row: row["boxes"])
    findings = []
    if not used_classes:
        return ["There are no boxes, so there is nothing to train on."]
    if splits.keys() == {"none"}:
        findings.append("No image has a split. Run `yolodata split`, or `train` holds out a val set by itself.")
    elif "none" in splits and "train" in splits:
        findings.append(
            f"{splits['none']['images']:,} images have no split and are not used. `yolodata split` assigns them."
        )
    elif "val" not in splits:
        findings.append("There is no val split, so `train` holds one out of the training images.")
    for split, effect in (("train", "cannot be learned"), ("val", "cannot be validated"), ("test", "get no score")):
        if split in splits and (absent := [row for row in used_classes if not row[split]]):
            findings.append(f"Classes missing from {split}, which {effect}: {_format_class_names(absent)}.")
    if empty := [row for row in tables["classes"] if not row["boxes"]]:
        findings.append(
            f"Classes with no boxes at all: {_format_class_names(empty)}. `yolodata edit --drop` removes them."
        )
    if rare := [row for row in used_classes if row["boxes"] < _MIN_BOXES_PER_CLASS]:
        findings.append(
            f"Classes with under {_MIN_BOXES_PER_CLASS} boxes, too few to train or evaluate reliably: "
            f"{_format_class_names(rare)}."
        )
    if (ratio := used_classes[-1]["boxes"] // used_classes[0]["boxes"]) >= 10:
        findings.append(
            f"Classes are imbalanced: {used_classes[-1]['class']} has {ratio:,} times "
            f"the boxes of {used_classes[0]['class']}."
        )
    if (fraction := totals["tiny"] / totals["boxes"]) >= 0.05:
        findings.append(
            f"{fraction:.0%} of boxes have a side under {TINY_SIDE} px at input size {totals['input_size']}."
        )
    if (fraction := totals["background"] / totals["images"]) > 0.3:
        findings.append(f"{fraction:.0%} of images have no boxes. Make sure that they are empty, not unlabeled.")
    if totals["without_image"]:
        findings.append(f"{totals['without_image']:,} label files have no image, and cannot be trained on.")
    if totals["unlabeled"]:
        findings.append(f"{totals['unlabeled']:,} images are unlabeled, and are neither trained on nor scored.")
    if totals["predicted"]:
        findings.append(f"{totals['predicted']:,} images have predicted labels. Review them with `yolodata view`.")
    if totals["crowd"]:
        findings.append(f"{totals['crowd']:,} crowd or ignore regions count neither as objects nor as background.")
    return findings
