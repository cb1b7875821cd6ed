"""`yolov3 detect`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from yolo_cli.app import JsonOption, format_example, parse_name_list, print_json, print_stderr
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
from yolo_cli.startup import prepare_inference
from yolodata.core.errors import FileError, UsageError

app = typer.Typer()
_EXAMPLES = (
    "yolov3 detect",
    "yolov3 detect images/ clip.mp4 --conf auto --save pictures,voc",
    "yolov3 detect 0 --json --save none",
)


@app.command(epilog=format_example(*_EXAMPLES))
def detect(
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="[SOURCE]...",
            help="Images, videos, directories, globs, a manifest, a camera index or a stream URL. "
            "[default: the run's held-out images]",
        ),
    ] = None,
    weights: WeightsOption = None,
    conf: Annotated[
        str, Option(metavar="SCORE|auto", help="The lowest score to report. auto: the one chosen in validation.")
    ] = "0.25",
    nms: Annotated[float, Option(metavar="IOU", help="The IoU above which the lower-scoring box is dropped.")] = 0.45,
    classes: Annotated[list[str] | None, Option(metavar="A,B", help="Report only these classes.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="For the outputs. [default: a new one in runs/]")] = None,
    save: Annotated[
        list[str] | None,
        Option(metavar="KINDS", help="pictures, crops, voc, yolo, jsonl, coco, parquet or none. [default: pictures]"),
    ] = None,
    split: SplitOption = None,
    size: SizeOption = None,
    batch: BatchOption = None,
    max_detections: Annotated[int, Option(metavar="N", help="The limit per image.")] = 1000,
    max_frames: Annotated[int | None, Option(min=1, metavar="N", help="The limit per video or live source.")] = None,
    device: DeviceOption = None,
    cfg: CfgOption = None,
    names: NamesOption = None,
    cuda_pipeline: Annotated[
        bool, Option("--cuda-pipeline", help="Experimental: decoding processes, CUDA streams and Triton kernels.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Detect objects in images, videos or a live stream, and save the results."""
    kinds = {kind for text in save or ["pictures"] for kind in parse_name_list([text]) or ()} - {"none"}
    score_threshold = _parse_conf(conf)
    skipped_count = 0

    def report_skipped(error: FileError) -> None:
        nonlocal skipped_count
        skipped_count += 1
        print_stderr(f"Skipped {error}")

    with progress_bar("Loading the model") as progress, ExitStack() as stack:
        prepare_inference()
        from yolo_cli.views.detection import DetectionSummary, print_hints
        from yolodata.io.run_directories import create_run_directory
        from yolov3.checkpoint.runs import find_weights
        from yolov3.device import select_device
        from yolov3.inference.detector import Detector
        from yolov3.inference.job import detect_and_save
        from yolov3.inference.live import is_live_source
        from yolov3.inference.sinks import check_output_kinds
        from yolov3.inference.sources import Inputs

        check_output_kinds(kinds)
        weights_path = find_weights(weights)
        inputs = Inputs.resolve(sources or [], weights_path, split)
        detector = Detector(
            weights_path,
            conf=score_threshold,
            nms=nms,
            classes=parse_name_list(classes),
            size=size,
            device=str(select_device(device, print_stderr)),
            batch=batch,
            max_detections=max_detections,
            cfg=cfg,
            names=names,
            cuda_pipeline=cuda_pipeline,
        )
        output_directory = out or (create_run_directory("detect") if kinds else Path())
        is_live = any(map(is_live_source, sources or ()))
        should_stop = stack.enter_context(_catch_stop_signals()) if is_live else lambda: False
        summary = DetectionSummary(max_detections)
        for result in detect_and_save(
            detector, inputs, output_directory, kinds, report_skipped, max_frames=max_frames, should_stop=should_stop
        ):
            summary.add(result)
            if as_json:
                print_json(result.to_json())
                if is_live:
                    print(end="", flush=True)
            if result.frame is None:
                progress("Detecting", summary.image_count + skipped_count, len(inputs.sources))
            else:
                progress("Detecting (Ctrl-C stops)" if is_live else "Detecting in frames", result.frame + 1, 0)
    if not as_json:
        summary.show(detector, inputs, output_directory, kinds)
        model_options = {"weights": weights_path, "cfg": cfg, "names": names, "size": size, "device": device}
        detect_options = {
            "conf": None if score_threshold == 0.25 else conf,
            "nms": None if nms == 0.45 else nms,
            "classes": classes,
            "save": save,
            "max-detections": None if max_detections == 1000 else max_detections,
        }
        print_hints(summary, detector, inputs, output_directory, kinds, model_options, detect_options)
    if skipped_count:
        print_stderr(f"{skipped_count:,} files could not be read.")
    raise typer.Exit(int(skipped_count > 0))


def _parse_conf(text: str) -> float | Literal["auto"]:
    try:
        return "auto" if text == "auto" else float(text)
    except ValueError as error:
        raise UsageError(f"`conf` must be from 0 to 1, or 'auto'; got '{text}'.") from error


@contextmanager
def _catch_stop_signals() -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether SIGINT or SIGTERM has arrived. A second signal has its usual effect."""
    is_stopped = threading.Event()

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def request_stop(*_: object) -> None:
        is_stopped.set()
        restore_handlers()

    previous_handlers = {number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield is_stopped.is_set
    finally:
        restore_handlers()
