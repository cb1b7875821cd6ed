import numpy as np
import pytest
import torch

from tests.builders import CAT, convert_files, encode_image, make_voc_xml
from yolodata import Anchors
from yolov3 import Recipe, TrainSettings
from yolov3.data.augment import Sample, apply_mosaic
from yolov3.data.batches import BatchDataset
from yolov3.data.color import apply_color_jitter, sample_color_matrix
from yolov3.data.samplers import BatchSpec
from yolov3.models.decoder import Decoder, decode_offsets
from yolov3.models.spec import ModelSpec

SPEC = ModelSpec("test_resnet", ("cat", "dog"), Anchors.default(128))


def make_batch(*objects, seed=None, **settings):
    manifest = convert_files({"a.xml": make_voc_xml(*objects, size=(128, 128)), "a.jpg": encode_image((128, 128))})
    return BatchDataset(manifest, SPEC, TrainSettings(**settings), 0)[BatchSpec([0, 0], seed)]


def make_zero_outputs():
    return [torch.zeros(2, 21, side, side, requires_grad=True) for side in (4, 8, 16)]


@pytest.mark.parametrize("seed", [None, (1,), (2,)])
def test_positives_decode_to_gt_boxes(seed):
    batch = make_batch(CAT, ("dog", 60, 5, 127, 120), ("dog", 70, 70, 76, 79), seed=seed)
    priors = Decoder(SPEC).build_priors(make_zero_outputs())
    boxes = decode_offsets(batch.offsets[:, :2], batch.offsets[:, 2:], priors[batch.positive_indices % 1008])
    assert (
        len(boxes)
        and (boxes[:, None] - batch.gt_boxes[batch.positive_indices // 1008]).abs().amax(2).amin(1).max() < 1e-3
    )


def test_unaugmented_images_have_the_stored_targets(sample):
    manifest = sample.with_anchors(SPEC.anchors)
    batch = BatchDataset(manifest, SPEC, TrainSettings(loss="paper", augment=False), 0)[BatchSpec([3])]
    assert (batch.offsets.numpy() == manifest.targets.offsets[manifest.targets.image == 3]).all()


def mark_pixels(xyxy, margin):
    """Return the mask (96, 128) of the pixels whose center is in a box that is enlarged by `margin`."""
    centers = np.indices((128, 96)).T[:, :, None] + 0.5
    return ((centers > xyxy[:, :2] - margin) & (centers < xyxy[:, 2:] + margin)).all(3).any(2)


@pytest.mark.parametrize("flip", [False, True])
def test_boxes_follow_their_pixels(flip):
    pixels = np.zeros((80, 100, 4), np.uint8)
    pixels[20:60, 10:50] = 255
    sample, sides = Sample(pixels, np.array([CAT[1:]], float), np.zeros(1, int), np.zeros(1, bool)), set()
    for seed in range(40):
        output = np.zeros((96, 128, 4), np.uint8)
        boxes_in_view = apply_mosaic(output, sample, [sample], Recipe(), flip, np.random.default_rng(seed))
        is_white = output[..., 0] > 127
        assert is_white[mark_pixels(boxes_in_view.xyxy, margin=-0.25)].all()
        assert not is_white[~mark_pixels(boxes_in_view.xyxy, margin=0.25)].any()
        boxes_in_view = apply_mosaic(output, sample, [], Recipe(mosaic=0, zoom=1), flip, np.random.default_rng(seed))
        sides.add(bool(boxes_in_view.xyxy[0, 0] > 48))
    assert sides == {False, flip}


def test_color_jitter_is_a_per_image_affine_map():
    images = torch.randint(256, (2, 32, 64, 4), dtype=torch.uint8)
    matrices = torch.from_numpy(np.stack([sample_color_matrix(1, np.random.default_rng(seed)) for seed in (0, 1)]))
    expected = (images[..., :3] / 255 @ matrices[:, None, :3] + matrices[:, None, 3:]).clamp(0, 1)
    torch.testing.assert_close(apply_color_jitter(images, matrices), expected.permute(0, 3, 1, 2))
