"""`yolov3 audit`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from yolo_cli.app import DEFAULT_MANIFEST, JsonOption, format_example, quote_path
from yolo_cli.evaluation_options import CropsOption, OutputDirectoryOption
from yolo_cli.model_options import BatchOption, DeviceOption, SizeOption
from yolodata.core.errors import UsageError

app = typer.Typer()

_SIGNAL_EXIT_BASE = 128


@app.command(epilog=format_example("yolov3 audit manifest.parquet --time 300", "yolov3 audit --resume"))
def audit(
    manifest_path: Annotated[Path | None, Argument(metavar="[MANIFEST]", help="[default: manifest.parquet]")] = None,
    seconds: Annotated[
        float | None,
        Option("--time", metavar="SECONDS", help="The whole audit's time budget. [default: 300 per 1,000 images]"),
    ] = None,
    folds: Annotated[int | None, Option(min=2, metavar="K", help="The number of models. [default: 2 to 5]")] = None,
    out: OutputDirectoryOption = None,
    resume: Annotated[bool, Option("--resume", help="Resume the audit in --out, or the newest unfinished.")] = False,
    model: Annotated[str | None, Option(help="yolov3, tiny, lite or a timm backbone. [default: lite]")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Epochs per fold. [default: what --time allows]")] = None,
    weights: Annotated[Path | None, Option(help="Fine-tune this model, which must not know these images.")] = None,
    no_pretrained: Annotated[bool, Option("--no-pretrained", help="Start from random weights.")] = False,
    no_flip: Annotated[bool, Option("--no-flip", help="For text, and left and right classes.")] = False,
    size: SizeOption = None,
    batch: BatchOption = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, metavar="N", help="[default: 0]")] = None,
    device: DeviceOption = None,
    crop_count: CropsOption = 50,
    as_json: JsonOption = False,
) -> None:
    """Rank likely label errors, by cross-validation.

    Each image is predicted by a model that was not trained on it or its group. The manifest is not changed.
    """
    start_time = time.monotonic()
    from yolo_cli.views.audit import print_audit
    from yolo_cli.views.training import open_training_display
    from yolov3.config import TrainSettings
    from yolov3.training.events import Interrupted

    options: dict[str, Any] = {"time": seconds, "model": model, "epochs": epochs, "size": size, "batch": batch}
    options |= {"weights": weights and str(weights), "seed": seed, "device": device}
    options |= {"pretrained": False if no_pretrained else None, "flip": False if no_flip else None}
    options = {name: value for name, value in options.items() if value is not None}
    settings = TrainSettings(**options)
    with open_training_display() as display:
        from yolodata.io.paths import get_relative_path
        from yolov3.cross_validation import api
        from yolov3.cross_validation.plan import AuditPlan
        from yolov3.device import configure_malloc

        configure_malloc()
        try:
            if resume:
                plan = AuditPlan.read(directory := api.find_unfinished_audit(out))
                _require_planned_options(vars(plan.settings) | {"folds": plan.num_folds}, options | {"folds": folds})
                recorded_path = plan.get_manifest_path(directory)
                if (
                    manifest_path
                    and recorded_path
                    and recorded_path.exists()
                    and manifest_path.resolve() != recorded_path
                ):
                    raise UsageError(f"{directory} is not an audit of {manifest_path}. Name the audit with --out.")
                manifest_path = manifest_path or Path(get_relative_path(recorded_path or DEFAULT_MANIFEST, Path.cwd()))
                result = api.resume_audit(
                    directory, display, manifest=manifest_path, crop_count=crop_count, started=start_time
                )
            else:
                manifest_path = manifest_path or DEFAULT_MANIFEST
                result = api.audit(
                    manifest_path, settings, out, display, folds=folds, crop_count=crop_count, started=start_time
                )
        except Interrupted as interrupt:
            display.note(f"Saved. Resume with: yolov3 audit --resume --out {quote_path(interrupt.folder)}")
            raise typer.Exit(_SIGNAL_EXIT_BASE + interrupt.signal_number) from None
    print_audit(result.audit, result.directory, manifest_path, as_json=as_json)


def _require_planned_options(planned: dict[str, Any], options: dict[str, Any]) -> None:
    """Accept the first command line with --resume added. Reject a different value, which would be ignored."""
    for name, value in options.items():
        if value not in (None, planned[name]):
            raise UsageError(f"--resume cannot change --{'no-' * (value is False)}{name}. Start a new audit instead.")
