"""Files that describe a dataset: Ultralytics YAML, Darknet `.data` files, and lists of class names."""

import math
import os
import re
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from yolodata.core.errors import FileError
from yolodata.formats.annotation import clean_name, decode_text
from yolodata.io.label_files import read_label_bytes

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
"""Of the files that can declare splits."""
CLASS_LIST_SUFFIXES = (".names", ".labels")

_MAX_CONFIG_BYTES = 2**20
_MAX_DEPTH = 64
_DATASET_KEY = re.compile(r"""(?<![\w-])(names|train|val|valid|test)["']?\s*:""")
_MAX_CLASSES = 1_000_000
_CLASS_LIST_STEMS = ("classes", "names", "labels")
_CONVENTIONAL_STEMS = ("data", "dataset", "obj", "_darknet", "_classes", *_CLASS_LIST_STEMS)
_STOCK_STEMS = ("coco", "voc", "imagenet", "openimages", "9k", "predefined_classes")
_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclass(frozen=True)
class DatasetConfig:
    classes: tuple[str, ...] = ()
    num_keypoint_values: int = 0
    base_path: str = ""
    """The directory that `split_paths` start from, as written."""
    split_paths: dict[str, list[str]] = field(default_factory=dict)
    """By split name: image directories, images and list files, as written."""
    class_list_path: str = ""
    """The file that has the class names, as written, if `classes` is empty."""


def is_class_list_name(filename: str) -> bool:
    """Return whether `filename` is a usual name for a list with one class name per line."""
    stem, suffix = os.path.splitext(filename.lower())
    if suffix == ".txt":
        return stem in _CLASS_LIST_STEMS or stem.endswith(("_classes", "_names"))
    return suffix in CLASS_LIST_SUFFIXES


def get_name_priority(filename: str) -> int:
    """Return 1 for a name that tools give to a dataset's own file, -1 for one that ships with a tool, else 0."""
    stem = os.path.splitext(filename.lower())[0]
    return 1 if stem in _CONVENTIONAL_STEMS else -1 if stem.startswith(_STOCK_STEMS) else 0


def read_dataset_config(path: str | Path, encoding: str | None = None) -> DatasetConfig:
    """Read a YAML file, a `.data` file or a class list, by its suffix. Raise FileError if it is malformed."""
    file, suffix = str(path), Path(path).suffix.lower()
    text = decode_text(read_label_bytes(file, _MAX_CONFIG_BYTES), file, encoding)
    if suffix == ".data":
        return _parse_darknet_data(text)
    if suffix in CONFIG_SUFFIXES:
        return _parse_yaml(text, file)
    return DatasetConfig(tuple(map(clean_name, text.rstrip().splitlines())))


def read_class_names(path: str | Path, encoding: str | None = None) -> tuple[str, ...]:
    """Return the class names in a YAML file or a list with one name per line."""
    return read_dataset_config(path, encoding).classes


def _parse_darknet_data(text: str) -> DatasetConfig:
    pairs = (line.partition("=") for line in text.splitlines())
    options = {key.strip(): value.strip() for key, _, value in pairs}
    split_paths = {split: [options[key]] for key, split in _SPLIT_KEYS.items() if options.get(key)}
    return DatasetConfig(split_paths=split_paths, class_list_path=options.get("names", ""))


def _parse_yaml(text: str, file: str) -> DatasetConfig:
    if not _DATASET_KEY.search(text):
        return DatasetConfig()
    depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[\[\]{}]", text))
    if max(depths, default=0) > _MAX_DEPTH:  # The parser's time grows with the square of the depth.
        raise FileError(file, "too-large", f"it nests over {_MAX_DEPTH} levels deep")

    import yaml

    try:
        settings = yaml.load(text, yaml.BaseLoader)  # Every value stays a string: `no` and `0028` are class names.
        if not isinstance(settings, dict):
            return DatasetConfig()
        names = settings.get("names", [])
        keypoint_shape = settings.get("kpt_shape")
        return DatasetConfig(
            () if isinstance(names, str) else _parse_names(names),
            math.prod(map(int, keypoint_shape[:2])) if isinstance(keypoint_shape, list) else 0,
            next(iter(_parse_paths(settings.get("path"))), ""),
            {split: paths for key, split in _SPLIT_KEYS.items() if (paths := _parse_paths(settings.get(key)))},
            names if isinstance(names, str) else "",
        )
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise FileError(file, "bad-syntax", f"it is not a valid dataset YAML file ({cause}); correct it") from error


def _parse_names(names: list[str] | dict[str, str]) -> tuple[str, ...]:
    if isinstance(names, dict):
        names_by_index = {int(index): name for index, name in names.items()}
        num_classes = min(max(names_by_index, default=-1) + 1, _MAX_CLASSES)
        names = [names_by_index.get(index, "") for index in range(num_classes)]
    if not all(isinstance(name, str) for name in names):
        raise TypeError("`names` must be a list or mapping of strings")
    return tuple(map(clean_name, names))


def _parse_paths(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [path for path in values if isinstance(path, str) and path not in ("", "null", "~", "None")]
