"""Groups labels into sets that share a format and a location."""

import marshal
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import NamedTuple

from yolodata.core.errors import FileError
from yolodata.core.problems import Problem
from yolodata.core.progress import Progress
from yolodata.core.splits import SPLITS, get_split_of_path, parse_split_name
from yolodata.formats.annotation import Annotation
from yolodata.formats.protocol import LabelFile, LabelFormat, ReadContext
from yolodata.ingest.detection import DetectedFiles
from yolodata.ingest.discovery import DirectoryListing, Stems
from yolodata.io.label_files import MAX_COCO_BYTES, read_label_bytes

type ImageRef = tuple[DirectoryListing, str]
"""A directory, and a key of its `images`."""

_UNION_NAME = re.compile("train[-_]?val", re.IGNORECASE)
_get_annotation_fields = attrgetter(*(annotation_field.name for annotation_field in fields(Annotation)))


class DeclaredImage(NamedTuple):
    """An entry of a file that labels many images."""

    filename: str
    """Without directories."""
    fallback_filename: str
    split: int
    source_id: int | str | None
    serialized_annotation: bytes


@dataclass(eq=False)
class LabelSet:
    """The per-image label files of one directory, or the entries of one file that name the same directory.

    Every dictionary is keyed by the stems of `stems`.
    """

    label_format: LabelFormat | None
    """None for a set of images that have no labels."""
    directory: DirectoryListing
    stems: Stems
    split: int
    """The split that the path of the labels names, or -1."""
    context: ReadContext = field(default_factory=ReadContext)
    file: str = ""
    """The file that contains every entry. Empty for per-image files."""
    declared_parents: tuple[str, ...] = ()
    """The directories in the entries' image names."""
    entries: dict[str, DeclaredImage] = field(default_factory=dict)
    packed_names: tuple[str | None, ...] = ()
    classes: tuple[str, ...] = ()
    category_ids: dict[str, int] = field(default_factory=dict)
    images: dict[str, ImageRef] = field(default_factory=dict)
    """Filled by pairing."""
    splits: dict[str, int] = field(default_factory=dict)
    """Indices into SPLITS. A stem that is absent has no split."""
    join_keys: dict[str, int] = field(default_factory=dict)
    """Labels that have the same key, in any set, belong to one image."""

    @property
    def parts(self) -> tuple[str, ...]:
        return *self.directory.parts, *self.declared_parents

    def get_file(self, stem: str) -> str:
        """Return the path of the label file of `stem`, or of the image if the set has no labels."""
        return self.file or self.directory.path + stem + self.stems[stem]

    def remove_stems(self, stems: set[str]) -> None:
        """Remove the labels of `stems` from the set."""
        if stems:
            self.stems = {stem: suffix for stem, suffix in self.stems.items() if stem not in stems}
            self.images = {stem: image for stem, image in self.images.items() if stem not in stems}


def serialize_annotation(annotation: Annotation, label_crc: int) -> bytes:
    """Return `annotation` and its file's checksum in a quarter of the objects' memory, ready to send to a worker."""
    # Version 2 has no object references, so equal annotations give equal bytes.
    return marshal.dumps((_get_annotation_fields(annotation), label_crc), 2)


def deserialize_annotation(data: bytes, packed_names: Sequence[str | None]) -> tuple[Annotation, int]:
    """Invert `serialize_annotation`, and unpack the boxes."""
    values, label_crc = marshal.loads(data)
    annotation = Annotation(*values)
    annotation.unpack_objects(packed_names)
    return annotation, label_crc


def build_label_sets(
    files: DetectedFiles, context: ReadContext, problems: list[Problem], progress: Progress
) -> list[LabelSet]:
    """Return the sets of `files`. Files that label many images are parsed here; the others are left to the workers."""
    if files.label_format.is_per_image:
        label_set = LabelSet(files.label_format, files.directory, files.stems, files.directory.split, context)
        label_set.classes = context.classes or _read_declared_classes(label_set)
        return [label_set]
    label_sets = []
    for stem, suffix in files.stems.items():
        progress(f"Reading {files.label_format.title}", 0, 0)
        try:
            label_sets += _read_collection(files.label_format, files.directory, stem + suffix, context, problems)
        except FileError as error:
            problems.append(Problem(files.directory.path + stem + suffix, error.code, error.cause))
    return label_sets


def read_annotation(label_set: LabelSet, stem: str) -> Annotation | None:
    """Return the labels of `stem`, or None if the file is unusable, which a worker reports later."""
    if label_set.entries:
        return deserialize_annotation(label_set.entries[stem].serialized_annotation, label_set.packed_names)[0]
    label_file = _read_label_file(label_set, stem)
    return next(iter(label_file.annotations)) if label_file else None


def _read_label_file(label_set: LabelSet, stem: str) -> LabelFile | None:
    assert label_set.label_format is not None
    file, context = label_set.get_file(stem), label_set.context
    try:
        return label_set.label_format.read(read_label_bytes(os.path.join(context.root, file)), file, context)
    except FileError:
        return None


def _read_declared_classes(label_set: LabelSet) -> tuple[str, ...]:
    label_file = _read_label_file(label_set, next(iter(label_set.stems)))
    return tuple(label_file.classes) if label_file else ()


def _read_collection(
    label_format: LabelFormat, directory: DirectoryListing, filename: str, context: ReadContext, problems: list[Problem]
) -> list[LabelSet]:
    file = directory.path + filename
    data = read_label_bytes(os.path.join(context.root, file), MAX_COCO_BYTES)
    label_crc = zlib.crc32(data)
    label_file = label_format.read(data, file, context)
    del data
    classes, category_ids = tuple(label_file.classes) or context.classes, dict(label_file.category_ids or {})
    name_split = get_split_of_path(re.split(r"[-_. ]", filename))
    is_union = _UNION_NAME.search(filename) is not None  # Its images are train unless their own path says otherwise.
    file_split = -1 if is_union else name_split if name_split >= 0 else directory.split
    sets_by_parent: dict[str, LabelSet] = {}
    for annotation in label_file.annotations:
        parent, _, image_name = _clean_path(annotation.filename).rpartition("/")
        if parent not in sets_by_parent:
            parents = tuple(part for part in parent.split("/") if part not in ("", ".", ".."))
            split = file_split if file_split >= 0 else get_split_of_path(list(parents))
            sets_by_parent[parent] = LabelSet(
                label_format,
                directory,
                {},
                split,
                context,
                file,
                parents,
                {},
                label_file.packed_names,
                classes,
                category_ids,
            )
        label_set = sets_by_parent[parent]
        stem = image_name.rpartition(".")[0] or image_name
        if stem in label_set.stems:
            stem = image_name if image_name not in label_set.stems else f"{image_name}~{len(label_set.stems)}"
        label_set.stems[stem] = ""
        label_set.entries[stem] = DeclaredImage(
            image_name,
            annotation.fallback_filename and _clean_path(annotation.fallback_filename).rpartition("/")[2],
            parse_split_name(annotation.split) if annotation.split else -1,
            annotation.source_id,
            serialize_annotation(annotation, label_crc),
        )
    for label_set in sets_by_parent.values() if is_union else ():
        label_set.splits = dict.fromkeys(label_set.stems, SPLITS.index("train"))
    problems += [Problem(file, *note) for note in label_file.notes]
    return list(sets_by_parent.values())


def _clean_path(path: str) -> str:
    if not path.isascii():
        path = path.encode(errors="replace").decode()
    return path.replace("\0", "").replace("\\", "/")
