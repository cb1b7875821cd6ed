"""Resolves images that several label files describe: one format per image, and one row per image."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import count, islice
from math import isnan

from yolodata.core.problems import Problem
from yolodata.formats.protocol import LabelFormat
from yolodata.ingest.label_sets import ImageRef, LabelSet, read_annotation

_MAX_SAMPLES = 20


def select_formats(sets_by_format: dict[LabelFormat, list[LabelSet]]) -> list[Problem]:
    """Remove from each set the labels that a format of higher precedence supersedes, and report them.

    The order of `sets_by_format` breaks ties. Labels with no image are kept only if they rank first in their source.
    """
    all_sets = [label_set for label_sets in sets_by_format.values() for label_set in label_sets]
    if len(sets_by_format) < 2 and all(len(label_set.images) == len(label_set.stems) for label_set in all_sets):
        return []
    problems = []
    owners: dict[ImageRef, tuple[LabelSet, str]] = {}
    first_ranks: dict[int, tuple[bool, LabelFormat]] = {}
    for is_machine_made, label_format, label_set in _rank_label_sets(sets_by_format):
        first_rank = first_ranks.setdefault(label_set.directory.source_index, (is_machine_made, label_format))
        superseded: dict[str, LabelFormat | None] = {}
        for stem in label_set.stems:
            if stem not in label_set.images:
                if first_rank != (is_machine_made, label_format):
                    superseded[stem] = first_rank[1]
                continue
            owner, owner_stem = owners.setdefault(label_set.images[stem], (label_set, stem))
            if owner.label_format is not label_format:
                superseded[stem] = owner.label_format
                declared_split = label_set.entries[stem].split if label_set.entries else -1
                split = declared_split if declared_split >= 0 else label_set.split
                if split > owner.splits.get(owner_stem, -1):  # Applies if nothing else gives the image a split.
                    owner.splits[owner_stem] = split
        if superseded:
            titles = " and ".join(sorted({entry.title for entry in set(superseded.values()) if entry}))
            subject = "predicted labels" if is_machine_made else label_format.title
            message = f"{titles} takes precedence over {subject} for {len(superseded):,} images"
            problems.append(Problem(label_set.get_file(next(iter(superseded))), "superseded-labels", message))
            label_set.remove_stems(set(superseded))
    return problems


def _rank_label_sets(sets_by_format: dict[LabelFormat, list[LabelSet]]) -> list[tuple[bool, LabelFormat, LabelSet]]:
    """Order the sets: a person's labels before predictions, then by the format's priority and coverage."""
    ranks = {}
    for label_format, label_sets in sets_by_format.items():
        num_images = len({image for label_set in label_sets for image in label_set.images.values()})
        num_labels = sum(len(label_set.stems) for label_set in label_sets)
        ranks[label_format] = not label_format.has_priority, -num_images, 0 if num_images else -num_labels
    entries = [
        (_is_machine_made(label_set), label_format, label_set)
        for label_format, label_sets in sets_by_format.items()
        for label_set in label_sets
    ]
    return sorted(entries, key=lambda entry: (entry[0], ranks[entry[1]]))


def _is_machine_made(label_set: LabelSet) -> bool:
    """Return whether the first labels of the set are all predictions, or only list unlabeled images."""
    annotations = (read_annotation(label_set, stem) for stem in islice(label_set.stems, _MAX_SAMPLES))
    is_machine_made = False
    for annotation in filter(None, annotations):
        if annotation.label_source != "file" or any(not isnan(box[6]) for box in annotation.objects):
            is_machine_made = True
        elif annotation.objects:
            return False
    return is_machine_made


def assign_join_keys(label_sets: list[LabelSet]) -> None:
    """Fill the `join_keys` of the labels that share their image with other labels."""
    images = [image for label_set in label_sets for image in label_set.images.values()]
    has_shared_images = len(set(images)) < len(images)
    shared_images = [image for image, uses in Counter(images).items() if uses > 1] if has_shared_images else []
    new_keys = count()
    keys = dict(zip(shared_images, new_keys, strict=False))
    # Entries with no image are one image if files in one directory give them the same id and name.
    imageless_entries: dict[Hashable, list[tuple[LabelSet, str]]] = defaultdict(list)
    for label_set in label_sets:
        if keys:
            label_set.join_keys = {stem: keys[image] for stem, image in label_set.images.items() if image in keys}
        if label_set.entries and len(label_set.images) < len(label_set.stems):
            for stem in label_set.stems.keys() - label_set.images.keys():
                entry = label_set.entries[stem]
                if entry.source_id is not None:
                    imageless_entries[label_set.parts, entry.filename, entry.source_id].append((label_set, stem))
    for key, members in zip(new_keys, imageless_entries.values(), strict=False):
        for label_set, stem in members if len(members) > 1 else ():
            label_set.join_keys[stem] = key
