"""Lists the files under the sources, by directory and suffix."""

import os
import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from yolodata.core.errors import YoloError
from yolodata.core.problems import Problem
from yolodata.core.progress import Progress, ignore_progress
from yolodata.core.splits import get_split_of_path, parse_split_name
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.output_marker import is_output_directory
from yolodata.io.paths import get_relative_path

LABEL_DIRECTORY = re.compile(r"annot|label|xml|^anns?$", re.IGNORECASE)
IMAGE_DIRECTORY = re.compile(r"image(?!sets)|img|jpe?g|png|photo|picture|pics|frames", re.IGNORECASE)
_SKIPPED_DIRECTORY = re.compile(r"\.|__MACOSX$|__pycache__$|node_modules$|site-packages$|@eaDir$|\$RECYCLE")
_MASK_DIRECTORY = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|panoptic|stuff|pixelmaps)(?![a-z])", re.IGNORECASE)
_TEXT_SUFFIXES = frozenset({".xml", ".txt", ".json", ".csv", ".yaml", ".yml", ".names"})
"""Besides images, the files whose broken links and invalid names are reported."""
OUTSIDE_SOURCES = -1
"""The source index of a directory that was scanned only because it is beside a source."""

Stems = dict[str, str]
"""File stem to suffix. A second file with the same stem is under its whole name, with an empty suffix."""


@dataclass(eq=False)
class DirectoryListing:
    path: str
    """Relative to the manifest's directory, and ending in a slash unless empty."""
    parts: tuple[str, ...]
    """The components of the absolute path."""
    split_search_depth: int
    """The index of the first of `parts` that may name a split."""
    source_index: int
    split: int
    """The index into SPLITS that the path names, or -1."""
    images: Stems = field(default_factory=dict)
    other_files: dict[str, Stems] = field(default_factory=dict)
    """By suffix in lower case."""
    prefetched_headers: dict[str, bytes] = field(default_factory=dict)
    """By key of `images`."""

    def get_filenames(self, *suffixes: str) -> list[str]:
        """Return the names of the files, other than images, that have one of `suffixes`."""
        return [stem + ending for suffix in suffixes for stem, ending in self.other_files.get(suffix, {}).items()]

    def get_image_filename(self, key: str) -> str:
        """Return the name of the image that has `key` in `images`."""
        return key + self.images[key]

    @cached_property
    def may_contain_masks(self) -> bool:
        """Whether the path suggests that the images are segmentation masks, which are never JPEG."""
        below_source = self.parts[self.split_search_depth + 1 :]
        is_below_labels = any(part.lower() == "annotations" for part in below_source)
        has_mask_name = is_below_labels or any(map(_MASK_DIRECTORY.search, below_source[-2:]))
        return has_mask_name and not any(suffix.lower().startswith(".jp") for suffix in set(self.images.values()))


def make_absolute(source: Path) -> Path:
    """Resolve all but the last component, so that a link to the data stays a link in the manifest's paths."""
    return source.resolve() if source.name in ("", "..") else source.parent.resolve() / source.name


def find_images(directory: Path) -> list[str]:
    """Return the images under `directory`, relative to it, followed by the image names that cannot be opened."""
    scanner = DirectoryScanner(top := directory.resolve())
    scanner.scan(top, 0)
    images = [listing.path + stem + suffix for listing in scanner.listings for stem, suffix in listing.images.items()]
    unreadable_files = [problem.file for problem in scanner.problems]
    return images + [file for file in unreadable_files if os.path.splitext(file)[1].lower() in IMAGE_SUFFIXES]


