"""Selects the images and classes of an export."""

from collections.abc import Iterable, Sequence

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.errors import UsageError, YoloError
from yolodata.structures.lookup import find_rows
from yolodata.structures.manifest import Manifest

Names = str | Iterable[str]
"""One name, or several."""


def to_name_list(names: Names) -> list[str]:
    """Return `names` in order, without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _get_class_indices(manifest: Manifest, names: Sequence[str], parameter: str) -> list[int]:
    if unknown := [name for name in names if name not in manifest.classes]:
        examples = ", ".join(manifest.classes[:20])
        raise UsageError(f"`{parameter}` names '{unknown[0]}', which is not a class. The classes include: {examples}.")
    return [manifest.classes.index(name) for name in names]


def select_rows(
    manifest: Manifest, split: Names, classes: Names | None, containing: Names | None, ids: Names | None
) -> Bools:
    """Return a mask (images,) of the rows that meet every criterion. `export_manifest` describes the parameters."""
    row_mask = np.zeros(len(manifest), bool)
    for name in to_name_list(split):
        row_mask |= manifest.in_split(name)
    all_rows = np.arange(len(manifest))
    for parameter, names in (("classes", classes), ("containing", containing)):
        if names is not None:
            box_mask = np.isin(manifest.boxes.label, _get_class_indices(manifest, to_name_list(names), parameter))
            row_mask &= np.isin(all_rows, manifest.boxes.image[box_mask])
    if ids is not None:
        row_mask &= np.isin(all_rows, find_rows(manifest, to_name_list(ids)))
    if not row_mask.any():
        raise YoloError(f"None of the {len(manifest):,} images matches `split`, `classes`, `containing` and `ids`.")
    return row_mask
