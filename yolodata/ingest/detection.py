"""Decides which files are label files, and of which format."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from yolodata.formats.protocol import DETECTION_BYTES, LabelFormat
from yolodata.ingest.discovery import LABEL_DIRECTORY, OUTSIDE_SOURCES, DirectoryListing, Stems
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.label_files import read_head

_AGREEING_SAMPLES = 3
"""After this many files of one per-image format, the rest of the directory is assumed to have it."""
_MAX_UNDETECTED_SAMPLES = 50
_MAX_UNPAIRED_SAMPLES = 256
_SPECIAL_STEM = re.compile("readme|licen|class|name|label|annot|train|val|test|note|list|instances", re.IGNORECASE)
_LIST_STEMS = ("train", "val", "valid", "trainval", "test")
_FREE_TEXT_SUFFIX = ".txt"
"""Unlike XML or JSON, a text file that no format detects is usually not a damaged label file."""
_TABLE_SUFFIX = ".csv"
"""Beside detected labels, a table that no format detects is usually metadata."""


class DetectedFiles(NamedTuple):
    label_format: LabelFormat
    directory: DirectoryListing
    stems: Stems


@dataclass
class _FileGroup:
    """The files of one directory that have one suffix."""

    directory: DirectoryListing
    suffix: str
    formats: list[LabelFormat]
    """The formats that use `suffix`."""
    detected: dict[str, LabelFormat | None] = field(default_factory=dict)
    """The files that were examined, by stem."""
    empty_stems: set[str] = field(default_factory=set)
    skipped_stems: set[str] = field(default_factory=set)
    per_image_format: LabelFormat | None = None

    @property
    def stems(self) -> Stems:
        return self.directory.other_files[self.suffix]


def detect_label_files(
    listings: list[DirectoryListing], root: Path, formats: Sequence[LabelFormat]
) -> list[DetectedFiles]:
    """Return the label files in the sources, by directory and format.

    A file that no format detects goes to a format that its source uses, whose reader then reports what is wrong.
    """
    image_stems: set[str] = set().union(*(listing.images for listing in listings))
    groups_by_source: dict[int, list[_FileGroup]] = defaultdict(list)
    for listing in listings:
        for suffix in listing.other_files if listing.source_index != OUTSIDE_SOURCES else ():
            if candidates := [label_format for label_format in formats if suffix in label_format.suffixes]:
                group = _FileGroup(listing, suffix, candidates)
                _sample_files(group, root, image_stems)
                groups_by_source[listing.source_index].append(group)

    detected_files = []
    for groups in groups_by_source.values():
        usage = Counter(label_format for group in groups for label_format in group.detected.values() if label_format)
        for group in groups:
            used_formats = sorted(filter(usage.__contains__, group.formats), key=usage.__getitem__, reverse=True)
            if group.suffix == _TABLE_SUFFIX:
                used_formats = []
            is_default_allowed = len(formats) == 1 or (not usage and group.suffix != _FREE_TEXT_SUFFIX)
            fallbacks = used_formats or (group.formats if is_default_allowed else [])
            detected_files += _assign_formats(group, group.per_image_format or next(iter(fallbacks), None), image_stems)
    return detected_files


def get_other_text_files(
    listings: list[DirectoryListing], label_files: list[DetectedFiles]
) -> dict[DirectoryListing, list[str]]:
    """Return the names of each directory's `.txt` files that are not among `label_files`."""
    remaining = {listing: listing.other_files.get(_FREE_TEXT_SUFFIX, {}) for listing in listings}
    for files in label_files:
        stems = remaining[files.directory]
        remaining[files.directory] = {stem: end for stem, end in stems.items() if files.stems.get(stem) != end}
    return {listing: [stem + suffix for stem, suffix in stems.items()] for listing, stems in remaining.items()}


def _sample_files(group: _FileGroup, root: Path, image_stems: set[str]) -> None:
    """Examine files until the directory's format is clear, then the files that are not named after an image."""
    filenames = group.directory.get_filenames(group.suffix)
    directory_path = os.path.join(root, group.directory.path)

    def examine_file(stem: str) -> LabelFormat | None:
        filename = stem + group.stems[stem]
        head = read_head(directory_path + filename, DETECTION_BYTES)
        label_format = next((entry for entry in group.formats if entry.detect(head, filename)), None)
        is_auxiliary = stem not in image_stems and any(
            entry.is_auxiliary(filename, filenames) for entry in group.formats
        )
        if is_auxiliary or (label_format is None and is_image_list(head)):
            group.skipped_stems.add(stem)
            label_format = None
        elif not head.strip():
            group.empty_stems.add(stem)
        group.detected[stem] = label_format
        return label_format

    votes: Counter[LabelFormat] = Counter()
    for stem in group.stems:
        if label_format := examine_file(stem):
            votes[label_format] += 1
            if label_format.is_per_image and votes[label_format] == _AGREEING_SAMPLES:
                break
        elif not votes and len(group.detected) - len(group.empty_stems) >= _MAX_UNDETECTED_SAMPLES:
            break
    group.per_image_format = next((entry for entry, _ in votes.most_common() if entry.is_per_image), None)

    unpaired_stems = list(group.stems.keys() - image_stems)
    if len(unpaired_stems) > _MAX_UNPAIRED_SAMPLES:
        unpaired_stems = sorted(filter(_SPECIAL_STEM.search, unpaired_stems), key=lambda stem: (len(stem), stem))
    for stem in (*unpaired_stems[:_MAX_UNPAIRED_SAMPLES], *_LIST_STEMS):
        if stem in group.stems and stem not in group.detected:
            examine_file(stem)


def is_image_list(head: bytes) -> bool:
    """Return whether the first line of a text file is the path of an image."""
    first_line = next(iter(head[:4096].strip().splitlines()), b"").decode(errors="replace").strip().strip('"')
    return os.path.splitext(first_line)[1].lower() in IMAGE_SUFFIXES


def _assign_formats(group: _FileGroup, fallback: LabelFormat | None, image_stems: set[str]) -> list[DetectedFiles]:
    stems_by_format: dict[LabelFormat, Stems] = defaultdict(dict)
    directory_names = group.directory.parts[-2 if group.directory.split >= 0 else -1 :]  # labels, or labels/train
    is_label_directory = group.per_image_format or any(map(LABEL_DIRECTORY.search, directory_names))
    if fallback and fallback.is_per_image and (is_label_directory or group.suffix != _FREE_TEXT_SUFFIX):
        stems_by_format[fallback] = dict(group.stems)  # Includes the files that were not examined.
    for stem in sorted(group.detected):
        label_format = group.detected[stem]
        if label_format is None and stem not in group.skipped_stems:
            is_image_label = stem in image_stems and (is_label_directory or stem in group.empty_stems)
            if group.suffix != _FREE_TEXT_SUFFIX or (is_image_label and fallback and fallback.is_per_image):
                label_format = fallback
        if fallback and label_format is not fallback:
            stems_by_format[fallback].pop(stem, None)
        if label_format:
            stems_by_format[label_format][stem] = group.stems[stem]
    return [DetectedFiles(entry, group.directory, stems) for entry, stems in stems_by_format.items() if stems]