class DirectoryScanner:
    """Follows symbolic links, and enters no directory twice."""

    def __init__(self, root: Path, progress: Progress = ignore_progress) -> None:
        self.root, self.progress = root, progress
        self.listings: list[DirectoryListing] = []
        self.problems: list[Problem] = []
        self.skipped_outputs: list[str] = []
        """The toolkit's own output directories that were not entered."""
        self._visited: set[tuple[int, int]] = set()
        self._num_files = 0

    def scan(self, top: Path, source_index: int, *, recursive: bool = True) -> None:
        """List the absolute path `top` and, if `recursive`, the directories below it."""
        is_role_name = LABEL_DIRECTORY.search(top.name) or IMAGE_DIRECTORY.search(top.name)
        split_search_depth = max(len(top.parts) - (2 if is_role_name else 1), 0)
        # Links are queued last, so that a directory with two names is known by its real one.
        queue = deque([top])
        while queue:
            path = queue.popleft()
            listing = self._create_listing(path, split_search_depth, source_index)
            try:
                status = path.stat()
                if (status.st_dev, status.st_ino) in self._visited:
                    continue
                filenames, subdirectories = self._list_entries(path, listing)
            except OSError as error:
                self.problems.append(Problem(listing.path, "unreadable-file", f"it cannot be listed: {error.strerror}"))
                continue
            is_requested = path == top and (source_index != OUTSIDE_SOURCES or not recursive)
            if not is_requested and is_output_directory(filenames):
                self.skipped_outputs.append(listing.path)
                continue
            self._visited.add((status.st_dev, status.st_ino))
            self._add_files(listing, filenames)
            if path != top and path.name.lower().startswith("segmentation") and ".xml" not in listing.other_files:
                listing.images.clear()
            if listing.images or listing.other_files:
                self.listings.append(listing)
            if recursive:
                queue.extendleft(child for child in reversed(subdirectories) if not child.is_symlink())
                queue.extend(child for child in subdirectories if child.is_symlink())

    def add_file(self, path: Path, source_index: int) -> None:
        """List the one file at the absolute `path`."""
        listing = self._create_listing(path.parent, max(len(path.parts) - 2, 0), source_index)
        self._add_files(listing, [path.name])
        if listing.images:
            raise YoloError(f"{path} is an image. Pass the directory that contains the images and labels.")
        self.listings.append(listing)

    def scan_siblings(self, top: Path) -> None:
        """List the images and split lists that belong to `Annotations`, `Annotations/train` or one label file."""
        parents = [top.parent, *([top.parent.parent] if LABEL_DIRECTORY.search(top.parent.name) else [])]
        for parent in parents:
            self.scan(parent, OUTSIDE_SOURCES, recursive=False)
            try:
                siblings = sorted(path for path in parent.iterdir() if path.is_dir())
            except OSError:
                continue
            for sibling in siblings:
                if _may_contain_images_of(top, sibling.name.lower()):
                    self.scan(sibling, OUTSIDE_SOURCES)

    def _create_listing(self, path: Path, split_search_depth: int, source_index: int) -> DirectoryListing:
        relative_path = get_relative_path(path, self.root)
        prefix = "" if relative_path == "." else relative_path.rstrip("/") + "/"
        split = get_split_of_path(list(path.parts[split_search_depth:]))
        return DirectoryListing(prefix, path.parts, split_search_depth, source_index, split)

    def _list_entries(self, path: Path, listing: DirectoryListing) -> tuple[list[str], list[Path]]:
        filenames, subdirectories = [], []
        with os.scandir(path) as entries:
            for entry in entries:
                try:
                    if entry.is_file():
                        filenames.append(entry.name)
                        if not len(filenames) % 20_000:
                            self.progress("Finding files", self._num_files + len(filenames), 0)
                        continue
                    if entry.is_dir():
                        if not _SKIPPED_DIRECTORY.match(entry.name):
                            subdirectories.append(path / entry.name)
                        continue
                except OSError:  # A link that points to itself.
                    pass
                self._report_unusable(listing.path + entry.name, "it is a broken link or a special file")
        self._num_files += len(filenames)
        self.progress("Finding files", self._num_files, 0)
        return sorted(filenames), sorted(subdirectories)

    def _add_files(self, listing: DirectoryListing, filenames: list[str]) -> None:
        if not (listing.path + "".join(filenames)).isascii():
            filenames = [name for name in filenames if self._check_utf8(listing.path + name)]
        groups: dict[str, tuple[Stems, str]] = {}
        for filename in filenames:
            stem, _, extension = filename.rpartition(".")
            if not stem or (stem[0] == "." and stem.startswith("._")):
                continue
            if extension not in groups:
                suffix = f".{extension.lower()}"
                stems = listing.images if suffix in IMAGE_SUFFIXES else listing.other_files.setdefault(suffix, {})
                groups[extension] = stems, f".{extension}"
            stems, suffix = groups[extension]
            if stem in stems:
                stems[filename] = ""
            else:
                stems[stem] = suffix

    def _check_utf8(self, path: str) -> bool:
        printable_path = path.encode(errors="replace").decode()
        if printable_path != path:
            self._report_unusable(printable_path, "its name is not UTF-8; rename it")
        return printable_path == path

    def _report_unusable(self, path: str, cause: str) -> None:
        suffix = os.path.splitext(path)[1].lower()
        if suffix in IMAGE_SUFFIXES or suffix in _TEXT_SUFFIXES:
            self.problems.append(Problem(path.encode(errors="replace").decode(), "unreadable-file", cause))


def assign_sibling_splits(listings: list[DirectoryListing]) -> None:
    """Give splits to the listings below siblings such as `pets_train` and `pets_val`.

    One such name alone, like `toy_train`, need not mean a split.
    """
    members: dict[tuple[tuple[str, ...], str], list[tuple[DirectoryListing, int]]] = defaultdict(list)
    for listing in listings:
        for depth in range(listing.split_search_depth, len(listing.parts)) if listing.split < 0 else ():
            words = re.split(r"[-_. ]", listing.parts[depth].lower())
            for index, word in enumerate(words):
                if (split := parse_split_name(word)) >= 0:
                    other_words = words[:index] or words[1:]
                    members[listing.parts[:depth], " ".join(other_words)].append((listing, split))
    for siblings in members.values():
        if len({split for _, split in siblings}) > 1:
            for listing, split in siblings:
                listing.split = split


def _may_contain_images_of(source: Path, directory_name: str) -> bool:
    if IMAGE_DIRECTORY.search(directory_name) or directory_name == "imagesets":
        return True
    if source.is_file():
        is_other_split = 0 <= get_split_of_path(re.split(r"[-_. ]", source.stem)) != parse_split_name(directory_name)
        is_split_directory = parse_split_name(directory_name) >= 0 and not is_other_split
        return directory_name in source.stem.lower() or directory_name == "data" or is_split_directory
    return LABEL_DIRECTORY.search(source.name) is not None and parse_split_name(directory_name) >= 0
