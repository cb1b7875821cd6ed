import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import yolov3
from tests.models import make_random_model
from tests.yolov3.inference.helpers import assert_same_detections, make_spec
from yolov3.checkpoint.native import save_checkpoint
from yolov3.inference import tiling
from yolov3.inference.engines.eager import EagerEngine
from yolov3.inference.global_pooling import fix_pooled_statistics
from yolov3.models.spec import LITE_BACKBONE


def limit_tile_side(detector, side):
    tiled = copy.copy(detector)
    tiled.preprocessor = replace(detector.preprocessor, max_input_pixels=side**2)
    return tiled


@pytest.fixture
def input_shapes(monkeypatch):
    """The (height, width) of each input that reaches a model."""
    shapes, forward = [], EagerEngine._forward

    def record_shape(self, images):
        if images.shape[1:3] != (64, 64):  # The search for global pooling.
            shapes.append(tuple(images.shape[1:3]))
        return forward(self, images)

    monkeypatch.setattr(EagerEngine, "_forward", record_shape)
    return shapes


@given(st.integers(1, 1024), st.integers(1, 64), st.integers(1, 16))
def test_interiors_partition_the_axis_and_keep_the_halo(length_cells, interior_cells, halo_cells):
    length, halo = 32 * length_cells, 32 * halo_cells
    max_tile_length = 32 * interior_cells + 2 * halo
    spans = tiling.split_axis(length, max_tile_length, halo)
    assert (spans[0].start, spans[0].interior_start) == (0, 0)
    assert (spans[-1].stop, spans[-1].interior_stop) == (length, length)
    assert all(span.start % 32 == 0 for span in spans)
    assert all(span.interior_start < span.interior_stop for span in spans)
    assert max(span.stop - span.start for span in spans) <= max_tile_length
    for previous, following in pairwise(spans):
        assert previous.interior_stop == following.interior_start
        assert previous.stop - previous.interior_stop >= halo
        assert following.interior_start - following.start >= halo


def test_tiled_and_whole_image_detection_agree(trained_run, image_paths, input_shapes, monkeypatch):
    """A mosaic of 7 x 5 images, scaled and padded, with objects on every seam."""
    monkeypatch.setattr(tiling, "get_halo", lambda _: 192)
    mosaic = Image.new("RGB", (7 * 256, 5 * 200 - 30))
    for index in range(35):
        image = Image.open(image_paths[index % len(image_paths)])
        mosaic.paste(image.resize((256, 200)), (index % 7 * 256, index // 7 * 200))
    mosaic.save("mosaic.png")
    detector = yolov3.Detector(trained_run, size=896, device="cpu", conf=0.1)
    expected = detector("mosaic.png")
    assert input_shapes == [(512, 896)]
    assert (expected.found.score > 0.4).sum() > 10
    tiled = limit_tile_side(detector, 480)
    (actual,) = tiled.stream(["mosaic.png"])
    assert_same_detections(actual, expected, min_iou=0.97, score_tolerance=0.02)
    assert len(input_shapes) == 1 + 12
    assert max(map(max, input_shapes[1:])) <= 480


def test_halo_covers_the_receptive_field_of_darknet53(tmp_path, input_shapes):
    save_checkpoint(tmp_path / "a.safetensors", make_random_model(make_spec("yolov3", 1)))
    detector = yolov3.Detector("a.safetensors", size=1280, device="cpu", conf=0, nms=1, max_detections=10_000)
    pixels = np.random.default_rng(0).integers(256, size=(32, 1280, 3), dtype=np.uint8)
    expected = detector(pixels).found
    tiled = limit_tile_side(detector, 1152)
    actual = tiled._detect_tiled(limit_tile_side(detector, 32).preprocessor.load(pixels)).found
    assert input_shapes == [(32, 1280), (32, 1152), (32, 1152)]
    assert actual.score == pytest.approx(expected.score, rel=1e-3)
    assert np.sort(actual.xyxy, axis=0) == pytest.approx(np.sort(expected.xyxy, axis=0), abs=0.02)


@torch.inference_mode()
def test_tiles_share_the_pooled_statistics_of_the_whole_image():
    engine = EagerEngine(make_random_model(make_spec(LITE_BACKBONE)), torch.device("cpu"))
    patches = torch.randint(128, (2, 64, 96, 3), dtype=torch.uint8)
    patches[1] += 128
    gates = []
    engine.model.backbone.model.blocks[2][0].se.conv_expand.register_forward_hook(lambda *call: gates.append(call[2]))
    engine(patches)
    local_gates = gates.pop()
    with fix_pooled_statistics(engine, lambda: patches):
        for patch in patches:
            engine(patch[None])
    assert torch.equal(gates[-1], gates[-2])
    torch.testing.assert_close(gates[-1], gates[-3][:1])  # Those of the patches as one batch.
    assert not torch.allclose(gates[-1], local_gates[1:], atol=1e-3)
    engine(patches)
    assert torch.equal(gates[-1], local_gates)


def test_excluded_classes_do_not_count_toward_the_candidate_limit(trained_run, image_paths, monkeypatch):
    monkeypatch.setattr(tiling, "get_halo", lambda _: 32)
    detector = yolov3.Detector(trained_run, device="cpu", classes=["square"], conf=0, max_detections=1)
    assert [detection.label for detection in limit_tile_side(detector, 96)(image_paths[0]).detections] == ["square"]
