"""Static INT8 quantization of an ONNX model with ONNX Runtime."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from yolodata.core.errors import YoloError, build_missing_extra_error
from yolodata.core.progress import Progress
from yolodata.structures.manifest import Manifest
from yolov3.data.preprocess import letterbox_batch, load_pixels, to_input_tensor
from yolov3.models.yolo import YoloV3

_CALIBRATION_IMAGE_COUNT = 64


def require_quantizable(model: YoloV3) -> None:
    if any(isinstance(module, nn.Conv2d) and module.groups > 1 for module in model.modules()):
        raise YoloError(
            f"{model.spec.model} has depthwise convolutions, which lose accuracy in INT8 and gain no speed. "
            "Export it without `int8`, or train the model yolov3 or resnet18."
        )


def quantize_model(
    proto: onnx.ModelProto, manifest: Manifest, input_shape: tuple[int, int], pixel_rule: int, progress: Progress
) -> onnx.ModelProto:
    """Return `proto` in INT8, calibrated on a sample of `manifest`'s images at the width and height `input_shape`."""
    try:
        from onnxruntime import quantization
    except ImportError as error:
        raise build_missing_extra_error("onnx", "INT8 export") from error
    batches = _load_calibration_batches(manifest, input_shape, pixel_rule, progress)

    class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return next(batches, None)

    with tempfile.TemporaryDirectory() as directory:
        quantization.quantize_static(
            proto,
            output_path := Path(directory, "int8.onnx"),
            CalibrationReader(),
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow on x86 processors without VNNI.
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=["Conv", "LeakyRelu", "Add", "Concat", "Resize", "MaxPool"],
            nodes_to_exclude=_find_float_nodes(list(proto.graph.node)),
        )
        return onnx.load(output_path)


def _load_calibration_batches(
    manifest: Manifest, input_shape: tuple[int, int], pixel_rule: int, progress: Progress
) -> Iterator[dict[str, Any]]:
    rows = np.random.default_rng(0).permutation(len(manifest))[:_CALIBRATION_IMAGE_COUNT].tolist()
    input_size = min(input_shape)
    for done, row in enumerate(rows):
        progress("Calibrating", done, len(rows))
        pixels, image_size = load_pixels(manifest.image_file(row), input_size, pixel_rule=pixel_rule)
        images, _ = letterbox_batch([pixels], [image_size], input_size, input_shape)
        yield {"images": to_input_tensor(torch.from_numpy(images)).contiguous().numpy()}


def _find_float_nodes(nodes: list[onnx.NodeProto]) -> list[str]:
    """Return the names of the output convolutions and the decoding: 256 levels cannot hold both logits and boxes."""
    transposed_values = {name for node in nodes if node.op_type == "Transpose" for name in node.input}
    upstream_values: set[str] = set()
    float_nodes = []
    for node in reversed(nodes):
        is_output_conv = node.op_type == "Conv" and node.output[0] in transposed_values
        is_upstream = not upstream_values.isdisjoint(node.output)
        if is_output_conv or is_upstream:
            upstream_values.update(node.input)
        if is_output_conv or not is_upstream:
            float_nodes.append(node.name)
    return float_nodes
