"""Parses COCO JSON without building a Python object for every value in the file."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from yolodata.core.errors import FileError
from yolodata.formats.annotation import (
    CROWD,
    DIFFICULT,
    PACKED_BOX,
    TRUNCATED,
    Annotation,
    Corners,
    Note,
    clean_name,
    enclose_points,
    enclose_rotated_box,
    parse_flag,
    parse_number,
    parse_score,
    parse_size,
)
from yolodata.formats.protocol import LabelFile

_CHUNK_ENTRIES = 2048
_MISSING_NAME, _IGNORE_REGION = -1, -2
"""Indices of the last two names."""
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NON_FINITE_NUMBER = re.compile(rb"(?<=[\[,:\s])(?:NaN|-?Infinity)(?=\s*[,\]}])")
_SURROGATE_ESCAPE = re.compile(rb"(\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..)|\\u[dD][89a-fA-F]..")


class _Image(msgspec.Struct, gc=False):
    id: int | float | str
    file_name: str | int | None = None
    coco_url: str | None = None
    width: Any = None
    height: Any = None
    predicted: Any = False


class _Category(msgspec.Struct):
    id: int | float | str
    name: Any
    supercategory: Any = None


class _Entry(msgspec.Struct, gc=False):
    image_id: int | float | str | None = None
    category_id: int | float | str | None = None
    bbox: Any = None
    iscrowd: Any = None
    difficult: Any = None
    truncated: Any = None
    score: Any = None
    attributes: Any = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")


class _PlainAttributes(msgspec.Struct, gc=False):
    difficult: Any = None
    truncated: Any = None
    rotation: Any = None


class _PlainEntry(msgspec.Struct, gc=False):
    """An entry as nearly all files write it. It decodes in half the time of `_Entry`."""

    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: Any = None
    difficult: Any = None
    truncated: Any = None
    score: Any = None
    attributes: _PlainAttributes | None = None


class _Document(msgspec.Struct):
    images: list[_Image] | dict[str, _Image]
    categories: list[_Category] | dict[str, _Category] = []
    annotations: list[msgspec.Raw] | dict[str, msgspec.Raw] | None = None


_decode_entry = msgspec.json.Decoder(_Entry).decode


def read_coco(data: bytes, file: str, encoding: str | None) -> LabelFile:
    """Parse `data`, the content of `file`. The annotations are built as they are iterated."""
    document = _decode_document(data, file, encoding)
    images = _to_list(document.images)
    categories = sorted(_to_list(document.categories), key=lambda category: str(_normalize_id(category.id)).zfill(20))
    entries = _to_list(document.annotations or [])
    if entries and not categories:
        raise FileError(file, "other-format", "it has annotations, but no COCO categories")
    is_labeled = document.annotations is not None and bool(categories)
    del document

    collector = _BoxCollector(images, categories)
    collector.collect(entries)
    notes = []
    if collector.num_orphans:
        notes.append(("no-size", "it has boxes of images that it does not list", collector.num_orphans))
    classes = _select_classes(categories, collector.used_indices)
    category_ids = {name: key for name, key in classes.items() if isinstance(key, int)}
    annotations = _build_annotations(images, collector, is_labeled)
    return LabelFile(annotations, tuple(classes), notes, category_ids, collector.names)


def _to_list[Item](items: list[Item] | dict[str, Item]) -> list[Item]:
    return list(items.values()) if isinstance(items, dict) else items


def _normalize_id(value: float | str | None) -> int | str:
    """Return one key for 7, 7.0 and "7"."""
    if isinstance(value, int):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, str) and _INTEGER.fullmatch(value) else str(value)


def _decode_document(data: bytes, file: str, encoding: str | None) -> _Document:
    try:
        encoding = encoding or json.detect_encoding(data)
        if encoding != "utf-8":
            data = data.decode(encoding).removeprefix("\ufeff").encode()
        try:
            return msgspec.json.decode(data, type=_Document)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            data.decode()  # Invalid UTF-8 has its own problem code.
            # Python's json module writes NaN and lone surrogates, which JSON forbids.
            data = _NON_FINITE_NUMBER.sub(b"null", data)
            data = _SURROGATE_ESCAPE.sub(lambda match: match[1] or b"?", data)
            return msgspec.json.decode(data, type=_Document)
    except UnicodeError as error:
        raise FileError(file, "bad-encoding", f"it is not {encoding} text; try --encoding") from error
    except msgspec.ValidationError as error:
        raise FileError(file, "other-format", f"it lacks COCO's images or categories ({error})") from error
    except msgspec.DecodeError as error:
        raise FileError(file, "bad-syntax", f"it is truncated or is not JSON ({error})") from error
    except RecursionError as error:
        raise FileError(file, "too-large", "its JSON nests too deeply") from error


class _BoxCollector:
    """Groups the entries of `annotations` by image, as PACKED_BOX records."""

    def __init__(self, images: list[_Image], categories: list[_Category]) -> None:
        self.names = (*(_get_class_name(category) for category in categories), None, "")
        self.records: dict[object, bytearray] = {_normalize_id(image.id): bytearray() for image in images}
        self.notes: dict[object, list[Note]] = defaultdict(list)
        self.scores: dict[object, set[float]] = defaultdict(set)
        self.used_indices: set[int] = set()
        self.num_orphans = 0
        self._category_indices = {_normalize_id(category.id): index for index, category in enumerate(categories)}
        self._ignore_regions: set[tuple[object, Corners]] = set()

    def collect(self, raw_entries: list[msgspec.Raw]) -> None:
        """Consume `raw_entries`, so that their memory is released as the records grow."""
        decode_chunk = msgspec.json.Decoder(list[_PlainEntry]).decode
        raw_entries.reverse()
        while chunk := raw_entries[: -_CHUNK_ENTRIES - 1 : -1]:
            del raw_entries[-_CHUNK_ENTRIES:]
            try:
                entries = decode_chunk(b"[%b]" % b",".join(chunk))
            except (ValueError, msgspec.DecodeError, RecursionError):
                for raw_entry in chunk:
                    self._add_entry(raw_entry)
            else:
                self._add_plain_entries(entries, chunk)

    def _add_plain_entries(self, entries: list[_PlainEntry], raw_entries: list[msgspec.Raw]) -> None:
        records, category_indices, pack, nan = self.records, self._category_indices, PACKED_BOX.pack, math.nan
        for entry, raw_entry in zip(entries, raw_entries, strict=True):
            x, y, width, height = entry.bbox
            attributes = entry.attributes
            is_flagged = attributes and (attributes.difficult or attributes.truncated or attributes.rotation)
            if (
                width
                and not (is_flagged or entry.iscrowd or entry.difficult or entry.truncated)
                and entry.score is None
            ):
                try:
                    records[entry.image_id] += pack(
                        category_indices[entry.category_id], x, y, x + width, y + height, 0, nan
                    )
                    continue
                except KeyError:  # An unknown id, or one in another form.
                    pass
            self._add_entry(raw_entry)
        for category_id in {entry.category_id for entry in entries}:
            self.used_indices.add(category_indices.get(category_id, _MISSING_NAME))

    def _add_entry(self, raw_entry: msgspec.Raw) -> None:
        try:
            entry = _decode_entry(raw_entry)
        except (ValueError, msgspec.DecodeError, RecursionError):
            self.num_orphans += 1
            return
        if (image_key := _normalize_id(entry.image_id)) not in self.records:
            self.num_orphans += 1
            return
        index = self._category_indices.get(_normalize_id(entry.category_id), _MISSING_NAME)
        self.used_indices.add(index)
        attributes = entry.attributes if isinstance(entry.attributes, dict) else {}
        try:
            corners, shape = _parse_shape(entry, attributes.get("rotation"))
        except (ValueError, TypeError, msgspec.DecodeError, RecursionError) as error:
            self.notes[image_key].append(("not-a-number", f"box of '{self.names[index]}': {error}", 1))
            return
        if shape:
            self.notes[image_key].append(("enclosed", f"box of '{self.names[index]}' is {shape}", 0))
        flags = (
            _is_true(attributes.get("difficult", entry.difficult)) * DIFFICULT
            | _is_true(attributes.get("truncated", entry.truncated)) * TRUNCATED
            | _is_true(entry.iscrowd) * CROWD
        )
        if flags & CROWD and attributes.get("ignore_region") is True:  # An export repeats it for every category.
            if (image_key, corners) in self._ignore_regions:
                return
            self._ignore_regions.add((image_key, corners))
            index = _IGNORE_REGION
        score = None if entry.score is None else parse_score(entry.score)
        if score is not None:
            self.scores[image_key].add(score)
        self.records[image_key] += PACKED_BOX.pack(index, *corners, flags, math.nan if score is None else score)


def _get_class_name(category: _Category) -> str:
    return "" if category.name is None else clean_name(str(category.name))


def _is_true(value: object) -> bool:
    return bool(value) and parse_flag(str(value))


def _parse_shape(entry: _Entry, rotation: object) -> tuple[Corners, str]:
    """Return the entry's box and, if that only encloses the labeled shape, a description of the shape."""
    if not entry.bbox or entry.bbox == [0, 0, 0, 0]:
        polygons = msgspec.json.decode(entry.segmentation)
        if isinstance(polygons, list) and any(polygons):
            parts = polygons if isinstance(polygons[0], list) else [polygons]
            values = [parse_number(value) for part in parts for value in part]
            return enclose_points(values[::2], values[1::2]), "a polygon"
    if not isinstance(entry.bbox, list) or len(entry.bbox) != 4:
        raise ValueError("`bbox` is not a list of four numbers")
    x, y, width, height = map(parse_number, entry.bbox)
    if rotation and (degrees := parse_number(rotation)) % 180:  # CVAT rotates about the center.
        return enclose_rotated_box(x + width / 2, y + height / 2, width, height, math.radians(degrees)), "rotated"
    return (x, y, x + width, y + height), ""


