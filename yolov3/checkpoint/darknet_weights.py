"""Darknet's `.weights`: a short header, then the float32 parameters of each convolution in order."""

import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from yolodata.core.errors import YoloError
from yolodata.formats.dataset_config import read_class_names
from yolodata.geometry.anchors import Anchors
from yolodata.io.atomic import atomic_file
from yolov3.checkpoint.darknet_cfg import DarknetConfig, build_sections, format_cfg, read_cfg, require_same_layout
from yolov3.models.blocks import ConvBlock
from yolov3.models.spec import DARKNET_MODELS, DARKNET_SLOPE, ModelSpec, get_strides
from yolov3.models.yolo import YoloV3

STRETCH_SHAPE_KEY = "stretch_shape"
"""In a model's metadata: the width and height to which images are resized, if they are not letterboxed."""
_SPEC_FIELDS = ("pixel_rule", "image_size")
"""The fields of `ModelSpec` that Darknet has no option for."""
_VERSION = struct.Struct("<3i")
_STRETCHING_VERSION = (0, 2, 5)
"""Written by AlexeyAB's fork, where `letter_box` defaults to 0. The original Darknet always letterboxes."""
_MAX_CLASSES = 10_000
_EPSILON, _MIN_EXPORTED_VARIANCE = 1e-5, 16
_PUBLISHED_TINY_MASKS = (1, 2, 3, 3, 4, 5)
COCO_NAMES = tuple(
    name.replace("_", " ")
    for name in """person bicycle car motorbike aeroplane bus train truck boat traffic_light fire_hydrant stop_sign
    parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe backpack umbrella handbag tie suitcase
    frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle
    wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair
    sofa pottedplant bed diningtable toilet tvmonitor laptop mouse remote keyboard cell_phone microwave oven toaster
    sink refrigerator book clock vase scissors teddy_bear hair_drier toothbrush""".split()  # noqa: SIM905
)


class _Layout(NamedTuple):
    spec: ModelSpec
    is_partial: bool
    """Whether the file ends before the first output layer, as those of `darknet partial` do."""


def is_darknet_file(path: Path) -> bool:
    return re.search(r"\.(weights|backup|conv\.\d+)$", path.name, re.IGNORECASE) is not None


def read_darknet(
    path: Path, cfg_path: Path | None, names_path: Path | None, *, backbone_only_allowed: bool = False
) -> YoloV3:
    """Load a model, whose architecture and class count follow from the file's length.

    Args:
        path: A `.weights`, `.backup` or `.conv.N` file.
        cfg_path: Its `.cfg`. None uses the one with the same stem, or else Darknet's default anchors.
        names_path: Its `.names`. None uses the one with the same stem, or else numbers or COCO's names.
        backbone_only_allowed: Accept a file without output layers. The missing layers are initialized randomly.
    """
    config = _find_config(path, cfg_path)
    major, minor, _ = _read_version(path)
    header_size = _VERSION.size + (8 if major * 10 + minor >= 2 else 4)
    file_size = path.stat().st_size
    layout = _identify_layout((file_size - header_size) / 4, config)
    if layout is None or not (0 <= major < 10 and 0 <= minor < 10):
        anchors_note = f" with the anchors of {config.path}" if config else ""
        raise YoloError(
            f"{path} has {file_size:,} bytes, which fits neither yolov3, yolov3-tiny nor their first layers"
            f"{anchors_note}. It is truncated or holds another architecture; download it again."
        )
    spec, is_partial = layout
    if is_partial and not backbone_only_allowed:
        raise YoloError(
            f"{path} holds only the first layers of '{spec.model}', with no detection heads. "
            "Pass it to `yolov3 train --weights` to train from it."
        )
    if not is_partial and (names_path := names_path or _find_sibling(path, ".names")):
        if len(classes := read_class_names(names_path)) != len(spec.classes):
            raise YoloError(f"{names_path} has {len(classes)} names, but {path} has {len(spec.classes)} classes.")
        spec = replace(spec, classes=classes)

    model = YoloV3(spec)
    if config and not is_partial:
        require_same_layout(config, model)
    values = torch.from_numpy(np.fromfile(path, "<f4", offset=header_size))
    if not values.sum().isfinite():
        raise YoloError(f"{path} is damaged: some of its weights are not finite. Download or train it again.")
    for tensor in _iterate_tensors(model):
        if len(values) == 0:
            break
        tensor.detach().copy_(values[: tensor.numel()].view_as(tensor))
        values = values[tensor.numel() :]
    return model.eval()


def read_darknet_metadata(path: Path, cfg_path: Path | None) -> dict[str, Any]:
    """Return the metadata that `write_darknet` stored, and `STRETCH_SHAPE_KEY` if the model does not letterbox."""
    if (config := _find_config(path, cfg_path)) is None:
        return {}
    metadata = {key: value for key, value in config.metadata.items() if key not in (*_SPEC_FIELDS, STRETCH_SHAPE_KEY)}
    is_stretched = _read_version(path) == _STRETCHING_VERSION if config.letter_box is None else not config.letter_box
    return metadata | ({STRETCH_SHAPE_KEY: list(config.input_shape)} if is_stretched else {})


