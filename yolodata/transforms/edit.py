"""`edit`: change a manifest's classes, boxes and images. The edits are recorded, and apply to later updates too."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.errors import UsageError, YoloError
from yolodata.core.problems import Problem
from yolodata.core.progress import Progress, ignore_progress
from yolodata.formats.annotation import clean_name
from yolodata.geometry.box_ops import get_box_sizes
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.edits import DropReason, EditRecord
from yolodata.structures.lookup import find_rows
from yolodata.structures.manifest import Manifest

_MAX_LISTED_NAMES = 5
_DROP_DESCRIPTIONS: dict[DropReason, str] = {
    "user": "by name",
    "duplicate": "that repeat another",
    "unreadable": "that cannot be read",
    "tiny": "that had only tiny boxes",
}


def edit_manifest(
    manifest: ManifestLike,
    *,
    rename: Mapping[str, str] | None = None,
    drop: Sequence[str] = (),
    min_side: float = 0,
    drop_duplicates: bool = False,
    drop_unreadable: bool = False,
    drop_images: Sequence[str] = (),
    restore_images: Sequence[str] = (),
    progress: Progress = ignore_progress,
) -> Manifest:
    """Return the edited manifest. Each change is appended to its problem log.

    Args:
        manifest: A Manifest or its path.
        rename: Old class name to new. Renaming to an existing class merges the two.
        drop: Classes whose boxes are removed.
        min_side: Remove boxes with a shorter side, in pixels of the image, and the images that had no others.
        drop_duplicates: Keep one image of each group of duplicates.
        drop_unreadable: Remove missing and damaged images.
        drop_images: Images to remove, by id, path or file name.
        restore_images: Dropped images, by id or path, that the next conversion adds again.
        progress: Receives the progress of decoding images.
    """
    manifest = as_manifest(manifest).mark_modified_rows()
    edited = replace(manifest, targets=None)
    if restore_images:
        edited = _restore_images(edited, [restore_images] if isinstance(restore_images, str) else restore_images)
    if drop_images:
        rows = find_rows(edited, [drop_images] if isinstance(drop_images, str) else drop_images)
        edited = _drop_images(edited, np.isin(np.arange(len(edited)), rows), "user")
    if rename or drop:
        edited = _edit_classes(edited, rename or {}, [drop] if isinstance(drop, str) else drop)
    if min_side:
        edited = _drop_tiny_boxes(edited, min_side)
    if drop_duplicates or drop_unreadable:
        edited = drop_redundant_images(
            edited, duplicates=drop_duplicates, unreadable=drop_unreadable, progress=progress
        )
    if len(edited) == 0:
        raise YoloError(
            f"The edit would remove all {len(manifest):,} images, so the manifest was not modified. "
            "See `yolodata check`."
        )
    edited = edited.with_objects_hash()
    if manifest.anchors and len(edited.boxes) == len(manifest.boxes):
        return edited.with_anchors(manifest.anchors)
    return edited.without_fitted_anchors()


def apply_recorded_edits(manifest: Manifest, edits: EditRecord) -> tuple[Manifest, Bools]:
    """Apply the class edits and `min_side` of `edits` to newly read rows.

    Also returns a mask (images,) of the rows that had only tiny boxes, which the caller must drop.
    """
    if any(name in edits.class_map for name in manifest.classes):
        manifest = _map_classes(manifest, edits.class_map)
        manifest = replace(manifest, boxes=manifest.boxes.where(~manifest.boxes.find_duplicate_boxes()))
    return _remove_tiny_boxes(manifest, edits.min_side)


def drop_redundant_images(
    manifest: Manifest,
    *,
    duplicates: bool,
    unreadable: bool,
    protected_mask: Bools | None = None,
    progress: Progress = ignore_progress,
) -> Manifest:
    """Drop `duplicates` and `unreadable` images, except for the rows in `protected_mask` (images,)."""
    from yolodata.analysis.duplicates import find_duplicates, find_unreadable_rows

    duplicate_mask = np.zeros(len(manifest), bool)
    if duplicates:
        result = find_duplicates(manifest, progress)
        duplicate_mask, unreadable_mask = result.drop_mask.copy(), result.unreadable & unreadable
        if protected_mask is not None:
            for rows in result.groups:
                if protected_mask[rows].any():
                    duplicate_mask[rows] = ~protected_mask[rows]
    else:
        unreadable_mask = find_unreadable_rows(manifest, progress)
    if protected_mask is not None:
        unreadable_mask = unreadable_mask & ~protected_mask
    manifest = _drop_images(manifest, unreadable_mask, "unreadable")
    return _drop_images(_forget_missing_checksums(manifest), duplicate_mask[~unreadable_mask], "duplicate")


def log_edit(manifest: Manifest, message: str, dropped_box_count: int = 0) -> Manifest:
    """Append `message` to the problem log."""
    return replace(manifest, problems=(*manifest.problems, Problem("edit", "edited", message, dropped_box_count)))


def _forget_missing_checksums(manifest: Manifest) -> Manifest:
    """An unreadable image returns when its checksum changes, and a missing one must return with any checksum."""
    dropped_images = tuple(
        image._replace(image_crc=None)
        if image.reason == "unreadable" and not (manifest.root / (image.path or "")).exists()
        else image
        for image in manifest.edits.dropped_images
    )
    return replace(manifest, edits=replace(manifest.edits, dropped_images=dropped_images))


def _drop_images(manifest: Manifest, drop_mask: Bools, reason: DropReason) -> Manifest:
    if not (count := int(drop_mask.sum())):
        return manifest
    edited = manifest.drop_images(drop_mask, reason)
    names = [manifest.get_name(row) for row in np.flatnonzero(drop_mask)[:_MAX_LISTED_NAMES].tolist()]
    listing = ", ".join([*names, "..."] if count > len(names) else names)
    message = f"Dropped {count:,} images {_DROP_DESCRIPTIONS[reason]}: {listing}"
    return log_edit(edited, message, len(manifest.boxes) - len(edited.boxes))


def _restore_images(manifest: Manifest, names: Sequence[str]) -> Manifest:
    dropped_images = list(manifest.edits.dropped_images)
    indices = {name: index for index, image in enumerate(dropped_images) for name in (image.path, image.id)}
    for name in names:
        if not name or name not in indices:
            raise YoloError(f"'{name}' is not the id or path of a dropped image.")
        dropped_images[indices[name]] = dropped_images[indices[name]]._replace(reason="absent")
    manifest = replace(manifest, edits=replace(manifest.edits, dropped_images=tuple(dropped_images)))
    return log_edit(manifest, f"Restored {len(set(names)):,} images, which the next `yolodata convert` adds again")


def _remove_tiny_boxes(manifest: Manifest, min_side: float) -> tuple[Manifest, Bools]:
    if not min_side:
        return manifest, np.zeros(len(manifest), bool)
    edited = replace(manifest, boxes=manifest.boxes.where(get_box_sizes(manifest.boxes.xyxy).min(1) >= min_side))
    return edited, (np.diff(manifest.box_offsets) > 0) & (np.diff(edited.box_offsets) == 0)


def _drop_tiny_boxes(manifest: Manifest, min_side: float) -> Manifest:
    edited, emptied_mask = _remove_tiny_boxes(manifest, min_side)
    edited = replace(edited, edits=replace(edited.edits, min_side=max(min_side, edited.edits.min_side)))
    if count := len(manifest.boxes) - len(edited.boxes):
        edited = log_edit(edited, f"Dropped {count:,} boxes with a side under {min_side:g} px", count)
    # Their objects are still in the image, so it must not be trained on as background.
    return _drop_images(edited, emptied_mask, "tiny")


def _resolve_class(manifest: Manifest, name: str) -> str:
    for spelling in (name, clean_name(name)):
        if spelling in manifest.classes:
            return spelling
    close_names = difflib.get_close_matches(name, manifest.classes, 1)
    hint = f"Did you mean '{close_names[0]}'?" if close_names else "See `yolodata stats`."
    raise UsageError(f"There is no class '{name}'. {hint}")


def _map_classes(manifest: Manifest, class_map: Mapping[str, str | None]) -> Manifest:
    new_names = (class_map.get(name, name) for name in manifest.classes)
    return manifest.with_classes(list(dict.fromkeys(name for name in new_names if name is not None)), class_map)


def _edit_classes(manifest: Manifest, rename: Mapping[str, str], drop: Sequence[str]) -> Manifest:
    new_names = {_resolve_class(manifest, old): clean_name(new) for old, new in rename.items()}
    if not all(new_names.values()):
        raise UsageError("A class cannot be renamed to an empty name. To remove it, use `drop`.")
    dropped_names = dict.fromkeys(_resolve_class(manifest, name) for name in drop)
    for name in dropped_names:
        count = int(np.count_nonzero(manifest.boxes.label == manifest.classes.index(name)))
        manifest = log_edit(manifest, f"Dropped {f'{count:,} boxes of ' if count else ''}class '{name}'", count)
    for old, new in new_names.items():
        manifest = log_edit(manifest, f"Renamed '{old}' to '{new}'")
    class_map: dict[str, str | None] = {**new_names, **dropped_names}
    manifest = replace(_map_classes(manifest, class_map), edits=manifest.edits.with_class_edits(class_map))
    duplicate_mask = manifest.boxes.find_duplicate_boxes()
    if count := int(duplicate_mask.sum()):
        manifest = replace(manifest, boxes=manifest.boxes.where(~duplicate_mask))
        manifest = log_edit(manifest, f"Dropped {count:,} boxes that the merge made identical", count)
    return manifest
