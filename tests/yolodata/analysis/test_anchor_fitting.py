import numpy as np
import pytest
import yaml

import yolodata
from tests.builders import make_boxes, make_labels_only_manifest, make_random_boxes, run_cli
from yolodata import Anchors
from yolodata.analysis.anchor_fitting import compute_anchor_metrics, fit_anchors_to_sizes
from yolodata.geometry.box_ops import box_iou, size_iou


def test_ious_match_pycocotools():
    from pycocotools.mask import iou

    boxes = make_random_boxes(np.random.default_rng(0), 30)
    sizes = boxes[:, 2:] - boxes[:, :2]
    xywh, centered = (np.hstack([corner, sizes]).astype(float) for corner in (boxes[:, :2], -sizes / 2))
    assert box_iou(boxes[:, None], boxes) == pytest.approx(iou(xywh, xywh, [0] * 30), abs=1e-5)
    assert size_iou(sizes, sizes) == pytest.approx(iou(centered, centered, [0] * 30), abs=1e-5)


def test_planted_clusters_are_found():
    rng, planted = np.random.default_rng(1), Anchors.default().array
    sizes = np.repeat(planted, 200, axis=0) * rng.lognormal(0, 0.04, (1800, 2)).astype(np.float32)
    assert fit_anchors_to_sizes(sizes, 9, 416).array == pytest.approx(planted, rel=0.03)


def test_fit_is_seeded_and_at_a_local_maximum():
    sizes = np.random.default_rng(2).lognormal(3.5, 0.7, (3000, 2)).astype(np.float32)
    anchors = fit_anchors_to_sizes(sizes, 9, 416, seed=5)
    assert anchors == fit_anchors_to_sizes(sizes, 9, 416, seed=5)
    perturbations = 1 + 0.05 * np.concatenate([np.eye(18), -np.eye(18)]).reshape(-1, 9, 2)
    assert (
        size_iou(anchors.array * perturbations, sizes).max(1).mean(1).max()
        < compute_anchor_metrics(anchors, sizes).mean_iou + 1e-4
    )


@pytest.mark.parametrize("sizes", [[(30, 40)], [(30, 40)] * 20, [(9, 9), (90, 9)] * 5, [(1e-3, 400), (400, 1e-3)]])
def test_degenerate_boxes_give_nine_distinct_anchors(sizes):
    manifest = make_labels_only_manifest(make_boxes([(0, 0, *size) for size in sizes], image=np.arange(len(sizes))))
    anchors = yolodata.fit_anchors(manifest)
    assert len(set(anchors.sizes)) == 9
    assert np.isfinite(manifest.with_anchors(anchors).targets.offsets).all()
    assert min(sizes[0]) < 1 or yolodata.judge_anchors(manifest, anchors).fitted.mean_iou == pytest.approx(1)


def test_fitted_in_input_pixels_to_training_boxes_only():
    manifest = make_labels_only_manifest(make_boxes([(0, 0, 100, 200), (0, 0, 800, 800)], image=[0, 1]), side=832)
    assert yolodata.fit_anchors(manifest.with_splits(np.array([0, 2])), k=1).sizes == ((50, 100),)
    with pytest.raises(yolodata.YoloError, match="`split` to all"):
        yolodata.fit_anchors(manifest.with_splits(np.array([1, 2])))


@pytest.mark.parametrize(("k", "stored"), [(5, False), (6, True), (12, True)])
def test_only_k_divisible_by_three_is_stored(sample, k, stored):
    result = run_cli("yolodata", "anchors", "--k", k, "--json")
    assert len(result.json["anchors"]) == k and ("Not stored" in result.err) != stored
    assert (yolodata.read_manifest().targets is not None) == stored


def test_printed_anchors_parse_back(sample):
    text = run_cli("yolodata", "anchors", "--sweep").out
    assert "Euclidean" in text and "608" in text
    stored = yolodata.read_manifest().anchors
    line, block = text[text.index("anchors = ") :].splitlines()[0], text[text.index("anchors:\n") :].split("\n\n")[0]
    assert Anchors.parse(line, 416).sizes == Anchors.parse(block, 416).sizes == stored.sizes
    assert np.reshape(yaml.safe_load(block)["anchors"], (9, 2)) == pytest.approx(stored.array)
    assert run_cli("yolodata", "encode", "--anchors", "10,13 16,30 33x23").code == 0
    assert yolodata.read_manifest().anchors.sizes == ((10, 13), (16, 30), (33, 23))
    assert run_cli("yolodata", "encode", "--anchors", "10,13 16").code == 2
