"""Writes ONNX with box decoding in the graph, and the classes and the checkpoint's metadata in its properties."""

import json
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnxscript  # noqa: F401  torch's exporter needs it; failing here names the extra.
import torch
from torch import Tensor, nn

from yolodata.core.progress import Progress
from yolodata.geometry.letterbox import MAX_STRIDE
from yolodata.io.atomic import atomic_file
from yolodata.structures.manifest import Manifest
from yolov3.checkpoint.loading import ONNX_METADATA_KEY, ONNX_SPEC_KEY
from yolov3.export.onnx_nms import OPSET_VERSION, append_nms
from yolov3.export.options import OnnxOptions
from yolov3.export.quantization import quantize_model, require_quantizable
from yolov3.models.decoder import Decoder
from yolov3.models.fusion import fuse_conv_bn
from yolov3.models.spec import ModelSpec
from yolov3.models.yolo import YoloV3

_DYNAMIC_AXES = {
    "images": {0: "batch", 2: "height", 3: "width"},
    "boxes": {0: "batch", 1: "slots"},
    "scores": {0: "batch", 1: "slots"},
}
_LIBRARY_LOGGERS = ("torch.onnx", "onnxscript", "onnx_ir")


class _StaticDecoder(Decoder):
    """Holds the priors of one input shape as a constant. OpenCV DNN lacks the operators that would build them."""

    priors: Tensor

    def __init__(self, spec: ModelSpec, input_shape: tuple[int, int]) -> None:
        super().__init__(spec)
        width, height = input_shape
        head_outputs = [torch.empty(0, 0, height // stride, width // stride) for stride in spec.strides]
        self.register_buffer("priors", super().build_priors(head_outputs)[None])

    def build_priors(self, head_outputs: list[Tensor]) -> Tensor:
        return self.priors


class _DecodingModel(nn.Module):
    def __init__(self, model: YoloV3, decoder: Decoder) -> None:
        super().__init__()
        self.model, self.decoder = fuse_conv_bn(model), decoder
        for module in model.modules():
            if "inplace" in vars(module):  # The exporter decomposes in-place activations, which takes most of its time.
                vars(module)["inplace"] = False

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self.decoder(self.model(images))
        return boxes, scores


def write_onnx(
    model: YoloV3,
    path: Path,
    metadata: dict[str, Any],
    options: OnnxOptions,
    calibration_images: Manifest | None,
    progress: Progress,
) -> None:
    """Write `model`, which is modified in place. With `calibration_images`, quantize it to INT8."""
    spec = model.spec
    if calibration_images is not None:
        require_quantizable(model)
    progress("Tracing the model", 0, 0)
    with _suppress_library_warnings():
        proto = _trace_model(model, options.static_shape)
        if calibration_images is not None:
            input_shape = options.static_shape or (spec.input_size, spec.input_size)
            proto = quantize_model(proto, calibration_images, input_shape, spec.pixel_rule, progress)
    if options.static_shape is None:
        for value in [*proto.graph.input, *proto.graph.output]:
            for axis, name in _DYNAMIC_AXES[value.name].items():
                value.type.tensor_type.shape.dim[axis].dim_param = name
    if options.nms:
        append_nms(proto, spec, options.nms)
    properties = {
        "classes": spec.classes,
        "input_size": max(options.static_shape) if options.static_shape else spec.input_size,
        ONNX_SPEC_KEY: spec.to_json(),
        ONNX_METADATA_KEY: metadata,
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in properties.items()})
    with atomic_file(path) as temporary_path:
        temporary_path.write_bytes(proto.SerializeToString())


def _trace_model(model: YoloV3, static_shape: tuple[int, int] | None) -> onnx.ModelProto:
    decoder = _StaticDecoder(model.spec, static_shape) if static_shape else Decoder(model.spec)
    example_shape = (1, 3, *static_shape[::-1]) if static_shape else (2, 3, 4 * MAX_STRIDE, 5 * MAX_STRIDE)
    program = torch.onnx.export(
        _DecodingModel(model, decoder).eval(),
        (torch.zeros(example_shape),),
        input_names=["images"],
        output_names=["boxes", "scores"],
        dynamic_shapes=None if static_shape else (dict.fromkeys(_DYNAMIC_AXES["images"], torch.export.Dim.DYNAMIC),),
        opset_version=OPSET_VERSION,
        verbose=False,
    )
    assert program is not None
    proto: onnx.ModelProto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with the user's paths.
    del proto.graph.metadata_props[:]
    if static_shape:
        _separate_hard_sigmoids(proto.graph)
    return proto


def _separate_hard_sigmoids(graph: onnx.GraphProto) -> None:
    """Insert a Relu, which changes no value, after each HardSigmoid.

    OpenCV DNN otherwise mistakes squeeze-excitation's `x * HardSigmoid(y)` for `HardSwish(y)`.
    """
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "HardSigmoid":
            output_name = node.output[0]
            node.output[0] = f"{output_name}_gate"
            graph.node.insert(index + 1, onnx.helper.make_node("Relu", node.output, [output_name], f"{node.name}_relu"))


@contextmanager
def _suppress_library_warnings() -> Iterator[None]:
    """Hide what the exporter and the quantizer log about their internals, and restore the loggers afterwards."""
    root_logger, null_handler, thread_id = logging.getLogger(), logging.NullHandler(), threading.get_ident()

    def keep_record(record: logging.LogRecord) -> bool:
        return record.thread != thread_id or record.levelno >= logging.ERROR

    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for logger in map(logging.getLogger, _LIBRARY_LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        # The quantizer logs to the root logger, which would install a permanent handler if it had none.
        root_logger.addFilter(keep_record)
        stack.callback(root_logger.removeFilter, keep_record)
        if not root_logger.handlers:
            root_logger.addHandler(null_handler)
            stack.callback(root_logger.removeHandler, null_handler)
        yield
