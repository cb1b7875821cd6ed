"""Writes a model as a Darknet `.cfg`, and reads from one what the `.weights` file does not determine."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from yolodata.core.errors import YoloError
from yolodata.geometry.anchors import Anchors
from yolov3.models.blocks import ConvBlock, Residual
from yolov3.models.yolo import Head, YoloV3

Section = tuple[str, dict[str, str]]

_METADATA_PREFIX = "# yolodata "
_LAYOUT_KEYS = {
    "convolutional": {"size": "1", "stride": "1", "activation": "logistic", "batch_normalize": "0", "groups": "1"},
    "maxpool": {"size": "1", "stride": "1"},
    "yolo": {"new_coords": "0"},
}
"""The options that change the outputs but not the length of the weights, with Darknet's defaults."""


@dataclass(frozen=True)
class DarknetConfig:
    path: Path
    sections: list[Section]
    anchors: Anchors
    """Those that the heads' masks select, finest head first."""
    input_shape: tuple[int, int]
    scale_xy: float
    letter_box: bool | None
    """None if the file does not have the option."""
    metadata: dict[str, Any]
    """What `format_cfg` stored in a comment."""


def build_sections(model: YoloV3, stretch_shape: tuple[int, int] | None = None) -> list[Section]:
    """Describe `model`. With `stretch_shape`, images are resized to that width and height instead of letterboxed."""
    spec = model.spec
    layers: list[Section] = []

    def add_layer(kind: str, **options: object) -> None:
        layers.append((kind, {key: str(value) for key, value in options.items()}))

    def add_module(module: nn.Module) -> None:
        if isinstance(module, ConvBlock | nn.Conv2d):
            conv = module if isinstance(module, nn.Conv2d) else module.conv
            assert isinstance(conv, nn.Conv2d)
            shape = {"filters": conv.out_channels, "size": conv.kernel_size[0], "stride": conv.stride[0], "pad": 1}
            if module is conv:
                add_layer("convolutional", **shape, activation="linear")
            else:
                add_layer("convolutional", batch_normalize=1, **shape, activation="leaky")
        elif isinstance(module, nn.MaxPool2d):
            add_layer("maxpool", size=module.kernel_size, stride=module.stride)
        else:
            for child in module.children():
                add_module(child)
            if isinstance(module, Residual):
                add_layer("shortcut", **{"from": -3}, activation="linear")

    stage_ends = []
    for stage in model.backbone.children():
        add_module(stage)
        stage_ends.append(len(layers) - 1)
    anchors_per_cell = spec.grids().anchors_per_cell
    yolo_options = {
        "anchors": spec.anchors.format_darknet_line().removeprefix("anchors = "),
        "classes": len(spec.classes),
        "num": len(spec.anchors),
        "ignore_thresh": 0.5,
    } | ({"scale_x_y": spec.scale_xy} if spec.scale_xy != 1 else {})
    for head_index, head in enumerate(model.heads):
        assert isinstance(head, Head)
        if head.lateral is not None:
            add_layer("route", layers=-4)
            add_module(head.lateral)
            add_layer("upsample", stride=2)
            add_layer("route", layers=f"-1, {stage_ends[-1 - head_index]}")
        for module in (head.trunk, head.widen, head.output):
            add_module(module)
        first_anchor = len(spec.anchors) - (head_index + 1) * anchors_per_cell
        add_layer("yolo", mask=",".join(map(str, range(first_anchor, first_anchor + anchors_per_cell))), **yolo_options)
    width, height = stretch_shape or (spec.input_size, spec.input_size)
    net_options = {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": 3}
    net_options["letter_box"] = 0 if stretch_shape else 1
    return [("net", {key: str(value) for key, value in net_options.items()}), *layers]


def format_cfg(sections: list[Section], metadata: dict[str, Any]) -> str:
    """Return the file's text, with `metadata` as JSON in a final comment."""
    blocks = [f"[{kind}]\n" + "".join(f"{k}={v}\n" for k, v in options.items()) for kind, options in sections]
    return "\n".join([*blocks, f"{_METADATA_PREFIX}{json.dumps(metadata)}\n"])


def read_cfg(path: Path) -> DarknetConfig:
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    sections = _parse_sections(lines)
    yolo_sections = [options for kind, options in sections if kind == "yolo"]
    try:
        net_options = sections[0][1]
        width, height = int(net_options["width"]), int(net_options["height"])
        anchor_sizes = [size for options in reversed(yolo_sections) for size in _parse_masked_anchors(options)]
        anchors = Anchors(tuple(anchor_sizes), max(width, height))
        scales = {float(options.get("scale_x_y", 1)) for options in yolo_sections}
        letter_box = bool(int(net_options["letter_box"])) if "letter_box" in net_options else None
        comments = [line.removeprefix(_METADATA_PREFIX) for line in lines if line.startswith(_METADATA_PREFIX + "{")]
        metadata = json.loads(comments[-1]) if comments else {}
    except (KeyError, IndexError, ValueError, YoloError) as error:
        raise YoloError(
            f"{path} is damaged or is not a YOLOv3 .cfg: it needs a width and a height that are multiples of 32, "
            "and anchors and a mask in each [yolo] section."
        ) from error
    if len(scales) > 1:
        raise YoloError(f"{path} has a different scale_x_y in each head, which is not supported.")
    return DarknetConfig(path, sections, anchors, (width, height), scales.pop(), letter_box, metadata)


def require_same_layout(config: DarknetConfig, model: YoloV3) -> None:
    """Raise unless `config` describes the layers of `model`."""
    num_classes = len(model.spec.classes)
    class_counts = {options.get("classes") for kind, options in config.sections if kind == "yolo"}
    if _get_layout(config.sections) != _get_layout(build_sections(model)) or class_counts != {str(num_classes)}:
        raise YoloError(
            f"{config.path} does not describe the model in the weights, which is {model.spec.model} with "
            f"{num_classes} classes. Give the matching file as `cfg`."
        )


def _parse_sections(lines: list[str]) -> list[Section]:
    sections: list[Section] = []
    for line in lines:
        line = line.partition("#")[0].strip()
        if line.startswith("["):
            sections.append((line.strip("[] "), {}))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1][1][key.strip()] = value.strip()
    return sections


def _parse_masked_anchors(options: dict[str, str]) -> list[tuple[float, float]]:
    values = [float(value) for value in options["anchors"].split(",") if value.strip()]
    return [(values[2 * index], values[2 * index + 1]) for index in map(int, options["mask"].split(","))]


def _get_layout(sections: list[Section]) -> list[tuple[str, list[str]]]:
    return [
        (kind, [options.get(key, default).removesuffix(".0") for key, default in _LAYOUT_KEYS.get(kind, {}).items()])
        for kind, options in sections[1:]
    ]
