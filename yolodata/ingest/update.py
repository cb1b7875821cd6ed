"""Updates a manifest from a fresh conversion, keeping what the user did to it. docs/editing.md states the rules."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import YoloError
from yolodata.core.problems import Problem
from yolodata.core.progress import Progress, ignore_progress
from yolodata.ingest import reconcile
from yolodata.ingest.row_decisions import RowDecisions, Scope, decide_rows, find_absent_rows, ignore_round_trips
from yolodata.ingest.row_matching import follow_directory_moves, match_rows
from yolodata.ingest.update_classes import align_spellings, get_used_classes, infer_renames
from yolodata.ingest.update_summary import Update, describe_conflicts, describe_update, summarize_update
from yolodata.io.paths import get_relative_path
from yolodata.storage.locking import lock_manifest
from yolodata.storage.manifest_file import commit_manifest, read_manifest, require_replaceable
from yolodata.structures.edits import EditRecord, Source
from yolodata.structures.manifest import Manifest
from yolodata.transforms.edit import apply_recorded_edits, drop_redundant_images


def write_conversion(
    fresh: Manifest,
    sources: Sequence[Path],
    output: Path,
    *,
    reset_splits: bool = False,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> Update:
    """Write `fresh`, read from `sources`, to `output`: as an update if a manifest is there, unless `overwrite`."""
    source_paths = [get_relative_path(source.resolve(), fresh.root) for source in sources]
    with lock_manifest(output, progress):
        require_replaceable(output)
        update = None
        notes = []
        if output.exists() and overwrite:
            notes.append("Replaced the manifest and its edits. `yolodata undo` restores them.")
        elif output.exists():
            previous = read_manifest(output)
            update = update_manifest(previous, fresh, source_paths, reset_splits=reset_splits, progress=progress)
            if update is None:
                _require_discardable(previous, fresh, sources, output, reset_splits)
                notes.append(f"Replaced a manifest of {len(previous):,} other images. `yolodata undo` restores it.")
        if update is None:
            edits = EditRecord(tuple(Source(path, merged=False) for path in source_paths))
            manifest = replace(reconcile.with_source_hash(fresh), edits=edits).with_objects_hash()
            update = Update(manifest, notes, added=manifest.ids)
        commit_manifest(update.manifest, output, "convert")
    return update


def _list_user_work(manifest: Manifest, *, ignore_splits: bool = False) -> list[str]:
    has_groups = any(group and not str(group).startswith("auto:") for group in set(manifest.get_values("group")))
    kinds = {
        "splits": not ignore_splits and reconcile.has_user_splits(manifest),
        "edits": manifest.edits.has_edits or manifest.has_label_source("edited").any(),
        "columns": has_groups or reconcile.get_user_columns(manifest) or manifest.boxes.extra,
        "merged images": any(source.merged for source in manifest.edits.sources),
    }
    return [kind for kind, is_present in kinds.items() if is_present]


def _require_discardable(
    previous: Manifest, fresh: Manifest, sources: Sequence[Path], output: Path, reset_splits: bool
) -> None:
    if user_work := _list_user_work(previous, ignore_splits=reset_splits):
        loss = f"discard your {', '.join(user_work)}"
    elif previous.has_ground_truth.any() and not fresh.has_ground_truth.any():
        loss = "replace its labels by predicted ones"
    else:
        return
    raise YoloError(
        f"{output} holds {len(previous):,} images from another source, and converting {', '.join(map(str, sources))} "
        f"would {loss}. Nothing was changed. Add the images with `yolodata merge`, write another manifest with -o, "
        "or replace this one with `overwrite`."
    )


def update_manifest(
    previous: Manifest,
    fresh: Manifest,
    source_paths: Sequence[str],
    *,
    is_merge: bool = False,
    reset_splits: bool = False,
    replace_labels: bool = False,
    progress: Progress = ignore_progress,
) -> Update | None:
    """Update `previous` from `fresh`, which has the same root and was read from `source_paths`.

    A merge removes no row. Otherwise, returns None if the sources supplied none of the rows of `previous`.
    """
    progress("Comparing with the manifest", 0, 0)
    scope = Scope(source_paths)
    matches = match_rows(previous, reconcile.with_source_hash(fresh), follow_copies=not is_merge)
    if matches.directory_moves:
        previous = previous.map_paths(lambda path: follow_directory_moves(path, fresh.root, matches.directory_moves))
    unmatched_mask = ~np.isin(np.arange(len(previous)), matches.known_index)
    kept_classes = get_used_classes(previous, unmatched_mask | previous.has_label_source("edited"))
    fresh = reconcile.with_source_hash(align_spellings(fresh, [*previous.edits.class_map, *kept_classes]))
    decisions = decide_rows(previous, fresh, matches, scope, is_merge=is_merge, replace_labels=replace_labels)
    if not is_merge and not decisions.is_same_source.any():
        return None

    edits = infer_renames(previous, fresh, decisions.previous_row)
    class_map = edits.class_map
    if not source_paths or scope.is_toolkit_output(fresh.root):  # These use the new names already: do not swap twice.
        class_map = {old: new for old, new in class_map.items() if old not in previous.classes}
    fresh, emptied_mask = apply_recorded_edits(fresh, replace(edits, class_map=class_map))
    fresh = reconcile.assign_added_rows(previous, fresh, decisions, edits.dropped_images)
    unmatched_mask = ~np.isin(np.arange(len(previous)), decisions.previous_row)
    if is_merge:
        absent_mask = np.zeros(len(previous), bool)
    elif _list_user_work(previous):
        absent_mask = find_absent_rows(previous, fresh, unmatched_mask, scope)
    else:
        absent_mask = unmatched_mask
    other_mask = unmatched_mask & ~absent_mask
    previous_rows, fresh_rows = _order_rows(decisions, other_mask, is_merge)

    leading_classes = previous.classes if is_merge or other_mask.any() else ()
    classes = tuple(dict.fromkeys((*leading_classes, *fresh.classes, *previous.classes)))
    aligned = previous.with_classes(classes), fresh.with_classes(classes)
    decisions = ignore_round_trips(decisions, *aligned)
    manifest = reconcile.combine_rows(*aligned, decisions, previous_rows, fresh_rows)
    required_classes = {*leading_classes, *fresh.classes, *get_used_classes(manifest, np.ones(len(manifest), bool))}
    fallback, preferred = (fresh, previous) if is_merge else (previous, fresh)
    manifest = replace(manifest, category_ids={**fallback.category_ids, **preferred.category_ids})
    manifest = manifest.with_classes([name for name in classes if name in required_classes])
    manifest = _mark_edited_rows(manifest, previous, fresh, decisions, previous_rows, fresh_rows)
    manifest = _update_splits(manifest, previous, previous_rows, reset_splits)

    returning_indices = set(decisions.dropped_index[decisions.is_added].tolist())
    dropped_images = [image for index, image in enumerate(edits.dropped_images) if index not in returning_indices]
    dropped_images += previous.where(absent_mask).describe_dropped("absent")
    sources = _update_sources(previous, scope, is_merge=is_merge, keeps_others=is_merge or bool(other_mask.any()))
    manifest = replace(manifest, edits=replace(edits, sources=sources, dropped_images=tuple(dropped_images)))
    tiny_mask = (fresh_rows >= 0) & (emptied_mask & decisions.uses_fresh_labels)[fresh_rows]
    manifest = _repeat_unlisted_drops(manifest.drop_images(tiny_mask, "tiny"), previous, progress)
    if len(manifest) == 0:
        raise YoloError("Your earlier edits drop every image of these sources. Start again with `overwrite`.")

    if decisions.is_added.any() and not reset_splits and (previous.splits >= 0).any():
        from yolodata.transforms.split import inherit_group_splits

        manifest = inherit_group_splits(manifest, ~manifest.has_id(previous.ids), progress)
    update = summarize_update(manifest.with_objects_hash(), previous, fresh, decisions, is_merge)
    problems = _combine_problems(previous, fresh, scope, keeps_others=is_merge or bool(other_mask.any()))
    problems += tuple(describe_conflicts(previous, update.conflicts))
    manifest, anchor_notes = _update_anchors(replace(update.manifest, problems=problems), previous)
    notes = describe_update(update, previous, 0 if is_merge else int(other_mask.sum()), reset_splits)
    return replace(update, manifest=manifest, notes=notes + anchor_notes)


def _combine_problems(previous: Manifest, fresh: Manifest, scope: Scope, *, keeps_others: bool) -> tuple[Problem, ...]:
    """Return the fresh problems, then the logged edits and, if their rows are kept, those of the other sources."""
    kept_problems = [
        problem
        for problem in previous.problems
        if problem.code == "edited" or (keeps_others and problem.code != "conflict" and problem.file not in scope)
    ]
    fresh_problems = set(fresh.problems) if kept_problems else set()
    return (*fresh.problems, *(problem for problem in kept_problems if problem not in fresh_problems))


def _order_rows(decisions: RowDecisions, other_mask: Bools, is_merge: bool) -> tuple[Ints, Ints]:
    """Return the previous row and the fresh row, or -1, of each row of the result.

    A merge appends. A conversion keeps the order of its sources, at the position of their first previous row.
    """
    fresh_rows = np.flatnonzero(decisions.is_added | (decisions.previous_row >= 0))
    matched_rows, other_rows = decisions.previous_row[fresh_rows], np.flatnonzero(other_mask)
    if is_merge:
        positions = np.where(matched_rows >= 0, matched_rows, len(other_mask))
    else:
        positions = np.full(len(fresh_rows), matched_rows[matched_rows >= 0].min())
    order = np.argsort(np.concatenate([other_rows, positions]), kind="stable")
    no_rows = np.full(len(other_rows), -1)
    return np.concatenate([other_rows, matched_rows])[order], np.concatenate([no_rows, fresh_rows])[order]


def _mark_edited_rows(
    manifest: Manifest,
    previous: Manifest,
    fresh: Manifest,
    decisions: RowDecisions,
    previous_rows: Ints,
    fresh_rows: Ints,
) -> Manifest:
    """Mark the rows whose boxes are no longer those of their own label file."""
    has_fresh_row = fresh_rows >= 0
    # Version 1 rows have no `source_hash`, so a correction shows only as a difference from the unchanged file.
    corrected_mask = has_fresh_row & (decisions.uses_fresh_files & ~decisions.uses_fresh_labels)[fresh_rows]
    corrected_mask &= (previous.get_numbers("source_hash") < 0)[previous_rows]
    if corrected_mask.any():
        corrected_mask &= manifest.hash_boxes() != fresh.hash_boxes()[fresh_rows]
    replaced_mask = has_fresh_row & (decisions.uses_fresh_labels & ~decisions.uses_fresh_files)[fresh_rows]
    if replaced_mask.any():
        was_from_file = previous.has_label_source("file")[previous_rows]
        replaced_mask &= ~was_from_file | (manifest.hash_boxes() != previous.hash_boxes()[previous_rows])
    return manifest.with_label_source((corrected_mask | replaced_mask) & manifest.has_ground_truth, "edited")


def _update_splits(manifest: Manifest, previous: Manifest, previous_rows: Ints, reset_splits: bool) -> Manifest:
    listed_splits = reconcile.get_listed_splits(manifest)
    splits = manifest.splits
    if reset_splits:
        split_columns = {"left_out", "fold"}.intersection(manifest.images.column_names)
        manifest, splits = replace(manifest, images=manifest.images.drop_columns(list(split_columns))), listed_splits
    elif not reconcile.has_user_splits(previous):  # The user keeps the splits in the source's lists or directories.
        splits = np.where((previous_rows >= 0) & (listed_splits >= 0), listed_splits, splits)
    return manifest.with_splits(np.where((splits > 0) & ~manifest.has_ground_truth, -1, splits))


def _update_sources(previous: Manifest, scope: Scope, *, is_merge: bool, keeps_others: bool) -> tuple[Source, ...]:
    sources = {
        source.path: source
        for source in previous.edits.sources
        if source.path in scope.sources or (keeps_others and (source.merged or (previous.root / source.path).exists()))
    }
    return tuple(({path: Source(path, is_merge) for path in scope.sources} | sources).values())


def _repeat_unlisted_drops(manifest: Manifest, previous: Manifest, progress: Progress) -> Manifest:
    if not (reasons := manifest.edits.unlisted_drops):
        return manifest
    manifest = drop_redundant_images(
        manifest,
        duplicates="duplicate" in reasons,
        unreadable="unreadable" in reasons,
        protected_mask=manifest.has_id(previous.ids),
        progress=progress,
    )
    return replace(manifest, edits=replace(manifest.edits, unlisted_drops=()))


def _update_anchors(manifest: Manifest, previous: Manifest) -> tuple[Manifest, list[str]]:
    if previous.anchors is None:
        return manifest, []
    is_unchanged = manifest.compute_digest() == previous.compute_digest()
    if is_unchanged and np.array_equal(previous.splits, manifest.splits):
        return replace(manifest, targets=previous.targets), ["Kept the anchors and targets."]
    if previous.anchors.fitted:
        return manifest.without_fitted_anchors(), ["Reset the anchors and targets, as the training boxes changed."]
    return manifest.with_anchors(previous.anchors), ["Kept the anchors, and encoded the targets again."]
