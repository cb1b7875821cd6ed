"""Gives each label its split, from what the dataset declares or else from path names."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from yolodata.core.problems import Problem
from yolodata.core.splits import SPLITS
from yolodata.ingest.configs import ResolvedConfig
from yolodata.ingest.discovery import IMAGE_DIRECTORY, LABEL_DIRECTORY, DirectoryListing
from yolodata.ingest.label_sets import LabelSet
from yolodata.ingest.split_lists import UNION_BIT, Parts, SplitLists
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.paths import casefold_name, get_relative_path

type StemsBySet = dict[LabelSet, set[str]]
type _SplitBits = dict[LabelSet, dict[str, int]]
type _Row = tuple[LabelSet, str]

_TEST_BIT = 1 << SPLITS.index("test")


@dataclass
class DeclaredImages:
    """The labels and images that a dataset names explicitly."""

    by_config: StemsBySet = field(default_factory=lambda: defaultdict(set))
    by_image_list: StemsBySet = field(default_factory=lambda: defaultdict(set))


def assign_splits(
    label_sets: list[LabelSet],
    lists_by_directory: dict[Parts, SplitLists],
    configs: list[ResolvedConfig],
    root: Path,
    problems: list[Problem],
) -> DeclaredImages:
    """Fill the `splits` of `label_sets`.

    In rising precedence: the image's path, the label's path, split lists, the label file's content, config files.
    """
    declared = DeclaredImages()
    for label_set in label_sets:
        if label_set.split >= 0:
            label_set.splits = dict.fromkeys(label_set.stems, label_set.split)
        else:
            label_set.splits |= {
                stem: split for stem, image in label_set.images.items() if (split := image[0].split) >= 0
            }

    for lists, covered_sets in _group_by_lists(label_sets, lists_by_directory).items():
        listed_bits: _SplitBits = defaultdict(dict)
        _match_lists(lists, covered_sets, listed_bits, problems)
        _apply_bits(listed_bits, problems)
        for label_set, bits in listed_bits.items() if lists.names_image_files else ():
            declared.by_image_list[label_set].update(bits)

    for label_set in label_sets:
        label_set.splits |= {stem: entry.split for stem, entry in label_set.entries.items() if entry.split >= 0}

    config_bits = _match_configs(configs, label_sets, root, problems) if configs else {}
    _apply_bits(config_bits, problems)
    for label_set, bits in config_bits.items():
        declared.by_config[label_set].update(bits)
    return declared


def _group_by_lists(
    label_sets: list[LabelSet], lists_by_directory: dict[Parts, SplitLists]
) -> dict[SplitLists, list[LabelSet]]:
    """Return the sets that each dataset's lists apply to. The nearest lists above a set apply to it."""
    if not lists_by_directory:
        return {}
    occupied = {label_set.parts[:depth] for label_set in label_sets for depth in range(len(label_set.parts) + 1)}
    scopes = dict(lists_by_directory)
    for parts, lists in lists_by_directory.items():
        if parts not in occupied:  # Lists in a directory of their own, such as splits/.
            scopes.setdefault(parts[:-1], lists)
    groups: dict[SplitLists, list[LabelSet]] = defaultdict(list)
    for label_set in label_sets:
        parts = label_set.directory.parts
        for depth in range(len(parts), 0, -1):
            if (nearest := scopes.get(parts[:depth])) is None:
                continue
            # Ids apply to a dataset's own directories, and not to another dataset that is nested in it.
            subpath = parts[depth:]
            is_own = len(subpath) <= 1 or LABEL_DIRECTORY.search(subpath[0]) or IMAGE_DIRECTORY.search(subpath[0])
            if is_own or any(parents for _, parents in nearest.entries):
                groups[nearest].append(label_set)
                break
    return groups


