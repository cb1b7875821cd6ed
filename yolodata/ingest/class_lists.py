"""Finds the class names for label files that contain class indices."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from yolodata.core.problems import Problem
from yolodata.formats.dataset_config import (
    CLASS_LIST_SUFFIXES,
    DatasetConfig,
    get_name_priority,
    is_class_list_name,
    read_dataset_config,
)
from yolodata.ingest.configs import ResolvedConfig, get_label_directory
from yolodata.ingest.discovery import DirectoryListing
from yolodata.io.paths import get_relative_path

type _Parts = tuple[str, ...]


@dataclass(eq=False)
class _Candidate:
    path: Path
    config: ResolvedConfig | None = None
    """None for a plain list, which is read on demand."""
    content: DatasetConfig | None = None

    @property
    def is_stock(self) -> bool:
        """Whether it has the name of a file that ships with a tool, such as coco.names."""
        return get_name_priority(self.path.name) < 0

    @property
    def rank(self) -> tuple[bool, int, int, bool]:
        """Lower is better, among candidates that are equally near."""
        return self.is_stock, len(self.path.parts), -get_name_priority(self.path.name), self.config is None


class ClassListFinder:
    """Prefers the named config, then one that declares the directory, then the nearest list."""

    def __init__(
        self,
        other_text_files: dict[DirectoryListing, list[str]],
        configs: list[ResolvedConfig],
        split_configs: list[ResolvedConfig],
        root: Path,
        encoding: str | None,
    ) -> None:
        self.problems: list[Problem] = []
        self._root, self._encoding = root, encoding
        self._reported: set[_Candidate] = set()
        with_classes = [config for config in split_configs if config.content.classes]
        self._named = {config.source_index: config.content for config in with_classes if config.is_named}
        self._declared = {scope.parts: config.content for config in with_classes for scope in _get_scopes(config)}

        candidates = [
            _Candidate(config.path, config) for config in configs if config.content.classes or _is_required(config)
        ]
        for listing, text_files in other_text_files.items():
            filenames = filter(is_class_list_name, [*text_files, *listing.get_filenames(*CLASS_LIST_SUFFIXES)])
            candidates += [_Candidate(Path(*listing.parts, name)) for name in filenames]
        self._unreadable_configs = [config for config in configs if config.error and not _is_required(config)]
        self._below: dict[_Parts, list[_Candidate]] = defaultdict(list)
        for candidate in sorted(candidates, key=lambda candidate: candidate.rank):
            for depth in range(len(candidate.path.parts)):
                self._below[candidate.path.parts[:depth]].append(candidate)

    def find_classes(self, directory: DirectoryListing) -> DatasetConfig:
        """Return the config with the class names for the labels in `directory`; an empty one if there is none."""
        if directory.source_index in self._named:
            return self._named[directory.source_index]
        while self._unreadable_configs:  # One of them may have had the names or splits.
            config = self._unreadable_configs.pop(0)
            if config.error and (config.path.suffix != ".data" or get_name_priority(config.path.name) > 0):
                file = get_relative_path(config.path, self._root)
                self.problems.append(Problem(file, config.error.code, config.error.cause))
        ancestors = [directory.parts[:depth] for depth in range(len(directory.parts), -1, -1)]
        if declared := next((self._declared[parts] for parts in ancestors if parts in self._declared), None):
            return declared
        stock_candidate = None
        for parts in ancestors:
            candidate = next((entry for entry in self._below.get(parts, ()) if self._load(entry).classes), None)
            if candidate is None:
                continue
            if candidate.is_stock:
                stock_candidate = stock_candidate or candidate
            elif stock_candidate is None or candidate.path.parent.parts == parts:
                self._report_alternatives(candidate)
                return self._load(candidate)
        return self._load(stock_candidate) if stock_candidate else DatasetConfig()

    def _load(self, candidate: _Candidate) -> DatasetConfig:
        if candidate.config and candidate.config.error:
            raise candidate.config.error
        if candidate.content is None:
            config = candidate.config
            candidate.content = config.content if config else read_dataset_config(candidate.path, self._encoding)
        return candidate.content

    def _report_alternatives(self, selected: _Candidate) -> None:
        if selected in self._reported:
            return
        self._reported.add(selected)
        for other in self._below[selected.path.parent.parts]:
            is_tie = other.rank == selected.rank and not (other.config and other.config.error)
            if is_tie and self._load(other).classes not in ((), self._load(selected).classes):
                message = f"it lists other classes than {selected.path.name}, which was used"
                self.problems.append(Problem(get_relative_path(other.path, self._root), "ambiguous-config", message))


def _is_required(config: ResolvedConfig) -> bool:
    """Return whether `config` is an unreadable data.yaml, without which class names and splits would be wrong."""
    return config.error is not None and config.path.suffix != ".data" and get_name_priority(config.path.name) > 0


def _get_scopes(config: ResolvedConfig) -> list[Path]:
    """Return the directories whose label files belong to `config`."""
    scopes = []
    for _, path in config.split_paths:
        scopes += [path, get_label_directory(path)] if path.is_dir() else [config.path.parent]
    return scopes
