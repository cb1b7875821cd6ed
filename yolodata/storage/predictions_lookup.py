"""Resolves the image and class keys of a predictions file to a manifest's rows and classes."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import YoloError
from yolodata.formats.coco_ids import get_coco_ids
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.io.paths import casefold_name
from yolodata.storage.predictions_readers import ImageKey, RawPredictions
from yolodata.structures.class_names import match_class_names
from yolodata.structures.manifest import Manifest

ImageIdScheme = Literal["source", "name", "export"]
"""What a COCO `image_id` means: the id in the converted COCO file, the file's stem, or the id that `export` gives."""

_SCHEME_DESCRIPTIONS: dict[ImageIdScheme, str] = {
    "source": "the ids of the converted COCO file",
    "name": "the images' file names",
    "export": "the ids of `yolodata export --to coco`",
}
_LAYOUT_DIRECTORIES = frozenset(("", ".", "..", "images", "labels", "jpegimages", "annotations"))
_EXACT_MATCH = 1_000_000
_MAX_ASPECT_ERROR = 0.02


class _PathIndex:
    """Finds rows by path: the same file, or else the longest common suffix of directories and stem."""

    def __init__(self, manifest: Manifest, base_directories: Sequence[Path]) -> None:
        self.manifest, self.base_directories = manifest, [os.path.realpath(path) for path in base_directories]

    @cached_property
    def row_by_path(self) -> dict[str, int]:
        root = os.path.realpath(self.manifest.root)
        return {_join_path(root, path): row for row, path in enumerate(self.manifest.paths) if path}

    @cached_property
    def rows_by_suffix(self) -> dict[tuple[str, ...], list[int]]:
        rows_by_suffix = defaultdict(list)
        for row in range(len(self.manifest)):
            parts = _split_path(self.manifest.get_name(row))
            for start in range(len(parts)):
                rows_by_suffix[parts[start:]].append(row)
        return rows_by_suffix

    def find_rows(self, name: str | None, manifest_id: str | None = None) -> tuple[list[int], int]:
        """Return the candidate rows, and a match quality that grows with the length of the matched suffix."""
        row = self.manifest.row_by_id.get(manifest_id or "")
        if row is not None and (not name or name.rpartition("/")[2] == self.manifest.get_name(row).rpartition("/")[2]):
            return [row], _EXACT_MATCH
        for directory in self.base_directories if name else ():
            if (row := self.row_by_path.get(_join_path(directory, name or ""))) is not None:
                return [row], _EXACT_MATCH
        parts = _split_path(name or "")
        for start in range(len(parts)):
            if rows := self.rows_by_suffix.get(parts[start:]):
                return self._prefer_same_extension(rows, name or ""), len(parts) - start
        return [], 0

    def _prefer_same_extension(self, rows: list[int], name: str) -> list[int]:
        extension = os.path.splitext(name)[1]
        return [row for row in rows if os.path.splitext(self.manifest.get_name(row))[1] == extension] or rows


def _join_path(directory: str, name: str) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(os.path.join(directory, name.replace("\\", "/"))))


def _split_path(name: str) -> tuple[str, ...]:
    """Return the case-folded directories and stem, without the directories that differ between images and labels."""
    *directories, file_name = casefold_name(name).replace("\\", "/").split("/")
    stem, extension = os.path.splitext(file_name)
    is_known_extension = extension == ".txt" or extension in IMAGE_SUFFIXES
    significant = (directory for directory in directories if directory not in _LAYOUT_DIRECTORIES)
    return (*significant, stem if is_known_extension else file_name)


def resolve_images(
    images: Sequence[ImageKey],
    manifest: Manifest,
    path: Path,
    preferred_mask: Bools | None,
    image_ids: ImageIdScheme | None,
) -> tuple[Ints, dict[str, str], list[str]]:
    """Return each key's manifest row or -1, the cause for each unmatched key, and notes for the user.

    `path` is the predictions file. `preferred_mask` (images,) decides between rows that share a name or id.
    """
    index = _PathIndex(manifest, [Path.cwd(), manifest.root, path.parent])
    unnamed_ids = [str(key.coco_id) for key in images if not key.name and not key.manifest_id]
    rows_by_id, notes = _select_id_scheme(unnamed_ids, manifest, path, image_ids) if unnamed_ids else ({}, [])
    rows, qualities = np.full(len(images), -1, np.int32), np.zeros(len(images), np.int64)
    causes: dict[int, str] = {}
    for key_index, key in enumerate(images):
        if key.name or key.manifest_id:
            candidates, qualities[key_index] = index.find_rows(key.name, key.manifest_id)
        else:
            candidates = rows_by_id.get(_normalize_id(str(key.coco_id))) or []
            if not candidates and isinstance(key.coco_id, str):
                candidates, _ = index.find_rows(key.coco_id)
        if len(candidates) > 1 and preferred_mask is not None:
            candidates = [row for row in candidates if preferred_mask[row]] or candidates
        if cause := _describe_mismatch(key, candidates, manifest):
            causes[key_index] = cause
        else:
            rows[key_index] = candidates[0]

    claimed_by: dict[int, int] = {}
    for key_index in np.argsort(-qualities, kind="stable").tolist():
        if rows[key_index] >= 0 and (first := claimed_by.setdefault(int(rows[key_index]), key_index)) != key_index:
            causes[key_index], rows[key_index] = f"the entry '{images[first]}' is for the same image", -1
    return rows, {str(images[key_index]): causes[key_index] for key_index in sorted(causes)}, notes


