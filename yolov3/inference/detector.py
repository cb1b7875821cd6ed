"""`Detector`: loads a model once, and returns a `Result` for each image."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Literal, Self, cast

import torch

from yolodata.core.errors import FileError, UsageError, YoloError
from yolodata.geometry.letterbox import Letterbox, check_input_size, get_scaled_size, pad_to_stride
from yolodata.structures.class_names import match_class_names
from yolodata.structures.predictions import Predictions
from yolov3.checkpoint.darknet_weights import STRETCH_SHAPE_KEY
from yolov3.checkpoint.loading import is_onnx_file, load_model, read_metadata
from yolov3.checkpoint.metrics import parse_validation_metrics
from yolov3.checkpoint.runs import find_weights
from yolov3.device import select_device
from yolov3.inference.batching import Batch, BatchScheduler
from yolov3.inference.engines.base import Engine, Outputs
from yolov3.inference.engines.factory import create_engine
from yolov3.inference.engines.onnx import OnnxEngine
from yolov3.inference.live import read_newest_frames
from yolov3.inference.prefetch import prefetch_files
from yolov3.inference.preprocessor import DeferredFile, FilePath, InputImage, LargeImage, Preprocessor, Source
from yolov3.inference.result import Result
from yolov3.inference.tiling import get_max_input_pixels, run_tiled
from yolov3.inference.video import Frame
from yolov3.models.postprocess import DEFAULT_SCORE_THRESHOLD, NMS_IOU, PostprocessConfig, postprocess_detections

_CUDA_BATCH_SIZE, _CPU_BATCH_SIZE = 32, 3
"""At an input size of 416. Larger inputs get proportionally smaller batches.

