"""Matches one list of class names to another."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from yolodata.core.arrays import Ints
from yolodata.io.paths import casefold_name

DARKNET_TO_COCO_NAMES = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}
"""The COCO classes that Darknet and Pascal VOC spell differently."""


def match_class_names(names: Sequence[str], classes: Sequence[str]) -> Ints:
    """Return the index into `classes` of each of `names`, or -1.

    An exact match wins. Otherwise letter case, separators and DARKNET_TO_COCO_NAMES are disregarded, unless that is
    ambiguous or another name matches the class exactly.
    """
    exact_indices = {name: index for index, name in enumerate(classes)}
    exact_names, key_counts = set(names), Counter(map(_normalize_name, classes))
    normalized_indices = {
        key: index
        for index, name in enumerate(classes)
        if name not in exact_names and key_counts[key := _normalize_name(name)] == 1
    }
    indices = [exact_indices.get(name, normalized_indices.get(_normalize_name(name), -1)) for name in names]
    return np.array(indices, np.int32)


def _normalize_name(name: str) -> str:
    key = re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", casefold_name(name.strip()))
    return DARKNET_TO_COCO_NAMES.get(key, key).replace(" ", "")
