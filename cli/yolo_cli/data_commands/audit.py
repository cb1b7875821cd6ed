"""`yolodata audit`."""

from typing import Annotated, Literal

import typer
from typer import Option

from yolo_cli.app import DEFAULT_MANIFEST, JsonOption, ManifestArgument, format_example
from yolo_cli.evaluation_options import (
    CropsOption,
    ImageIdsOption,
    ListedOnlyOption,
    NameTableOption,
    OutputDirectoryOption,
    PredictionsArgument,
)
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(epilog=format_example("yolodata audit results.json", "yolodata audit labels/ --names data.yaml"))
def audit(
    predictions: PredictionsArgument,
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    split: Annotated[Literal["train", "val", "test", "all"] | None, Option(help="[default: all]")] = None,
    names: NameTableOption = None,
    image_ids: ImageIdsOption = None,
    listed_only: ListedOnlyOption = False,
    crop_count: CropsOption = 50,
    out: OutputDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank likely label errors, from a detector's output.

    The detector should not have been trained on these images. The manifest is not changed.
    """
    with progress_bar() as progress:
        from yolo_cli.views.audit import print_audit
        from yolodata.analysis.label_errors import find_label_errors
        from yolodata.io.atomic import require_unused
        from yolodata.io.run_directories import create_run_directory

        if out:
            require_unused(out)
        label_audit = find_label_errors(
            predictions,
            manifest_path,
            split,
            names=names,
            image_ids=image_ids,
            listed_only=listed_only,
            progress=progress,
        )
        progress("Drawing", 0, 0)
        label_audit.save(directory := out or create_run_directory("audit"), crop_count)
    print_audit(label_audit, directory, manifest_path, as_json=as_json)
