from dataclasses import replace

import numpy as np
import pytest

from tests.builders import make_boxes, make_labels_only_manifest
from tests.yolodata.evaluation.scenes import make_scene, replace_boxes, run_pycocotools, simulate_detector
from yolodata.evaluation import pairs
from yolodata.evaluation.coco_ap import AREA_RANGES, CocoEvaluator
from yolodata.evaluation.matching import OUTCOME_NAMES, DetectionMatcher, compute_confusion_matrix, compute_outcomes
from yolodata.evaluation.voc_ap import PrecisionRecallCurve
from yolodata.geometry.box_ops import box_iou
from yolodata.structures.boxes import ANY_CLASS
from yolodata.structures.predictions import Predictions

BACKGROUND_BOX = (900, 900, 910, 910)


def make_box(index):
    return (20 * index, 0, 20 * index + 10, 10)


def make_ranked_predictions(*boxes, label=0):
    columns = make_boxes(boxes, label)
    return Predictions(columns.image, columns.xyxy, np.linspace(0.9, 0.1, len(boxes)), columns.label)


def test_curve_matches_manual_calculation():
    # TP, FP, duplicate, TP on three objects: precision is 1 up to recall 1/3, then 1/2 up to 2/3.
    predictions = make_ranked_predictions(make_box(0), BACKGROUND_BOX, make_box(0), make_box(1))
    curve = DetectionMatcher(predictions, make_boxes([make_box(index) for index in range(3)])).compute_curves()[0]
    assert curve.compute_voc12_ap() == pytest.approx(1 / 3 + 1 / 6)
    assert curve.compute_voc07_ap() == pytest.approx((4 * 1 + 3 * 0.5) / 11)
    assert curve.get_operating_point(curve.find_threshold()) == pytest.approx((4 / 7, 1 / 2, 2 / 3, 0.1))


@pytest.mark.parametrize(
    ("request_", "expected"),
    [({"precision": 1}, 0.9), ({"precision": 0.7}, 0.5), ({"recall": 0.4}, 0.5), ({"recall": 0.9}, None), ({}, 0.5)],
)
def test_find_threshold_never_separates_equal_scores(request_, expected):
    curve = PrecisionRecallCurve(np.array([0.9, 0.8, 0.8, 0.5, 0.2]), np.array([1, 2, 2, 3, 3]), 4)
    assert curve.find_threshold(**request_) == expected


def test_voc07_counts_a_recall_of_exactly_three_tenths():
    predictions = make_ranked_predictions(*map(make_box, range(3)))
    matcher = DetectionMatcher(predictions, make_boxes([make_box(index) for index in range(10)]))
    assert matcher.compute_curves()[0].compute_voc07_ap() == pytest.approx(4 / 11)


def test_difficult_objects_are_ignored():
    ground_truth = make_boxes([make_box(0), make_box(1), make_box(2)], difficult=[1, 0, 1])
    assert DetectionMatcher(make_ranked_predictions(*map(make_box, (0, 0, 1))), ground_truth).mean_ap() == 1
    coco_ap = CocoEvaluator(make_ranked_predictions(make_box(0), make_box(1)), ground_truth).compute_ap()
    assert coco_ap[0] == pytest.approx(np.ones(10))


def test_only_coco_falls_back_to_an_unmatched_object():
    ground_truth = make_boxes([(0, 0, 10, 10), (2, 0, 12, 10)])
    predictions = make_ranked_predictions((0, 0, 10, 10), (0.5, 0, 10.5, 10))
    assert DetectionMatcher(predictions, ground_truth).mean_ap() == 0.5
    assert CocoEvaluator(predictions, ground_truth).compute_ap()[0][0] == 1


@pytest.mark.parametrize(("crowd_label", "expected"), [(0, "ignored"), (ANY_CLASS, "ignored"), (1, "false-positive")])
def test_outcomes_with_a_crowd_box(crowd_label, expected):
    ground_truth = make_boxes([make_box(0), make_box(9), (0, 0, 100, 100)], [0, 0, crowd_label])
    ground_truth = replace(ground_truth, crowd=np.array([False, False, True]))
    predictions = make_ranked_predictions(make_box(0), make_box(1), make_box(2), BACKGROUND_BOX, make_box(9))
    outcomes = compute_outcomes(predictions[::-1], ground_truth, min_score=0.2)
    detection_names = [OUTCOME_NAMES[code] for code in outcomes.detection[::-1]]
    assert detection_names == ["true-positive", expected, expected, "false-positive", "below-threshold"]
    assert [OUTCOME_NAMES[code] for code in outcomes.box] == ["true-positive", "missed", "ignored"]
    assert outcomes.matched_box.tolist() == [-1, -1, -1, -1, 0]