@torch.no_grad()
def rescale_batch_norm(model: YoloV3) -> YoloV3:
    """Scale kernels and their statistics up, in place and with the same outputs, until epsilon is negligible.

    Readers disagree on batch norm's epsilon (OpenCV's is 1e-6), which moves logits by 1e-3 where variances are small.
    """
    for block in model.modules():
        if isinstance(block, ConvBlock):
            _, _, mean, variance, kernel = _iterate_tensors(block)
            padded_variance = variance + _EPSILON
            gain = (_MIN_EXPORTED_VARIANCE / padded_variance).clamp(1)
            kernel *= gain.sqrt()[:, None, None, None]
            mean *= gain.sqrt()
            variance.copy_(padded_variance * gain - _EPSILON)
    return model


def write_darknet(model: YoloV3, path: Path, metadata: dict[str, Any] | None = None) -> list[Path]:
    """Write `path` and a `.cfg` and `.names` beside it. Raise for a model that Darknet would compute differently."""
    spec, metadata = model.spec, metadata or {}
    if spec.model not in DARKNET_MODELS:
        raise YoloError(f"Darknet cannot express the backbone '{spec.model}'. Use --to onnx, or train --model yolov3.")
    if model.normalizes_input or spec.backbone_slope != DARKNET_SLOPE:
        raise YoloError(
            "This model was initialized with timm's ImageNet weights, whose slope and normalization Darknet cannot "
            "express. Use --to onnx, or train with --weights darknet53.conv.74 or --no-pretrained."
        )
    sections = build_sections(model, metadata.get(STRETCH_SHAPE_KEY))
    paths = [path, path.with_suffix(".cfg"), path.with_suffix(".names")]
    with ExitStack() as stack:
        weights_path, cfg_path, names_path = (stack.enter_context(atomic_file(target)) for target in paths)
        with weights_path.open("wb") as file:
            file.write(_VERSION.pack(0, 2, 0) + bytes(8))
            for tensor in _iterate_tensors(model):
                file.write(tensor.detach().cpu().numpy().astype("<f4").tobytes())
        spec_fields = {name: getattr(spec, name) for name in _SPEC_FIELDS}
        cfg_path.write_text(format_cfg(sections, spec_fields | metadata), "utf-8")
        names_path.write_text("".join(f"{name}\n" for name in spec.classes), "utf-8")
    return paths


def _find_sibling(path: Path, suffix: str) -> Path | None:
    return sibling if (sibling := path.with_suffix(suffix)).is_file() else None


def _find_config(path: Path, cfg_path: Path | None) -> DarknetConfig | None:
    cfg_path = cfg_path or _find_sibling(path, ".cfg")
    return read_cfg(cfg_path) if cfg_path else None


def _read_version(path: Path) -> tuple[int, ...]:
    with path.open("rb") as file:
        return _VERSION.unpack(file.read(_VERSION.size).ljust(_VERSION.size, b"\0"))


def _iterate_tensors(root: nn.Module) -> Iterator[Tensor]:
    """Yield the tensors under `root` in file order."""
    for module in root.modules():
        conv, norm = getattr(module, "conv", None), getattr(module, "norm", None)
        if conv is not None and norm is not None:
            yield from (norm.bias, norm.weight, norm.running_mean, norm.running_var, conv.weight)
        elif isinstance(module, nn.Conv2d) and module.bias is not None:
            yield from (module.bias, module.weight)


def _count_floats(root: nn.Module) -> int:
    return sum(tensor.numel() for tensor in _iterate_tensors(root))


def _identify_layout(float_count: float, config: DarknetConfig | None) -> _Layout | None:
    """Return the model that has `float_count` parameters and statistics, or None."""
    for name in DARKNET_MODELS:
        num_heads = len(get_strides(name))
        spec = ModelSpec(name, ("0",), Anchors.default(heads=num_heads))
        if config:
            if len(config.anchors) % num_heads:
                continue
            spec_fields = {key: config.metadata[key] for key in _SPEC_FIELDS if key in config.metadata}
            spec = replace(spec, anchors=config.anchors, scale_xy=config.scale_xy, **spec_fields)
        with torch.device("meta"):
            model = YoloV3(spec)
        modules = chain(model.backbone.modules(), model.heads[0].modules())
        block_ends = set(accumulate(_count_floats(block) for block in modules if isinstance(block, ConvBlock)))
        if float_count in block_ends:
            return _Layout(spec, is_partial=True)
        floats_per_class = sum(_count_floats(head.get_submodule("output")) for head in model.heads) // 6
        extra_classes, remainder = divmod(float_count - _count_floats(model), floats_per_class)
        if remainder or not 0 <= extra_classes < _MAX_CLASSES:
            continue
        num_classes = int(extra_classes) + 1
        if num_classes != len(COCO_NAMES):
            return _Layout(replace(spec, classes=tuple(map(str, range(num_classes)))), is_partial=False)
        if name == "tiny" and config is None:  # The published weights' fine head was trained with mask 1,2,3.
            spec = replace(spec, anchors=Anchors(tuple(spec.anchors.sizes[index] for index in _PUBLISHED_TINY_MASKS)))
        return _Layout(replace(spec, classes=COCO_NAMES), is_partial=False)
    return None
