"""The summary and the hints of `yolov3 detect`."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from yolo_cli.app import DEFAULT_MANIFEST, print_stdout
from yolo_cli.hints import format_hint
from yolo_cli.views.common import make_plain_text, make_table, print_renderables
from yolodata.geometry.letterbox import MAX_INPUT_SIZE, MAX_STRIDE
from yolodata.io.paths import get_relative_path
from yolov3.checkpoint.run_splits import find_manifest_path
from yolov3.inference.detector import Detector
from yolov3.inference.result import Result
from yolov3.inference.sources import Inputs

_MAX_LISTED_IMAGES, _MAX_LISTED_CLASSES = 20, 12
_LARGE_IMAGE_RATIO = 2


class DetectionSummary:
    """Lists the first images and counts the rest, in constant memory."""

    def __init__(self, max_detections: int) -> None:
        self.image_count = self.detection_count = 0
        self.largest_empty_result: Result | None = None
        self._max_detections, self._truncated_count = max_detections, 0
        self._table = make_table("image", "best")
        self._table.add_column("found", overflow="fold")
        self._class_counts: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        counts = Counter(result.classes[label] for label in result.found.label.tolist())
        self.image_count += 1
        self.detection_count += counts.total()
        self._truncated_count += counts.total() == self._max_detections
        self._class_counts.update(counts)
        if not counts:
            self.largest_empty_result = max(self.largest_empty_result or result, result, key=_get_longer_side)
        if self.image_count <= _MAX_LISTED_IMAGES:
            name = (result.path or "").replace("\\", "/").rstrip("/").rpartition("/")[2]
            name += "" if result.frame is None else f" frame {result.frame}"
            best_score = f"{result.found.score[0]:.2f}" if counts else ""
            self._table.add_row(make_plain_text(name), best_score, make_plain_text(_format_counts(counts)))

    def show(self, detector: Detector, inputs: Inputs, output_directory: Path, kinds: Collection[str]) -> None:
        if self.image_count > _MAX_LISTED_IMAGES:
            self._table.add_row(f"{self.image_count - _MAX_LISTED_IMAGES:,} more", style="dim")
        if self.image_count > 1:
            self._table.add_row("all", "", make_plain_text(_format_counts(self._class_counts)), style="bold")
        print_renderables(self._table, "")
        scope = f" of split '{inputs.split}'" if inputs.split else ""
        print_stdout(
            f"{self.detection_count:,} detections in {self.image_count:,} images{scope}, by {detector.weights} "
            f"at --conf {detector.postprocess_config.score_threshold:.3g}."
        )
        if self._truncated_count:
            print_stdout(f"{self._truncated_count:,} images reached --max-detections {self._max_detections}.")
        is_saved = kinds and self.image_count
        print_stdout(f"Saved {', '.join(sorted(kinds))} in {output_directory}." if is_saved else "Nothing was saved.")


def print_hints(
    summary: DetectionSummary,
    detector: Detector,
    inputs: Inputs,
    output_directory: Path,
    kinds: Collection[str],
    model_options: Mapping[str, object],
    detect_options: Mapping[str, object],
) -> None:
    """Explain empty results, and suggest the next command.

    `model_options` are the given options that `eval` shares, and `detect_options` the rest, by name without dashes.
    """
    if not summary.image_count:
        return
    threshold, stored_threshold = detector.postprocess_config.score_threshold, detector.stored_threshold
    if not summary.detection_count:
        advice = "Short runs score low; `yolov3 eval` names the best --conf."
        if stored_threshold is not None and stored_threshold < threshold:
            advice = f"--conf auto uses {stored_threshold:.3g}, which was best in validation."
        print_stdout(f"Nothing scored above --conf {threshold:.3g}. {advice}")
    empty_result = summary.largest_empty_result
    if empty_result and (size := _suggest_input_size(empty_result, detector)):
        print_stdout(
            f"Nothing was found in {empty_result.path}, whose {_get_longer_side(empty_result):,} px are far larger "
            f"than the {detector.engine.spec.image_size:,} px of the training images. If its objects span as many "
            f"pixels as those in training, use --size {size}."
        )
        if not summary.detection_count and os.path.isfile(path := empty_result.path or ""):
            print_stdout(format_hint("yolov3 detect", [path], {**model_options, **detect_options, "size": size}))
            return

    manifest_path = Path(get_relative_path(inputs.manifest_path or find_manifest_path(detector.weights), os.curdir))
    named_manifest = None if manifest_path == DEFAULT_MANIFEST else manifest_path
    if "voc" in kinds:
        # `convert` would replace an existing manifest's source; `merge` adds to it.
        command = "yolodata merge" if manifest_path.exists() else "yolodata convert"
        print_stdout(format_hint(command, [output_directory / "voc"], {"into": named_manifest}))
    elif manifest_path.exists():
        is_implied = manifest_path.resolve() == find_manifest_path(detector.weights).resolve()
        arguments = [] if is_implied else [manifest_path]
        split = inputs.split if inputs.split in ("val", "test") else None  # `eval` excludes the training images.
        print_stdout(format_hint("yolov3 eval", arguments, {**model_options, "split": split}))


def _suggest_input_size(result: Result, detector: Detector) -> int | None:
    """Return the input size that scales the image as in training, if the image is far larger and was scaled down."""
    spec, longer_side = detector.engine.spec, _get_longer_side(result)
    if not spec.image_size or longer_side < _LARGE_IMAGE_RATIO * spec.image_size or detector.engine.fixed_shape:
        return None
    size = min(round(longer_side * spec.input_size / spec.image_size / MAX_STRIDE) * MAX_STRIDE, MAX_INPUT_SIZE)
    return size if size > 1.25 * detector.size else None


def _get_longer_side(result: Result) -> int:
    return max(result.width, result.height)


def _format_counts(counts: Counter[str]) -> str:
    entries = [f"{count:,} {name}" for name, count in counts.most_common(_MAX_LISTED_CLASSES)]
    return ", ".join(entries) + (", ..." if len(counts) > len(entries) else "") or "nothing"
