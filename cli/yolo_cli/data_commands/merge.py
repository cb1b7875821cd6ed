"""`yolodata merge`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    JsonOption,
    StrictOption,
    format_command,
    format_example,
    parse_name_list,
    print_json,
    print_stdout,
)
from yolo_cli.convert_options import (
    BackgroundOption,
    ClassesOption,
    EncodingOption,
    ExifOption,
    FormatOption,
    FrameOption,
    KeepCaseOption,
    OriginOption,
    SchedulerOption,
    UnlabeledOption,
    WorkersOption,
)
from yolo_cli.progress import progress_bar
from yolodata.core.problems import has_warnings_or_errors
from yolodata.ingest.options import ConvertOptions

app = typer.Typer()


@app.command(
    epilog=format_example(
        "yolodata merge runs/detect-1/voc", "yolodata merge batch2/ other.parquet --into pets.parquet"
    )
)
def merge(
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="What convert reads, or other manifests.")],
    into: Annotated[Path, Option(metavar="MANIFEST", help="The manifest to add to.")] = DEFAULT_MANIFEST,
    replace_labels: Annotated[
        bool, Option("--replace-labels", help="Prefer the source's labels for images that the manifest has.")
    ] = False,
    classes: ClassesOption = None,
    format: FormatOption = "auto",
    background: BackgroundOption = False,
    unlabeled: UnlabeledOption = False,
    keep_case: KeepCaseOption = False,
    encoding: EncodingOption = None,
    origin: OriginOption = "auto",
    frame: FrameOption = "auto",
    exif: ExifOption = "auto",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add images from directories or other manifests."""
    from yolodata.ingest.merge import merge_sources

    options = ConvertOptions(
        format=format,
        classes=parse_name_list(classes),
        keep_case=keep_case,
        background=background,
        encoding=encoding,
        origin=origin,
        frame=frame,
        exif=exif,
        workers=workers,
        scheduler=scheduler,
        unlabeled=unlabeled,
    )
    with progress_bar() as progress:
        conversion = merge_sources(sources, into, options, replace_labels=replace_labels, progress=progress)
    manifest = conversion.manifest
    if as_json:
        print_json(conversion.to_json())
    else:
        from yolo_cli.views.conversion import show_conversion

        show_conversion(conversion, into)
        needs_split = (manifest.splits >= 0).any() and manifest.awaits_split.any()
        print_stdout(f"Next: {format_command('yolodata split' if needs_split else 'yolodata stats', into)}")
    raise typer.Exit(int(strict and has_warnings_or_errors(manifest.problems)))
