"""The networks, against published parameter counts, OpenCV and timm."""

import pytest
import torch

from yolodata import Anchors, YoloError
from yolov3.models.spec import LITE_BACKBONE, ModelSpec, get_strides
from yolov3.models.yolo import YoloV3


def make_spec(model, classes=2):
    return ModelSpec(model, tuple(f"c{n}" for n in range(classes)), Anchors.default(heads=len(get_strides(model))))


@pytest.mark.parametrize(
    ("model", "classes", "expected_count"),
    [("yolov3", 20, 61_626_049), ("yolov3", 80, 61_949_149), ("tiny", 80, 8_852_366)],
)
def test_parameter_counts(model, classes, expected_count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in YoloV3(make_spec(model, classes)).parameters()) == expected_count


@pytest.mark.parametrize("model", [LITE_BACKBONE, "resnet18", "convnext_atto", "mobilenetv4_conv_small"])
def test_timm_backbones_give_the_three_grids(model):
    head_outputs = YoloV3(make_spec(model)).eval()(torch.zeros(1, 3, 64, 96))
    assert [tuple(head.shape[1:]) for head in head_outputs] == [(21, 2, 3), (21, 4, 6), (21, 8, 12)]


@pytest.mark.parametrize("model", ["vit_tiny_patch16_224", "hf-hub:someone/model", "no_such_model"])
def test_unsuitable_backbones_are_refused(model):
    with pytest.raises(YoloError, match="resnet18"):
        YoloV3(make_spec(model))
