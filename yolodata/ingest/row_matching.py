"""Identifies which rows of a manifest the rows of a fresh conversion are, also after their files moved."""

import hashlib
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolodata.core.arrays import Bools, Ints
from yolodata.io.image_origin import read_origin
from yolodata.io.paths import get_common_depth
from yolodata.structures.manifest import Manifest

_MAX_DIRECTORY_MOVES = 64


class RowKey(NamedTuple):
    id: str
    path: str | None
    label_path: str | None
    image_crc: int | None
    label_crc: int | None
    source_hash: int | None = None

    @property
    def file(self) -> str:
        return self.path or self.label_path or ""

    @property
    def stem(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def named_content(self) -> tuple[str, int | None]:
        return (posixpath.basename(self.path), self.image_crc) if self.path else (self.stem, self.label_crc)


type KeyFunction = Callable[[RowKey], Hashable | None]


@dataclass(frozen=True)
class RowMatches:
    known_index: Ints
    """(fresh rows,) index into the previous rows followed by the dropped images, or -1."""
    is_moved: Bools
    """(fresh rows,) matched under another path."""
    directory_moves: list[tuple[str, str]]
    """Old and new path prefixes, each empty or ending in a slash."""


def get_row_keys(manifest: Manifest) -> list[RowKey]:
    return list(map(RowKey, *(manifest.get_values(name) for name in RowKey._fields)))


def get_known_keys(previous: Manifest) -> list[RowKey]:
    """Return the keys of the rows of `previous`, followed by those of its dropped images."""
    return get_row_keys(previous) + [RowKey(*image[:5]) for image in previous.edits.dropped_images]


class _Matcher:
    def __init__(self, known: Sequence[RowKey], fresh: Sequence[RowKey]) -> None:
        self.known, self.fresh = known, fresh
        self.known_index = np.full(len(fresh), -1)
        self.unmatched_known = dict.fromkeys(range(len(known)))

    def match(
        self,
        get_key: KeyFunction,
        candidates: Sequence[int] | None = None,
        *,
        unique: bool = False,
        get_known_key: KeyFunction | None = None,
    ) -> list[int]:
        """Pair unmatched rows that have equal keys, in order, or with `unique` only unambiguous ones.

        Returns the fresh rows that were matched.
        """
        fresh_rows = np.flatnonzero(self.known_index < 0).tolist()
        if not fresh_rows:
            return []
        indices_by_key: dict[Hashable, list[int]] = {}
        for index in reversed(self.unmatched_known if candidates is None else candidates):
            if index in self.unmatched_known and (key := (get_known_key or get_key)(self.known[index])) is not None:
                indices_by_key.setdefault(key, []).append(index)
        fresh_keys = [get_key(self.fresh[row]) for row in fresh_rows] if indices_by_key else []
        key_counts = Counter(fresh_keys if unique else ())
        matched_rows = []
        for row, key in zip(fresh_rows, fresh_keys, strict=False):
            indices = indices_by_key.get(key)
            if indices and not (unique and (len(indices) > 1 or key_counts[key] > 1)):
                self.known_index[row] = index = indices.pop()
                del self.unmatched_known[index]
                matched_rows.append(row)
        return matched_rows


def match_rows(previous: Manifest, fresh: Manifest, *, follow_copies: bool) -> RowMatches:
    """Match the rows of `fresh` to those of `previous`, which has the same root.

    Unchanged images match first, then moved and renamed ones, and last the files whose content changed in place.
    With `follow_copies`, a copy of a directory counts as a move if it makes up most of `fresh`.
    """
    is_moved = np.zeros(len(fresh), bool)
    if all(previous.has_same_column(fresh, name) for name in ("id", "path", "label_path", "image_crc")):
        return RowMatches(np.arange(len(fresh)), is_moved, [])
    matcher = _Matcher(get_known_keys(previous), get_row_keys(fresh))
    matcher.match(lambda key: (key.path, key.label_path, key.image_crc) if key.path else (key.label_path, key.stem))
    matcher.match(lambda key: key.path and (key.path, key.image_crc))
    directory_moves = []
    if (matcher.known_index < 0).any() and matcher.unmatched_known:
        unmatched_mask = matcher.known_index < 0
        directory_moves = _match_moved_files(matcher, previous.root, follow_copies)
        is_moved = unmatched_mask & (matcher.known_index >= 0)
    matcher.match(lambda key: key.path and (key.path, key.label_path))
    matcher.match(lambda key: key.path)
    matcher.match(lambda key: key.label_path and (key.label_path, key.stem))
    label_uses = Counter(key.label_path for key in matcher.fresh)
    matcher.match(lambda key: key.label_path if label_uses[key.label_path] == 1 else None, unique=True)
    return RowMatches(matcher.known_index, is_moved, directory_moves)


def _match_moved_files(matcher: _Matcher, root: Path, follow_copies: bool) -> list[tuple[str, str]]:
    known, fresh = matcher.known, matcher.fresh
    fresh_paths = {key.path for key in fresh}
    # An unmatched row whose path is among the fresh ones was overwritten by another image.
    candidates = [
        index
        for index in matcher.unmatched_known
        if (known[index].path and known[index].path in fresh_paths)
        or not os.path.exists(os.path.join(root, known[index].file))
    ]
    if follow_copies:
        known_content = {(known[index].named_content, known[index].label_crc) for index in matcher.unmatched_known}
        if 2 * sum((key.named_content, key.label_crc) in known_content for key in fresh) > len(fresh):
            candidates = list(matcher.unmatched_known)

    def count_moves(rows: list[int]) -> Counter[tuple[str, str]]:
        pairs = [(known[matcher.known_index[row]], fresh[row]) for row in rows]
        paths = [(old.file, new.file) for old, new in pairs] + [(old.label_path, new.label_path) for old, new in pairs]
        directories = Counter((posixpath.dirname(old), posixpath.dirname(new)) for old, new in paths if old and new)
        moves: Counter[tuple[str, str]] = Counter()
        for (old, new), count in directories.items():
            if old != new:
                moves[_strip_common_suffix(old, new)] += count
        return moves

    moves = count_moves(matcher.match(lambda key: key.named_content, candidates, unique=True))
    for old_prefix, new_prefix in _list_frequent(moves):
        matcher.match(
            lambda key: (key.file, not key.path and key.stem),
            candidates,
            get_known_key=lambda key, old=old_prefix, new=new_prefix: (  # type: ignore[misc]
                (new + key.file.removeprefix(old), not key.path and key.stem) if key.file.startswith(old) else None
            ),
        )
    moves += count_moves(matcher.match(lambda key: key.named_content, candidates))
    # `image_crc` covers only 4 KB, so a renamed file must also have the same labels.
    matcher.match(lambda key: key.path and (key.image_crc, key.source_hash), candidates, unique=True)
    matcher.match(lambda key: key.path and (key.image_crc, key.label_crc), candidates, unique=True)
    return _list_frequent(moves)


def _list_frequent(moves: Counter[tuple[str, str]]) -> list[tuple[str, str]]:
    return [move for move, _ in moves.most_common(_MAX_DIRECTORY_MOVES)]


def _strip_common_suffix(old_directory: str, new_directory: str) -> tuple[str, str]:
    old_parts, new_parts = (tuple(filter(None, path.split("/")))[::-1] for path in (old_directory, new_directory))
    depth = get_common_depth(old_parts, new_parts)
    old_prefix, new_prefix = ("".join(f"{part}/" for part in parts[depth:][::-1]) for parts in (old_parts, new_parts))
    return old_prefix, new_prefix


def follow_directory_moves(path: str, root: Path, directory_moves: Sequence[tuple[str, str]]) -> str:
    """Return where the file or directory at `path` is now, if it no longer exists and one of the moves explains it."""
    if not os.path.exists(os.path.join(root, path)):
        for old_prefix, new_prefix in directory_moves:
            if f"{path}/".startswith(old_prefix):
                new_path = posixpath.normpath(new_prefix + f"{path}/".removeprefix(old_prefix))
                if os.path.exists(os.path.join(root, new_path)):
                    return new_path
    return path


def find_identical_images(previous: Manifest, fresh: Manifest, fresh_mask: Bools) -> dict[int, list[int]]:
    """Map the rows in `fresh_mask` to the indices of `get_known_keys` whose image file has the same bytes.

    A copy that the toolkit re-encoded, such as an exported EXIF-rotated image, counts as its original.
    """
    if not fresh_mask.any():
        return {}

    @cache
    def hash_file(path: str) -> bytes | None:
        try:
            with open(os.path.join(previous.root, path), "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError:
            return None

    crcs = fresh.get_values("image_crc")
    rows = np.flatnonzero(fresh_mask & fresh.has_image).tolist()
    origins = {row: origin for row in rows if (origin := read_origin(str(fresh.image_file(row))))}
    for row, origin in origins.items():
        crcs[row] = origin.checksum
    fresh_crcs = {crcs[row] for row in rows}
    known_crcs = set()
    indices_by_digest: dict[bytes | None, list[int]] = {}
    for index, key in enumerate(get_known_keys(previous)):
        if key.path and key.image_crc in fresh_crcs and (digest := hash_file(key.path)):
            known_crcs.add(key.image_crc)
            indices_by_digest.setdefault(digest, []).append(index)
    digests = {
        row: origins[row].digest if row in origins else hash_file(fresh.get_name(row))
        for row in rows
        if crcs[row] in known_crcs
    }
    return {row: indices_by_digest[digest] for row, digest in digests.items() if digest in indices_by_digest}
