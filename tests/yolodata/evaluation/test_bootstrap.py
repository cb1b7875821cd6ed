from dataclasses import replace

import numpy as np
import pytest

from tests.yolodata.evaluation.scenes import make_scene, simulate_detector
from yolodata.evaluation import bootstrap
from yolodata.evaluation.bootstrap import compute_interval, resample_mean_ap, sample_group_weights
from yolodata.evaluation.matching import DetectionMatcher
from yolodata.structures.boxes import Boxes
from yolodata.structures.predictions import Predictions


def test_resamples_equal_the_ap_of_explicitly_repeated_images(monkeypatch):
    monkeypatch.setattr(bootstrap, "_CHUNK_ELEMENTS", 100)
    manifest = make_scene(0, num_images=12, num_classes=6, crowd_fraction=0.1)
    boxes, predictions, groups = manifest.boxes, simulate_detector(manifest, 1), np.arange(12) // 3
    expected = []
    for weights in sample_group_weights(4, 10):
        rows = list(enumerate(np.repeat(np.arange(12), weights[groups])))
        repeated_boxes = Boxes.concatenate(
            [replace(part := boxes.where(boxes.image == row), image=np.full(len(part), copy)) for copy, row in rows]
        )
        repeated = Predictions.concatenate([predictions[predictions.image == row].in_image(copy) for copy, row in rows])
        expected.append(DetectionMatcher(repeated, repeated_boxes).mean_ap())
    assert resample_mean_ap(DetectionMatcher(predictions, boxes), groups, 10) == pytest.approx(expected, abs=1e-5)


def test_interval_covers_the_mean_over_datasets():
    manifest = make_scene(0, num_images=4000)
    predictions, estimates, intervals = simulate_detector(manifest, 1), [], []
    for sample_index in range(100):
        mask = np.arange(4000) % 100 == sample_index
        matcher = DetectionMatcher(predictions.select_images(mask), manifest.where(mask).boxes)
        estimates.append(matcher.mean_ap())
        intervals.append(compute_interval(estimates[-1], resample_mean_ap(matcher, np.arange(40), 200), 40))
    assert 90 <= sum(lower <= np.mean(estimates) <= upper for lower, upper in intervals) < 100
