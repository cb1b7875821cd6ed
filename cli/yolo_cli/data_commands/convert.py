"""`yolodata convert`."""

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
        "yolodata convert voc/",
        "yolodata convert VOC2007 VOC2012 --classes cat,dog -o pets.parquet",
        "yolodata convert data.yaml",
    )
)
def convert(
    sources: Annotated[
        list[Path], Argument(metavar="SOURCE...", help="Directories of labels and images, a label file, or data.yaml.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The manifest to write or update.")] = DEFAULT_MANIFEST,
    classes: ClassesOption = None,
    format: FormatOption = "auto",
    background: BackgroundOption = False,
    unlabeled: UnlabeledOption = False,
    keep_case: KeepCaseOption = False,
    encoding: EncodingOption = None,
    origin: OriginOption = "auto",
    frame: FrameOption = "auto",
    exif: ExifOption = "auto",
    reset_splits: Annotated[bool, Option("--reset-splits", help="Replace your splits by the dataset's.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the manifest, with its splits and edits.")] = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Read VOC, COCO, YOLO or other labels into a manifest."""
    from yolodata.ingest.convert import convert

    options = ConvertOptions(
        format=format,
        classes=parse_name_list(classes),
        keep_case=keep_case,
        background=background,
        encoding=encoding,
        origin=origin,
        frame=frame,
        exif=exif,
        reset_splits=reset_splits,
        workers=workers,
        scheduler=scheduler,
        overwrite=overwrite,
        unlabeled=unlabeled,
    )
    with progress_bar() as progress:
        conversion = convert(sources, output, options, progress)
    if as_json:
        print_json(conversion.to_json())
    else:
        from yolo_cli.views.conversion import show_conversion

        show_conversion(conversion, output)
        if len(conversion.manifest.boxes):
            anchors_command = format_command("yolodata anchors", output)
            print_stdout(f"To inspect the data: {format_command('yolodata stats', output)}")
            print_stdout(f"Next: {anchors_command} --k 9")
        else:
            print_stdout(f"Next: {format_command('yolodata check', output)}")
    raise typer.Exit(int(strict and has_warnings_or_errors(conversion.manifest.problems)))
