"""The images of one search: their content keys, their cached features, and the verification of pairs on workers."""

import hashlib
import math
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolodata.analysis.similarity.cache import SimilarityCache, get_cache_path, open_cache
from yolodata.analysis.similarity.features import FEATURE_LAYOUTS, Features, extract_features, single_threaded_opencv
from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import FileError
from yolodata.core.parallel import map_batches
from yolodata.core.progress import Progress, ignore_progress
from yolodata.structures.manifest import Manifest

_HASH_BATCH_FILES, _DECODE_BATCH_IMAGES, _BATCH_PAIRS = 500, 32, 96
_MAX_PENDING_PAIRS = 8192
"""Pairs whose features are in memory at a time."""
_HASH_TIME_FRACTION, _DECODE_TIME_FRACTION, _SEARCH_TIME_FRACTION = 0.3, 0.6, 0.85
"""When each stage stops, as a fraction of the time limit."""


def compute_signature(*arrays: NDArray[Any]) -> int:
    """Return a 64-bit hash of `arrays`."""
    return _to_key(hashlib.sha256(b"".join(b"%d:" % array.size + array.tobytes() for array in arrays)).digest())


def _to_key(digest: bytes) -> int:
    return int.from_bytes(digest[:8], signed=True)


def rank_names(names: Sequence[str]) -> Ints:
    """Return the rank (n,) of each name in natural order, in which frame_9 precedes frame_10."""
    padded = [re.sub(r"\d+", lambda match: match[0].zfill(24), name) for name in names]
    return np.argsort(np.array(sorted(range(len(names)), key=padded.__getitem__), np.int64))


