"""Everything that a conversion decides before it reads per-image files: label sets, their images and their splits."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from yolodata.core.errors import YoloError
from yolodata.core.problems import Problem
from yolodata.core.progress import Progress
from yolodata.formats.dataset_config import CLASS_LIST_SUFFIXES, CONFIG_SUFFIXES
from yolodata.formats.protocol import LabelFormat, ReadContext
from yolodata.formats.registry import FORMATS, get_format
from yolodata.ingest.class_lists import ClassListFinder
from yolodata.ingest.configs import ResolvedConfig, find_configs, get_label_directory, load_config, select_split_configs
from yolodata.ingest.detection import DetectedFiles, detect_label_files, get_other_text_files
from yolodata.ingest.discovery import (
    OUTSIDE_SOURCES,
    DirectoryListing,
    DirectoryScanner,
    assign_sibling_splits,
    make_absolute,
)
from yolodata.ingest.label_sets import LabelSet, build_label_sets
from yolodata.ingest.name_matching import pair_by_name
from yolodata.ingest.options import ConvertOptions
from yolodata.ingest.pairing import pair_by_stem
from yolodata.ingest.precedence import assign_join_keys, select_formats
from yolodata.ingest.prefetch import prefetch_headers
from yolodata.ingest.split_assignment import DeclaredImages, assign_splits
from yolodata.ingest.split_lists import find_split_lists, read_list_lines


@dataclass
class Survey:
    listings: list[DirectoryListing]
    problems: list[Problem]
    skipped_outputs: list[str]
    label_sets: list[LabelSet] = field(default_factory=list)
    background_sets: list[LabelSet] = field(default_factory=list)
    """Images with no labels that contain no objects."""
    unlabeled_sets: list[LabelSet] = field(default_factory=list)
    """Images with no labels that are kept on request."""


def survey_sources(
    sources: list[Path], root: Path, options: ConvertOptions, progress: Progress, num_prefetch_workers: int = 0
) -> Survey:
    """Scan `sources`, and return their label sets with images and splits assigned.

    Paths are relative to `root`. While large label files are parsed, `num_prefetch_workers` read image headers.
    """
    scanner = DirectoryScanner(root, progress)
    absolute_sources, named_configs = _scan_sources(sources, scanner, options.encoding)
    listings, problems = scanner.listings, scanner.problems
    configs = named_configs + find_configs(listings, absolute_sources, options.encoding)
    split_configs = select_split_configs(configs, root, problems)

    formats = FORMATS if options.format == "auto" else (get_format(options.format),)
    label_files = detect_label_files(listings, root, formats)
    text_files = get_other_text_files(listings, label_files)
    class_lists = ClassListFinder(text_files, configs, split_configs, root, options.encoding)
    sets_by_format: dict[LabelFormat, list[LabelSet]] = {label_format: [] for label_format in formats}
    with prefetch_headers(listings, label_files, root, num_prefetch_workers):
        for files in _restrict_to_named_configs(label_files, named_configs):
            context = ReadContext(str(root), options.encoding)
            if files.label_format.uses_class_list:
                config = class_lists.find_classes(files.directory)
                context = context._replace(classes=config.classes, num_keypoint_values=config.num_keypoint_values)
            sets_by_format[files.label_format] += build_label_sets(files, context, problems, progress)
        problems += class_lists.problems
        progress("Pairing labels and images", 0, 0)
        label_sets = _pair_images(sets_by_format, listings, problems, progress)

    image_sets = _collect_remaining_images(label_sets, listings)
    declared_list_paths = {path for config in split_configs for _, path in config.split_paths}
    lists = find_split_lists(text_files, declared_list_paths, root, problems)
    declared = assign_splits(label_sets + image_sets, lists, split_configs, root, problems)
    restricted_sources = {config.source_index for config in named_configs if config.split_paths}
    for label_set in label_sets + image_sets:
        if label_set.directory.source_index in restricted_sources:
            label_set.remove_stems(label_set.stems.keys() - declared.by_config[label_set])

    survey = Survey(listings, problems, scanner.skipped_outputs, [entry for entry in label_sets if entry.stems])
    assign_join_keys(survey.label_sets)
    _classify_remaining_images(survey, image_sets, declared, options)
    return survey


def _scan_sources(
    sources: list[Path], scanner: DirectoryScanner, encoding: str | None
) -> tuple[list[Path], list[ResolvedConfig]]:
    """Scan each source, then beside those that contain no images. Return the absolute sources and named configs."""
    for source in sources:
        if not source.exists():
            raise YoloError(f"{source} does not exist. Pass the directory that contains the labels and images.")
    absolute_sources, named_configs = list(map(make_absolute, sources)), []
    for source_index, source in enumerate(absolute_sources):
        if source.is_dir():
            scanner.scan(source, source_index)
        elif source.suffix.lower() in (*CONFIG_SUFFIXES, *CLASS_LIST_SUFFIXES):
            named_configs.append(config := load_config(source, source_index, encoding))
            scanner.scan(source.parent, source_index)
            for directory in _get_declared_directories(config, scanner.root):
                scanner.scan(directory, source_index)
        else:
            scanner.add_file(source, source_index)
    with_images = {entry.source_index for entry in scanner.listings if entry.images and not entry.may_contain_masks}
    for source_index, source in enumerate(absolute_sources):
        if source_index not in with_images:
            scanner.scan_siblings(source)
    assign_sibling_splits(scanner.listings)
    return absolute_sources, named_configs


def _get_declared_directories(config: ResolvedConfig, root: Path) -> list[Path]:
    """Return the existing image and label directories that `config` names, directly or in its lists."""
    directories: set[Path] = set()
    for _, path in config.split_paths:
        if path.is_dir():
            directories.add(path)
        elif path.suffix.lower() == ".txt":
            parents = {os.path.dirname(line) for line in read_list_lines(path, root, [])}
            directories.update(Path(os.path.normpath(path.parent / parent)) for parent in parents)
    directories.update([get_label_directory(directory) for directory in directories])
    return sorted(filter(os.path.isdir, directories))


def _restrict_to_named_configs(label_files: list[DetectedFiles], configs: list[ResolvedConfig]) -> list[DetectedFiles]:
    """In a source that is a config file, keep the labels that its class names apply to, if there are any."""
    with_indices = {files.directory.source_index for files in label_files if files.label_format.uses_class_list}
    restricted_sources = with_indices & {config.source_index for config in configs}
    return [
        files
        for files in label_files
        if files.label_format.uses_class_list or files.directory.source_index not in restricted_sources
    ]


def _pair_images(
    sets_by_format: dict[LabelFormat, list[LabelSet]],
    listings: list[DirectoryListing],
    problems: list[Problem],
    progress: Progress,
) -> list[LabelSet]:
    """Pair each format's labels with the images, and return the sets that remain once each image has one format."""
    sets_by_format = {label_format: label_sets for label_format, label_sets in sets_by_format.items() if label_sets}
    directories = [listing for listing in listings if listing.images]
    for label_format, label_sets in sets_by_format.items():
        if label_format.is_per_image:
            pair_by_stem(label_sets, directories, progress)
        else:
            pair_by_name(label_sets, directories)
    problems += select_formats(sets_by_format)
    return [label_set for label_sets in sets_by_format.values() for label_set in label_sets if label_set.stems]


