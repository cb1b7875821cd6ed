"""Pairs per-image label files with images: by stem first, by declared file name second, and always the nearest."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from urllib.parse import unquote

from yolodata.core.progress import Progress
from yolodata.ingest.discovery import IMAGE_DIRECTORY, LABEL_DIRECTORY, DirectoryListing, Stems
from yolodata.ingest.label_sets import ImageRef, LabelSet, read_annotation
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.paths import casefold_name

type _Parts = tuple[str, ...]
type _Group = tuple[list[LabelSet], list[DirectoryListing]]

_GROUPING_KEYS: tuple[Callable[[_Parts, int], Hashable], ...] = (
    lambda subpath, split: (subpath, split),
    lambda subpath, split: (subpath[1:], split),  # Annotations/video7 and JPEGImages/video7
    lambda subpath, split: (subpath[-1:], split),
    lambda subpath, split: subpath[-1:],
    lambda subpath, split: split,
    lambda subpath, split: None,
)
"""From the strictest to the loosest: what two directories below a common ancestor must share to be tried together."""


def pair_by_stem(label_sets: list[LabelSet], directories: list[DirectoryListing], progress: Progress) -> None:
    """Fill the `images` of `label_sets`, which have one per-image format, from the images in `directories`."""
    matcher = _StemMatcher(label_sets, directories, progress)
    matcher.match_exact_stems()
    if any(matcher.available.values()):
        matcher.resolve_stem_collisions()
        matcher.match_normalized_names(lambda _, stem: stem)
        matcher.match_normalized_names(matcher.get_declared_filename)
    _share_paired_images(label_sets, directories)


def normalize_stem(name: str) -> str:
    """Return a key that ignores letter case, Unicode form, percent escapes and an image suffix."""
    stem, suffix = os.path.splitext(name)
    return casefold_name(unquote(stem if suffix.lower() in IMAGE_SUFFIXES else name))


def rank_directory(directory: DirectoryListing, usual_name: re.Pattern[str]) -> tuple[int, bool, int]:
    """Lower is better: of equally near directories, `JPEGImages` precedes `JPEGImages_old`, which precedes `raw`."""
    return len(directory.parts), not usual_name.search(directory.parts[-1]), len(directory.parts[-1])


def _has_unpaired_labels(label_set: LabelSet) -> bool:
    return len(label_set.images) < len(label_set.stems)


class _StemMatcher:
    """Gives each image to at most one label file."""

    def __init__(self, label_sets: list[LabelSet], directories: list[DirectoryListing], progress: Progress) -> None:
        self._label_sets = sorted(label_sets, key=lambda entry: rank_directory(entry.directory, LABEL_DIRECTORY))
        self._directories = sorted(directories, key=lambda directory: rank_directory(directory, IMAGE_DIRECTORY))
        self.available: dict[DirectoryListing, Stems] = {entry: dict(entry.images) for entry in self._directories}
        """The images that no label file has taken."""
        self._declared_filenames: dict[tuple[LabelSet, str], str] = {}
        self._progress = progress

    def match_exact_stems(self) -> None:
        for label_sets, directories in self._iterate_nearest_groups():
            first_directory, first_images = directories[0], self.available[directories[0]]
            other_directories: dict[str, DirectoryListing] = {}
            for directory in reversed(directories[1:]):
                other_directories |= dict.fromkeys(self.available[directory], directory)
            for label_set in label_sets:
                images = label_set.images
                for stem in [stem for stem in label_set.stems if stem not in images] if images else label_set.stems:
                    if first_images.pop(stem, None) is not None:
                        images[stem] = first_directory, stem
                    elif stem in other_directories:
                        self._take_image(label_set, stem, (other_directories[stem], stem))

    def resolve_stem_collisions(self) -> None:
        """Where `a.jpg` is beside `a.png`, use the image that the label file declares."""
        alternatives: dict[ImageRef, list[str]] = defaultdict(list)
        for directory, images in self.available.items():
            for filename in [key for key, suffix in images.items() if not suffix]:
                alternatives[directory, os.path.splitext(filename)[0]].append(filename)
        for label_set in self._label_sets if alternatives else ():
            for stem, (directory, key) in list(label_set.images.items()):
                if filenames := alternatives.get((directory, key)):
                    declared_filename = self.get_declared_filename(label_set, stem)
                    if declared_filename in filenames and self._take_image(
                        label_set, stem, (directory, declared_filename)
                    ):
                        self.available[directory][key] = directory.images[key]

    def match_normalized_names(self, get_name: Callable[[LabelSet, str], str]) -> None:
        """Pair each remaining label file with the image whose normalized name equals that of `get_name`."""
        for label_sets, directories in self._iterate_nearest_groups():
            images_by_name: dict[str, ImageRef] = {}
            for directory in reversed(directories):
                for key, suffix in reversed(self.available[directory].items()):
                    filename = key + suffix
                    images_by_name[normalize_stem(filename)] = images_by_name[casefold_name(filename)] = directory, key
            for label_set in label_sets:
                for stem in [stem for stem in label_set.stems if stem not in label_set.images]:
                    name = get_name(label_set, stem)
                    if image := images_by_name.get(casefold_name(name)) or images_by_name.get(normalize_stem(name)):
                        self._take_image(label_set, stem, image)

    def get_declared_filename(self, label_set: LabelSet, stem: str) -> str:
        """Return the image name inside the label file, without directories; empty if there is none."""
        if (label_set, stem) not in self._declared_filenames:
            annotation = read_annotation(label_set, stem)
            path = annotation.filename.replace("\\", "/") if annotation else ""
            self._declared_filenames[label_set, stem] = path.rpartition("/")[2]
            self._progress("Matching file names", len(self._declared_filenames), 0)
        return self._declared_filenames[label_set, stem]

    def _take_image(self, label_set: LabelSet, stem: str, image: ImageRef) -> bool:
        directory, key = image
        is_available = self.available[directory].pop(key, None) is not None
        if is_available:
            label_set.images[stem] = image
        return is_available

    def _iterate_nearest_groups(self) -> Iterator[_Group]:
        """Yield the sets that still lack images with the directories to try next, each in order of preference.

        Directories are grouped under each common ancestor, deepest first, so the work is linear in their number.
        """
        max_depth = max((len(label_set.parts) for label_set in self._label_sets), default=0)
        for depth in range(max_depth, -1, -1):
            for get_key in _GROUPING_KEYS:
                groups: dict[Hashable, _Group] = defaultdict(lambda: ([], []))
                for label_set in filter(_has_unpaired_labels, self._label_sets):
                    if len(parts := label_set.directory.parts) >= depth:
                        groups[parts[:depth], get_key(parts[depth:], label_set.split)][0].append(label_set)
                for directory in self._directories if groups else ():
                    if self.available[directory] and len(parts := directory.parts) >= depth:
                        groups[parts[:depth], get_key(parts[depth:], directory.split)][1].append(directory)
                yield from (group for group in groups.values() if all(group))


def _share_paired_images(label_sets: list[LabelSet], directories: list[DirectoryListing]) -> None:
    """Give the label files that found no free image the image in their parallel directory, which another file has.

    The parallel directories of `x/labels/y` are `x/*/y`, `x/y`, `x/*` and `x`.
    """
    unpaired_sets = list(filter(_has_unpaired_labels, label_sets))
    by_pattern: dict[tuple[_Parts, _Parts], list[DirectoryListing]] = defaultdict(list)
    for directory in (
        sorted(directories, key=lambda entry: rank_directory(entry, IMAGE_DIRECTORY)) if unpaired_sets else ()
    ):
        parts = directory.parts
        for index, part in enumerate(parts):
            if IMAGE_DIRECTORY.search(part):
                by_pattern[parts[:index], parts[index + 1 :]].append(directory)
        for index in range(len(parts) + 1):
            by_pattern[parts[:index], parts[index:]].append(directory)
    for label_set in unpaired_sets:
        parts = label_set.directory.parts
        parallel_directories = [
            directory
            for index in range(len(parts) - 1, label_set.directory.split_search_depth - 1, -1)
            if LABEL_DIRECTORY.search(parts[index])
            for end in range(len(parts), index, -1)
            for directory in by_pattern.get((parts[:index], parts[index + 1 : end]), ())
        ]
        for directory in parallel_directories:
            for stem in label_set.stems:
                if stem in directory.images:
                    label_set.images.setdefault(stem, (directory, stem))
