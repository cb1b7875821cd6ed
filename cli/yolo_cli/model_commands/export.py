"""`yolov3 export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from yolo_cli.app import JsonOption, format_example, print_json, print_stdout
from yolo_cli.hints import format_hint
from yolo_cli.model_options import CfgOption, NamesOption, WeightsOption
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(epilog=format_example("yolov3 export --to onnx", "yolov3 export --to onnx --static --size 640"))
def export(
    to: Annotated[Literal["onnx", "darknet"], Option(help="The format.")],
    weights: WeightsOption = None,
    out: Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="[default: beside the weights]")] = None,
    static: Annotated[bool, Option("--static", help="Fix the ONNX input to one square image, for OpenCV DNN.")] = False,
    size: Annotated[
        int | None, Option(metavar="PIXELS", help="The input's side for --static. [default: the model's]")
    ] = None,
    nms: Annotated[bool, Option("--nms", help="Add NMS to the ONNX graph.")] = False,
    int8: Annotated[bool, Option("--int8", help="Quantize the ONNX model. Check it with `yolov3 eval`.")] = False,
    manifest: Annotated[Path | None, Option(help="The calibration data for --int8. [default: the run's]")] = None,
    cfg: CfgOption = None,
    names: NamesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the model as ONNX or as Darknet files, with a model card."""
    with progress_bar("Loading the model") as progress:
        from yolov3.checkpoint.run_splits import find_manifest_path
        from yolov3.checkpoint.runs import find_weights
        from yolov3.export.api import export_model
        from yolov3.export.model_card import get_model_card_path

        source = find_weights(weights)
        paths = export_model(
            source, to, out, static=static, size=size, nms=nms, int8=int8, manifest=manifest, cfg=cfg, names=names,
            progress=progress,
        )  # fmt: skip
    card_path = get_model_card_path(paths[0])
    if as_json:
        print_json({"files": list(map(str, paths)), "model_card": str(card_path)})
        return
    print_stdout(f"Wrote {', '.join(map(str, paths))} and the model card {card_path}.")
    if (manifest_path := manifest or find_manifest_path(source)).exists():
        is_default = manifest_path.resolve() == find_manifest_path(paths[0]).resolve()
        print_stdout(format_hint("yolov3 eval", [] if is_default else [manifest_path], {"weights": paths[0]}))
