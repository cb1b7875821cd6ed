from dataclasses import replace

import numpy as np
import pytest

import yolodata
from tests.builders import make_boxes, make_labels_only_manifest, run_cli
from yolodata.analysis.input_size import SMALL_OBJECT_SIZE, recommend_input_size


def make_manifest(box_sides, image_side, **columns):
    boxes = make_boxes([(0, 0, side, side) for side in box_sides], **columns)
    return make_labels_only_manifest(boxes, "ab", side=image_side)


@pytest.mark.parametrize(
    ("box_side", "image_side", "expected"),
    [
        (3 * SMALL_OBJECT_SIZE, 3072, 1024),
        (SMALL_OBJECT_SIZE / 1.5, 512, 768),  # Above the image's own size.
        (2, 512, 1024),  # The upscaling limit.
        (400, 3000, 416),  # Neither small nor large.
        (1500, 3000, 320),
        (2400, 3000, 256),
        (80, 200, 224),  # Near the image's own size.
        (20, 40, 128),
    ],
)
def test_size_follows_the_boxes_and_the_images(box_side, image_side, expected):
    assert recommend_input_size(make_manifest([box_side] * 4, image_side)).size == expected


def test_a_rare_class_of_small_objects_counts_more_than_its_box_fraction():
    box_sides = [400] * 85 + [SMALL_OBJECT_SIZE] * 15
    assert recommend_input_size(make_manifest(box_sides, 1024)).size == 416
    assert recommend_input_size(make_manifest(box_sides, 1024, label=[0] * 85 + [1] * 15)).size == 1024


def test_large_objects_limit_the_size_that_tiny_ones_need():
    advice = recommend_input_size(make_manifest([8, 8, 512, 512], 1024))
    assert advice.size == 832
    assert "the largest tenth 416 px" in advice.reason


def test_held_out_and_crowd_boxes_do_not_count():
    manifest = make_manifest([200, 8, 8, 8], 1024, image=[0, 0, 1, 1]).with_splits(np.array([0, 2]))
    assert recommend_input_size(manifest).size == 2048
    with_crowd = replace(manifest, boxes=replace(manifest.boxes, crowd=np.array([False, True, False, False])))
    assert recommend_input_size(with_crowd).size == 416
    assert yolodata.fit_anchors(with_crowd, k=1, input_size=1024).sizes == ((200, 200),)
    assert yolodata.compute_statistics(with_crowd).totals["boxes"] == 3


def test_stats_and_anchors_show_the_same_advice_and_anchors_stay_at_416():
    yolodata.write_manifest(make_manifest([SMALL_OBJECT_SIZE] * 4, 1024))
    for command in ("stats", "anchors"):
        assert "Recommended input size: 1024 px" in run_cli("yolodata", command).out
        assert run_cli("yolodata", command, "--json").json["recommended_input_size"] == 1024
    assert yolodata.read_manifest().anchors.input_size == 416
