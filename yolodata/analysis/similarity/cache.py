"""The SQLite cache of image features, verified pairs and search results. Deleting it loses only time.

An image is identified by its content key, the first 64 bits of the file's SHA-256.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolodata.analysis.similarity.features import FEATURE_LAYOUTS, Features
from yolodata.core.arrays import Ints
from yolodata.core.errors import YoloError

_VERSION = 3
"""Increase it when features or thresholds change."""
_MAX_FILES, _MAX_PAIRS, _MAX_SEARCHES_PER_KIND, _MAX_UNUSED_DAYS = 250_000, 2_000_000, 12, 60
_SCHEMA = f"""
PRAGMA page_size = 32768;
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stat TEXT, key INTEGER, used_day INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS features (key INTEGER UNIQUE, {", ".join(f"{name} BLOB" for name in Features._fields)});
CREATE TABLE IF NOT EXISTS pairs (first INTEGER, second INTEGER, test INTEGER, result, UNIQUE (first, second, test));
CREATE TABLE IF NOT EXISTS searches (kind TEXT, signature INTEGER, keys BLOB, pairs BLOB, UNIQUE (kind, signature));
PRAGMA user_version = {_VERSION};
"""


class StoredSearch(NamedTuple):
    keys: Ints
    """(images,) sorted content keys of the images that were searched."""
    pairs: Ints
    """(n, 2) content keys of the confirmed pairs."""


def get_cache_path(root: Path) -> Path:
    """Return the cache file for the manifests in the directory `root`."""
    return root / ".yolodata" / "overlap.sqlite"


@contextmanager
def open_cache(path: Path | None) -> Iterator["SimilarityCache"]:
    """Open the cache at `path`. If that is None or cannot be written, use a temporary one."""
    try:
        connection = _connect(path)
    except (OSError, sqlite3.Error):
        connection = _connect(None)
    try:
        with closing(connection):
            yield SimilarityCache(connection)
    except sqlite3.Error as error:
        raise YoloError(f"{path}: the cache failed ({error}). Check the free space, or delete the file.") from error


def _connect(path: Path | None) -> sqlite3.Connection:
    if path is not None:
        path.parent.mkdir(exist_ok=True)
        if path.exists() and not _is_current(path):
            path.unlink()
    connection = sqlite3.connect(path or "", timeout=60)
    try:
        connection.executescript(_SCHEMA)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _is_current(path: Path) -> bool:
    """Version 0 is a file that another process is creating."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master")
            return connection.execute("PRAGMA user_version").fetchone()[0] in (0, _VERSION)
    except sqlite3.OperationalError:  # Locked or not permitted, which says nothing about its content.
        raise
    except sqlite3.DatabaseError:
        return False


def _get_day() -> int:
    return int(time.time() // 86400)


def _decode_field(name: str, data: bytes) -> NDArray[Any]:
    dtype, shape = FEATURE_LAYOUTS[name]
    return np.frombuffer(data, dtype).reshape(shape)


class SimilarityCache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._connection:
            self._connection.executemany(statement, rows)

    def read_keys(self, files: Sequence[tuple[bytes, str]]) -> list[int | None]:
        """Return the content key of each (path, stat signature), or None if unknown, and mark the files as used."""
        query, day = "SELECT key, used_day FROM files WHERE path = ? AND stat = ?", _get_day()
        rows = [self._connection.execute(query, file).fetchone() for file in files]
        outdated = [(day, path) for (path, _), row in zip(files, rows, strict=True) if row and row[1] != day]
        self._write("UPDATE files SET used_day = ? WHERE path = ?", outdated)
        return [row[0] if row else None for row in rows]

    def write_keys(self, files: Iterable[tuple[bytes, str, int]]) -> None:
        """Store (path, stat signature, content key) records."""
        self._write(f"REPLACE INTO files VALUES (?, ?, ?, {_get_day()})", files)

    def list_feature_keys(self) -> set[int]:
        return {key for (key,) in self._connection.execute("SELECT key FROM features")}

    def write_features(self, features: dict[int, Features]) -> None:
        rows = [(key, *(field.tobytes() for field in fields)) for key, fields in features.items()]
        self._write(f"REPLACE INTO features VALUES (?{', ?' * len(Features._fields)})", rows)

    def read_features(self, key: int) -> Features:
        (_, *blobs) = self._connection.execute("SELECT * FROM features WHERE key = ?", (key,)).fetchone()
        return Features(*map(_decode_field, Features._fields, blobs))

    def read_field(self, name: str, keys: Ints) -> Iterator[NDArray[Any]]:
        """Yield the field `name` of Features for each of `keys`."""
        for batch in batched(keys.tolist(), 500):
            query = f"SELECT key, {name} FROM features WHERE key IN ({', '.join('?' * len(batch))})"
            blobs = dict(self._connection.execute(query, batch))
            yield from (_decode_field(name, blobs[key]) for key in batch)

    def read_verdicts(self, tests: Ints) -> Ints:
        """Return 1, 0 or -1 (unknown) for each of `tests` (n, 3): two content keys and the identifier of the test."""
        query = "SELECT result FROM pairs WHERE first = ? AND second = ? AND test = ?"
        rows = (self._connection.execute(query, test).fetchone() for test in tests.tolist())
        return np.array([row[0] if row else -1 for row in rows], np.int8)

    def write_verdicts(self, tests: Ints, verdicts: Sequence[bool]) -> None:
        rows = [(*test, verdict) for test, verdict in zip(tests.tolist(), verdicts, strict=True)]
        self._write("REPLACE INTO pairs VALUES (?, ?, ?, ?)", rows)

    def read_searches(self, kind: str, signature: int | None = None) -> list[StoredSearch]:
        """Return the stored searches of `kind`, newest first: all, or the one with `signature`."""
        query = "SELECT keys, pairs FROM searches WHERE kind = ? AND signature = coalesce(?, signature)"
        return [
            StoredSearch(np.frombuffer(keys, np.int64), np.frombuffer(pairs, np.int64).reshape(-1, 2))
            for keys, pairs in self._connection.execute(f"{query} ORDER BY rowid DESC", (kind, signature))
        ]

    def write_search(self, kind: str, signature: int, search: StoredSearch) -> None:
        row = (kind, signature, search.keys.tobytes(), search.pairs.tobytes())
        self._write("REPLACE INTO searches VALUES (?, ?, ?, ?)", [row])
        newest = f"SELECT rowid FROM searches WHERE kind = :kind ORDER BY rowid DESC LIMIT {_MAX_SEARCHES_PER_KIND}"
        with self._connection:
            self._connection.execute(
                f"DELETE FROM searches WHERE kind = :kind AND rowid NOT IN ({newest})", {"kind": kind}
            )

    def evict_unused(self) -> None:
        """Delete the least recently used entries beyond the limits. Files used since yesterday always stay."""
        day = _get_day()
        surplus = f"SELECT path FROM files ORDER BY used_day DESC LIMIT -1 OFFSET {_MAX_FILES}"
        with self._connection:
            for statement in (
                f"DELETE FROM files WHERE used_day < {day - _MAX_UNUSED_DAYS}",
                f"DELETE FROM files WHERE used_day < {day - 1} AND path IN ({surplus})",
                "DELETE FROM features WHERE key NOT IN (SELECT key FROM files)",
                f"DELETE FROM pairs WHERE rowid <= (SELECT max(rowid) FROM pairs) - {_MAX_PAIRS}",
            ):
                self._connection.execute(statement)
