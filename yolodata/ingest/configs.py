"""Selects the files that declare a dataset's classes and splits, and resolves the paths in them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from yolodata.core.errors import FileError, YoloError
from yolodata.core.problems import Problem
from yolodata.core.splits import SPLITS, parse_split_name
from yolodata.formats.dataset_config import (
    CONFIG_SUFFIXES,
    DatasetConfig,
    get_name_priority,
    read_class_names,
    read_dataset_config,
)
from yolodata.ingest.discovery import DirectoryListing
from yolodata.io.paths import casefold_name, get_relative_path

_MAX_CONFIGS_PER_DIRECTORY = 64
"""A directory with more has one such file per image."""
_ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:/")


@dataclass(eq=False)
class ResolvedConfig:
    """A config file, with the paths that it declares located on this machine."""

    path: Path
    content: DatasetConfig
    source_index: int
    is_named: bool
    """Whether the user passed this file as a source."""
    split_paths: list[tuple[int, Path]] = field(default_factory=list)
    """Index into SPLITS, and an existing directory, image or list file."""
    missing_paths: list[str] = field(default_factory=list)
    error: FileError | None = None


def load_config(path: Path, source_index: int, encoding: str | None, source: Path | None = None) -> ResolvedConfig:
    """Read the file at the absolute `path`. `source` is the directory it was found in, or None if it was named."""
    try:
        config = ResolvedConfig(path, read_dataset_config(path, encoding), source_index, source is None)
        if (name := config.content.class_list_path) and (class_list := _resolve_path(name, config, source)):
            config.content = replace(config.content, classes=read_class_names(class_list, encoding))
    except FileError as error:
        if source is None:
            raise
        return ResolvedConfig(path, DatasetConfig(), source_index, False, error=error)
    for split, declared_paths in config.content.split_paths.items():
        for declared_path in declared_paths:
            if resolved_path := _resolve_path(declared_path, config, source):
                config.split_paths.append((SPLITS.index(split), resolved_path))
            else:
                config.missing_paths.append(declared_path)
    _remove_placeholder_val(config)
    if config.is_named and config.missing_paths and not config.split_paths:
        raise YoloError(
            f"{path}: none of the paths that it declares exists, such as '{config.missing_paths[0]}'. "
            "Correct its `path`, or pass the dataset's directory instead."
        )
    return config


def find_configs(listings: list[DirectoryListing], sources: list[Path], encoding: str | None) -> list[ResolvedConfig]:
    """Load the config files in `listings`. `sources` are the absolute paths that the listings' indices refer to."""
    configs = []
    for listing in listings:
        filenames = listing.get_filenames(*CONFIG_SUFFIXES)
        if len(filenames) > _MAX_CONFIGS_PER_DIRECTORY:
            filenames = [name for name in filenames if get_name_priority(name) > 0]
        directory = Path(*listing.parts)
        source = sources[listing.source_index] if listing.source_index >= 0 else directory
        source = source if source.is_dir() else source.parent
        configs += [load_config(directory / name, listing.source_index, encoding, source) for name in filenames]
    return configs


def select_split_configs(configs: list[ResolvedConfig], root: Path, problems: list[Problem]) -> list[ResolvedConfig]:
    """Return the configs that decide splits: the named ones, and elsewhere the most plausible of each directory."""
    selected = [config for config in configs if config.is_named]
    named_sources = {config.source_index for config in selected}
    configs_by_directory: dict[Path, list[ResolvedConfig]] = defaultdict(list)
    for config in configs:
        is_dataset_config = config.content.classes and get_name_priority(config.path.name) > 0
        declares_splits = config.split_paths or (config.missing_paths and is_dataset_config)
        if declares_splits and config.source_index not in named_sources:
            configs_by_directory[config.path.parent].append(config)
    for candidates in configs_by_directory.values():
        best = max(candidates, key=_rank_config)
        selected.append(best)
        for config in candidates:
            if config.split_paths not in ([], best.split_paths):
                message = f"it declares other splits than {best.path.name}, which was used"
                problems.append(Problem(get_relative_path(config.path, root), "ambiguous-config", message))
    for config in selected:
        file = get_relative_path(config.path, root)
        problems += [Problem(file, "stale-list", f"'{path}' does not exist") for path in config.missing_paths]
    return selected


def get_label_directory(image_directory: Path) -> Path:
    """Return `image_directory` with its last `images` component replaced by `labels`, as Ultralytics does."""
    parts = list(image_directory.parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def _remove_placeholder_val(config: ResolvedConfig) -> None:
    """Ultralytics requires `val`, so datasets that have only train and test repeat the train paths there.

    Taking them as val would leave nothing to train on, and the test split would be ignored with the others.
    """
    train, val, test = ({path for split, path in config.split_paths if split == index} for index in range(len(SPLITS)))
    if val == train and test - train:
        config.split_paths = [(split, path) for split, path in config.split_paths if SPLITS[split] != "val"]


def _rank_config(config: ResolvedConfig) -> tuple[bool, int, bool, int]:
    priority, num_paths = get_name_priority(config.path.name), len(config.split_paths)
    return num_paths > 0, priority, bool(config.content.classes), num_paths


def _resolve_path(declared_path: str, config: ResolvedConfig, source: Path | None) -> Path | None:
    """Return the first interpretation of `declared_path` that exists, and is inside `source` if that is given."""
    candidates = _list_interpretations(declared_path, config.content.base_path, config.path.parent)
    paths = [Path(os.path.normpath(candidate)) for candidate in candidates]
    paths = [path for path in paths if source is None or path.is_relative_to(source)]
    return next(chain(filter(os.path.exists, paths), filter(None, map(_find_ignoring_case, paths))), None)


def _find_ignoring_case(path: Path) -> Path | None:
    """Return the existing path that `path` means on a file system that ignores letter case."""
    existing_path = Path(path.anchor)
    for part in path.parts[1:]:
        try:
            names = [part] if os.path.exists(existing_path / part) else sorted(os.listdir(existing_path))
        except (OSError, ValueError):
            return None
        if (name := next((name for name in names if casefold_name(name) == casefold_name(part)), None)) is None:
            return None
        existing_path /= name
    return existing_path


def _list_interpretations(declared_path: str, base_path: str, config_directory: Path) -> Iterator[Path]:
    declared_path, base_path = declared_path.replace("\\", "/"), base_path.replace("\\", "/")
    if declared_path.startswith("../"):  # Roboflow writes ../train/images for train/images.
        yield config_directory / base_path / declared_path[3:]
    yield config_directory / base_path / declared_path

    # The path may start on another machine, or in the directory that a trainer runs in, so try its suffixes.
    is_absolute = _ABSOLUTE_PATH.match(declared_path) is not None
    declared_parts = _split_path(declared_path)
    parts = declared_parts if is_absolute else _split_path(base_path) + declared_parts
    min_length = 1 if is_absolute or os.path.splitext(declared_path)[1] else min(len(declared_parts), 2)
    if len(parts) >= 2 and parse_split_name(parts[-2]) >= 0:
        min_length = 2  # A missing test/images is not images.
    for start in range(len(parts) - min_length + 1):
        yield config_directory.joinpath(*parts[start:])
        yield config_directory.parent.joinpath(*parts[start:])


def _split_path(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".", "..")]
