"""`merge`: adds label sources or other manifests to a manifest."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolodata.core import arrow
from yolodata.core.errors import UsageError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.ingest.options import ConvertOptions
from yolodata.ingest.sources import Conversion, read_sources
from yolodata.ingest.update import update_manifest
from yolodata.ingest.update_summary import Update, describe_update
from yolodata.io.paths import get_relative_path
from yolodata.storage.locking import lock_manifest
from yolodata.storage.manifest_file import DEFAULT_PATH, ManifestLike, as_manifest, commit_manifest, read_manifest
from yolodata.structures.manifest import Manifest


def merge_sources(
    sources: ManifestLike | Sequence[ManifestLike],
    into: str | Path = DEFAULT_PATH,
    options: ConvertOptions | None = None,
    *,
    replace_labels: bool = False,
    progress: Progress = ignore_progress,
) -> Conversion:
    """Add the images of `sources` to the manifest file `into`. No image is removed, and no id or split changes.

    Args:
        sources: What `convert` reads, and manifests. The label sources are read together, as in one conversion.
        into: The manifest. If it does not exist and `sources` has several manifests, it starts as a copy of the first.
        options: How to read the labels.
        replace_labels: For an image that the manifest already has, prefer a person's labels in `sources` to the
            manifest's. Predicted labels never replace a person's.
        progress: Receives the stage, the units done and the total.
    """
    into = Path(into)
    root = into.resolve().parent
    sources = [sources] if isinstance(sources, Manifest | str | os.PathLike) else sources
    if not sources:
        raise UsageError("`sources` must contain at least one path.")
    manifests = [source for source in sources if _is_manifest(source)]
    paths = [Path(source) for source in sources if not isinstance(source, Manifest) and not _is_manifest(source)]
    with lock_manifest(into, progress):
        if not into.exists() and manifests and len(sources) > 1:
            previous = as_manifest(manifests.pop(0)).with_root(root)
        else:
            previous = read_manifest(into)
        updates = [Update(previous)]
        conversion = Conversion(previous, 0, [])
        for source in manifests:
            other = as_manifest(source).mark_modified_rows().with_root(root)
            updates.append(_merge_manifest(updates[-1].manifest, other, replace_labels, progress))
            conversion = replace(conversion, boxes_read=conversion.boxes_read + len(other.boxes))
        if paths:
            fresh = read_sources(paths, root, options or ConvertOptions(), progress)
            source_paths = [get_relative_path(path.resolve(), root) for path in paths]
            updates.append(_merge_rows(updates[-1].manifest, fresh.manifest, source_paths, replace_labels, progress))
            conversion = replace(fresh, boxes_read=conversion.boxes_read + fresh.boxes_read)
        manifest = updates[-1].manifest
        commit_manifest(manifest, into, "merge")

    fields = ("added", "removed", "relabeled", "skipped", "conflicts")
    update = Update(manifest, [], *([item for part in updates for item in getattr(part, name)] for name in fields))
    notes = [*conversion.notes, *describe_update(update, previous, 0, reset_splits=False)]
    if update.skipped:
        notes.append("Skipped images were dropped earlier, or are in the manifest already and keep their labels.")
    if previous.anchors and not manifest.anchors:
        notes.append("Reset the anchors and targets, as the training boxes changed.")
    return replace(conversion, manifest=manifest, notes=notes, changes=update.to_json())


def _is_manifest(source: ManifestLike) -> bool:
    if isinstance(source, Manifest):
        return True
    if not os.path.isfile(source):
        return False
    with open(source, "rb") as file:
        return file.read(4) == b"PAR1"


def _merge_rows(
    previous: Manifest, fresh: Manifest, source_paths: Sequence[str], replace_labels: bool, progress: Progress
) -> Update:
    update = update_manifest(
        previous, fresh, source_paths, is_merge=True, replace_labels=replace_labels, progress=progress
    )
    assert update is not None
    return update


def _merge_manifest(previous: Manifest, other: Manifest, replace_labels: bool, progress: Progress) -> Update:
    """Also takes over the sources and edits of `other`, so that converting its sources later keeps them."""
    if "group" in other.images.column_names:  # Groups that the toolkit found are named within one manifest.
        groups = [None if group is None else str(group) for group in other.get_values("group")]
        user_groups = [None if group and group.startswith("auto:") else group for group in groups]
        other = other.with_column("group", arrow.from_strings(user_groups))
    update = _merge_rows(previous, other, (), replace_labels, progress)
    manifest, edits = update.manifest, update.manifest.edits

    known_sources = {source.path for source in edits.sources}
    sources = [source._replace(merged=True) for source in other.edits.sources if source.path not in known_sources]
    known_paths = {*manifest.paths, *(image.path for image in edits.dropped_images)}
    known_ids = {*manifest.ids, *(image.id for image in edits.dropped_images)}
    dropped_images = [
        image._replace(id="") if image.id in known_ids else image
        for image in other.edits.dropped_images
        if image.path not in known_paths
    ]
    added_mask = manifest.has_id(update.added)
    id_by_path = {manifest.get_name(row): manifest.ids[row] for row in np.flatnonzero(added_mask).tolist()}
    new_ids = {image_id: id_by_path.get(other.get_name(row)) for row, image_id in enumerate(other.ids)}
    rejected = [item._replace(id=new_id) for item in other.edits.rejected_findings if (new_id := new_ids.get(item.id))]
    class_map = {old: new for old, new in other.edits.class_map.items() if old not in manifest.classes}
    edits = replace(
        edits,
        sources=(*edits.sources, *sources),
        class_map={**class_map, **edits.class_map},
        dropped_images=(*edits.dropped_images, *dropped_images),
        rejected_findings=(*edits.rejected_findings, *rejected),
    )
    return replace(update, manifest=replace(manifest, edits=edits))
