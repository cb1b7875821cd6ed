"""The unit of parallel work: read a few hundred label files and the headers of their images.

Workers import neither numpy nor pyarrow, and return flat arrays, which are cheap to send.
"""

import os
import struct
import zlib
from array import array
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from yolodata.core.errors import FileError, YoloError
from yolodata.core.problems import Problem
from yolodata.formats.annotation import Annotation, RawBox
from yolodata.formats.protocol import ReadContext
from yolodata.formats.registry import get_format
from yolodata.ingest import fingerprints
from yolodata.ingest.label_sets import deserialize_annotation
from yolodata.ingest.options import ConvertOptions
from yolodata.ingest.prefetch import PREFETCHED_HEADER
from yolodata.ingest.repair import repair_annotation
from yolodata.io.image_header import ImageHeader, read_header
from yolodata.io.label_files import read_label_file

SEPARATOR = "\0"
"""Joins the paths of a batch: a million separate strings would take several times the memory."""
ORIGINS = ("zero", "voc", "roboflow")
ITEM_SOURCES = ("file", "predicted", "unlabeled")
ITEM_FIELDS = (
    "fingerprint",
    "num_boxes_read",
    "num_boxes",
    "width",  # 0 for an item that gets no row.
    "height",
    "origin",
    "label_source",
    "label_crc",
    "image_crc",
    "is_rescaled",
    "exif_frame_vote",
    "is_exif_undecided",
)
_NO_ROW = (0,) * (len(ITEM_FIELDS) - 2)
_MAX_BUFFERED_BYTES = 2**22

type _Header = ImageHeader | FileError | None
type _Labels = tuple[Annotation, int] | FileError
"""An item's annotation with its file's checksum, or why it could not be read."""


class Reader(NamedTuple):
    """How to obtain the labels of a batch's items."""

    format_name: str
    """The per-image format of the label files. Empty if the batch has the serialized annotations."""
    context: ReadContext
    packed_names: tuple[str | None, ...]


@dataclass(frozen=True)
class Batch:
    root: str
    label_paths: str
    image_paths: str
    """Relative to `root`, one per item and empty for none, joined by SEPARATOR."""
    options: ConvertOptions
    reader: Reader
    annotations: list[bytes]
    """Serialized, one per item. Empty if the reader has a format."""
    prefetched_headers: list[bytes]
    """Like `annotations`: a PREFETCHED_HEADER, or empty bytes for an image that is still to be read."""
    prefer_stored_frame: bool = False
    """Where nothing decides it, take boxes to be on the stored pixels of an image with an EXIF orientation."""

    def __len__(self) -> int:
        return self.label_paths.count(SEPARATOR) + 1

    def select_items(self, indices: list[int]) -> "Batch":
        """Return a batch of the items at `indices`."""
        label_paths, image_paths = (paths.split(SEPARATOR) for paths in (self.label_paths, self.image_paths))
        return replace(
            self,
            label_paths=SEPARATOR.join(label_paths[index] for index in indices),
            image_paths=SEPARATOR.join(image_paths[index] for index in indices),
            annotations=[self.annotations[index] for index in indices] if self.annotations else [],
            prefetched_headers=[],
        )


class BatchResult(NamedTuple):
    items: bytes
    """int64: ITEM_FIELDS of each item."""
    box_values: bytes
    """float32: five columns, one after the other, of x1, y1, x2, y2 and score."""
    labels: bytes
    """int32: indices into `classes`."""
    flags: bytes
    classes: list[str | None]
    problems: list[tuple[int, Problem]]
    """With the index of the item."""


def fingerprint_batch(batch: Batch) -> "array[int]":
    """Return the fingerprint that `read_batch` would give each item, without opening a file."""
    label_files, image_files = _get_absolute_paths(batch)
    settled_time = fingerprints.get_settled_time()
    if batch.annotations:
        label_hashes = list(map(fingerprints.fingerprint_content, batch.annotations))
    else:
        label_hashes = fingerprints.fingerprint_files(label_files, settled_time)
    image_hashes = fingerprints.fingerprint_files(image_files, settled_time)
    return array("q", _fingerprint_items(batch, label_files, image_files, label_hashes, image_hashes))