class ImageIndex:
    """A list of image files, in which byte-identical files are one node.

    Attributes:
        paths: The files, relative to `root` or absolute. None stands for a row without an image.
        keys: (nodes,) sorted content keys of the images that could be decoded.
        nodes: (files,) each file's index into `keys`, or -1.
        errors: The cause, by file index, for each file that cannot be decoded.
        is_complete: False once the time limit has skipped any work.
    """

    def __init__(
        self,
        cache: SimilarityCache,
        root: Path,
        paths: Sequence[str | None],
        progress: Progress = ignore_progress,
        scheduler: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        self.cache, self.root, self.paths, self.progress, self._scheduler = cache, root, paths, progress, scheduler
        self._start_time, self._time_limit = time.monotonic(), math.inf if time_limit is None else time_limit
        self.keys: Ints = np.empty(0, np.int64)
        self.nodes: Ints = np.full(len(paths), -1)
        self.errors: dict[int, FileError] = {}
        self.is_complete = True

    def is_out_of_time(self, fraction: float = _SEARCH_TIME_FRACTION) -> bool:
        """Call this before more work: it returns True, and marks the index incomplete, if that must be skipped."""
        is_late = time.monotonic() - self._start_time >= fraction * self._time_limit
        self.is_complete &= not is_late
        return is_late

    def get_path(self, file_index: int) -> str:
        return os.path.join(self.root, self.paths[file_index] or "")

    @cached_property
    def first_files(self) -> Ints:
        """(nodes,) the index of each node's first file."""
        values, first_indices = np.unique(self.nodes, return_index=True)
        return first_indices[values >= 0]

    def load(self, *, read_images: bool = True) -> None:
        """Fill `keys`, `nodes` and `errors`. Without `read_images`, files that are not in the cache get no node."""
        signatures = {index: self._stat_file(index) for index, path in enumerate(self.paths) if path}
        cached_keys = self.cache.read_keys([(self._encode_path(i), value) for i, value in signatures.items()])
        file_keys = {index: key for index, key in zip(signatures, cached_keys, strict=True) if key is not None}
        known_keys = self.cache.list_feature_keys()
        if read_images:
            new_keys = self._hash_files({i: value for i, value in signatures.items() if i not in file_keys})
            file_keys |= new_keys
            known_keys |= self._extract_features({i: key for i, key in file_keys.items() if key not in known_keys})
            if new_keys:
                self.cache.evict_unused()
        file_keys = {index: key for index, key in file_keys.items() if key in known_keys}
        self.keys, self.nodes[list(file_keys)] = np.unique(
            np.array([*file_keys.values()], np.int64), return_inverse=True
        )

    def _encode_path(self, file_index: int) -> bytes:
        return os.fsencode(self.paths[file_index] or "")

    def _stat_file(self, file_index: int) -> str:
        try:
            status = os.stat(self.get_path(file_index))
        except OSError:
            return ""
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def _map_until[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], batch_size: int, time_fraction: float
    ) -> Iterator[list[Result]]:
        """Yield the results of `function` in batches, in the order of `items`, until the time is up."""
        if not items or self.is_out_of_time(time_fraction):
            return
        if self._time_limit < math.inf:  # Batches that have started cannot be canceled.
            batch_size = max(batch_size // 4, 1)
        batches = list(batched(items, batch_size))
        with map_batches(partial(_map_batch, function), batches, scheduler=self._scheduler) as results:
            for batch_count, result in enumerate(results, 1):
                yield result
                if batch_count < len(batches) and self.is_out_of_time(time_fraction):
                    return

    def _hash_files(self, signatures: dict[int, str]) -> dict[int, int]:
        indices, outcomes = list(signatures), []
        paths = [self.get_path(index) for index in indices]
        for batch in self._map_until(_hash_file, paths, _HASH_BATCH_FILES, _HASH_TIME_FRACTION):
            outcomes += batch
            self.progress("Reading images", len(outcomes), len(indices))
        keys = {}
        for index, outcome in zip(indices, outcomes, strict=False):
            if isinstance(outcome, FileError):
                self.errors[index] = outcome
            else:
                keys[index] = outcome
        self.cache.write_keys((self._encode_path(index), signatures[index], key) for index, key in keys.items())
        return keys

    def _extract_features(self, file_keys: dict[int, int]) -> set[int]:
        """Decode one file per content key, store the features, and return the keys that succeeded."""
        paths = {key: self.get_path(index) for index, key in file_keys.items()}
        extracted: set[int] = set()
        errors: dict[int, FileError] = {}
        for batch in self._map_until(_decode_file, list(paths.items()), _DECODE_BATCH_IMAGES, _DECODE_TIME_FRACTION):
            errors |= {key: outcome for key, outcome in batch if isinstance(outcome, FileError)}
            features = {key: outcome for key, outcome in batch if isinstance(outcome, Features)}
            self.cache.write_features(features)
            extracted.update(features)
            self.progress("Decoding images", len(extracted) + len(errors), len(paths))
        self.errors |= {index: errors[key] for index, key in file_keys.items() if key in errors}
        return extracted

    def read_field(self, name: str, nodes: Ints, length: int) -> NDArray[Any]:
        """Return the flattened field `name` of Features as (len(nodes), length), padded with zeros."""
        rows = np.zeros((len(nodes), length), FEATURE_LAYOUTS[name][0])
        for row, values in zip(rows, self.cache.read_field(name, self.keys[nodes]), strict=True):
            row[: values.size] = values.ravel()
        return rows

    def verify_pairs[Task](
        self, pairs: Ints, test_ids: Ints, make_task: Callable[[int, int], Task], verify: Callable[[Task], bool]
    ) -> Bools:
        """Return the verdict (n,) on each of `pairs` (n, 2) of nodes, from the cache or else from the workers.

        Args:
            pairs: The smaller node first.
            test_ids: (n,) what the verdict depends on besides the two images.
            make_task: Builds the argument of `verify` from two nodes.
            verify: Runs on a worker.
        """
        tests = np.column_stack([self.keys[pairs], test_ids])
        verdicts = self.cache.read_verdicts(tests)
        unknown, done_count = np.flatnonzero(verdicts < 0), 0
        for start in range(0, len(unknown), _MAX_PENDING_PAIRS):
            if self.is_out_of_time():
                break
            tasks = [make_task(*pair) for pair in pairs[unknown[start : start + _MAX_PENDING_PAIRS]].tolist()]
            for batch in self._map_until(verify, tasks, _BATCH_PAIRS, _SEARCH_TIME_FRACTION):
                indices = unknown[done_count : done_count + len(batch)]
                verdicts[indices] = batch
                self.cache.write_verdicts(tests[indices], batch)
                done_count += len(batch)
                self.progress("Comparing images", done_count, len(unknown))
        return verdicts > 0

    def read_pair_features(self, first_node: int, second_node: int) -> tuple[Features, Features]:
        first, second = (self.cache.read_features(int(self.keys[node])) for node in (first_node, second_node))
        return first, second

    def find_nodes(self, keys: Ints) -> Ints:
        """Return the node of each content key, or -1, in the shape of `keys`."""
        return np.where(np.isin(keys, self.keys), np.searchsorted(self.keys, keys), -1)

    def list_file_pairs(self, node_pairs: Ints) -> Ints:
        """Return pairs (n, 2) of file indices that connect the files as `node_pairs` (m, 2) connects their nodes."""
        files = np.flatnonzero(self.nodes >= 0)
        # mypy needs these annotations: inferring the nested NumPy overloads takes it minutes.
        first_copies: Ints = self.first_files[self.nodes[files]]
        copy_pairs: Ints = np.column_stack([first_copies, files])[first_copies != files]
        file_pairs: Ints = self.first_files[node_pairs]
        pairs: Ints = np.concatenate([file_pairs, copy_pairs])
        return pairs


@contextmanager
def open_index(
    manifest: Manifest,
    progress: Progress = ignore_progress,
    *,
    extra_paths: Sequence[str] = (),
    scheduler: str | None = None,
    time_limit: float | None = None,
    read_images: bool = True,
) -> Iterator[ImageIndex]:
    """Yield the loaded index of the images of `manifest`, whose file indices are its rows, and then `extra_paths`.

    Args:
        scheduler: The address of a Dask scheduler for the per-image and per-pair work. By default it runs on all cores.
        time_limit: Seconds after which the index, and every search on it, skips the remaining work.
        read_images: If False, only the cache is read.
    """
    cache_path = get_cache_path(manifest.root)
    is_cached = manifest.has_image.any() and (read_images or cache_path.exists())
    with open_cache(cache_path if is_cached else None) as cache, single_threaded_opencv():
        index = ImageIndex(cache, manifest.root, [*manifest.paths, *extra_paths], progress, scheduler, time_limit)
        index.load(read_images=read_images)
        yield index


def _map_batch[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    with single_threaded_opencv():
        return [function(item) for item in items]


def _hash_file(path: str) -> int | FileError:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return FileError(path, "damaged-image", "is not a regular file")
        with open(path, "rb") as file:
            return _to_key(hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        code = "missing-file" if isinstance(error, FileNotFoundError) else "damaged-image"
        return FileError(path, code, f"cannot be read: {error.strerror}")


def _decode_file(file: tuple[int, str]) -> tuple[int, Features | FileError]:
    key, path = file
    try:
        return key, extract_features(path)
    except FileError as error:
        return key, FileError(path, "damaged-image", error.cause)
