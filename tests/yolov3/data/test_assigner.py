import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builders import make_random_boxes
from yolodata import Anchors, Grids, decode_targets, encode_boxes
from yolov3.data.assigner import add_extra_positives

GRIDS = Grids(Anchors.default())
seeds = st.integers(0, 2**32 - 1)


def encode_one_image(xyxy, grids=GRIDS):
    return encode_boxes(grids, np.array(xyxy, np.float32), np.arange(len(xyxy)), np.zeros(len(xyxy), np.int32))


@given(seeds)
def test_extra_positives_decode_to_their_boxes_and_cover_all(seed):
    boxes = make_random_boxes(np.random.default_rng(seed), 30)
    targets = add_extra_positives(GRIDS, encode_one_image(boxes), 0.5)
    assert decode_targets(GRIDS, targets) == pytest.approx(boxes[targets.label], abs=1e-2)
    assert len(set(GRIDS.get_flat_indices(targets))) == len(targets) and len(set(targets.label)) == 30


def test_large_box_is_not_assigned_to_the_fine_head():
    grids = Grids(Anchors.from_sizes([(side, side) for side in range(150, 330, 20)], 416))
    targets = encode_one_image([(100, 100, 250, 250)], grids)
    assert (targets.scale.tolist(), set(add_extra_positives(grids, targets, 0.5).scale.tolist())) == ([2], {0})