def test_confusion_matrix():
    predictions = make_ranked_predictions(make_box(0), make_box(1), BACKGROUND_BOX, label=[0, 0, 1])
    ground_truth = make_boxes([make_box(index) for index in range(3)], [0, 1, 1])
    assert compute_confusion_matrix(predictions, ground_truth, 2).tolist() == [[1, 0, 0], [1, 0, 1], [0, 1, 0]]


def test_chunked_pairs_equal_the_dense_iou_matrix(monkeypatch):
    monkeypatch.setattr(pairs, "_CHUNK_PAIRS", 7)
    boxes, predictions = (manifest := make_scene(0)).boxes, simulate_detector(manifest, 1)
    dense = box_iou(predictions.xyxy[:, None], boxes.xyxy) * (predictions.image[:, None] == boxes.image)
    actual = pairs.find_pairs(predictions, boxes)
    assert np.array_equal(np.nonzero(dense >= pairs.MIN_PAIR_OVERLAP), (actual.detection, actual.box))
    assert actual.overlap == pytest.approx(dense[actual.detection, actual.box], abs=1e-5)


def test_voc_ap_equals_pycocotools_where_their_matching_agrees():
    manifest = make_scene(0, num_images=64, boxes_per_image=2, num_classes=2)
    manifest = replace_boxes(manifest, image=np.arange(128, dtype=np.int32) // 2, label=np.arange(128) % 2)
    predictions = simulate_detector(manifest, 1)

    def compute_expected(recalls):
        return run_pycocotools(manifest, predictions, recThrs=recalls).eval["precision"][0, :, :, 0, -1].mean(0)

    curves = DetectionMatcher(predictions, manifest.boxes).compute_curves().values()
    assert [curve.compute_voc07_ap() for curve in curves] == pytest.approx(compute_expected(np.arange(11) / 10))
    assert [curve.compute_voc12_ap() for curve in curves] == pytest.approx(compute_expected(np.arange(1, 65) / 64))


@pytest.mark.parametrize(
    ("seed", "num_images", "boxes_per_image", "copies", "grid"),
    [(0, 40, 5, 2, None), (1, 3, 60, 8, None), (2, 10, 30, 3, 16), (3, 20, 10, 0.3, 8)],
    ids=["sparse", "over-100-detections", "tied-scores-and-ious", "few-detections"],
)
def test_coco_ap_equals_pycocotools_with_crowds(seed, num_images, boxes_per_image, copies, grid):
    manifest = make_scene(seed, num_images, boxes_per_image, crowd_fraction=0.15)
    is_region = manifest.boxes.crowd & (np.arange(len(manifest.boxes)) % 2 == 0)
    manifest = replace_boxes(manifest, label=np.where(is_region, ANY_CLASS, manifest.boxes.label))
    predictions = simulate_detector(manifest, seed, copies=copies)
    if grid:
        padding = np.array([0, 0, grid, grid], np.float32)
        manifest = replace_boxes(manifest, xyxy=manifest.boxes.xyxy // grid * grid + padding)
        xyxy = predictions.xyxy // grid * grid + padding
        predictions = replace(predictions, xyxy=xyxy, score=predictions.score.round(1))
    expected = run_pycocotools(manifest, predictions).eval["precision"][..., -1].mean(1)
    evaluator = CocoEvaluator(predictions, manifest.boxes)
    for area_index, area_range in enumerate(AREA_RANGES):
        class_ap = evaluator.compute_ap(area_range)
        actual = np.stack([class_ap.get(label, np.full(10, -1)) for label in range(3)], 1)
        assert actual == pytest.approx(expected[..., area_index], abs=1e-9), area_range


def test_detection_limit_rises_where_it_would_cap_recall():
    xyxy = [make_box(index) for index in range(150)]
    manifest = make_labels_only_manifest(make_boxes(xyxy))
    assert CocoEvaluator(make_ranked_predictions(*xyxy), manifest.boxes).compute_ap()[0].min() == 1
