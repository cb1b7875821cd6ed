"""Writes a run's metrics as CSV, TensorBoard events and plots, and a preview of a training batch."""

import csv
import io
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from yolodata.io.atomic import write_text
from yolodata.io.images import save_image
from yolodata.visualization.drawing import draw_boxes, get_class_color, make_image_grid
from yolov3.data.batches import Batch
from yolov3.data.color import apply_color_jitter
from yolov3.training.events import EpochRecord

_PREVIEW_IMAGES, _PREVIEW_COLUMNS = 16, 4


class MetricsWriter:
    """Writes into `run_directory`. TensorBoard discards the events of an earlier attempt from `first_epoch` on."""

    def __init__(self, run_directory: Path, first_epoch: int) -> None:
        self.run_directory = run_directory
        self._events_path = run_directory / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=first_epoch, session_log=SessionLog(status=SessionLog.START))

    def _write_event(self, **fields: object) -> None:
        """Append one event. `SummaryWriter` writes from a thread, whose I/O errors the caller cannot handle."""
        self._events_path.parent.mkdir(exist_ok=True)
        with self._events_path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def write_epoch(self, history: list[EpochRecord]) -> None:
        """Log the last record of `history` to TensorBoard, and rewrite metrics.csv with all of them."""
        scalars = {name: value for name, value in history[-1]._asdict().items() if value is not None}
        epoch = scalars.pop("epoch")
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step=epoch, summary=Summary(value=values))
        text = io.StringIO()
        rows = ([value and round(value, 5) for value in record] for record in history)
        csv.writer(text, lineterminator="\n").writerows([EpochRecord._fields, *rows])
        write_text(self.run_directory / "metrics.csv", text.getvalue())

    def save_batch_preview(self, batch: Batch) -> None:
        """Save the model's input for `batch`, with its ground-truth boxes, as batch.jpg."""
        inputs = apply_color_jitter(batch.images[:_PREVIEW_IMAGES], batch.colors[:_PREVIEW_IMAGES])
        images = [Image.fromarray(pixels) for pixels in inputs.mul(255).permute(0, 2, 3, 1).to(torch.uint8).numpy()]
        for image, padded_boxes in zip(images, batch.gt_boxes.numpy(), strict=False):
            boxes = padded_boxes[np.any(padded_boxes, axis=1)]
            draw_boxes(image, boxes, [""] * len(boxes), [get_class_color(0)] * len(boxes))
        save_image(make_image_grid(images, _PREVIEW_COLUMNS), self.run_directory / "batch.jpg")

    def save_curves(self, history: list[EpochRecord]) -> None:
        """Plot `history` as curves.png, unless it is empty or the run directory was removed."""
        from yolov3.training.plots import plot_curves

        if history and self._events_path.exists():
            plot_curves(history, self.run_directory / "curves.png")
