"""From a manifest's boxes to a batch, and from a batch to the loss."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou, complete_box_iou_loss

from tests.builders import CAT, convert_files, encode_image, make_random_boxes, make_voc_xml
from yolodata import Anchors
from yolov3 import TrainSettings
from yolov3.data.batches import BatchDataset
from yolov3.data.samplers import BatchSpec
from yolov3.models.decoder import Decoder
from yolov3.models.spec import ModelSpec
from yolov3.training.loss import _compute_ciou_loss, compute_ignore_mask, compute_loss

SPEC = ModelSpec("test_resnet", ("cat", "dog"), Anchors.default(128))


def make_batch(*objects, seed=None, **settings):
    manifest = convert_files({"a.xml": make_voc_xml(*objects, size=(128, 128)), "a.jpg": encode_image((128, 128))})
    return BatchDataset(manifest, SPEC, TrainSettings(**settings), 0)[BatchSpec([0, 0], seed)]


def make_zero_outputs():
    return [torch.zeros(2, 21, side, side, requires_grad=True) for side in (4, 8, 16)]


def test_paper_loss_matches_manual_calculation():
    batch = make_batch(("cat", 4, 18, 124, 118), loss="paper")
    head_outputs = make_zero_outputs()
    box, objectness, classes = losses = compute_loss(head_outputs, batch, Decoder(SPEC), TrainSettings(loss="paper"))
    size_error = (math.log(120 / 116) ** 2 + math.log(100 / 90) ** 2) / 2
    assert box.item() == pytest.approx((2 - 120 * 100 / 128**2) * (2 * math.log(2) + size_error))
    assert classes.item() == pytest.approx(2 * math.log(2))
    # At logit 0, the 116x90 anchor overlaps by over 0.5 from the four cells around the center, and nothing else does.
    assert objectness.item() == pytest.approx((1008 - 3) * math.log(2))
    losses.sum().backward()
    assert head_outputs[0].grad[0, 4, 1:3, 1:3].sign().tolist() == [[0, 0], [0, -1]]


@pytest.mark.parametrize(
    ("loss", "objectness_weight"), [("iou", TrainSettings().recipe.objectness_weight), ("paper", 1)]
)
def test_background_only(loss, objectness_weight):
    losses = compute_loss(
        make_zero_outputs(), make_batch(seed=(1,), loss=loss), Decoder(SPEC), TrainSettings(loss=loss)
    )
    assert losses.tolist() == pytest.approx([0, objectness_weight * 1008 * math.log(2), 0])


@pytest.mark.parametrize("scale_xy", [1, 2])
def test_minimum_of_the_paper_loss_decodes_to_the_box(scale_xy):
    batch, decoder = make_batch(("cat", 10, 18, 100, 92), loss="paper"), Decoder(replace(SPEC, scale_xy=scale_xy))
    head_outputs = make_zero_outputs()
    optimizer = torch.optim.SGD(head_outputs, lr=1.5)
    for _ in range(60):
        optimizer.zero_grad()
        compute_loss(head_outputs, batch, decoder, TrainSettings(loss="paper"))[0].backward()
        optimizer.step()
    boxes, _ = decoder(head_outputs)
    torch.testing.assert_close(boxes.flatten(0, 1)[batch.positive_indices], batch.gt_boxes[:, 0], atol=0.1, rtol=0)


def test_difficult_objects_are_not_background():
    assert len(make_batch((*CAT, "<difficult>1</difficult>"), loss="paper").positive_indices) == 2


def test_overlaps_match_torchvision():
    first, second = (torch.from_numpy(make_random_boxes(np.random.default_rng(seed), 400, 64)) for seed in (0, 1))
    torch.testing.assert_close(_compute_ciou_loss(first, second), complete_box_iou_loss(first, second))
    assert torch.equal(compute_ignore_mask(first[None], second[None], 0.6)[0], box_iou(first, second).amax(1) > 0.6)
