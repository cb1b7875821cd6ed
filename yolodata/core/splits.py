"""The three splits, and their common spellings."""

import re

SPLITS = ("train", "val", "test")
_SPELLINGS = {"train": 0, "training": 0, "trainval": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
_DECORATED = re.compile(r"([a-z]+?)[-_ ]?(?:\d{4}|set|data|images?|labels?|annotations?)?")
_VISDRONE = re.compile(r"visdrone\d{4}-[a-z]+-(train|val|test)(?:-dev|-challenge)?")


def parse_split_name(name: str) -> int:
    """The index into SPLITS that a directory or list `name` such as `valid` or `train2017` denotes, or -1."""
    match = _DECORATED.fullmatch(name.lower()) or _VISDRONE.fullmatch(name.lower())
    return _SPELLINGS.get(match[1], -1) if match else -1


def get_split_of_path(parts: list[str]) -> int:
    """Return the split index of the last of `parts` that is a split name, or -1."""
    return next((split for part in reversed(parts) if (split := parse_split_name(part)) >= 0), -1)
