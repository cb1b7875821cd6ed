"""Atomic writes of files and directories.

The name of a temporary file identifies its process. A later write into the same directory removes those of
processes that no longer exist, so SIGTERM and SIGKILL leave nothing behind for long.
"""

import os
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

from yolodata.core.errors import YoloError

_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{12}(?:-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9}))?\.partial")
_MAX_AGE_SECONDS = 24 * 3600
"""A temporary file whose process cannot be queried, as on another host, is abandoned after this time."""


@cache
def _get_host_key() -> str:
    """Identify the scope in which process ids are comparable: the host and, on Linux, the PID namespace."""
    if sys.platform == "win32":
        return "0" * 8
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{zlib.crc32(os.fsencode(f'{os.uname().nodename}/{namespace}')):08x}"


def _make_temporary_path(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{os.urandom(6).hex()}-{_get_host_key()}-{os.getpid()}.partial")


def _is_abandoned(path: Path, host_key: str | None, pid: str | None) -> bool:
    if pid is None:
        return True
    if host_key != _get_host_key() or sys.platform == "win32":
        return time.time() - path.lstat().st_mtime > _MAX_AGE_SECONDS
    try:
        os.kill(int(pid), 0)  # Signal 0 only tests whether the process exists.
    except ProcessLookupError:
        return True
    return False


def _remove_temporary(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files in `directory` of processes that were killed. Those of live writers are kept."""
    with suppress(OSError):
        for name in os.listdir(directory):
            if name.endswith(".partial") and (match := _TEMPORARY_NAME.fullmatch(name)):
                with suppress(OSError):
                    if _is_abandoned(directory / name, match["host"], match["pid"]):
                        _remove_temporary(directory / name)


_remove_partial_files_once = lru_cache(maxsize=1024)(remove_partial_files)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to disk, on file systems that support it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success.

    The file keeps the mode of the one it replaces. A `durable` write also survives a power failure, and gives a new
    file the mode that the umask allows, whichever library wrote it. Pass False when writing many small files.
    """
    target = Path(os.path.realpath(path))
    staging_path = temporary_path = _make_temporary_path(target)
    try:
        if durable:
            remove_partial_files(target.parent)
            # A directory also contains any temporary file that the writing library creates beside its output.
            staging_path.mkdir()
            temporary_path = staging_path / "file.partial"
        else:
            _remove_partial_files_once(target.parent)
        yield temporary_path
        if durable:
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(PermissionError):  # Some network and FAT mounts have fixed modes.
                temporary_path.chmod(staging_path.stat().st_mode & 0o666)
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
        if durable:
            sync_directory(target.parent)
    except OSError as error:
        raise YoloError(f"{path}: cannot be written ({error.strerror or error}). Check space and access.") from error
    finally:
        _remove_temporary(staging_path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path, durable=False) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def require_unused(directory: Path) -> None:
    """Raise YoloError unless `directory` is absent or empty."""
    remove_partial_files(directory)
    if directory.exists() and not (directory.is_dir() and not any(directory.iterdir())):
        raise YoloError(f"{directory} already exists and is not an empty directory. Name a new one, or remove it.")


@contextmanager
def atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes `path` on success. A non-empty directory is never replaced."""
    require_unused(path)
    target = path.resolve()
    temporary_path = _make_temporary_path(target)
    remove_partial_files(target.parent)
    temporary_path.mkdir()
    try:
        yield temporary_path
        if target.exists():
            # Keep the directory itself: it may be a mount point or the working directory of a process.
            for entry in temporary_path.iterdir():
                shutil.move(entry, target / entry.name)
        else:
            temporary_path.rename(target)
    finally:
        _remove_temporary(temporary_path)
