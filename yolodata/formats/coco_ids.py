"""The ids that COCO exports and COCO results give to a manifest's images and classes."""

import json
from collections.abc import Hashable, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from yolodata.structures.manifest import Manifest


class CocoIds(NamedTuple):
    image_ids: list[int | str]
    """One per manifest row, unique within a split."""
    category_ids: dict[str, int]
    """By class name, unique."""


def get_coco_ids(manifest: "Manifest") -> CocoIds:
    """Return the ids of the COCO source where they are known and unique, and unused integers elsewhere.

    A manifest with no COCO source gets row + 1 and class index + 1.
    """
    source_ids: list[int | str | None] = [None] * len(manifest)
    if "source_id" in manifest.images.column_names:
        source_ids = [_parse_source_id(text) for text in manifest.images["source_id"].to_pylist()]
    image_ids = _fill_missing_ids(source_ids, manifest.splits.tolist())
    known_category_ids = [manifest.category_ids.get(name) for name in manifest.classes]
    category_ids = _fill_missing_ids(known_category_ids, [None] * len(known_category_ids))
    return CocoIds(image_ids, dict(zip(manifest.classes, category_ids, strict=True)))


def _parse_source_id(text: str | None) -> int | str | None:
    try:
        source_id = json.loads(str(text))
    except ValueError:
        return text
    return source_id if isinstance(source_id, int | str) else None


def _fill_missing_ids[Id](known_ids: Sequence[Id | None], scopes: Sequence[Hashable]) -> list[Id | int]:
    """Replace each id that is None, or that repeats an earlier one in its scope, by an integer above all others."""
    unused_ids = count(max((value for value in known_ids if isinstance(value, int)), default=0) + 1)
    seen: set[tuple[Hashable, Id | None]] = set()
    ids: list[Id | int] = []
    for scope, value in zip(scopes, known_ids, strict=True):
        ids.append(next(unused_ids) if value is None or (scope, value) in seen else value)
        seen.add((scope, value))
    return ids
