"""`yolodata diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from yolo_cli.app import DEFAULT_MANIFEST, JsonOption, format_command, format_example, print_json, print_stdout

if TYPE_CHECKING:
    from yolodata.analysis.diff import ManifestDiff

app = typer.Typer()

_MAX_LISTED_IDS = 5
_MAX_LISTED_CLASSES = 20


@app.command(epilog=format_example("yolodata diff", "yolodata diff old.parquet manifest.parquet --json"))
def diff(
    old: Annotated[
        Path, Argument(metavar="[OLD]", help="A manifest. Without NEW, its last change is shown.")
    ] = DEFAULT_MANIFEST,
    new: Annotated[Path | None, Argument(metavar="[NEW]", help="The manifest to compare it with.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the last change, or compare two manifests."""
    from yolodata.analysis.diff import diff_manifests
    from yolodata.storage.undo import read_previous_version

    if new is None:
        previous, description = read_previous_version(old)
        changes, title = diff_manifests(previous, old), f"Last change to {old}: {description}."
    else:
        changes, title = diff_manifests(old, new), f"From {old} to {new}:"
    if as_json:
        print_json(vars(changes))
        return
    for line in (title, *(_format_changes(changes) or ["No image, box, split, class or anchor differs."])):
        print_stdout(line)
    print_stdout(f"Next: {format_command('yolodata stats', new or old)}")


def _format_changes(changes: "ManifestDiff") -> list[str]:
    image_changes = {
        "Added": changes.added,
        "Removed": changes.removed,
        "Relabeled": changes.relabeled,
        "Changed the path of": changes.relocated,
        "Changed the split of": changes.moved,
    }
    lines = [f"{verb} {len(ids):,} images: {_abbreviate(ids)}" for verb, ids in image_changes.items() if ids]
    lines += [f"  {change}: {count:,}" for change, count in changes.split_changes.items()]
    class_changes = {"Added": changes.added_classes, "Removed": changes.removed_classes}
    lines += [f"{verb} classes: {_abbreviate(names)}" for verb, names in class_changes.items() if names]
    if counts := [f"  {name}: {before:,} -> {after:,}" for name, (before, after) in changes.box_counts.items()]:
        lines += ["Boxes per class:", *counts[:_MAX_LISTED_CLASSES], *["  ..."] * (len(counts) > _MAX_LISTED_CLASSES)]
    return lines + ["Changed the anchors."] * changes.anchors_changed


def _abbreviate(names: list[str]) -> str:
    return ", ".join([*names[:_MAX_LISTED_IDS], "..."] if len(names) > _MAX_LISTED_IDS else names)
