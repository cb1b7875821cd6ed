"""The Markdown file that tells an export's user how to run it and how well it scored."""

import json
import textwrap
from pathlib import Path
from typing import Any

from yolodata.core.text import escape_control_characters
from yolodata.geometry.letterbox import PAD_VALUE
from yolov3.checkpoint.darknet_weights import STRETCH_SHAPE_KEY
from yolov3.checkpoint.metrics import parse_validation_metrics
from yolov3.export.options import OnnxOptions
from yolov3.models.box_voting import MIN_VOTER_SCORE_RATIO
from yolov3.models.postprocess import DEFAULT_SCORE_THRESHOLD, NMS_IOU
from yolov3.models.spec import ModelSpec

_HEADER = "<!-- Written by `yolov3 export`, which replaces it on the next export to this name. -->\n"


def get_model_card_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.name}.md")


def is_model_card(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_HEADER.encode())


def format_model_card(paths: list[Path], spec: ModelSpec, metadata: dict[str, Any], options: OnnxOptions | None) -> str:
    """Return the card for the exported `paths`. `options` is None for Darknet files."""
    precision = "INT8" if options and options.int8 else "float32"
    sections = {
        "Model": f"YOLOv3 (`{spec.model}`) in {precision}. Files:\n\n{_format_code([path.name for path in paths])}",
        "Classes": _format_code(
            [f"{i}: {json.dumps(name, ensure_ascii=False)}" for i, name in enumerate(spec.classes)]
        ),
        "Preprocessing": _describe_preprocessing(spec, metadata, options),
        "Outputs": _describe_outputs(spec, options),
        "Threshold and accuracy": _describe_validation(metadata, options),
    }
    return _HEADER + "# Model card\n" + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _format_code(lines: list[str]) -> str:
    """Return an indented code block, in which users' text is not markup."""
    return textwrap.indent("\n".join(map(escape_control_characters, lines)), "    ")


def _describe_preprocessing(spec: ModelSpec, metadata: dict[str, Any], options: OnnxOptions | None) -> str:
    static_shape = options.static_shape if options else None
    if stretch_shape := metadata.get(STRETCH_SHAPE_KEY):
        width, height = static_shape or stretch_shape
        resize_step = f"Resize to {width} x {height} pixels, without preserving the aspect ratio."
    else:
        size = max(static_shape) if static_shape else spec.input_size
        padding = "to the next multiple of 32 on each side" if options and not static_shape else f"to {size} x {size}"
        resize_step = (
            f"Scale the longer side to {size} pixels (bilinear, antialiased), and pad {padding} with the value "
            f"{PAD_VALUE}, keeping the image centered."
        )
    input_shape = f"(1, 3, {static_shape[1]}, {static_shape[0]})" if static_shape else "(batch, 3, height, width)"
    steps = [
        "Apply the EXIF orientation, and convert to 8-bit RGB.",
        resize_step,
        f"Divide by 255, and pass float32 {input_shape}{' as `images`' if options else ''}. Do not normalize further.",
    ]
    text = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
    if spec.image_size:
        text += f"\n\nThe median longer side of the training images was {spec.image_size} pixels."
    return text


def _describe_outputs(spec: ModelSpec, options: OnnxOptions | None) -> str:
    nms_note = f"Apply the threshold, then NMS per class at IoU {NMS_IOU}."
    if spec.box_voting:
        nms_note += (
            " Then replace each box with the mean of those of its class above that IoU with it that have at least "
            f"{MIN_VOTER_SCORE_RATIO} times its score, weighted by their squared scores."
        )
    if options is None:
        return f"Darknet's `[yolo]` layers. A score is objectness times class probability. {nms_note}"
    lines = [
        "- `boxes` (batch, anchors, 4): x1, y1, x2, y2 in input pixels, before NMS.",
        f"- `scores` (batch, anchors, {len(spec.classes)}): objectness times class probability.",
    ]
    if nms := options.nms:
        lines.insert(
            0,
            f"- `detections` (batch, up to {nms.max_detections}, 6): x1, y1, x2, y2 in input pixels, score and class "
            f"index, by descending score, after a threshold of {nms.score_threshold:.3g} and NMS per class at IoU "
            f"{nms.nms_iou}{', with box voting' if spec.box_voting else ''}. Unused rows are zero.",
        )
    mapping_note = "To map a box to the image, subtract the padding and divide by the scale."
    return "\n".join(lines) + "\n\n" + (mapping_note if nms else f"{nms_note} {mapping_note}")


def _describe_validation(metadata: dict[str, Any], options: OnnxOptions | None) -> str:
    metrics = parse_validation_metrics(metadata)
    default_note = f"No score threshold is recorded; the default is {DEFAULT_SCORE_THRESHOLD}."
    if metrics is None:
        return f"- {default_note}\n- No validation AP is recorded. Measure it with `yolov3 eval`."
    images = "validation images" if metrics.is_held_out else "training images, which overestimates it"
    lines = [
        default_note
        if metrics.threshold is None
        else f"Score threshold: {metrics.threshold:.3g}, which gave the best F1 in validation.",
        f"AP50 {metrics.ap50:.3f} and AP50:95 {metrics.ap50_95:.3f} (VOC12), on {metrics.image_count:,} {images}.",
    ]
    if options and (options.int8 or options.static_shape):
        lines.append("These are the checkpoint's figures. Measure this file's with `yolov3 eval`.")
    return "\n".join(f"- {line}" for line in lines)
