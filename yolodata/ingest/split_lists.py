"""Finds and parses the text files that list the images of a split."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from yolodata.core.errors import FileError
from yolodata.core.problems import Problem
from yolodata.core.splits import parse_split_name
from yolodata.formats.annotation import decode_text
from yolodata.formats.protocol import DETECTION_BYTES
from yolodata.ingest.detection import is_image_list
from yolodata.ingest.discovery import DirectoryListing
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.label_files import MAX_COCO_BYTES, read_head, read_label_bytes
from yolodata.io.paths import casefold_name, get_relative_path

UNION_BIT = 8
"""Follows one bit per split: the image is in `trainval`, which means train only if no other list has it."""
_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")
_SPLIT_WORD = re.compile("train|val|test", re.IGNORECASE)

type Parts = tuple[str, ...]


@dataclass(eq=False)
class SplitLists:
    """The entries of one dataset's lists, with names in casefolded form."""

    file: str
    """The file or directory that problems name."""
    entries: dict[tuple[Parts, Parts], dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """By the list's directory and the entry's directories: the stem, and a bit for each split that lists it."""
    names_image_files: bool = False
    """Whether the entries have image suffixes, as Darknet's do. VOC lists contain ids."""

    def read_file(self, path: Path, bit: int, root: Path, problems: list[Problem], has_flags: bool = False) -> None:
        """Add the lines of the list at `path` with `bit`. `has_flags` means that each ends in 1, 0 or -1."""
        lines = read_list_lines(path, root, problems)
        self.add_lines([_CLASS_FLAG.sub("", line) for line in lines] if has_flags else lines, path.parent, bit)

    def add_lines(self, lines: list[str], directory: Path, bit: int) -> None:
        """Add paths or ids that are relative to `directory`, or come from another machine."""
        groups: dict[str, dict[str, int]] = {}
        directory_parts = tuple(map(casefold_name, directory.parts))
        for line in lines:
            parent, _, name = casefold_name(line).rpartition("/")
            stem, suffix = os.path.splitext(name)
            if suffix in IMAGE_SUFFIXES:
                self.names_image_files = True
            elif suffix not in (".xml", ".txt"):
                stem = name
            if parent not in groups:
                parents = tuple(part for part in parent.split("/") if part not in ("", "."))
                groups[parent] = self.entries[directory_parts, parents]
            groups[parent][stem] = groups[parent].get(stem, 0) | bit


def read_list_lines(path: Path, root: Path, problems: list[Problem]) -> list[str]:
    """Return the non-empty lines of a list, with forward slashes. An unreadable list is reported, and has none."""
    try:
        text = decode_text(read_label_bytes(str(path), MAX_COCO_BYTES), str(path), None)
    except FileError:
        problems.append(Problem(get_relative_path(path, root), "stale-list", "it cannot be read as UTF-8 text"))
        return []
    return [entry for line in text.replace("\\", "/").splitlines() if (entry := line.strip().strip('"'))]


def find_split_lists(
    text_files: dict[DirectoryListing, list[str]],
    excluded_paths: set[Path],
    root: Path,
    problems: list[Problem],
) -> dict[Parts, SplitLists]:
    """Read the `text_files` that are named like lists, except `excluded_paths`. The keys are dataset directories."""
    best_listings: dict[Parts, tuple[DirectoryListing, list[str]]] = {}
    for listing in sorted(text_files, key=lambda listing: len(listing.parts)):  # ImageSets/Main takes precedence.
        if filenames := _select_list_files(listing, text_files[listing], excluded_paths):
            best_listings[_get_dataset_directory(listing)] = listing, filenames
    lists_by_directory = {}
    for dataset_directory, (listing, filenames) in best_listings.items():
        lists_by_directory[dataset_directory] = lists = SplitLists(listing.path.rstrip("/") or ".")
        for filename in filenames:
            stem = filename[:-4]
            has_flags = _is_image_sets_directory(listing) and parse_split_name(stem) < 0
            lists.read_file(Path(*listing.parts, filename), _get_split_bit(stem), root, problems, has_flags)
    return lists_by_directory


def _get_split_bit(stem: str) -> int:
    """Return the bit of the last word in `stem` that names a split, or 0."""
    for word in reversed(re.split(r"[-_. ]", re.sub("train[-_]val", "trainval", stem.lower()))):
        if (split := parse_split_name(word)) >= 0:
            return UNION_BIT if word.startswith("trainval") else 1 << split
    return 0


def _is_image_sets_directory(listing: DirectoryListing) -> bool:
    return any(part.lower() == "imagesets" for part in listing.parts[-2:])


def _get_dataset_directory(listing: DirectoryListing) -> Parts:
    names = [part.lower() for part in listing.parts[-2:]]
    if names == ["imagesets", "main"]:
        return listing.parts[:-2]
    return listing.parts[:-1] if "imagesets" in names else listing.parts


def _select_list_files(listing: DirectoryListing, text_files: list[str], excluded_paths: set[Path]) -> list[str]:
    """Return `train.txt` and the like or, in ImageSets without those, per-class lists such as `cat_train.txt`."""
    if len(listing.parts) > 1 and listing.parts[-2].lower() == "imagesets" and listing.parts[-1].lower() != "main":
        return []  # Segmentation, Layout and Action list other tasks.
    filenames = [name for name in text_files if _SPLIT_WORD.search(name) and _get_split_bit(name[:-4])]
    filenames = [name for name in filenames if Path(*listing.parts, name) not in excluded_paths]
    if _is_image_sets_directory(listing):
        return [name for name in filenames if parse_split_name(name[:-4]) >= 0] or filenames
    return [
        name
        for name in filenames
        if name[:-4].isalpha() or is_image_list(read_head(Path(*listing.parts, name), DETECTION_BYTES))
    ]
