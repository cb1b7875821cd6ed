"""Finds the images that a label file names. Several files may name one image."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import groupby
from urllib.parse import unquote

from yolodata.ingest.discovery import IMAGE_DIRECTORY, LABEL_DIRECTORY, DirectoryListing
from yolodata.ingest.label_sets import DeclaredImage, ImageRef, LabelSet
from yolodata.ingest.pairing import normalize_stem, rank_directory
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.paths import casefold_name, get_common_depth

type _Candidates = tuple[DirectoryListing, ...]

_MAX_SCORED_DIRECTORIES = 32


class _NameIndex:
    """Maps an image name, under a normalization, to the directories that contain it."""

    def __init__(
        self, directories: list[DirectoryListing], normalize: Callable[[str], str], skip_collisions: bool = False
    ) -> None:
        self.normalize = normalize
        self.keys: dict[DirectoryListing, dict[str, str]] = {}
        """For each directory, the normalized name to the key in its `images`."""
        self.directories: dict[str, _Candidates] = {}
        repeated: dict[str, list[DirectoryListing]] = defaultdict(list)
        for directory in directories:
            keys = {normalize(key + suffix): key for key, suffix in reversed(directory.images.items())}
            if skip_collisions and len(keys) < len(directory.images):
                counts = Counter(normalize(key + suffix) for key, suffix in directory.images.items())
                keys = {name: key for name, key in keys.items() if counts[name] == 1}
            self.keys[directory] = keys
            new_entries: dict[str, _Candidates] = dict.fromkeys(keys, (directory,))
            for name in [name for name in keys if name in self.directories]:
                repeated[name].append(directory)
                del new_entries[name]
            self.directories |= new_entries
        # Equal tuples are one object, so that a ranking can be cached by identity.
        interned: dict[_Candidates, _Candidates] = {}
        for name, others in repeated.items():
            candidates = (*self.directories[name], *others)
            self.directories[name] = interned.setdefault(candidates, candidates)


class _ImageFinder:
    def __init__(self, directories: list[DirectoryListing]) -> None:
        self._directories = sorted(directories, key=lambda directory: rank_directory(directory, IMAGE_DIRECTORY))
        self._by_parts = {directory.parts: directory for directory in directories}
        self._by_suffix: dict[tuple[str, ...], list[DirectoryListing]] = defaultdict(list)
        for directory in self._directories:
            for suffix in _list_suffixes(directory.parts):
                self._by_suffix[suffix].append(directory)

    @cached_property
    def exact_index(self) -> _NameIndex:
        return _NameIndex(self._directories, str)

    @cached_property
    def normalized_index(self) -> _NameIndex:
        return _NameIndex(self._directories, lambda name: casefold_name(unquote(name)))

    @cached_property
    def upload_index(self) -> _NameIndex:
        return _NameIndex(self._directories, _sanitize_name, skip_collisions=True)

    @cached_property
    def stem_index(self) -> _NameIndex:
        return _NameIndex([entry for entry in self._directories if not entry.may_contain_masks], normalize_stem)

    def match_entries(self, label_set: LabelSet, index: _NameIndex, get_name: Callable[[DeclaredImage], str]) -> None:
        """Pair the remaining entries of `label_set` whose `get_name` is in `index`."""
        preferred = self._get_preferred_directory(label_set)
        preferred_keys = index.keys.get(preferred, {}) if preferred else {}
        best_directories: dict[tuple[int, int], DirectoryListing] = {}
        for stem, entry in label_set.entries.items():
            if stem in label_set.images:
                continue
            name = index.normalize(get_name(entry))
            if preferred and name in preferred_keys:
                label_set.images[stem] = preferred, preferred_keys[name]
            elif candidates := index.directories.get(name):
                if (cache_key := (id(candidates), entry.split)) not in best_directories:
                    split = entry.split if entry.split >= 0 else label_set.split
                    shortlist = _select_nearby_directories(label_set, candidates)
                    best_directories[cache_key] = max(shortlist, key=partial(_score, label_set, split))
                directory = best_directories[cache_key]
                label_set.images[stem] = directory, index.keys[directory][name]

    def _get_preferred_directory(self, label_set: LabelSet) -> DirectoryListing | None:
        """Return the directory that the declared path leads to, if only one is plausible."""
        if not label_set.declared_parents:
            return None
        matches = next(filter(None, map(self._by_suffix.get, _list_suffixes(label_set.declared_parents))), [])
        return self._by_parts.get(label_set.parts) or (matches[0] if len(matches) == 1 else None)


def _list_suffixes(parts: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return the casefolded suffixes of a path, from the longest to the last component."""
    casefolded_parts = tuple(map(casefold_name, parts))
    return [casefolded_parts[start:] for start in range(len(parts))]