class _RowIndex:
    """Finds labels by the casefolded path of their label file or image."""

    def __init__(self, label_sets: list[LabelSet]) -> None:
        self._rows: dict[Parts, dict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
        for label_set in label_sets:
            label_rows = self._rows[_casefold_parts(label_set.parts)]
            image_rows: dict[DirectoryListing, dict[str, list[_Row]]] = {}
            for stem in label_set.stems:
                row = label_set, stem
                label_rows[name := casefold_name(stem)].append(row)
                if stem in label_set.images:
                    directory, key = label_set.images[stem]
                    if directory not in image_rows:
                        image_rows[directory] = self._rows[_casefold_parts(directory.parts)]
                    if key != stem:
                        name = casefold_name(os.path.splitext(directory.get_image_filename(key))[0])
                    image_rows[directory][name].append(row)
        self._directories_by_suffix: dict[Parts, list[Parts]] = defaultdict(list)
        for parts in self._rows:
            for start in range(len(parts) + 1):
                self._directories_by_suffix[parts[start:]].append(parts)
        self._merged_rows: dict[Parts, dict[str, list[_Row]]] = {}

    def find_rows(self, list_directory: Parts, parents: Parts) -> dict[str, list[_Row]]:
        """Return, by stem, the rows in the directories that share the longest suffix with `parents`."""
        relative_directory = Path(os.path.normpath(os.path.join(*list_directory, *parents))).parts
        if parents and relative_directory in self._rows:
            return self._rows[relative_directory]
        suffixes = (parents[start:] for start in range(len(parents) + 1))
        suffix = next((suffix for suffix in suffixes if suffix in self._directories_by_suffix), ())
        if suffix not in self._merged_rows:
            merged_rows: dict[str, list[_Row]] = defaultdict(list)
            self._merged_rows[suffix] = merged_rows
            for parts in self._directories_by_suffix[suffix]:
                for stem, rows in self._rows[parts].items():
                    merged_rows[stem] += rows
        return self._merged_rows[suffix]


def _casefold_parts(parts: Parts) -> Parts:
    return tuple(map(casefold_name, parts))


def _match_lists(lists: SplitLists, label_sets: list[LabelSet], bits: _SplitBits, problems: list[Problem]) -> None:
    """Add the split bits of each listed row to `bits`, and report the entries that match no row."""
    index = _RowIndex(label_sets)
    stale_stems = []
    for (list_directory, parents), bits_by_stem in lists.entries.items():
        rows_by_stem = index.find_rows(list_directory, parents)
        for listed_stem, listed_bits in bits_by_stem.items():
            if listed_stem not in rows_by_stem:
                stale_stems.append(listed_stem)
            for label_set, stem in rows_by_stem.get(listed_stem, ()):
                bits[label_set][stem] = bits[label_set].get(stem, 0) | listed_bits
    if stale_stems:
        message = f"{len(set(stale_stems))} listed ids have no label file or image, such as '{min(stale_stems)[:80]}'"
        problems.append(Problem(lists.file, "stale-list", message))


def _match_configs(
    configs: list[ResolvedConfig], label_sets: list[LabelSet], root: Path, problems: list[Problem]
) -> _SplitBits:
    bits: _SplitBits = defaultdict(dict)
    declared_directories: dict[Parts, int] = defaultdict(int)
    sets_by_source: dict[int, list[LabelSet]] = defaultdict(list)
    for label_set in label_sets:
        sets_by_source[label_set.directory.source_index].append(label_set)
    for config in configs:
        lists = SplitLists(get_relative_path(config.path, root))
        for split, path in config.split_paths:
            if path.is_dir():
                declared_directories[path.resolve().parts] |= 1 << split
            elif path.suffix.lower() in IMAGE_SUFFIXES:
                lists.add_lines([f"{path.parent.name}/{path.name}"], path.parent.parent, 1 << split)
            else:
                lists.read_file(path, 1 << split, root, problems)
        if lists.entries:
            source_sets = sets_by_source.get(config.source_index, label_sets)
            config_parts = config.path.parent.parts
            nested_sets = [entry for entry in source_sets if entry.directory.parts[: len(config_parts)] == config_parts]
            _match_lists(lists, source_sets if config.is_named else nested_sets or source_sets, bits, problems)

    directory_bits: dict[DirectoryListing, int] = {}
    for label_set in label_sets if declared_directories else ():
        set_bits = bits[label_set]
        for stem, (directory, _) in label_set.images.items():
            if directory not in directory_bits:
                directory_bits[directory] = _combine_ancestor_bits(directory, declared_directories)
            if directory_bits[directory]:
                set_bits[stem] = set_bits.get(stem, 0) | directory_bits[directory]
    return bits


def _combine_ancestor_bits(directory: DirectoryListing, declared_directories: dict[Parts, int]) -> int:
    bits = 0
    for parts in _iterate_ancestors(directory):
        bits |= declared_directories.get(parts, 0)
    return bits


def _iterate_ancestors(directory: DirectoryListing) -> Iterator[Parts]:
    for parts in (directory.parts, Path(*directory.parts).resolve().parts):
        yield from (parts[:depth] for depth in range(1, len(parts) + 1))


def _apply_bits(bits_by_set: _SplitBits, problems: list[Problem]) -> None:
    """Set each row's split to the last of SPLITS that lists it, and report the rows that several list."""
    for label_set, bits_by_stem in bits_by_set.items():
        for stem, bits in bits_by_stem.items():
            split_bits = bits & ~UNION_BIT
            label_set.splits[stem] = split = max(split_bits.bit_length() - 1, 0)
            if split_bits.bit_count() > 1 or bits == UNION_BIT | _TEST_BIT:
                names = [name for index, name in enumerate(SPLITS) if split_bits >> index & 1]
                listed_in = " and ".join(names if len(names) > 1 else ["trainval", *names])
                message = f"it is listed in {listed_in}; kept in {SPLITS[split]}"
                problems.append(Problem(label_set.get_file(stem), "split-overlap", message))
