"""Turns label sets into batches for the workers. An item is the labels of one image from one file."""

import json
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from yolodata.formats.annotation import Annotation
from yolodata.ingest.label_sets import LabelSet, serialize_annotation
from yolodata.ingest.options import ConvertOptions
from yolodata.ingest.survey import Survey
from yolodata.ingest.worker import SEPARATOR, Batch, Reader
from yolodata.io.paths import get_common_depth

BATCH_SIZE = 400


@dataclass
class Plan:
    """The items in manifest order."""

    batches: list[Batch] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    """For each batch, its items' ids joined by SEPARATOR."""
    splits: "array[int]" = field(default_factory=lambda: array("b"))
    """For each item, an index into SPLITS or -1."""
    source_ids: list[str] = field(default_factory=list)
    """Like `ids`: the source's image ids as JSON, each empty if there is none."""
    join_keys: dict[int, int] = field(default_factory=dict)
    """By item index. Items with the same key belong to one image."""
    classes: list[str] = field(default_factory=list)
    """In the order that the sources declare."""
    category_ids: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.splits)


@dataclass
class _Columns:
    """Consecutive items that one reader handles."""

    ids: list[str] = field(default_factory=list)
    label_paths: list[str] = field(default_factory=list)
    image_paths: list[str] = field(default_factory=list)
    source_ids: list[str] = field(default_factory=list)
    annotations: list[bytes] = field(default_factory=list)
    headers: list[bytes] = field(default_factory=list)


def build_plan(survey: Survey, root: Path, options: ConvertOptions) -> Plan:
    """Return the batches that read the sets of `survey`."""
    placeholders = dict.fromkeys(survey.background_sets, serialize_annotation(Annotation(), 0))
    placeholders |= dict.fromkeys(survey.unlabeled_sets, serialize_annotation(Annotation(label_source="unlabeled"), 0))
    label_sets = [label_set for label_set in (*survey.label_sets, *placeholders) if label_set.stems]
    plan = Plan()
    plan.classes, plan.category_ids = _collect_classes(label_sets)
    label_sets.sort(key=lambda label_set: (label_set.directory.source_index, label_set.parts, label_set.file))
    prefixes = _build_id_prefixes(label_sets)
    for reader, similar_sets in groupby(label_sets, key=_get_reader):
        columns = _Columns()
        for label_set in similar_sets:
            _add_items(plan, columns, label_set, prefixes[label_set], placeholders.get(label_set))
        for start in range(0, len(columns.ids), BATCH_SIZE):
            items = slice(start, start + BATCH_SIZE)
            paths = SEPARATOR.join(columns.label_paths[items]), SEPARATOR.join(columns.image_paths[items])
            contents = columns.annotations[items], columns.headers[items]
            plan.batches.append(Batch(str(root), *paths, options, reader, *contents))
            plan.ids.append(SEPARATOR.join(columns.ids[items]))
            plan.source_ids.append(SEPARATOR.join(columns.source_ids[items]))
    return plan


def _get_reader(label_set: LabelSet) -> Reader:
    label_format = label_set.label_format
    format_name = label_format.name if label_format and label_format.is_per_image else ""
    return Reader(format_name, label_set.context, label_set.packed_names)


def _collect_classes(label_sets: list[LabelSet]) -> tuple[list[str], dict[str, int]]:
    class_lists = {id(label_set.classes): label_set.classes for label_set in label_sets}.values()
    id_mappings = {id(label_set.category_ids): label_set.category_ids for label_set in label_sets}.values()
    classes = list(dict.fromkeys(name for class_list in class_lists for name in class_list if name))
    return classes, {name: value for mapping in reversed(id_mappings) for name, value in mapping.items()}


def _build_id_prefixes(label_sets: list[LabelSet]) -> dict[LabelSet, str]:
    """An id is the label's stem, after as much of its directory's path as distinguishes the directories."""
    common_depth = get_common_depth(*(label_set.parts for label_set in label_sets))
    sets_by_prefix: dict[str, list[LabelSet]] = defaultdict(list)
    for label_set in label_sets:
        sets_by_prefix["".join(f"{part}/" for part in label_set.parts[common_depth:])].append(label_set)
    prefixes = {}
    for prefix, same_prefix_sets in sets_by_prefix.items():
        used_stems: dict[str, int | None] = {}
        for index, label_set in enumerate(same_prefix_sets, 1):
            # Two files in one directory may give one stem to different images. No directory name is empty, so `2//`
            # is unused.
            stems = {stem: label_set.join_keys.get(stem) for stem in label_set.stems} if same_prefix_sets[1:] else {}
            has_collision = any(
                stem in used_stems and (key is None or used_stems[stem] != key) for stem, key in stems.items()
            )
            prefixes[label_set] = f"{prefix}{index}//" if has_collision else prefix
            if not has_collision:
                used_stems |= stems
    return prefixes


def _add_items(plan: Plan, columns: _Columns, label_set: LabelSet, id_prefix: str, placeholder: bytes | None) -> None:
    stems, images, splits = label_set.stems, label_set.images, label_set.splits
    if join_keys := label_set.join_keys:
        plan.join_keys |= {index: join_keys[stem] for index, stem in enumerate(stems, len(plan)) if stem in join_keys}
    plan.splits.extend([splits.get(stem, -1) for stem in stems] if splits else [-1] * len(stems))
    columns.ids += [id_prefix + stem for stem in stems] if id_prefix else stems
    columns.image_paths += [
        f"{image[0].path}{image[1]}{image[0].images[image[1]]}" if image else "" for image in map(images.get, stems)
    ]
    if label_set.entries:
        entries = [label_set.entries[stem] for stem in stems]
        columns.label_paths += [label_set.file] * len(stems)
        columns.annotations += [entry.serialized_annotation for entry in entries]
        columns.headers += [
            image[0].prefetched_headers.get(image[1], b"") if image else b"" for image in map(images.get, stems)
        ]
        columns.source_ids += [_format_source_id(entry.source_id) for entry in entries]
        return
    columns.source_ids += [""] * len(stems)
    if placeholder is None:
        columns.label_paths += [f"{label_set.directory.path}{stem}{suffix}" for stem, suffix in stems.items()]
    else:
        columns.label_paths += [""] * len(stems)
        columns.annotations += [placeholder] * len(stems)
        columns.headers += [b""] * len(stems)


def _format_source_id(source_id: int | str | None) -> str:
    if isinstance(source_id, str):
        return json.dumps(source_id)
    return "" if source_id is None else str(source_id)
