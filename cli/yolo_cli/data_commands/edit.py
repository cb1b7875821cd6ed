"""`yolodata edit`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    JsonOption,
    ManifestArgument,
    OutputOption,
    format_command,
    format_example,
    print_json,
    print_stderr,
    print_stdout,
)
from yolo_cli.progress import progress_bar
from yolodata.core.errors import UsageError, YoloError

if TYPE_CHECKING:
    from yolodata.transforms.review import Review

app = typer.Typer()

_RANK_RANGE = re.compile(r"\s*([0-9]{1,7})(?:-([0-9]{1,7}))?\s*")
_MAX_LISTED_FINDINGS = 5


@app.command(
    epilog=format_example(
        "yolodata edit --rename kitten=cat --drop misc --drop-duplicates",
        "yolodata edit --findings runs/audit-1 --accept 1,3-5 --reject 2",
    )
)
def edit(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    rename: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Rename a class. Repeatable.")] = None,
    merge: Annotated[list[str] | None, Option(metavar="A,B=NEW", help="Merge classes into one. Repeatable.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="CLASS", help="Drop a class's boxes. Repeatable.")] = None,
    drop_tiny: Annotated[float, Option(min=0, metavar="PIXELS", help="Drop boxes with a shorter side.")] = 0,
    drop_duplicates: Annotated[bool, Option("--drop-duplicates", help="Keep one image of each group.")] = False,
    drop_unreadable: Annotated[bool, Option("--drop-unreadable", help="Drop missing and damaged images.")] = False,
    drop_image: Annotated[
        list[str] | None, Option(metavar="IMAGE", help="Drop an image, by id, path or file name. Repeatable.")
    ] = None,
    restore_image: Annotated[
        list[str] | None, Option(metavar="IMAGE", help="Let the next convert add a dropped image again. Repeatable.")
    ] = None,
    accept_predicted: Annotated[
        list[str] | None, Option(metavar="IMAGE", help="Make an image's predicted labels ground truth. Repeatable.")
    ] = None,
    findings: Annotated[Path | None, Option(metavar="PATH", help="An audit directory, or its findings file.")] = None,
    accept: Annotated[list[str] | None, Option(metavar="RANKS", help="Apply these findings, as in 1,3-5.")] = None,
    accept_image: Annotated[
        list[str] | None, Option(metavar="IMAGE", help="Apply all findings in an image. Repeatable.")
    ] = None,
    accept_above: Annotated[
        float | None, Option(min=0, metavar="SCORE", help="Apply findings from this score up, except in val and test.")
    ] = None,
    reject: Annotated[list[str] | None, Option(metavar="RANKS", help="Omit these findings from later audits.")] = None,
    output: OutputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rename or drop classes, drop images, or apply an audit's findings."""
    from yolodata.storage.locking import lock_manifest
    from yolodata.storage.manifest_file import read_manifest, write_manifest
    from yolodata.transforms.edit import edit_manifest
    from yolodata.transforms.review import accept_predicted_images, apply_findings

    selects_findings = bool(accept or accept_image or reject) or accept_above is not None
    if selects_findings != (findings is not None):
        raise UsageError("Give --findings together with --accept, --accept-image, --accept-above or --reject.")
    edits_images = drop_duplicates or drop_unreadable or drop_image or restore_image
    edits_manifest = rename or merge or drop or drop_tiny or edits_images
    if not (edits_manifest or findings or accept_predicted):
        raise UsageError("Say what to change, as in --rename kitten=cat. See `yolodata edit --help`.")
    output = output or manifest_path
    review = None
    with progress_bar() as progress, lock_manifest(output, progress):
        manifest = previous = read_manifest(manifest_path)
        if findings:
            review = apply_findings(
                manifest,
                findings,
                accept=_parse_ranks(accept or []),
                accept_image=accept_image or (),
                accept_above=accept_above,
                reject=_parse_ranks(reject or []),
            )
            if review.stale and accept_above is None and not (review.accepted or review.rejected):
                raise YoloError(f"No finding was applied. {next(iter(review.stale.values()))}")
            manifest = review.manifest
        manifest = accept_predicted_images(manifest, accept_predicted or ())
        if edits_manifest:
            manifest = edit_manifest(
                manifest,
                rename=_parse_renames([*(rename or ()), *(merge or ())], previous.classes),
                drop=[name for text in drop or () for name in _parse_names(text, previous.classes)],
                min_side=drop_tiny,
                drop_duplicates=drop_duplicates,
                drop_unreadable=drop_unreadable,
                drop_images=[
                    name for text in drop_image or () for name in _parse_image_names(text, previous.paths, previous.ids)
                ],
                restore_images=restore_image or (),
                progress=progress,
            )
        write_manifest(manifest, output, description="edit")

    changes = [problem.message for problem in manifest.problems[len(previous.problems) :]]
    if previous.anchors and not manifest.anchors:
        changes.append("Reset the anchors and targets, as the boxes changed")
    if review:
        _warn_of_skipped_findings(review)
    if as_json:
        summary = {"images": len(manifest), "boxes": len(manifest.boxes), "classes": manifest.classes}
        outcomes = ("accepted", "rejected", "stale", "held_out") if review else ()
        print_json(summary | {"changes": changes} | {name: list(getattr(review, name)) for name in outcomes})
        return
    for change in changes or ["Nothing needed changing"]:
        print_stdout(f"{change}.")
    print_stdout(f"{output} has {len(manifest):,} images and {len(manifest.boxes):,} boxes.")
    print_stdout(f"Next: {format_command('yolodata stats' if manifest.anchors else 'yolodata anchors', output)}")


def _warn_of_skipped_findings(review: "Review") -> None:
    for rank, reason in list(review.stale.items())[:_MAX_LISTED_FINDINGS]:
        print_stderr(f"Skipped finding {rank}: {reason}")
    if len(review.stale) > _MAX_LISTED_FINDINGS:
        print_stderr(f"Skipped {len(review.stale) - _MAX_LISTED_FINDINGS:,} more stale findings.")
    if review.held_out:
        print_stderr(f"Skipped {len(review.held_out):,} findings in val and test. Review them, and use --accept.")


def _parse_ranks(texts: list[str]) -> set[int]:
    ranks: set[int] = set()
    for text in ",".join(texts).split(",") if texts else ():
        match = _RANK_RANGE.fullmatch(text)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise UsageError(f"Write ranks as in 1,3-5; got '{text}'. To select by image, use --accept-image.")
        ranks.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranks


def _parse_names(text: str, known_names: tuple[str, ...]) -> list[str]:
    return [text] if text in known_names else text.split(",")


def _parse_image_names(text: str, paths: list[str | None], ids: list[str]) -> list[str]:
    is_one_name = "," not in text or any(Path(text).name in name for name in (*ids, *paths) if name)
    return [text] if is_one_name else text.split(",")


def _parse_renames(texts: list[str], classes: tuple[str, ...]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for text in texts:
        # A class name may contain `=`, so the separator is the one that ends a known name.
        positions = [index for index, character in enumerate(text) if character == "="]
        if not positions:
            raise UsageError(f"Write a renaming as OLD=NEW; got '{text}'.")
        index = next((i for i in positions if set(_parse_names(text[:i], classes)) <= set(classes)), positions[0])
        renames |= dict.fromkeys(_parse_names(text[:index], classes), text[index + 1 :])
    return renames