def _collect_remaining_images(label_sets: list[LabelSet], listings: list[DirectoryListing]) -> list[LabelSet]:
    """Return a set for each directory's images that have no labels, except masks."""
    paired_keys: dict[DirectoryListing, set[str]] = defaultdict(set)
    for label_set in label_sets:
        for directory, key in label_set.images.values():
            paired_keys[directory].add(key)
    has_mask_directories = any(listing.images and listing.may_contain_masks for listing in listings)
    image_stems: set[str] = set()
    for listing in listings if has_mask_directories else ():
        image_stems.update(paired_keys[listing] if listing.may_contain_masks else listing.images)

    image_sets = []
    for listing in listings:
        # A directory beside a source belongs to the dataset once it supplies an image.
        is_in_dataset = listing.source_index != OUTSIDE_SOURCES or paired_keys[listing]
        if not is_in_dataset or len(paired_keys[listing]) == len(listing.images):
            continue
        excluded_keys = paired_keys[listing] or (image_stems if listing.may_contain_masks else set())
        if stems := {key: suffix for key, suffix in listing.images.items() if key not in excluded_keys}:
            image_sets.append(
                LabelSet(None, listing, stems, listing.split, images={key: (listing, key) for key in stems})
            )
    return image_sets


def _classify_remaining_images(
    survey: Survey, image_sets: list[LabelSet], declared: DeclaredImages, options: ConvertOptions
) -> None:
    """Take each image that has no labels as background, keep it as unlabeled, or report it."""
    # A split with no label file at all, such as a benchmark's test images, is unlabeled and not background.
    labeled_splits = {
        (label_set.directory.source_index, split)
        for label_set in survey.label_sets
        if image_sets and label_set.label_format and label_set.label_format.omits_background_files
        for split in set(label_set.splits.values())
    }
    for image_set in image_sets:
        if options.background and survey.label_sets:
            survey.background_sets.append(image_set)
            continue
        declared_stems = declared.by_config[image_set] | declared.by_image_list[image_set]
        source_index = image_set.directory.source_index
        background_stems = {stem for stem in declared_stems if (source_index, image_set.splits[stem]) in labeled_splits}
        if background_stems and not options.unlabeled:
            background_set = replace(image_set)
            background_set.remove_stems(image_set.stems.keys() - background_stems)
            image_set.remove_stems(background_stems)
            survey.background_sets.append(background_set)
            survey.problems += _report_images(
                background_set, "assumed-background", "it is declared, and has no label file"
            )
        if options.unlabeled:
            survey.unlabeled_sets.append(image_set)
        elif survey.label_sets:
            survey.problems += _report_images(image_set, "no-labels", "no label file was found for it")


def _report_images(image_set: LabelSet, code: str, message: str) -> list[Problem]:
    return [Problem(image_set.get_file(stem), code, message) for stem in image_set.stems]
