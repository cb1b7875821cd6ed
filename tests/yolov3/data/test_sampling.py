"""Crops around objects, class balancing, crowd regions and padded targets."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from tests.builders import convert_files, encode_image, make_boxes, make_labels_only_manifest, make_voc_xml
from yolodata import Anchors
from yolodata.structures.boxes import ANY_CLASS
from yolov3 import Recipe, TrainSettings
from yolov3.data.batches import BatchDataset
from yolov3.data.class_balance import ClassBalancer
from yolov3.data.samplers import BatchSpec
from yolov3.models.decoder import Decoder
from yolov3.models.spec import ModelSpec
from yolov3.training.loss import compute_loss


def make_dataset(boxes, image_side, input_size, *, pad_targets=False, crowd=None, **recipe):
    """One black image, on which each box is white."""
    image = Image.new("RGB", (image_side, image_side))
    for box in boxes:
        image.paste("white", box)
    xml = make_voc_xml(*(("cat", *box) for box in boxes), size=image.size)
    manifest = convert_files({"a.xml": xml, "a.png": encode_image(image, "PNG")})
    if crowd:
        label = np.where(crowd, ANY_CLASS, 0).astype(np.int32)
        manifest = replace(manifest, boxes=replace(manifest.boxes, crowd=np.array(crowd), label=label))
    spec = ModelSpec("test_resnet", ("cat",), Anchors.default(input_size))
    return BatchDataset(manifest, spec, TrainSettings(recipe=Recipe(**recipe)), 2**30, pad_targets)


def make_outputs(batch):
    batch_size, height, width, _ = batch.images.shape
    generator = torch.Generator().manual_seed(0)
    shapes = [(batch_size, 18, height // stride, width // stride) for stride in (32, 16, 8)]
    return [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize(("image_side", "input_size"), [(1600, 1280), (800, 1600)])
@pytest.mark.parametrize(("object_crop", "lowest", "highest"), [(1.0, 1, 1), (0.5, 0.35, 0.65), (0.0, 0, 0.1)])
def test_crops_have_a_fixed_shape_and_contain_objects(image_side, input_size, object_crop, lowest, highest):
    dataset = make_dataset(
        [(700, 100, 720, 120)], image_side, input_size, crop_size=128, object_crop=object_crop, mosaic=0, border=0
    )
    batch = dataset[BatchSpec([0] * 100, (0,))]
    assert batch.images.shape == (100, 128, 128, 4)
    areas = (batch.gt_boxes[:, 0, 2:] - batch.gt_boxes[:, 0, :2]).prod(1)
    assert lowest <= (areas > 0).float().mean() <= highest
    white_areas = batch.images[..., 0].sum((1, 2)) / 255
    assert white_areas.numpy() == pytest.approx(areas.numpy(), rel=0.15, abs=30)
    if object_crop:
        assert areas[areas > 0].sqrt().median() == pytest.approx(20 * input_size / image_side, rel=0.15)


def test_crops_of_a_large_image_include_letterbox_padding():
    batch = make_dataset([(700, 100, 720, 120)], 1600, 1280, crop_size=128)[BatchSpec([0] * 200, (0,))]
    is_padding = batch.images[..., 0] == 128
    for border_mask in (is_padding.all(1), is_padding.all(2)):
        assert 0.05 < (border_mask[:, 0] & border_mask[:, -1]).float().mean() < 0.2
        assert not border_mask[:, 32:-32].any()


def test_rare_classes_are_sampled_more_often_and_balanced_ones_are_not():
    rows, rng = list(range(100)) * 50, np.random.default_rng(0)

    def resample(labels, exponent):
        manifest = make_labels_only_manifest(make_boxes([(0, 0, 9, 9)] * 100, labels, np.arange(100)), "ab")
        return ClassBalancer(manifest, exponent).resample_rows(rows, rng)

    imbalanced = [1] * 10 + [0] * 90
    # The repeat factor is sqrt(90 / 10) = 3, so 30 of 120 samples are of the rare class.
    assert np.mean(np.array(resample(imbalanced, 0.5)) < 10) == pytest.approx(0.25, abs=0.02)
    assert resample(imbalanced, 0) == rows
    assert resample([0, 1] * 50, 0.5) == rows


def test_crowd_region_is_neither_object_nor_background():
    dataset = make_dataset([(8, 8, 40, 40), (64, 64, 128, 128)], 128, 128, crowd=[False, True])
    batch = dataset[BatchSpec([0])]
    assert batch.gt_boxes.tolist() == [[[8, 8, 40, 40]]]
    head_outputs = make_outputs(batch)
    compute_loss(head_outputs, batch, Decoder(dataset.spec), dataset.settings).sum().backward()
    for output in head_outputs:
        half = output.shape[2] // 2
        assert not output.grad[..., half:, half:].any()
        assert (output.grad[:, 4::6, half:, :half] > 0).all()


@pytest.mark.parametrize("loss", ["iou", "paper"])
def test_padded_targets_give_the_same_loss_and_gradients(loss):
    results = []
    for pad_targets in (False, True):
        dataset = make_dataset([(0, 0, 100, 90), (70, 60, 90, 99)], 128, 128, pad_targets=pad_targets)
        dataset.settings = replace(dataset.settings, loss=loss)
        batch = dataset[BatchSpec([0, 0], (1,))]
        head_outputs = make_outputs(batch)
        losses = compute_loss(head_outputs, batch, Decoder(dataset.spec), dataset.settings)
        results.append((losses, *torch.autograd.grad(losses.sum(), head_outputs)))
    assert batch.positive_indices.shape == (256,)
    torch.testing.assert_close(*results)
