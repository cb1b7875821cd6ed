"""Saves results in an output directory. No existing file is replaced: a name that is taken gets a number."""

import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from yolodata.core.errors import UsageError, YoloError
from yolodata.export.image_copies import copy_oriented_image
from yolodata.formats.protocol import LabeledBox
from yolodata.formats.voc import write_voc
from yolodata.formats.yolo import write_yolo
from yolodata.io.atomic import atomic_file, write_text
from yolodata.io.image_files import allow_large_images
from yolodata.io.images import load_image, save_image
from yolodata.io.output_marker import MARKER_FILENAME, mark_output_directory
from yolodata.io.paths import StemAllocator
from yolov3.inference.result import Result
from yolov3.inference.sources import Inputs
from yolov3.inference.table_sinks import WriteResult, get_category_ids, open_coco_results, open_json_lines, open_parquet
from yolov3.inference.video import Frame, VideoWriter

OUTPUT_KINDS = ("pictures", "crops", "voc", "yolo", "jsonl", "coco", "parquet")
_MAX_ANNOTATED_SIDE = 8192


def check_output_kinds(kinds: Collection[str]) -> None:
    if unknown := set(kinds) - set(OUTPUT_KINDS):
        raise UsageError(f"`save` takes {', '.join(OUTPUT_KINDS)} or none; got '{min(unknown)}'.")


class ResultWriter(ExitStack):
    """A context manager that writes each result as each of `kinds`. Videos and tables appear when it exits."""

    def __init__(self, directory: Path, kinds: Collection[str], classes: Sequence[str], inputs: Inputs) -> None:
        super().__init__()
        check_output_kinds(kinds)
        self.directory, self._kinds, self._classes = directory, kinds, classes
        self._video: VideoWriter | None = None
        self._video_stack = ExitStack()
        self._table_writers: list[WriteResult] = []
        if not kinds:
            return
        self._create_directories()
        self._stems = StemAllocator(directory)
        self._voc_stems = StemAllocator(directory / "voc/Annotations", directory / "voc/JPEGImages")
        self._yolo_stems = StemAllocator(directory / "yolo")
        class_stems = StemAllocator()
        self._crop_directories = [directory / "crops" / class_stems.allocate(name) for name in classes]
        self._crop_stems = StemAllocator(*self._crop_directories)

        stem = self._stems.allocate("detections")
        image_ids, category_ids = inputs.read_coco_ids() if "coco" in kinds else ({}, {})
        tables = {
            "jsonl": open_json_lines(directory / f"{stem}.jsonl"),
            "coco": open_coco_results(directory / f"{stem}.json", image_ids, get_category_ids(classes, category_ids)),
            "parquet": open_parquet(directory / f"{stem}.parquet"),
        }
        self._table_writers = [self.enter_context(table) for kind, table in tables.items() if kind in kinds]
        self.enter_context(self._video_stack)

    def add(self, result: Result, frame: Frame | None = None) -> None:
        """Write `result`, which is for `frame` or else for the image file at its `path`."""
        if not self._kinds:
            return
        self.check_directory()
        for write in self._table_writers:
            write(result)
        assert result.path is not None
        source_stem = Path(result.path).stem
        stem = source_stem if frame is None else f"{source_stem}-{frame.index:06}"
        if "pictures" in self._kinds:
            if frame is None:
                self._write_annotated_image(result, stem)
            else:
                self._write_annotated_frame(result, frame, source_stem)
        if "crops" in self._kinds and len(result.found.score):
            self._write_crops(result, frame.to_image() if frame else load_image(result.path)[0], stem)
        if "voc" in self._kinds:
            self._write_voc(result, frame, self._voc_stems.allocate(stem))
        if "yolo" in self._kinds:
            class_indices = {name: index for index, name in enumerate(self._classes)}
            text = write_yolo((result.width, result.height), _to_labeled_boxes(result), class_indices).decode()
            write_text(self.directory / "yolo" / f"{self._yolo_stems.allocate(stem)}.txt", text)

    def finish_video(self) -> None:
        """Complete the annotated video, if there is one. The next frame starts a new file."""
        self._video = None
        self._video_stack.close()

    def check_directory(self) -> None:
        if self._kinds and not self.directory.is_dir():
            raise YoloError(f"The output directory {self.directory} was deleted during detection. Run it again.")

    def _create_directories(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        # The marker keeps `convert` from reading predictions as source data, so it must not hide a user's files.
        if not any(self.directory.iterdir()):
            mark_output_directory(self.directory)
        for kind in {"crops", "voc", "yolo"}.intersection(self._kinds):
            subdirectory = self.directory / kind
            if not subdirectory.exists() and not (self.directory / MARKER_FILENAME).exists():
                mark_output_directory(subdirectory)
        if "yolo" in self._kinds:
            names_path, names_text = self.directory / "yolo/classes.txt", "".join(f"{name}\n" for name in self._classes)
            if not names_path.exists():
                write_text(names_path, names_text)
            elif names_path.read_bytes() != names_text.encode():
                raise YoloError(f"{names_path} lists other classes than the model's. Give another directory as `out`.")

    def _write_annotated_image(self, result: Result, stem: str) -> None:
        assert result.path is not None
        image, _ = load_image(result.path, _MAX_ANNOTATED_SIDE // 2)
        image.thumbnail((_MAX_ANNOTATED_SIDE, _MAX_ANNOTATED_SIDE), reducing_gap=1)
        save_image(result.draw(image), self.directory / f"{self._stems.allocate(stem)}.jpg")

    def _write_annotated_frame(self, result: Result, frame: Frame, stem: str) -> None:
        if self._video is None:
            path = self.directory / f"{self._stems.allocate(stem)}.mp4"
            self._video = self._video_stack.enter_context(VideoWriter(path, frame))
        self._video.write(result.draw(frame.to_image()), frame.timestamp)

    def _write_crops(self, result: Result, image: Image.Image, stem: str) -> None:
        top_left = np.floor(result.found.xyxy[:, :2]).clip(0, np.subtract(image.size, 1))
        bottom_right = np.ceil(result.found.xyxy[:, 2:]).clip(top_left + 1, image.size)
        boxes = np.hstack([top_left, bottom_right]).astype(int).tolist()
        with allow_large_images():
            for index, (label, box) in enumerate(zip(result.found.label.tolist(), boxes, strict=True)):
                crop_stem = self._crop_stems.allocate(f"{stem}_{index}")
                save_image(image.crop(box), self._crop_directories[label] / f"{crop_stem}.jpg")

    def _write_voc(self, result: Result, frame: Frame | None, stem: str) -> None:
        """Write the labels and a copy of the image. Without the copy, they would pair with the annotated image."""
        assert result.path is not None
        image_path = self.directory / "voc/JPEGImages" / f"{stem}.jpg"
        with atomic_file(self.directory / "voc/Annotations" / f"{stem}.xml", durable=False) as temporary_path:
            if frame:
                save_image(frame.to_image(), image_path)
            else:
                copy_path = copy_oriented_image(result.path, str(temporary_path.with_suffix("")) + "-image")
                image_path = image_path.with_name(stem + os.path.splitext(copy_path)[1])
                image_path.parent.mkdir(exist_ok=True)
                os.replace(copy_path, image_path)
            size, boxes = (result.width, result.height), _to_labeled_boxes(result)
            temporary_path.write_bytes(write_voc(image_path.name, size, boxes, is_predicted=True))


def _to_labeled_boxes(result: Result) -> list[LabeledBox]:
    return [LabeledBox(name, *box, score=score) for name, score, box in result.detections]