def _describe_mismatch(key: ImageKey, candidates: list[int], manifest: Manifest) -> str | None:
    if key.frame is not None:
        return "it is a video frame"
    if not candidates:
        return "it is not in the manifest"
    if len(candidates) > 1:
        first, second = (manifest.get_name(row) for row in candidates[:2])
        return f"it fits {len(candidates)} images, such as {first} and {second}; `split` may tell them apart"
    width, height = manifest.sizes[candidates[0]].tolist()
    if key.size and abs(key.size[0] * height / (key.size[1] * max(width, 1)) - 1) > _MAX_ASPECT_ERROR:
        return f"it is {key.size[0]}x{key.size[1]}, and the manifest's image is {width}x{height}"
    return None


def _normalize_id(text: str) -> str:
    return text.lstrip("0") or "0" if text.isdecimal() else casefold_name(text)


def _select_id_scheme(
    ids: Sequence[str], manifest: Manifest, path: Path, requested: ImageIdScheme | None
) -> tuple[dict[str, list[int]], list[str]]:
    """Return the rows by normalized id under the scheme that resolves the most `ids`, and a note naming it."""
    has_source_ids = "source_id" in manifest.images.column_names
    keys: dict[ImageIdScheme, Sequence[object]] = {
        "source": manifest.images["source_id"].to_pylist() if has_source_ids else [],
        "name": [_split_path(manifest.get_name(row))[-1] for row in range(len(manifest))],
        "export": get_coco_ids(manifest).image_ids,
    }
    tables: dict[ImageIdScheme, dict[str, list[int]]] = {scheme: {} for scheme in keys}
    for scheme, table in tables.items():
        for row, key in enumerate(keys[scheme]):
            if key is not None:
                table.setdefault(_normalize_id(str(key).strip('"')), []).append(row)
    resolved = {scheme: [table.get(_normalize_id(key)) for key in ids] for scheme, table in tables.items()}
    counts = {scheme: sum(rows is not None for rows in resolved[scheme]) for scheme in tables}
    scheme = requested or max(counts, key=counts.__getitem__)
    is_tied = counts["name"] == counts["export"] and resolved["name"] != resolved["export"]
    if not requested and scheme == "name" and is_tied:
        raise YoloError(
            f"The image ids of {path} could be {_SCHEME_DESCRIPTIONS['name']} or {_SCHEME_DESCRIPTIONS['export']}. "
            "Set `image_ids` to name or export, or give the COCO annotation file that defines them as `names`."
        )
    is_assumed = not requested and scheme != "source"
    return tables[scheme], [f"Image ids were read as {_SCHEME_DESCRIPTIONS[scheme]}."] if is_assumed else []


def resolve_classes(
    raw: RawPredictions, manifest: Manifest, names: Mapping[int, str]
) -> tuple[Ints, list[str], list[str]]:
    """Return each class key's manifest class or -1, its name for messages, and notes. `names` maps class numbers."""
    numbers = [key for key in raw.classes if isinstance(key, int)]
    notes: list[str] = []
    if numbers and not names:
        names, notes = _infer_class_numbers(numbers, raw.format, manifest)
    class_names = [key if isinstance(key, str) else names.get(key, f"class id {key}") for key in raw.classes]
    return match_class_names(class_names, manifest.classes), class_names, notes


def _infer_class_numbers(numbers: list[int], file_format: str, manifest: Manifest) -> tuple[dict[int, str], list[str]]:
    if file_format == "coco" and manifest.category_ids:
        return {number: name for name, number in get_coco_ids(manifest).category_ids.items()}, []
    if file_format != "coco" and all(name.isdecimal() for name in manifest.classes):
        return {number: str(number) for number in numbers}, []
    first_number = int(file_format == "coco" and min(numbers) > 0)
    names = dict(enumerate(manifest.classes, first_number))
    examples = ", ".join(f"{number} = {name}" for number, name in list(names.items())[:3])
    note = f"Class ids were read in the manifest's order ({examples}). If the detector's order differs, give `names`."
    return names, [note]