From four images on, oneDNN selects a second layout for Darknet-53's largest weights on AVX-512, which takes 500 MB.
"""


class Detector:
    """Call it with one image, or pass many to `stream`.

    Args:
        weights: A run directory, a checkpoint, a Darknet `.weights` or an exported `.onnx`. None is the newest run.
        conf: The lowest score to report, or "auto" for the threshold that training chose on the validation split.
        nms: The IoU with a higher-scoring box of the same class above which a box is dropped.
        classes: The names of the classes to report. None reports all.
        size: The length in pixels to which each image's longer side is scaled, a multiple of 32. None is the model's.
        device: "cuda", "cuda:N", "mps" or "cpu". None is the first of those that is usable.
        batch: The number of images per batch in `stream`. None chooses by device and size.
        max_detections: The limit per image.
        cfg: For Darknet weights, the `.cfg` with their anchors.
        names: For Darknet weights, the `.names` with their classes.
        cuda_pipeline: Experimental, and ignored without CUDA: decode in processes, and use streams and Triton kernels.
    """

    def __init__(
        self,
        weights: str | Path | None = None,
        *,
        conf: float | Literal["auto"] = DEFAULT_SCORE_THRESHOLD,
        nms: float = NMS_IOU,
        classes: Sequence[str] | None = None,
        size: int | None = None,
        device: str | None = None,
        batch: int | None = None,
        max_detections: int = 1000,
        cfg: str | Path | None = None,
        names: str | Path | None = None,
        cuda_pipeline: bool = False,
    ) -> None:
        if conf != "auto" and (isinstance(conf, str) or not 0 <= conf <= 1):
            raise UsageError(f"`conf` must be from 0 to 1, or 'auto'; got {conf}.")
        if not 0 <= nms <= 1:
            raise UsageError(f"`nms` must be from 0 to 1; got {nms}.")
        if max_detections < 1 or (batch is not None and batch < 1):
            raise UsageError(f"`max_detections` and `batch` must be at least 1; got {max_detections} and {batch}.")
        self.weights, self.device = find_weights(weights), select_device(device)
        self.engine: Engine
        if is_onnx_file(self.weights):
            self.engine = onnx_engine = OnnxEngine(self.weights)
            self.device, self.metadata = torch.device("cpu"), onnx_engine.metadata
        else:
            cfg_path, names_path = Path(cfg) if cfg else None, Path(names) if names else None
            model = load_model(self.weights, cfg_path, names_path)
            self.engine = create_engine(model, self.device, cuda_pipeline=cuda_pipeline)
            self.metadata = read_metadata(self.weights, cfg_path)
        self.classes = self.engine.spec.classes
        self.preprocessor = self._create_preprocessor(None if size is None else check_input_size(size))
        self.size = self.preprocessor.input_size
        score_threshold = self._require_stored_threshold() if conf == "auto" else conf
        self.postprocess_config = PostprocessConfig(score_threshold, nms, max_detections)
        base_batch_size = _CUDA_BATCH_SIZE if self.device.type == "cuda" else _CPU_BATCH_SIZE
        self.batch = batch or max(1, min(base_batch_size, base_batch_size * 416**2 // self.size**2))
        self._allow_processes = cuda_pipeline
        self._excluded_labels = self._find_excluded_labels(classes)

    def __call__(self, source: Source) -> Result:
        """Detect objects in a file, a Pillow image, or a uint8 or uint16 array of (height, width[, RGB or RGBA])."""
        if isinstance(source, list | tuple):
            raise UsageError("A Detector is called with one image. For several, use its `stream` method.")
        image = self.preprocessor.load(source)
        if isinstance(image, LargeImage):
            return self._detect_tiled(image)
        scheduler = BatchScheduler(self.engine, 1, self._postprocess_batch)
        (result,) = [*scheduler.add(image), *scheduler.flush()]
        return result

    def stream(
        self, sources: Iterable[Source], on_error: Callable[[FileError], None] | None = None
    ) -> Iterator[Result]:
        """Yield one result per image, in order and in constant memory.

        It reads several batches ahead, so for a live camera call the detector on each frame instead.

        Args:
            sources: Anything that the detector can be called with. An array may be reused for the next image.
            on_error: Receives the error of each unreadable file, which is then skipped. None raises the error.
        """
        scheduler = BatchScheduler(self.engine, self.batch, self._postprocess_batch)
        for image in self._load_images([sources] if isinstance(sources, str | os.PathLike) else sources):
            if isinstance(image, InputImage):
                yield from scheduler.add(image)
                continue
            if not (on_error and isinstance(image, FileError)):
                yield from scheduler.flush()
            try:
                if isinstance(image, FileError):
                    raise image
                result = self(image.path) if isinstance(image, DeferredFile) else self._detect_tiled(image)
            except FileError as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                yield result
        yield from scheduler.flush()

    def stream_live(self, source: int | str) -> Iterator[Result]:
        """Yield results for a camera index or a stream URL, each for the newest frame at the time it is requested.

        `Result.frame` counts the skipped frames too. A source that fails or falls silent raises `FileError`.
        """
        with closing(read_newest_frames(source)) as frames:
            yield from map(self.detect_frame, frames)

    def detect_frame(self, frame: Frame) -> Result:
        return frame.map_result(self(frame.to_model_image()))

    @property
    def stored_threshold(self) -> float | None:
        """The score threshold that training chose on its validation images, or None if the model has none."""
        metrics = parse_validation_metrics(self.metadata)
        return metrics.threshold if metrics else None

    def with_postprocess_config(self, postprocess_config: PostprocessConfig) -> Self:
        """Return a detector with other thresholds that shares this one's model."""
        detector = copy.copy(self)
        detector.postprocess_config = postprocess_config
        return detector

    def _require_stored_threshold(self) -> float:
        if (threshold := self.stored_threshold) is None:
            raise YoloError(
                f"{self.weights} stores no threshold, so `conf` cannot be 'auto'. Only a run's best checkpoint has "
                "one, if it detected objects in validation. Give a number; `yolov3 eval` recommends one."
            )
        return threshold

    def _create_preprocessor(self, size: int | None) -> Preprocessor:
        spec, fixed_shape = self.engine.spec, self.engine.fixed_shape
        stretch_shape = self.metadata.get(STRETCH_SHAPE_KEY)
        if fixed_shape:
            if size not in (None, max(fixed_shape)):
                raise UsageError(
                    f"{self.weights} has a static input size of {max(fixed_shape)}, so `size` cannot be {size}. "
                    "Export the model again at that size."
                )
            return Preprocessor(
                max(fixed_shape), spec.pixel_rule, max(fixed_shape) ** 2, fixed_shape, bool(stretch_shape)
            )
        size = size or spec.input_size
        if stretch_shape:
            fixed_shape = pad_to_stride(get_scaled_size(stretch_shape, size))
        return Preprocessor(size, spec.pixel_rule, get_max_input_pixels(spec), fixed_shape, bool(stretch_shape))

    def _find_excluded_labels(self, classes: Sequence[str] | None) -> list[int]:
        if not classes:
            return []
        names = [classes] if isinstance(classes, str) else classes
        labels = match_class_names(names, self.classes).tolist()
        if -1 in labels:
            unknown_name = names[labels.index(-1)]
            raise UsageError(f"The model has no class '{unknown_name}'. It has: {', '.join(self.classes[:100])}.")
        selected_names = {self.classes[label] for label in labels}
        return [label for label, name in enumerate(self.classes) if name not in selected_names]

    def _load_images(self, sources: Iterable[Source]) -> Iterator[InputImage | LargeImage | DeferredFile | FileError]:
        for is_file, group in groupby(sources, lambda source: isinstance(source, str | os.PathLike)):
            if is_file:
                paths = cast(Iterator[FilePath], group)
                yield from prefetch_files(paths, self.preprocessor, self.device, allow_processes=self._allow_processes)
            else:
                yield from map(self.preprocessor.load, group)

    def _mask_excluded_labels(self, outputs: Outputs) -> Outputs:
        if self._excluded_labels:
            outputs[1][..., self._excluded_labels] = -1
        return outputs

    def _postprocess(self, outputs: Outputs, letterboxes: Letterbox) -> list[Predictions]:
        boxes, scores = self._mask_excluded_labels(outputs)
        return postprocess_detections(boxes, scores, letterboxes, self.postprocess_config, self.engine.spec.box_voting)

    @torch.inference_mode()
    def _postprocess_batch(self, batch: Batch, outputs: Outputs) -> list[Result]:
        predictions = self._postprocess(outputs, self.preprocessor.get_letterboxes(batch.sizes, batch.input_shape))
        return [
            Result(path, *size, image_predictions, self.classes)
            for path, size, image_predictions in zip(batch.paths, batch.sizes, predictions, strict=True)
        ]

    @torch.inference_mode()
    def _detect_tiled(self, image: LargeImage) -> Result:
        max_anchors = self.postprocess_config.max_candidates
        outputs = run_tiled(
            self.engine, image.image, image.size, self.preprocessor, max_anchors, self._mask_excluded_labels
        )
        letterboxes = self.preprocessor.get_letterboxes([image.size], self.preprocessor.get_input_shape(image.size))
        (predictions,) = self._postprocess(outputs, letterboxes)
        return Result(image.path, *image.size, predictions, self.classes)