def read_batch(batch: Batch) -> BatchResult:
    """Read and repair the labels of every item.

    Each step runs over many items before the next starts, which keeps its code in the processor's caches. That is a
    fifth faster than running every step on one item at a time.
    """
    label_files, image_files = _get_absolute_paths(batch)
    settled_time = fingerprints.get_settled_time()
    if batch.annotations:
        labels: list[_Labels] = [deserialize_annotation(data, batch.reader.packed_names) for data in batch.annotations]
        label_hashes = list(map(fingerprints.fingerprint_content, batch.annotations))
    else:
        labels, label_hashes = _read_label_files(batch, label_files, settled_time)
    headers, image_hashes = _read_headers(batch, image_files, settled_time)
    item_fingerprints = _fingerprint_items(batch, label_files, image_files, label_hashes, image_hashes)

    builder = _ResultBuilder(batch)
    for item_index, item in enumerate(zip(item_fingerprints, labels, headers, strict=True)):
        builder.add_item(item_index, *item)
    return builder.build_result()


def _get_absolute_paths(batch: Batch) -> tuple[list[str], list[str]]:
    """Return the label files and the image files. An empty path stays empty."""
    if not os.path.isdir(batch.root):
        raise YoloError(f"A worker cannot see {batch.root}. Every worker needs the files under the same paths.")
    # Only a path on another Windows drive is absolute, and os.path.join takes ten times as long.
    prefix = os.path.join(batch.root, "")
    join = partial(os.path.join, prefix) if os.name == "nt" else prefix.__add__
    label_files, image_files = (
        [path and join(path) for path in paths.split(SEPARATOR)] for paths in (batch.label_paths, batch.image_paths)
    )
    return label_files, image_files


def _fingerprint_items(
    batch: Batch, label_files: list[str], image_files: list[str], label_hashes: list[int], image_hashes: list[int]
) -> list[int]:
    settings_checksum = fingerprints.compute_settings_checksum(batch.reader, batch.options)
    return fingerprints.combine_fingerprints(settings_checksum, label_files, image_files, label_hashes, image_hashes)


def _read_label_files(batch: Batch, files: list[str], settled_time: int) -> tuple[list[_Labels], list[int]]:
    """Return the labels and the fingerprint of each of `files`."""
    read, context = get_format(batch.reader.format_name).read, batch.reader.context
    labels: list[_Labels] = []
    label_hashes: list[int] = []
    contents: list[bytes | FileError] = []
    num_buffered_bytes = 0
    for file in files:
        try:
            data, status = read_label_file(file)
            contents.append(data)
            label_hashes.append(fingerprints.fingerprint_status(status, settled_time))
            num_buffered_bytes += len(data)
        except FileError as error:
            contents.append(error)
            label_hashes.append(fingerprints.NO_FINGERPRINT)
        if num_buffered_bytes < _MAX_BUFFERED_BYTES and len(label_hashes) < len(files):
            continue
        for content, content_file in zip(contents, files[len(labels) :], strict=False):
            try:
                if isinstance(content, FileError):
                    raise content
                (annotation,) = read(content, content_file, context).annotations
                labels.append((annotation, zlib.crc32(content)))
            except FileError as error:
                labels.append(FileError(error.file, error.code, error.cause))  # The traceback would retain the content.
        contents, num_buffered_bytes = [], 0
    return labels, label_hashes


def _read_headers(batch: Batch, files: list[str], settled_time: int) -> tuple[list[_Header], list[int]]:
    """Return the header and the fingerprint of each of `files`."""
    if batch.prefetched_headers and all(batch.prefetched_headers):
        records = list(map(PREFETCHED_HEADER.unpack, batch.prefetched_headers))
        return [ImageHeader._make(record[:-1]) for record in records], [record[-1] for record in records]
    # The status is taken before the content, so a change in between makes the fingerprint stale, not the result.
    image_hashes = fingerprints.fingerprint_files(files, settled_time)
    return list(map(_read_optional_header, files)), image_hashes


