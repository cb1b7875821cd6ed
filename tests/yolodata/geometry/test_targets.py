import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import yolodata
from tests.builders import make_boxes, make_labels_only_manifest, make_random_boxes, run_cli
from yolodata import Anchors, Grids, Letterbox, decode_targets, encode_boxes
from yolodata.transforms.encode import summarize_targets

GRIDS = Grids(Anchors.default())
seeds = st.integers(0, 2**32 - 1)


def encode_one_image(xyxy, grids=GRIDS):
    return encode_boxes(grids, np.array(xyxy, np.float32), np.arange(len(xyxy)), np.zeros(len(xyxy), np.int32))


def test_encode_boxes_matches_manual_calculation():
    # 120x100 fits 116x90 best, the first anchor of stride 32. Its center, (200, 80), is 6.25 and 2.5 cells in.
    target = encode_one_image([(140, 30, 260, 130)])
    assert (target.scale, target.anchor, target.column, target.row) == (0, 0, 6, 2)
    assert target.offsets[0] == pytest.approx([0.25, 0.5, np.log(120 / 116), np.log(100 / 90)], abs=1e-6)
    assert GRIDS.num_anchors == 10_647 and GRIDS.get_flat_indices(target) == (2 * 13 + 6) * 3


@given(seeds, st.integers(1, 120))
def test_decoding_returns_every_box_whatever_their_order(seed, count):
    rng = np.random.default_rng(seed)
    boxes = make_random_boxes(rng, count)
    boxes = np.concatenate([boxes, boxes + np.float32(0.01)])  # Near-identical boxes collide.
    targets, order = encode_one_image(boxes), rng.permutation(len(boxes))
    assert decode_targets(GRIDS, targets) == pytest.approx(boxes, abs=1e-3)
    assert len(set(GRIDS.get_flat_indices(targets))) == len(boxes)
    assert (GRIDS.get_flat_indices(encode_one_image(boxes[order])) == GRIDS.get_flat_indices(targets)[order]).all()


def test_higher_iou_wins_a_collision():
    assert encode_one_image([(0, 0, 124, 94), (4, 2, 120, 92)]).anchor.tolist() == [
        2,
        0,
    ]  # 59x119 is the second box's next best anchor.


def test_unassigned_boxes_are_counted():
    manifest = make_labels_only_manifest(make_boxes([(100, 100, 116, 130 + n / 100) for n in range(11)])).with_anchors(
        Anchors.default()
    )
    summary = summarize_targets(manifest)
    assert (summary.positives, summary.moved, summary.unplaced) == ({13: 3, 26: 3, 52: 3}, 8, 2)


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from([32, 320, 416, 608]))
def test_letterbox_round_trip(width, height, size):
    letterbox = Letterbox.fit((width, height), size)
    boxes = np.array([[0, 0, 1, 1], [0.13, 0.4, 0.77, 0.41]], np.float32) * (width, height, width, height)
    assert letterbox.transform_boxes(boxes)[0] == pytest.approx(
        [*letterbox.pad, *letterbox.pad + letterbox.size], abs=1e-3
    )
    assert letterbox.inverse_transform_boxes(letterbox.transform_boxes(boxes)) == pytest.approx(boxes, abs=1e-2)


def test_encode_writes_dense_arrays_and_an_image(sample):
    run_cli("yolodata", "anchors")
    result = run_cli("yolodata", "encode", "--dense", "dense", "--show", "000003.jpg", "--json")
    assert "6.8 MB" in result.err and Path(result.json["picture"]).is_file()
    targets = yolodata.read_manifest().targets
    for scale, side in enumerate((13, 26, 52)):
        dense, head_targets = np.load(f"dense/grid{side}.npy"), targets[targets.scale == scale]
        assert dense.shape == (20, side, side, 3, 8) and dense[..., 4].sum() == len(head_targets)
        expected = np.hstack([head_targets.offsets, np.ones((len(head_targets), 1)), np.eye(3)[head_targets.label]])
        assert (dense[head_targets.image, head_targets.row, head_targets.column, head_targets.anchor] == expected).all()
    assert json.loads(Path("dense/index.json").read_text())["ids"] == sample.ids
