"""`yolodata anchors`."""

from typing import Annotated, Literal

import typer
from typer import Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    JsonOption,
    ManifestArgument,
    SeedOption,
    format_example,
    print_json,
    print_stderr,
    print_stdout,
    quote_path,
)
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(epilog=format_example("yolodata anchors --k 9", "yolodata anchors --sweep"))
def anchors(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    k: Annotated[
        int, Option("--k", "-k", metavar="N", help="The number of anchors. Training needs a multiple of 3.")
    ] = 9,
    size: Annotated[int, Option(metavar="PIXELS", help="The network's input size.")] = 416,
    split: Annotated[Literal["train", "all"], Option(help="The boxes to fit to.")] = "train",
    sweep: Annotated[bool, Option("--sweep", help="Also compare other values of k and input sizes.")] = False,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Fit anchors, and store them and the encoded targets."""
    from yolodata.analysis import anchor_fitting as fitting
    from yolodata.analysis.input_size import recommend_input_size
    from yolodata.geometry.anchors import STRIDES
    from yolodata.storage.locking import lock_manifest
    from yolodata.storage.manifest_file import read_manifest, write_manifest

    sweeps = {}
    with progress_bar("Fitting anchors" if sweep else None) as progress, lock_manifest(manifest_path, progress):
        manifest = read_manifest(manifest_path)
        progress("Fitting anchors", 0, 0)
        advice = recommend_input_size(manifest)
        fitted = fitting.fit_anchors(manifest, k, size, split, seed)
        evaluation = fitting.judge_anchors(manifest, fitted, split)
        if sweep:
            sweeps["sweep"] = fitting.sweep_k(fitting.get_split_box_sizes(manifest, size, split), size, seed)
            sweeps["input_sizes"] = fitting.sweep_input_size(manifest, split)
        if stored := k % len(STRIDES) == 0:
            write_manifest(manifest := manifest.with_anchors(fitted), manifest_path, description="anchors")
    if not stored:
        print_stderr(f"Not stored: three heads cannot share {k} anchors. For training, use --k 6, 9 or 12.")
    if as_json:
        metrics = {"mean_iou": evaluation.fitted.mean_iou, "default_mean_iou": evaluation.default.mean_iou}
        metrics["recommended_input_size"] = advice.size
        held_out = {"held_out_mean_iou": evaluation.held_out[0].mean_iou if evaluation.held_out else None}
        print_json({"anchors": fitted.sizes, "input_size": size, "stored": stored} | metrics | held_out | sweeps)
        return
    from yolo_cli.views.anchors import show_anchors, show_sweeps

    show_anchors(fitted, evaluation, split)
    if sweep:
        show_sweeps(sweeps["sweep"], sweeps["input_sizes"])
    print_stdout(advice.describe())
    if stored:
        print_stdout(f"Stored the anchors and {len(manifest.targets or ()):,} targets in {manifest_path}.")
        print_stdout(f"Next: yolov3 train {quote_path(manifest_path)}")
