"""Resolves image names to manifest rows."""

import os
from collections.abc import Iterable

from yolodata.core.errors import YoloError
from yolodata.structures.manifest import Manifest


def find_row(manifest: Manifest, image: str) -> int:
    """Return the row that `image` names: an id, a path, a file name or a file stem."""
    return find_rows(manifest, [image])[0]


def find_rows(manifest: Manifest, images: Iterable[str]) -> list[int]:
    """Return the row of each name in `images`. Raises YoloError for a name that matches no row, or several."""
    rows_by_name: dict[str, list[int]] | None = None
    rows = []
    for image in images:
        if image in manifest.row_by_id:
            rows.append(manifest.row_by_id[image])
            continue
        if rows_by_name is None:
            rows_by_name = _index_file_names(manifest)
        name_matches = rows_by_name.get(os.path.basename(image), [])
        candidate_paths = {os.path.realpath(image), os.path.realpath(manifest.root / image)}
        matches = [row for row in name_matches if os.path.realpath(manifest.image_file(row)) in candidate_paths]
        if not matches and not (os.path.dirname(image) and os.path.exists(image)):  # An existing path is no file name.
            matches = name_matches
        if len(matches) != 1:
            example = manifest.ids[matches[0] if matches else 0] if len(manifest) else ""
            raise YoloError(
                f"'{image}' names {len(matches) or 'none'} of the manifest's images. Give an id, such as '{example}'."
            )
        rows.append(matches[0])
    return rows


def _index_file_names(manifest: Manifest) -> dict[str, list[int]]:
    rows_by_name: dict[str, list[int]] = {}
    for row, path in enumerate(manifest.paths):
        if path:
            name = os.path.basename(path)
            for key in {name, os.path.splitext(name)[0]}:
                rows_by_name.setdefault(key, []).append(row)
    return rows_by_name
