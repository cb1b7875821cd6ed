"""Resolves what only the whole dataset determines: the spelling and order of its classes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.errors import YoloError
from yolodata.core.problems import Problem
from yolodata.formats.annotation import clean_name
from yolodata.ingest.options import ConvertOptions
from yolodata.structures.boxes import ANY_CLASS
from yolodata.structures.manifest import Manifest

_EXCLUDED = -2


def resolve_classes(manifest: Manifest, declared_classes: Sequence[str], options: ConvertOptions) -> Manifest:
    """Merge spellings, order the classes, and drop the boxes that are then excluded or repeated."""
    boxes, names = manifest.boxes, manifest.classes
    requested_classes = list(dict.fromkeys(filter(None, map(clean_name, options.classes or ()))))
    box_counts = np.bincount(boxes.label - ANY_CLASS, minlength=len(names) + 1)[1:].tolist()
    counts = {name: count for name, count in zip(names, box_counts, strict=True) if count}
    spellings = _choose_spellings(counts, requested_classes or declared_classes, options.keep_case)
    used_classes = set(spellings.values())
    if requested_classes and counts and used_classes.isdisjoint(requested_classes):
        raise YoloError(f"No box has a class named in `classes`. The labels have: {', '.join(sorted(counts)[:30])}.")
    classes = requested_classes or [*declared_classes, *sorted(used_classes.difference(declared_classes))]

    # The last element of each lookup table is for ANY_CLASS.
    class_indices = {name: index for index, name in enumerate(classes)}
    new_labels = [*(class_indices.get(spellings.get(name, name), _EXCLUDED) for name in names), ANY_CLASS]
    relabeled = replace(boxes, label=np.array(new_labels, np.int32)[boxes.label])
    is_excluded = relabeled.label == _EXCLUDED
    is_repeated = relabeled.find_duplicate_boxes() & ~is_excluded
    is_respelled = np.array([*(spellings.get(name, name) != name for name in names), False])[boxes.label] & ~is_excluded
    problems = [
        *_report_boxes(manifest, is_respelled, spellings, "class-merged", "'{name}' is taken as '{spelling}'"),
        *_report_boxes(manifest, is_excluded, spellings, "class-excluded", "{count} of class '{name}'"),
        *_report_boxes(manifest, is_repeated, spellings, "repeated-box", "{count} of class '{name}' repeated exactly"),
    ]
    unused_classes = [name for name in requested_classes if name not in used_classes]
    problems += [Problem("--classes", "class-unused", f"no box is '{name}'") for name in unused_classes]
    kept_boxes = relabeled.where(~(is_excluded | is_repeated))
    return replace(manifest, boxes=kept_boxes, classes=tuple(classes), problems=(*manifest.problems, *problems))


def _choose_spellings(counts: dict[str, int], preferred_names: Sequence[str], keep_case: bool) -> dict[str, str]:
    """Map each name to the spelling that represents it: a preferred one, or else the most frequent."""
    keys = {name: name if keep_case or len(name) <= 2 else name.casefold() for name in (*preferred_names, *counts)}
    names_by_key: dict[str, list[str]] = defaultdict(list)
    for name, key in keys.items():
        names_by_key[key].append(name)
    preferred = set(preferred_names)

    def rank_spelling(name: str) -> tuple[bool, int, str]:
        return name in preferred, counts.get(name, 0), name

    return {name: name if name in preferred else max(names_by_key[keys[name]], key=rank_spelling) for name in counts}


def _report_boxes(
    manifest: Manifest, mask: Bools, spellings: Mapping[str, str], code: str, template: str
) -> list[Problem]:
    """Return one problem per image and class for the boxes in `mask` (boxes,)."""
    if not mask.any():
        return []
    names = (*manifest.classes, "ignore region")
    labels = manifest.boxes.label[mask] % len(names)
    keys, counts = np.unique(manifest.boxes.image[mask] * np.int64(len(names)) + labels, return_counts=True)
    label_paths, image_paths = manifest.images["label_path"].to_pylist(), manifest.paths
    label_path_counts = Counter(label_paths)
    problems = []
    for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
        row, label = divmod(key, len(names))
        # A file of many images does not identify the row, so its problems name the image.
        file = (label_path_counts[label_paths[row]] > 1 and image_paths[row]) or label_paths[row]
        message = template.format(count=count, name=names[label], spelling=spellings.get(names[label]))
        problems.append(Problem(file, code, message, 0 if code == "class-merged" else count))
    return problems
