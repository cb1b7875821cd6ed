"""The variants of an ONNX export."""

from dataclasses import dataclass
from typing import Any, Self

from yolodata.geometry.letterbox import get_scaled_size, pad_to_stride
from yolov3.checkpoint.darknet_weights import STRETCH_SHAPE_KEY
from yolov3.checkpoint.metrics import parse_validation_metrics
from yolov3.models.postprocess import DEFAULT_SCORE_THRESHOLD, PostprocessConfig
from yolov3.models.spec import ModelSpec


@dataclass(frozen=True)
class OnnxOptions:
    static_shape: tuple[int, int] | None
    """The fixed width and height of the input. None leaves them and the batch size dynamic."""
    nms: PostprocessConfig | None
    int8: bool

    @classmethod
    def create(
        cls, spec: ModelSpec, metadata: dict[str, Any], *, static: bool, size: int | None, nms: bool, int8: bool
    ) -> Self:
        """See `export_model` for the options. NMS uses the threshold in `metadata` if there is one."""
        shape = pad_to_stride(get_scaled_size(metadata.get(STRETCH_SHAPE_KEY, (1, 1)), size or spec.input_size))
        metrics = parse_validation_metrics(metadata)
        threshold = metrics.threshold if metrics and metrics.threshold is not None else DEFAULT_SCORE_THRESHOLD
        return cls(shape if static else None, PostprocessConfig(threshold) if nms else None, int8)
