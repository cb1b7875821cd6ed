"""`yolov3 eval`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from yolo_cli.app import DEFAULT_MANIFEST, JsonOption, format_example, print_stderr, quote_path
from yolo_cli.evaluation_options import ConfOption, OutputDirectoryOption, PrecisionOption, RecallOption
from yolo_cli.model_options import (
    BatchOption,
    CfgOption,
    DeviceOption,
    NamesOption,
    SizeOption,
    SplitOption,
    WeightsOption,
)
from yolo_cli.progress import progress_bar

app = typer.Typer()

_WEIGHTS_SUFFIXES = (".safetensors", ".onnx", ".weights", ".backup")


@app.command(
    "eval",
    epilog=format_example("yolov3 eval --weights runs/train-1 --split val", "yolov3 eval --compare runs/train-1"),
)
def evaluate(
    manifest_path: Annotated[Path | None, Argument(metavar="[MANIFEST]", help="[default: the run's]")] = None,
    weights: WeightsOption = None,
    split: SplitOption = None,
    compare: Annotated[Path | None, Option(metavar="OTHER", help="A second model, or its predictions.")] = None,
    conf: ConfOption = None,
    precision: PrecisionOption = None,
    recall: RecallOption = None,
    out: OutputDirectoryOption = None,
    size: SizeOption = None,
    batch: BatchOption = None,
    device: DeviceOption = None,
    cfg: CfgOption = None,
    names: NamesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model, and explain its errors."""
    with progress_bar("Loading the model") as progress:
        from yolo_cli.startup import prepare_inference

        prepare_inference()
        from yolo_cli.views.evaluation import format_threshold, print_evaluation
        from yolodata.io.atomic import require_unused
        from yolodata.io.paths import get_relative_path
        from yolodata.io.run_directories import create_run_directory
        from yolov3 import evaluation as model_evaluation
        from yolov3.checkpoint.run_splits import find_run_manifest
        from yolov3.checkpoint.runs import Run
        from yolov3.device import select_device
        from yolov3.inference.detector import Detector

        if out:
            require_unused(out)
        device = str(select_device(device, print_stderr))
        detector = Detector(weights, size=size, batch=batch, device=device, cfg=cfg, names=names)
        is_model = compare and (compare.suffix.lower() in _WEIGHTS_SUFFIXES or Run(compare).settings_file.exists())
        other = Detector(compare, batch=batch, device=device) if is_model else compare
        evaluation = model_evaluation.evaluate(
            detector, manifest_path, split, progress, compare=other, conf=conf, precision=precision, recall=recall
        )
        progress("Drawing", 0, 0)
        evaluation.save_pictures(directory := out or create_run_directory("eval"))

    paths = {"weights": weights, "cfg": cfg, "names": names}
    options = "".join(f" --{name} {quote_path(path)}" for name, path in paths.items() if path)
    options += f" --size {size}" * bool(size) + f" --conf {format_threshold(evaluation.threshold)}"
    source = f" {quote_path(manifest_path)}" if manifest_path else ""
    run_manifest_path = find_run_manifest(detector.weights)
    default_path = Path(get_relative_path(run_manifest_path, Path.cwd())) if run_manifest_path else DEFAULT_MANIFEST
    detect_command = f"yolov3 detect{source}{options}" if evaluation.mean("ap50") else None
    print_evaluation(evaluation, directory, manifest_path or default_path, as_json=as_json, next_command=detect_command)
