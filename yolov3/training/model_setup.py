"""Builds the initial model of a run: its architecture, input size, anchors and weights."""

from dataclasses import replace

import numpy as np
import torch

from yolodata.analysis.anchor_fitting import fit_anchors
from yolodata.analysis.input_size import MIN_INPUT_SIZE, recommend_input_size
from yolodata.core.errors import UsageError
from yolodata.geometry.anchors import DEFAULT_INPUT_SIZE, Anchors
from yolodata.structures.manifest import Manifest
from yolov3.checkpoint.darknet_weights import is_darknet_file
from yolov3.checkpoint.loading import load_model
from yolov3.checkpoint.runs import find_weights
from yolov3.config import TrainSettings
from yolov3.models.spec import DARKNET_MODELS, LITE_BACKBONE, ModelSpec, get_strides
from yolov3.models.yolo import YoloV3
from yolov3.training.events import Observer

_ANCHORS_PER_HEAD = 3
_NUM_BOX_OUTPUTS = 5
"""x, y, w, h and objectness precede the classes."""


def build_model(
    training: Manifest, settings: TrainSettings, device: torch.device, observer: Observer
) -> tuple[YoloV3, bool]:
    """Return the model to train on the images of `training`, and whether its backbone is pretrained."""
    weights = find_weights(settings.weights) if settings.weights else None
    source = load_model(weights, backbone_only_allowed=True) if weights else None
    model_name = _choose_model_name(settings, source, device, observer)
    # A Darknet file does not record the size at which it was trained.
    trained_spec = source.spec if source and weights and not is_darknet_file(weights) else None
    input_size, reason = _choose_input_size(training, settings, trained_spec, device)
    observer.note(f"Input size: {input_size} px{f', as {reason}' if reason else ''}.")
    anchors = _choose_anchors(training, input_size, len(get_strides(model_name)), settings.seed, observer)

    spec = source.spec if source else ModelSpec(model_name, training.classes, anchors)
    spec = replace(spec, classes=training.classes, anchors=anchors, image_size=int(np.median(training.sizes.max(1))))
    if source:
        return _transfer_weights(source, spec), True
    if model_name not in DARKNET_MODELS:
        recipe = settings.recipe
        spec = replace(spec, lite_heads=recipe.lite_heads, scale_xy=recipe.scale_xy, box_voting=recipe.box_voting)
    if settings.pretrained:
        from yolov3.models.pretrained import load_pretrained_model

        observer.progress("Fetching ImageNet weights", 0, 0)
        if isinstance(model := load_pretrained_model(spec), YoloV3):
            return model, True
        observer.note(f"No ImageNet weights ({model}). Training from scratch, which needs far more time and data.")
    return YoloV3(spec), False


def _choose_model_name(settings: TrainSettings, source: YoloV3 | None, device: torch.device, observer: Observer) -> str:
    model_name = LITE_BACKBONE if settings.model == "lite" else settings.model
    if source:
        if model_name not in (None, source.spec.model):
            raise UsageError(f"{settings.weights} holds a '{source.spec.model}' model. Omit `model` to use it.")
        return source.spec.model
    if model_name:
        return model_name
    if device.type == "cpu":
        observer.note("Model: lite, as there is no GPU. For the paper's Darknet-53, pass --model yolov3.")
        return LITE_BACKBONE
    observer.note(f"Model: yolov3, as there is a GPU ({device.type}). For a smaller one, pass --model lite.")
    return "yolov3"


def _choose_input_size(
    training: Manifest, settings: TrainSettings, trained_spec: ModelSpec | None, device: torch.device
) -> tuple[int, str | None]:
    """Return the input size, and a clause that explains it unless `settings` fixes it."""
    anchors, object_size = training.anchors, settings.recipe.object_size
    if settings.size:
        return settings.size, None
    if object_size is None:
        return anchors.input_size if anchors else DEFAULT_INPUT_SIZE, "the recipe does not adapt it to the boxes"
    if trained_spec:
        return trained_spec.input_size, f"{settings.weights} was trained at that size"
    # `yolodata anchors` stores its default size without the user having chosen it.
    if anchors and (not anchors.fitted or anchors.input_size != DEFAULT_INPUT_SIZE):
        return anchors.input_size, "the manifest's anchors were set for that size"
    advice = recommend_input_size(training, object_size, MIN_INPUT_SIZE if device.type == "cpu" else DEFAULT_INPUT_SIZE)
    # Without augmentation there are no crops, so a step's memory would grow with the input size.
    if not settings.augment and advice.size > DEFAULT_INPUT_SIZE:
        return DEFAULT_INPUT_SIZE, f"unaugmented images are not cropped (the boxes need {advice.size} px)"
    return advice


def _choose_anchors(training: Manifest, input_size: int, num_heads: int, seed: int, observer: Observer) -> Anchors:
    stored, num_anchors = training.anchors, _ANCHORS_PER_HEAD * num_heads
    if stored and len(stored) % num_heads == 0:
        return stored if input_size == stored.input_size else stored.rescale(input_size)
    cause = f"{num_heads} heads cannot share {len(stored)} anchors" if stored else "The manifest has no anchors"
    observer.note(f"{cause}, so {num_anchors} are fitted for this run.")
    return fit_anchors(training, num_anchors, input_size, "all", seed)


def _transfer_weights(source: YoloV3, spec: ModelSpec) -> YoloV3:
    """Copy `source` into a model for `spec`. Output layers keep box, objectness and same-named class channels."""
    model = YoloV3(spec)
    source_indices = {name: index for index, name in enumerate(source.spec.classes, _NUM_BOX_OUTPUTS)}
    channel_map = {index: index for index in range(_NUM_BOX_OUTPUTS)} | {
        index: source_indices[name]
        for index, name in enumerate(spec.classes, _NUM_BOX_OUTPUTS)
        if name in source_indices
    }
    source_state, shape = source.state_dict(), (spec.grids().anchors_per_cell, -1)
    for name, tensor in model.state_dict().items():
        if not (name.startswith("heads.") and ".output." in name):
            tensor.copy_(source_state[name])
        elif len(spec.anchors) == len(source.spec.anchors):
            source_channels = source_state[name].unflatten(0, shape)[:, list(channel_map.values())]
            tensor.unflatten(0, shape)[:, list(channel_map)] = source_channels
    return model
