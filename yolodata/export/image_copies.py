"""Writes the image files of an export: copies, or tiles."""

import io
import os
import shutil
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yolodata.core.errors import FileError, YoloError
from yolodata.core.parallel import map_batches
from yolodata.core.progress import Progress
from yolodata.io.image_header import ImageHeader, read_header
from yolodata.io.image_origin import add_origin
from yolodata.io.image_types import HEIF_SUFFIXES, JPEG_SUFFIXES

if TYPE_CHECKING:
    from PIL import Image

_BATCH_FILE_COUNT = 128

Window = tuple[int, int, int, int]
"""x1, y1, x2, y2 in pixels of the EXIF-oriented image."""


class CopyTask(NamedTuple):
    """One source image, and the files to write from it."""

    path: str | None
    """Relative to the manifest's root. None for a row that has labels only."""
    size: tuple[int, int]
    outputs: list[tuple[str, Window]]
    """Each file's path without a suffix, and the part of the image that it shows."""


def copy_oriented_image(source: str, stem: str, header: ImageHeader | None = None) -> str:
    """Copy the image at `source` to `stem` plus a suffix, and return that path.

    Only an image with an EXIF rotation, or a HEIC image, is re-encoded: other programs often read neither.
    """
    suffix, header = os.path.splitext(source)[1], header or read_header(source)
    if header.orientation == 1 and suffix.lower() not in HEIF_SUFFIXES:
        return shutil.copyfile(source, stem + _normalize_jpeg_suffix(suffix))

    from yolodata.io.images import load_image

    path, data = _encode_image(load_image(source)[0], stem, suffix)
    Path(path).write_bytes(add_origin(data, source, header.checksum))
    return path


def _normalize_jpeg_suffix(suffix: str) -> str:
    """Replace the JPEG suffixes that other programs do not list, such as .jfif."""
    return ".jpg" if suffix.lower() in JPEG_SUFFIXES - {".jpg", ".jpeg"} else suffix


def _encode_image(image: "Image.Image", stem: str, source_suffix: str) -> tuple[str, bytes]:
    """Return the output path and content: JPEG if the source is lossy JPEG or HEIC, and otherwise PNG."""
    output = io.BytesIO()
    if source_suffix.lower() in JPEG_SUFFIXES | HEIF_SUFFIXES:
        suffix = _normalize_jpeg_suffix(source_suffix) if source_suffix.lower() in JPEG_SUFFIXES else ".jpg"
        image.save(output, "JPEG", quality=95, subsampling=0)
    else:
        suffix = ".png"
        image.save(output, "PNG", compress_level=3)
    return stem + suffix, output.getvalue()


def write_images(root: str, tasks: Sequence[CopyTask], progress: Progress) -> list[str]:
    """Run `tasks`, whose paths are relative to `root`, on every core. Return each output's suffix, in order."""
    file_count = sum(len(task.outputs) for task in tasks)
    if all(task.path is None for task in tasks):
        return _run_tasks(root, tasks)
    batch_size = max(1, _BATCH_FILE_COUNT * len(tasks) // file_count)
    suffixes: list[str] = []
    with map_batches(partial(_run_tasks, root), list(batched(tasks, batch_size))) as results:
        for batch_suffixes in results:
            suffixes += batch_suffixes
            progress("Copying images", len(suffixes), file_count)
    return suffixes


def _run_tasks(root: str, tasks: Sequence[CopyTask]) -> list[str]:
    suffixes = []
    for task in tasks:
        if task.path is None:
            suffixes += [".jpg"] * len(task.outputs)
            continue
        try:
            paths = _write_outputs(os.path.join(root, task.path), task)
        except FileError as error:
            raise YoloError(f"{error}. Restore it, or run `yolodata edit --drop-unreadable`.") from error
        suffixes += [path.removeprefix(stem) for path, (stem, _) in zip(paths, task.outputs, strict=True)]
    return suffixes


def _write_outputs(source: str, task: CopyTask) -> list[str]:
    header = read_header(source)
    if header.oriented_size != task.size:
        raise YoloError(f"{task.path} has changed size since the conversion. Run `yolodata convert` again.")
    if len(task.outputs) == 1:
        return [copy_oriented_image(source, task.outputs[0][0], header)]

    from yolodata.io.image_files import allow_large_images
    from yolodata.io.images import load_image

    image, _ = load_image(source)
    paths = []
    for stem, window in task.outputs:
        with allow_large_images():
            path, data = _encode_image(image.crop(window), stem, os.path.splitext(source)[1])
        Path(path).write_bytes(data)
        paths.append(path)
    return paths
