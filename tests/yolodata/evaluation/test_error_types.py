import numpy as np
import pytest

from tests.builders import make_boxes
from tests.yolodata.evaluation.scenes import make_scene, simulate_detector
from yolodata.evaluation import coco_ap
from yolodata.evaluation.coco_ap import CocoEvaluator
from yolodata.evaluation.error_types import ERROR_TYPES, ErrorAnalysis
from yolodata.structures.predictions import Predictions

# From tidecv 1.0.1 on the same scenes, by `benchmarks/evaluation.py --tide-reference`: counts, then AP gains.
TIDECV_RESULTS = {
    0: ([28, 116, 29, 98, 105, 27], [0.0563, 0.0877, 0.00257, 0.0692, 0.07002, 0.06885]),
    1: ([27, 144, 25, 81, 110, 25], [0.06003, 0.14717, 0.00966, 0.06622, 0.04214, 0.05549]),
    2: ([22, 147, 10, 97, 105, 27], [0.03178, 0.10887, 0.00467, 0.06939, 0.03009, 0.07553]),
}


def summarize_errors(predictions, boxes, threshold=0.0):
    return ErrorAnalysis(CocoEvaluator(predictions, boxes)).summarize(threshold)


@pytest.mark.parametrize("seed", TIDECV_RESULTS)
def test_error_types_equal_tidecv(seed, monkeypatch):
    # tidecv's recall points differ from those of pycocotools in their last bit.
    monkeypatch.setattr(coco_ap, "_RECALL_POINTS", np.arange(101) / 100)
    manifest = make_scene(seed)
    summaries = summarize_errors(simulate_detector(manifest, seed, sigma=0.2), manifest.boxes).values()
    expected_counts, expected_gains = TIDECV_RESULTS[seed]
    assert [summary.count for summary in summaries] == expected_counts
    assert [summary.ap_gain for summary in summaries] == pytest.approx(expected_gains, abs=1e-5)


def test_each_type_is_recognized():
    ground_truth = make_boxes([(100 * index, 0, 100 * index + 50, 50) for index in range(5)], [0, 0, 0, 0, 1])
    detections = {
        "correct": ((0, 0, 50, 50), 0),
        "classification": ((100, 0, 150, 50), 1),
        "localization": ((225, 0, 275, 50), 0),
        "both": ((325, 0, 375, 50), 1),
        "duplicate": ((1, 0, 51, 50), 0),
        "background": ((0, 300, 50, 350), 0),
    }
    columns = make_boxes(*zip(*detections.values(), strict=True))
    predictions = Predictions(columns.image, columns.xyxy, np.linspace(0.9, 0.4, 6), columns.label)
    analysis = ErrorAnalysis(CocoEvaluator(predictions, ground_truth))
    assert [(*ERROR_TYPES, "correct")[index] for index in analysis.error_type] == list(detections)
    summaries = analysis.summarize(threshold=0.75)
    assert [summary.count for summary in summaries.values()] == [1, 1, 1, 1, 1, 2]
    assert [summary.count_at_threshold for summary in summaries.values()] == [1, 0, 0, 0, 0, 3]


def test_detections_inside_crowds_are_not_errors():
    boxes = make_scene(0, crowd_fraction=0.3).boxes
    centers = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2
    xyxy = np.where(boxes.crowd[:, None], np.hstack([centers - 1, centers + 1]), boxes.xyxy)
    summaries = summarize_errors(Predictions(boxes.image, xyxy, np.ones(len(boxes)), boxes.label), boxes)
    assert {summary.count for summary in summaries.values()} == {0}