def _select_classes(categories: list[_Category], used_indices: set[int]) -> dict[str, int | str]:
    """Map each class name to its normalized id. A category with no boxes that groups the others is not a class."""
    child_counts = Counter(str(category.supercategory) for category in categories)
    classes: dict[str, int | str] = {}
    for index, category in enumerate(categories):
        is_own_parent = str(category.supercategory) == str(category.name)
        is_group = child_counts[str(category.name)] > 0 and not is_own_parent
        if (name := _get_class_name(category)) and (index in used_indices or not is_group):
            classes.setdefault(name, _normalize_id(category.id))
    return classes


def _get_filename(image: _Image) -> str:
    return str(image.file_name or (image.coco_url or "").rpartition("/")[2])


def _build_annotations(images: list[_Image], collector: _BoxCollector, is_labeled: bool) -> Iterator[Annotation]:
    filenames_by_id: dict[int | str, dict[str, None]] = defaultdict(dict)
    for image in images if len(collector.records) < len(images) else ():
        filenames_by_id[_normalize_id(image.id)][_get_filename(image)] = None
    for image in images:
        key = _normalize_id(image.id)
        if (records := collector.records.pop(key, None)) is None:  # A repeated entry.
            continue
        annotation = Annotation([], parse_size(image.width, image.height), _get_filename(image))
        annotation.source_id = key if isinstance(image.id, float) else image.id
        annotation.packed_objects = records
        if key in collector.notes:
            annotation.notes = collector.notes[key]
        if not is_labeled:
            annotation.label_source = "unlabeled"
        elif image.predicted is True:
            annotation.label_source = "predicted"
        elif key in collector.scores and collector.scores[key] == {
            1
        }:  # Some tools write a score of 1 on a person's boxes.
            annotation.unpack_objects(collector.names)
            annotation.objects = [(*box[:6], math.nan) for box in annotation.objects]
        if len(filenames_by_id.get(key, ())) > 1:
            annotation.unpack_objects(collector.names)
            yield from _reject_shared_id(annotation, list(filenames_by_id[key]))
        else:
            yield annotation


def _reject_shared_id(annotation: Annotation, filenames: list[str]) -> Iterator[Annotation]:
    num_boxes = len(annotation.objects) + sum(dropped for _, _, dropped in annotation.notes)
    message = f"{len(filenames)} files have the image id {annotation.source_id}"
    for index, filename in enumerate(filenames):
        note = "ambiguous-id", message, 0 if index else num_boxes
        yield Annotation(filename=filename, notes=[note], is_rejected=True)