def _read_optional_header(file: str) -> _Header:
    try:
        return read_header(file) if file else None
    except FileError as error:
        return error


class _ResultBuilder:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._options = batch, batch.options
        self._label_paths, self._image_paths = batch.label_paths.split(SEPARATOR), batch.image_paths.split(SEPARATOR)
        self._items: list[int] = []
        self._boxes: list[RawBox] = []
        self._problems: list[tuple[int, Problem]] = []

    def add_item(self, item_index: int, fingerprint: int, labels: _Labels, header: _Header) -> None:
        """Repair the item's boxes, and record its fields and problems."""
        if isinstance(labels, FileError):
            self._items += (fingerprint, 0, *_NO_ROW)
            self._problems.append((item_index, Problem(self._label_paths[item_index], labels.code, labels.cause)))
            return
        annotation, label_crc = labels
        num_boxes_read = len(annotation.objects)
        if annotation.notes:
            num_boxes_read += sum(num_dropped for _, _, num_dropped in annotation.notes)
        if isinstance(header, FileError):
            # The failure can end without a change to the file, for example when a decoder is installed.
            self._items += (fingerprints.NO_FINGERPRINT, num_boxes_read, *_NO_ROW)
            problem = Problem(self._image_paths[item_index], header.code, header.cause, num_boxes_read)
            self._problems.append((item_index, problem))
            return

        self._items += (fingerprint, num_boxes_read)
        self._items += self._build_row(annotation, header, num_boxes_read, label_crc)
        if annotation.notes:
            file = self._label_paths[item_index]
            if self._batch.annotations:  # A file of many images does not identify the item.
                file = self._image_paths[item_index] or f"{file}: {annotation.filename}"
            self._problems += [(item_index, Problem(file, *note)) for note in annotation.notes]

    def _build_row(
        self, annotation: Annotation, header: ImageHeader | None, num_boxes_read: int, label_crc: int
    ) -> tuple[int, ...]:
        """Repair and keep the boxes. Return the item's fields from `num_boxes` on."""
        if annotation.is_rejected:
            return _NO_ROW
        if annotation.label_source == "unlabeled":
            if self._options.background:
                annotation.label_source = "file"
            elif not self._options.unlabeled:
                annotation.report("no-labels", "the label file lists it, but it was never labeled")
                return _NO_ROW
        if header is None:
            if annotation.size is None:
                annotation.notes = [("no-size", "no image was found, and it states no size", num_boxes_read)]
                return _NO_ROW
            annotation.notes.insert(0, ("no-image", "no image was found for it", 0))
            header = ImageHeader(round(annotation.size[0]), round(annotation.size[1]), 1, 0)

        width, height, is_rescaled, vote, is_undecided = repair_annotation(
            annotation, header, self._options, self._batch.prefer_stored_frame
        )
        boxes = annotation.objects
        if num_boxes_read and not boxes:
            annotation.report("all-boxes-dropped", "none of its boxes is usable")
            return *_NO_ROW[:-2], vote, is_undecided
        self._boxes += boxes
        origin, source = ORIGINS.index(annotation.origin), ITEM_SOURCES.index(annotation.label_source)
        return len(boxes), width, height, origin, source, label_crc, header.checksum, is_rescaled, vote, is_undecided

    def build_result(self) -> BatchResult:
        names, x1, y1, x2, y2, flags, scores = zip(*self._boxes, strict=True) if self._boxes else [()] * 7
        class_indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
        # struct.pack converts numbers several times faster than array does.
        return BatchResult(
            struct.pack(f"{len(self._items)}q", *self._items),
            struct.pack(f"{5 * len(names)}f", *x1, *y1, *x2, *y2, *scores),
            struct.pack(f"{len(names)}i", *map(class_indices.__getitem__, names)),
            bytes(flags),
            list(class_indices),
            self._problems,
        )
