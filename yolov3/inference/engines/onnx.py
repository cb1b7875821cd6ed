"""Inference on ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolodata.core.errors import YoloError, build_missing_extra_error
from yolov3.checkpoint.loading import ONNX_METADATA_KEY, ONNX_SPEC_KEY
from yolov3.data.preprocess import to_input_tensor
from yolov3.inference.engines.base import Engine, Outputs
from yolov3.models.spec import ModelSpec


class OnnxEngine(Engine):
    """Runs a file from `export_model` on ONNX Runtime's CPU provider."""

    def __init__(self, path: Path) -> None:
        try:
            import onnxruntime
            from onnxruntime.capi import onnxruntime_pybind11_state as errors
        except ImportError as error:
            raise build_missing_extra_error("onnx", "Running an ONNX file") from error
        load_errors = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.InvalidProtobuf,
                       errors.NoModel, errors.NoSuchFile, errors.NotImplemented, errors.RuntimeException)  # fmt: skip
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Image decoding needs the cores too.
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            properties = self._session.get_modelmeta().custom_metadata_map
            self.spec = ModelSpec.from_json(json.loads(properties[ONNX_SPEC_KEY]))
            self.metadata: dict[str, Any] = json.loads(properties.get(ONNX_METADATA_KEY, "{}"))
        except (*load_errors, RuntimeError, KeyError, TypeError, ValueError) as error:
            raise YoloError(f"{path} is damaged, or was not written by `yolov3 export --to onnx`.") from error
        _, _, height, width = self._session.get_inputs()[0].shape
        if isinstance(width, int):
            self.fixed_shape = (width, height)

    def __call__(self, images: Tensor) -> Outputs:
        inputs = to_input_tensor(images).contiguous().numpy()
        batches = np.split(inputs, len(inputs)) if self.fixed_shape else [inputs]  # A static graph takes one image.
        outputs = [self._session.run(["boxes", "scores"], {"images": batch}) for batch in batches]
        boxes, scores = (torch.from_numpy(np.concatenate(parts)) for parts in zip(*outputs, strict=True))
        return boxes, scores
