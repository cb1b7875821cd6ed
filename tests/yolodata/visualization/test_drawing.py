from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from tests.builders import make_boxes
from yolodata.structures.boxes import ANY_CLASS
from yolodata.visualization.drawing import draw_boxes, draw_labels

RED = (255, 0, 0)
BOX = np.array([[40, 40, 160, 120]], np.float32)


def render_boxes(xyxy, text="", size=(200, 160), **options):
    image = Image.new("RGB", size)
    draw_boxes(image, xyxy, [text] * len(xyxy), [RED] * len(xyxy), **options)
    return np.asarray(image)


def test_line_styles_differ_in_shape_and_have_the_extent_of_the_box():
    masks = [render_boxes(BOX, styles=[style]).any(2) for style in ("solid", "dashed", "dotted", "hatched")]
    for mask in masks:
        assert Image.fromarray(mask).getbbox() == tuple(BOX[0])
    for first, second in combinations(masks, 2):
        assert (first != second).sum() > 50


@pytest.mark.parametrize("style", ["dashed", "dotted", "hatched"])
def test_boxes_outside_the_image_draw_nothing(style):
    xyxy = np.array([[-1e6, -1e6, -10, -10], [500, 500, 1e6, 1e6]], np.float32)
    assert not render_boxes(xyxy, styles=[style] * 2).any()


@pytest.mark.parametrize("seed", range(5))
def test_avoid_boxes_leaves_every_pixel_of_small_boxes_unchanged(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 260, (25, 2))
    xyxy = np.hstack([corners, corners + rng.integers(8, 40, (25, 2))])
    without_captions = render_boxes(xyxy, size=(300, 300))

    def count_covered_boxes(pixels):
        changed_mask = (pixels != without_captions).any(2)
        assert changed_mask.any()
        return sum(changed_mask[y1:y2, x1:x2].any() for x1, y1, x2, y2 in xyxy)

    assert count_covered_boxes(render_boxes(xyxy, "cat 0.9", (300, 300))) > 0
    assert count_covered_boxes(render_boxes(xyxy, "cat 0.9", (300, 300), avoid_boxes=True)) == 0


def test_avoid_boxes_captions_a_box_that_fills_the_image():
    xyxy = np.array([[0, 0, 200, 160]], np.float32)
    assert (render_boxes(xyxy, "cat", avoid_boxes=True) != render_boxes(xyxy)).any()


@pytest.mark.parametrize(("label", "is_crowd"), [(0, False), (0, True), (ANY_CLASS, True)])
def test_draw_labels_hatches_only_crowd_regions(label, is_crowd):
    boxes = replace(make_boxes(2 * BOX, label), crowd=np.array([is_crowd]))
    draw_labels(image := Image.new("RGB", (200, 160)), boxes, ["cat"], (400, 320))
    assert np.asarray(image)[50:110, 50:150].any() == is_crowd


def test_captions_without_a_font_stay_distinct():
    assert (render_boxes(BOX, "红细胞") != render_boxes(BOX, "白细胞")).any()
