"""Reads the model and its metadata from any kind of weights file."""

import json
from pathlib import Path
from typing import Any

from yolodata.core.errors import UsageError, YoloError, build_missing_extra_error
from yolov3.checkpoint.darknet_weights import is_darknet_file, read_darknet, read_darknet_metadata
from yolov3.checkpoint.native import load_checkpoint, read_checkpoint_metadata
from yolov3.models.yolo import YoloV3

ONNX_SPEC_KEY, ONNX_METADATA_KEY = "yolov3", "yolov3.metadata"
_CHECKPOINT_ONLY_KEYS = ("format_version", "spec", "training")


def is_onnx_file(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def load_model(
    path: Path, cfg: Path | None = None, names: Path | None = None, *, backbone_only_allowed: bool = False
) -> YoloV3:
    """Load a checkpoint or a Darknet file, on the CPU and in evaluation mode. See `read_darknet` for the options."""
    if is_darknet_file(path):
        return read_darknet(path, cfg, names, backbone_only_allowed=backbone_only_allowed)
    if is_onnx_file(path):
        raise UsageError(f"{path} is an ONNX export, which can only be run. Give the checkpoint that it was made from.")
    if cfg or names:
        raise UsageError(f"`cfg` and `names` are for Darknet files; {path} holds its own anchors and classes.")
    return load_checkpoint(path)


def read_metadata(path: Path, cfg: Path | None = None) -> dict[str, Any]:
    """Return what a checkpoint records about its model and passes on to exports, such as the score threshold.

    `path` may also be an ONNX export, or Darknet weights with their `cfg`. The result is empty if nothing is recorded.
    """
    if is_darknet_file(path):
        return read_darknet_metadata(path, cfg)
    if is_onnx_file(path):
        return _read_onnx_metadata(path)
    metadata = read_checkpoint_metadata(path)
    return {key: value for key, value in metadata.items() if key not in _CHECKPOINT_ONLY_KEYS}


def _read_onnx_metadata(path: Path) -> dict[str, Any]:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise build_missing_extra_error("onnx", "Reading an ONNX file") from error
    try:
        properties = {entry.key: entry.value for entry in onnx.load(path, load_external_data=False).metadata_props}
        metadata: dict[str, Any] = json.loads(properties.get(ONNX_METADATA_KEY, "{}"))
    except (DecodeError, ValueError) as error:
        raise YoloError(f"{path} is damaged, or was not written by `yolov3 export --to onnx`.") from error
    return metadata
