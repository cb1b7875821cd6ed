"""`yolodata eval`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from yolo_cli.app import DEFAULT_MANIFEST, JsonOption, ManifestArgument, format_example
from yolo_cli.evaluation_options import (
    ConfOption,
    ImageIdsOption,
    ListedOnlyOption,
    NameTableOption,
    OutputDirectoryOption,
    PrecisionOption,
    PredictionsArgument,
    RecallOption,
)
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(
    "eval",
    epilog=format_example("yolodata eval results.json --split val", "yolodata eval new.jsonl --compare old.jsonl"),
)
def evaluate(
    predictions: PredictionsArgument,
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        Option(help="[default: the first of test, val and all that the predictions cover]"),
    ] = None,
    compare: Annotated[Path | None, Option(metavar="OTHER", help="A second detector's predictions.")] = None,
    conf: ConfOption = None,
    precision: PrecisionOption = None,
    recall: RecallOption = None,
    names: NameTableOption = None,
    image_ids: ImageIdsOption = None,
    listed_only: ListedOnlyOption = False,
    out: OutputDirectoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score any detector's output, and explain its errors."""
    with progress_bar() as progress:
        from yolo_cli.views.evaluation import print_evaluation
        from yolodata.analysis.scoring import evaluate_predictions
        from yolodata.io.atomic import require_unused
        from yolodata.io.run_directories import create_run_directory

        if out:
            require_unused(out)
        evaluation = evaluate_predictions(
            predictions,
            manifest_path,
            split,
            compare=compare,
            conf=conf,
            precision=precision,
            recall=recall,
            names=names,
            image_ids=image_ids,
            listed_only=listed_only,
            progress=progress,
        )
        progress("Drawing", 0, 0)
        evaluation.save_pictures(directory := out or create_run_directory("eval"))
    print_evaluation(evaluation, directory, manifest_path, as_json=as_json)
