"""`yolov3 train`."""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from yolo_cli.app import DEFAULT_MANIFEST, JsonOption, format_example, print_json, quote_path
from yolo_cli.model_options import BatchOption, DeviceOption, SizeOption
from yolodata.core.errors import UsageError

app = typer.Typer()

_SIGNAL_EXIT_BASE = 128


@app.command(epilog=format_example("yolov3 train manifest.parquet --time 300", "yolov3 train --resume"))
def train(
    manifest_path: Annotated[Path | None, Argument(metavar="[MANIFEST]", help="[default: manifest.parquet]")] = None,
    model: Annotated[
        str | None, Option(help="yolov3, tiny, lite or a timm backbone. [default: yolov3 on a GPU, lite on a CPU]")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="[default: by the dataset's size]")] = None,
    seconds: Annotated[
        float | None, Option("--time", metavar="SECONDS", help="The time budget of the whole run.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run directory. [default: a new one in runs/]")] = None,
    resume: Annotated[bool, Option("--resume", help="Resume the run in --out, or the newest.")] = False,
    weights: Annotated[Path | None, Option(help="Fine-tune this run, checkpoint or Darknet file.")] = None,
    no_pretrained: Annotated[bool, Option("--no-pretrained", help="Start from random weights.")] = False,
    batch: BatchOption = None,
    size: SizeOption = None,
    learning_rate: Annotated[float | None, Option("--lr", metavar="RATE", help="The peak learning rate.")] = None,
    loss: Annotated[Literal["iou", "paper"] | None, Option(help="paper: its box loss, one anchor per box.")] = None,
    no_flip: Annotated[bool, Option("--no-flip", help="For text, and left and right classes.")] = False,
    no_augment: Annotated[bool, Option("--no-augment", help="Train without augmentation.")] = False,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, metavar="N", help="[default: 0]")] = None,
    device: DeviceOption = None,
    workers: Annotated[int | None, Option(min=0, metavar="N", help="Loader processes.")] = None,
    cuda_graph: Annotated[
        bool, Option("--cuda-graph", help="Experimental: replay each step as one CUDA graph.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a detector into a run directory."""
    start_time = time.monotonic()
    from yolo_cli.views.training import format_summary_json, open_training_display, print_summary
    from yolov3.config import Recipe, TrainSettings
    from yolov3.training.events import Interrupted

    options: dict[str, Any] = {
        "model": model,
        "epochs": epochs,
        "time": seconds,
        "weights": weights and str(weights),
        "pretrained": False if no_pretrained else None,
        "batch": batch,
        "size": size,
        "loss": loss,
        "flip": False if no_flip else None,
        "augment": False if no_augment else None,
        "seed": seed,
        "device": device,
        "workers": workers,
        "cuda_graph": cuda_graph or None,
    }
    options = {name: value for name, value in options.items() if value is not None}
    recipe = Recipe() if learning_rate is None else Recipe(learning_rate=learning_rate)
    settings = TrainSettings(**options, recipe=recipe)
    with open_training_display() as display:
        from yolov3.checkpoint.runs import Run
        from yolov3.device import configure_malloc
        from yolov3.training import api

        configure_malloc()
        try:
            if resume:
                run = Run(out) if out else Run.newest(trained=False)
                _require_recorded_options(run.record()["settings"], options, learning_rate)
                _require_recorded_manifest(run.manifest_file(), manifest_path, run.folder)
                result = api.resume(run.folder, display, started=start_time, manifest=manifest_path)
            else:
                result = api.train(manifest_path or DEFAULT_MANIFEST, settings, out, display, started=start_time)
        except Interrupted as interrupt:
            display.note(f"Saved. Resume with: yolov3 train --resume --out {quote_path(interrupt.folder)}")
            raise typer.Exit(_SIGNAL_EXIT_BASE + interrupt.signal_number) from None
    if display.is_main_process and as_json:
        print_json(format_summary_json(result))
    elif display.is_main_process:
        print_summary(result)


def _require_recorded_options(recorded: dict[str, Any], options: dict[str, Any], learning_rate: float | None) -> None:
    """Accept the first command line with --resume added. Reject a different value, which would be ignored."""
    changed_names = [
        f"no-{name}" if value is False else name.replace("_", "-")
        for name, value in options.items()
        if recorded.get(name) != value
    ]
    if learning_rate not in (None, recorded["recipe"]["learning_rate"]):
        changed_names.append("lr")
    if changed_names:
        raise UsageError(f"--resume cannot change --{changed_names[0]}. To change it, start a new run with --weights.")


def _require_recorded_manifest(recorded_path: Path | None, manifest_path: Path | None, run_directory: Path) -> None:
    """Accept another manifest only in place of one that no longer exists."""
    if manifest_path and recorded_path and recorded_path.exists() and manifest_path.resolve() != recorded_path:
        raise UsageError(f"{run_directory} was not trained on {manifest_path}. Name the run to resume with --out.")
