"""Checks of the labels that need no image."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from yolodata.core.problems import Problem
from yolodata.geometry.box_ops import box_iou
from yolodata.structures.manifest import Manifest

_SAME_BOX_IOU = 0.9


def find_similar_classes(manifest: Manifest) -> list[Problem]:
    """Report each class name that is probably a typo of a more frequent one."""
    box_counts = np.bincount(manifest.boxes.label[~manifest.boxes.crowd], minlength=len(manifest.classes))
    counts = dict(zip(manifest.classes, box_counts.tolist(), strict=True))
    # Names at edit distance 1 are equal once a letter is removed from one or both, so no pairs need comparing.
    names_by_deletion: dict[str, set[str]] = defaultdict(set)
    for name in manifest.classes:
        if 3 <= len(normalized := _normalize_name(name)) <= 100:
            for index in range(len(normalized) + 1):
                if not normalized[index : index + 1].isdigit():
                    names_by_deletion[normalized[:index] + normalized[index + 1 :]].add(name)
    pairs: set[tuple[str, str]] = set()
    for names in names_by_deletion.values():
        pairs.update(combinations(sorted(names, key=lambda name: (counts[name], name)), 2))
    return [
        Problem(rare, "similar-classes", f"({counts[rare]:,} boxes) looks like '{common}' ({counts[common]:,} boxes)")
        for rare, common in sorted(pairs)
        if _is_probable_typo(rare, common, is_imbalanced=counts[rare] * 10 <= counts[common])
    ]


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _is_probable_typo(rare: str, common: str, *, is_imbalanced: bool) -> bool:
    """Many short words differ by one letter (cat, car; horse, house), so those count only if `is_imbalanced`."""
    shorter, longer = sorted((_normalize_name(rare), _normalize_name(common)), key=len)
    if sorted(shorter) == sorted(longer) or longer == shorter + "s":
        return True
    if not shorter.isascii() and not is_imbalanced:  # One Chinese character is a whole word.
        return False
    if len(shorter) < len(longer):
        return len(shorter) >= 5 or is_imbalanced or set(shorter) == set(longer)
    difference_count = sum(first != second for first, second in zip(shorter, longer, strict=True))
    differs_in_suffix = not rare[-2].isalnum() and rare[:-1] == common[:-1]  # grade_a, grade_b
    return difference_count == 1 and not differs_in_suffix and len(shorter) >= (4 if is_imbalanced else 6)


def find_conflicting_labels(manifest: Manifest) -> list[Problem]:
    """Report each pair of boxes with different classes and an IoU of at least 0.9."""
    boxes = manifest.boxes.where(~manifest.boxes.crowd)
    order = np.lexsort((boxes.xyxy[:, 0], boxes.image))
    image, xyxy, label = boxes.image[order], boxes.xyxy[order], boxes.label[order]
    max_x1 = xyxy[:, 0] + (xyxy[:, 2] - xyxy[:, 0]) * (1 - _SAME_BOX_IOU)
    problems = []
    # Sweep from the left: only a box whose x1 is at most max_x1 can reach the IoU.
    first = np.arange(len(order))
    for offset in range(1, len(order)):
        first = first[first + offset < len(order)]
        first = first[(image[first] == image[first + offset]) & (xyxy[first + offset, 0] <= max_x1[first])]
        if len(first) == 0:
            break
        second = first + offset
        is_conflict = (label[first] != label[second]) & (box_iou(xyxy[first], xyxy[second]) >= _SAME_BOX_IOU)
        for index in first[is_conflict]:
            names = " and ".join(f"'{manifest.classes[label[box]]}'" for box in (index, index + offset))
            corners = ", ".join(f"{value:.0f}" for value in xyxy[index])
            message = f"the box at {corners} is both {names}"
            problems.append(Problem(manifest.get_name(image[index]), "conflicting-labels", message))
    return sorted(problems)
