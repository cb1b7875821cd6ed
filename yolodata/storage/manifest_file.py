"""Reads and writes a manifest together with its journal and history."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from yolodata.core.errors import YoloError
from yolodata.io.atomic import atomic_file
from yolodata.storage import history
from yolodata.storage.journal import Journal, apply_journal, get_journal_path, read_journal
from yolodata.storage.locking import lock_manifest
from yolodata.storage.manifest_codec import (
    decode_manifest,
    encode_manifest,
    open_parquet,
    read_metadata,
    validate_manifest,
    was_saved_externally,
)
from yolodata.structures.manifest import Manifest

DEFAULT_PATH = Path("manifest.parquet")

type ManifestLike = Manifest | str | os.PathLike[str]


def as_manifest(manifest: ManifestLike) -> Manifest:
    """Return `manifest` itself, or read it if it is a path."""
    return manifest if isinstance(manifest, Manifest) else read_manifest(Path(manifest))


def read_manifest(path: str | Path = DEFAULT_PATH) -> Manifest:
    """Read and validate a manifest, also one that pandas or polars saved. Stale targets are discarded."""
    path = Path(path)
    # Read before the parquet file: if a writer saves the journal in between, the file then names its token.
    journal = read_journal(path)
    with open_parquet(path) as file:
        metadata, needs_baseline = read_metadata(file), was_saved_externally(file)
        manifest = decode_manifest(file, path, path.resolve().parent)
    if needs_baseline and history.get_baseline_path(path).is_file():
        with suppress(YoloError):  # A damaged baseline leaves the manifest as it would be without one.
            manifest = _record_removed_rows(manifest, read_version(path, history.get_baseline_path(path)), adopt=True)
    if journal is not None and journal.token != metadata.get("journal"):
        manifest = apply_journal(manifest, journal)
    return manifest


def read_version(manifest_path: Path, version_path: Path) -> Manifest:
    """Read the file `version_path`, a saved version of the manifest at `manifest_path`."""
    with open_parquet(version_path) as file:
        return decode_manifest(file, version_path, manifest_path.resolve().parent)


def write_manifest(manifest: ManifestLike, path: str | Path = DEFAULT_PATH, *, description: str = "write") -> None:
    """Write `manifest` atomically, with paths relative to the file's directory. Only a manifest is ever replaced.

    The replaced version goes to the history, where `description` names this write. Rows of that version that
    `manifest` lacks are recorded as dropped, so that converting again does not add them.
    """
    path = Path(path)
    manifest = as_manifest(manifest).with_root(path.resolve().parent)
    with lock_manifest(path):
        require_replaceable(path)
        if path.exists():
            with open_parquet(path) as file:
                has_same_rows = file.read(["id"])["id"].equals(manifest.images["id"])
            if not has_same_rows:
                with suppress(YoloError):  # An invalid file is replaced as it is.
                    manifest = _record_removed_rows(manifest, read_manifest(path), adopt=False)
        commit_manifest(manifest, path, description)


def commit_manifest(manifest: Manifest, path: Path, description: str, session: str = "") -> None:
    """Replace the file at `path` by exactly `manifest`, whose root is its directory.

    Consecutive commits of one non-empty `session` are one step in the history.
    """
    manifest = validate_manifest(manifest.mark_modified_rows(), path)
    with lock_manifest(path):
        journal = read_journal(path)
        if journal is not None and not (session and journal.session == session) and path.exists():
            save_journal(path)  # So that undoing this write keeps those corrections.
            journal = None
        _replace_file(manifest, path, description, session, journal)


def save_journal(path: Path) -> None:
    """Move the corrections in the journal of the manifest at `path`, if any, into its parquet file."""
    with lock_manifest(path):
        if (journal := read_journal(path)) is None:
            return
        with open_parquet(path) as file:
            is_saved = read_metadata(file).get("journal") == journal.token
        if is_saved:
            get_journal_path(path).unlink()
        else:
            _replace_file(read_manifest(path), path, "view", journal.session, journal)


def _replace_file(manifest: Manifest, path: Path, description: str, session: str, journal: Journal | None) -> None:
    is_new = not path.exists()
    versions = history.list_versions(path)
    continues_session = bool(session and versions) and versions[-1].read_info()["session"] == session
    pushed_version = None
    try:
        with atomic_file(path) as temporary_path:
            encode_manifest(manifest, temporary_path, journal.token if journal else None)
            if not is_new and not continues_session:
                pushed_version = history.push_version(path, description, session)
    except YoloError:
        if pushed_version:
            pushed_version.remove()
        raise
    get_journal_path(path).unlink(missing_ok=True)
    if is_new:
        history.clear_versions(path, "history")
    history.save_baseline(path)
    history.clear_versions(path, "undone")
    history.prune_versions(path)


def require_replaceable(path: Path) -> None:
    """Raise YoloError if `path` exists and is not a manifest of a supported version."""
    if path.exists():
        try:
            open_parquet(path).close()
        except YoloError as error:
            raise YoloError(f"Will not overwrite {path}; name another file with -o. {error}") from error


def _record_removed_rows(manifest: Manifest, previous: Manifest, *, adopt: bool) -> Manifest:
    """Record the rows of `previous` that `manifest` lacks as dropped, if both hold the same dataset.

    With `adopt`, `manifest` also takes the edit record and other metadata of `previous`, which pandas discards.
    """
    previous_rows = set(zip(previous.ids, previous.paths, strict=True))
    if previous_rows.isdisjoint(zip(manifest.ids, manifest.paths, strict=True)):
        return manifest
    if adopt:
        manifest = replace(manifest, edits=previous.edits, problems=manifest.problems or previous.problems)
        manifest = replace(manifest, settings=previous.settings, category_ids=previous.category_ids)
    dropped_images = [image for image in manifest.edits.dropped_images if image.id not in manifest.row_by_id]
    known_ids = [*manifest.ids, *(image.id for image in dropped_images)]
    known_paths = set(filter(None, manifest.paths))
    removed_images = previous.where(~previous.has_id(known_ids)).describe_dropped("user")
    dropped_images += [image for image in removed_images if image.path not in known_paths]
    return replace(manifest, edits=replace(manifest.edits, dropped_images=tuple(dropped_images)))
