"""The detections in one image."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from yolodata.structures.predictions import Predictions
from yolodata.visualization.drawing import draw_boxes, get_class_color


class Detection(NamedTuple):
    label: str
    score: float
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in the pixels of the EXIF-oriented image."""


@dataclass(frozen=True)
class Result:
    """One image's detections, by descending score."""

    path: str | None
    width: int
    height: int
    found: Predictions
    """The detections as arrays: `xyxy` (n, 4), `score` (n,), and `label` (n,), an index into `classes`."""
    classes: tuple[str, ...] = field(repr=False)
    frame: int | None = None
    """The frame's index in its video or live stream, from 0."""

    @property
    def detections(self) -> list[Detection]:
        """The detections, with scores rounded to 4 decimals and coordinates to 2."""
        labels = self.found.label.tolist()
        scores = self.found.score.astype(float).round(4).tolist()
        boxes = self.found.xyxy.astype(float).round(2).tolist()
        return [
            Detection(self.classes[label], score, tuple(box))
            for label, score, box in zip(labels, scores, boxes, strict=True)
        ]

    def to_json(self) -> dict[str, Any]:
        frame = {} if self.frame is None else {"frame": self.frame}
        detections = [detection._asdict() for detection in self.detections]
        return {"path": self.path, **frame, "width": self.width, "height": self.height, "detections": detections}

    def rescale(self, width: int, height: int) -> Self:
        """Return the result for the same image resized to `width` x `height` pixels."""
        scale = np.array([width / self.width, height / self.height] * 2, np.float32)
        return replace(self, width=width, height=height, found=replace(self.found, xyxy=self.found.xyxy * scale))

    def draw(self, image: Image.Image) -> Image.Image:
        """Return a copy of the EXIF-oriented `image`, which may be at any scale, with the detections drawn on it."""
        annotated = image.convert("RGB")
        annotated.info.clear()
        captions = [f"{detection.label} {detection.score:.2f}" for detection in self.detections]
        colors = [get_class_color(label) for label in self.found.label.tolist()]
        draw_boxes(annotated, self.rescale(*annotated.size).found.xyxy, captions, colors)
        return annotated