def pair_by_name(label_sets: list[LabelSet], directories: list[DirectoryListing]) -> None:
    """Fill the `images` of `label_sets`, which come from files of one format that each name many images."""
    finder = _ImageFinder(directories)

    def iterate_unpaired(sets: list[LabelSet]) -> Iterator[LabelSet]:
        return (label_set for label_set in sets if len(label_set.images) < len(label_set.stems))

    for _, same_file in groupby(label_sets, key=lambda label_set: label_set.file):
        file_sets = list(same_file)
        for label_set in file_sets:
            finder.match_entries(label_set, finder.exact_index, lambda entry: entry.filename)
        for label_set in iterate_unpaired(file_sets):
            finder.match_entries(label_set, finder.normalized_index, lambda entry: entry.filename)
            finder.match_entries(label_set, finder.normalized_index, lambda entry: entry.fallback_filename)
        for label_set in iterate_unpaired(file_sets):
            if any(entry.fallback_filename for entry in label_set.entries.values()):
                finder.match_entries(label_set, finder.upload_index, lambda entry: entry.fallback_filename)
        # A name with another suffix is a different file, unless every image of this file was converted.
        has_matches = any(label_set.images for label_set in file_sets)
        for label_set in iterate_unpaired(file_sets):
            finder.match_entries(label_set, finder.stem_index, _get_bare_name if has_matches else _get_any_name)
    _release_contested_images(label_sets)


def _select_nearby_directories(label_set: LabelSet, candidates: _Candidates) -> Sequence[DirectoryListing]:
    """Reduce many `candidates` to those under the nearest ancestor of the label file that has any."""
    label_parts = label_set.directory.parts
    for depth in range(len(label_parts), 0, -1) if len(candidates) > _MAX_SCORED_DIRECTORIES else ():
        ancestor = label_parts[:depth]
        if nearby := [entry for entry in candidates if entry.parts[:depth] == ancestor]:
            return nearby
    return candidates


def _sanitize_name(name: str) -> str:
    """Return `name` as web applications store an upload: with underscores for spaces, and no other punctuation."""
    return re.sub(r"[^-\w.]", "", casefold_name(name).strip().replace(" ", "_"))


def _get_any_name(entry: DeclaredImage) -> str:
    return entry.fallback_filename or entry.filename


def _get_bare_name(entry: DeclaredImage) -> str:
    return "" if f".{entry.filename.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES else entry.filename


def _count_matching_parents(label_set: LabelSet, directory: DirectoryListing) -> int:
    declared, actual = (
        tuple(map(casefold_name, parts[::-1])) for parts in (label_set.declared_parents, directory.parts)
    )
    return get_common_depth(declared, actual)


def _has_other_split(split: int, directory: DirectoryListing) -> bool:
    return split >= 0 and directory.split >= 0 and split != directory.split


def _score(label_set: LabelSet, split: int, directory: DirectoryListing) -> tuple[int, ...]:
    """Higher is better: how plausible it is that an entry of `label_set` in `split` means an image in `directory`."""
    label_filename = label_set.file.rpartition("/")[2].lower()
    return (
        _count_matching_parents(label_set, directory),
        not directory.may_contain_masks,
        not _has_other_split(split, directory),
        get_common_depth(label_set.directory.parts, directory.parts),
        directory.parts[-1].lower() in label_filename,
        directory.parts[-1] == label_set.directory.parts[-1],
        directory.split == split,
    )


def _release_contested_images(label_sets: list[LabelSet]) -> None:
    """Where several sets matched one image, unpair those that more plausibly meant a missing image of that name."""
    if len(label_sets) == 1:
        return
    claims: dict[ImageRef, list[tuple[LabelSet, str]]] = defaultdict(list)
    is_plausible: dict[tuple[LabelSet, DirectoryListing], bool] = {}
    for label_set in label_sets:
        for stem, image in label_set.images.items():
            claims[image].append((label_set, stem))
        directories = {directory for directory, _ in label_set.images.values()}
        depth = max((get_common_depth(label_set.directory.parts, entry.parts) for entry in directories), default=0)
        is_plausible |= {(label_set, entry): _is_plausible(label_set, entry, depth) for entry in directories}

    get_score = cache(_score)
    for (directory, _), claimants in claims.items():
        if len(claimants) == 1:
            continue
        best_set, _ = max(claimants, key=lambda claimant: get_score(claimant[0], claimant[0].split, directory))
        for label_set, stem in claimants:
            is_other_path = label_set.file == best_set.file and label_set.declared_parents != best_set.declared_parents
            if is_other_path or (is_plausible[best_set, directory] and not is_plausible[label_set, directory]):
                del label_set.images[stem]


def _is_plausible(label_set: LabelSet, directory: DirectoryListing, nearest_depth: int) -> bool:
    """Return whether `directory` agrees with the split of `label_set`, and is as near as its other images."""
    if _has_other_split(label_set.split, directory):
        return False
    depth = get_common_depth(label_set.directory.parts, directory.parts)
    branch = label_set.directory.parts[depth:]  # Of a sibling dataset, unless it is empty or named for labels.
    return depth >= nearest_depth and (not branch or any(map(LABEL_DIRECTORY.search, branch)))
