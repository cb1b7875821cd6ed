"""`export_model`: writes a model for other runtimes."""

from pathlib import Path
from typing import Literal

from yolodata.core.errors import UsageError, YoloError, build_missing_extra_error
from yolodata.core.progress import Progress, ignore_progress
from yolodata.geometry.letterbox import check_input_size
from yolodata.io.atomic import write_text
from yolodata.storage.manifest_file import ManifestLike
from yolov3.checkpoint.darknet_weights import is_darknet_file, rescale_batch_norm, write_darknet
from yolov3.checkpoint.loading import load_model, read_metadata
from yolov3.checkpoint.provenance import PROVENANCE_KEY, read_training_record
from yolov3.checkpoint.run_splits import select_split_images
from yolov3.checkpoint.runs import find_weights
from yolov3.export.model_card import format_model_card, get_model_card_path, is_model_card
from yolov3.export.options import OnnxOptions

_SUFFIXES = {"onnx": (".onnx",), "darknet": (".weights", ".cfg", ".names")}


def export_model(
    weights: str | Path | None = None,
    to: Literal["onnx", "darknet"] = "onnx",
    out: str | Path | None = None,
    *,
    static: bool = False,
    size: int | None = None,
    nms: bool = False,
    int8: bool = False,
    manifest: ManifestLike | None = None,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    progress: Progress = ignore_progress,
) -> list[Path]:
    """Write the model, and a model card named like the first file plus `.md`. No model file is ever replaced.

    Args:
        weights: A run directory, a checkpoint or Darknet weights. None is the newest run.
        to: The format.
        out: A file or a directory. None writes beside the weights.
        static: Fix the ONNX input to one square image, as OpenCV DNN and most accelerators require.
        size: With `static`, the input's side in pixels, a multiple of 32. None is the model's input size.
        nms: Add NMS to the ONNX graph, as the output `detections`.
        int8: Quantize the ONNX model.
        manifest: With `int8`, its training images are the calibration data. None is the run's manifest.
        cfg: For Darknet weights, the `.cfg` with their anchors.
        names: For Darknet weights, the `.names` with their classes.
        progress: Receives the stage, and the units done and in total.

    Returns:
        The model files: the `.onnx`, or the `.weights`, `.cfg` and `.names`.
    """
    if to not in _SUFFIXES:
        raise UsageError(f"`to` must be onnx or darknet; got '{to}'.")
    variants = [name for name, is_set in {"static": static, "nms": nms, "int8": int8}.items() if is_set]
    if variants and to != "onnx":
        raise UsageError(f"`{variants[0]}` applies only to ONNX.")
    if size is not None and not static:
        raise UsageError("`size` applies only with `static`: the other exports accept any input size.")
    if size is not None:
        check_input_size(size)
    source = find_weights(weights)
    path = _choose_output_path("-".join([source.stem, *variants]), source.parent, out, _SUFFIXES[to])
    cfg_path = Path(cfg) if cfg else None
    model = load_model(source, cfg_path, Path(names) if names else None)
    metadata = read_metadata(source, cfg_path)
    if len(record := read_training_record(source, metadata)):  # A run of version 0.1 has it outside the checkpoint.
        metadata[PROVENANCE_KEY] = record.to_json()

    options = None
    if to == "darknet":
        paths = write_darknet(model if is_darknet_file(source) else rescale_batch_norm(model), path, metadata)
    else:
        try:
            from yolov3.export.onnx import write_onnx
        except ImportError as error:
            raise build_missing_extra_error("onnx", "Exporting to ONNX") from error
        calibration_images = select_split_images(source, manifest, "train")[0] if int8 else None
        options = OnnxOptions.create(model.spec, metadata, static=static, size=size, nms=nms, int8=int8)
        write_onnx(model, path, metadata, options, calibration_images, progress)
        paths = [path]
    write_text(get_model_card_path(path), format_model_card(paths, model.spec, metadata, options))
    return paths


def _choose_output_path(stem: str, default_directory: Path, out: str | Path | None, suffixes: tuple[str, ...]) -> Path:
    """Return the first file's path. Raise if one of the files exists, except for an earlier export's model card."""
    name = stem + suffixes[0]
    path = default_directory / name if out is None else Path(out, name) if Path(out).is_dir() else Path(out)
    if path.suffix != suffixes[0]:
        path = path.with_name(path.name + suffixes[0])
    card_path = get_model_card_path(path)
    for target in [*map(path.with_suffix, suffixes), card_path]:
        if target.exists() and not (target == card_path and is_model_card(target)):
            raise YoloError(f"{target} already exists. Remove it, or name another file as `out`.")
    return path
