import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

import yolodata
from tests.yolov3.inference.helpers import vote_densely
from yolov3.models.postprocess import PostprocessConfig, postprocess_detections

LETTERBOXES = yolodata.Letterbox.fit([(832, 416)], 416)


def test_nms_is_per_class_and_boxes_map_to_the_image():
    boxes = torch.tensor([[[0, 104, 104, 208], [4, 104, 108, 208], [300, 50, 500, 400], [0, 0, 99, 99.0]]])
    scores = torch.tensor([[[0.9, 0.1], [0.8, 0.7], [0.6, 0.1], [0.9, 0.9]]])
    (predictions,) = postprocess_detections(boxes, scores, LETTERBOXES, PostprocessConfig(0.25))
    assert predictions.xyxy.tolist() == [[0, 0, 208, 208], [8, 0, 216, 208], [600, 0, 832, 416]]
    assert predictions.label.tolist() == [0, 1, 0]


def test_boxes_in_the_padding_do_not_count_toward_the_candidate_limit():
    boxes = torch.tensor([[[0, 0, 50, 50.0]] * 30 + [[0, 104, 104, 208]]])
    scores = torch.tensor([[[0.9]] * 30 + [[0.5]]])
    (predictions,) = postprocess_detections(boxes, scores, LETTERBOXES, PostprocessConfig(0.25, max_detections=1))
    assert predictions.xyxy.tolist() == [[0, 0, 208, 208]]


def make_clustered_outputs(seed):
    """Three images, each with 10 noisy predictions of each of 12 objects, and 3 classes."""
    rng = np.random.default_rng(seed)
    corners, sizes = rng.uniform(30, 250, (3, 12, 1, 2)), rng.uniform(5, 100, (3, 12, 1, 2))
    xyxy = np.concatenate([corners, corners + sizes], 3) + rng.uniform(-0.3, 0.3, (3, 12, 10, 4)) * np.tile(sizes, 2)
    return torch.tensor(xyxy).float().flatten(1, 2), torch.tensor(rng.random((3, 120, 3))).float()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("score_threshold", [0, 0.7, 1])
def test_voting_follows_its_definition_at_any_threshold(seed, score_threshold):
    boxes, scores = make_clustered_outputs(seed)
    arguments = (boxes, scores, yolodata.Letterbox.fit([(416, 416)] * 3, 416), PostprocessConfig(score_threshold))
    results = zip(postprocess_detections(*arguments), postprocess_detections(*arguments, True), strict=True)
    for index, (plain, voted) in enumerate(results):
        rows = torch.tensor(np.column_stack([plain.xyxy, plain.score, plain.label])).float()
        np.testing.assert_allclose(voted.xyxy, vote_densely(rows, boxes[index], scores[index]), atol=1e-3)
        assert (voted.score.tolist(), voted.label.tolist()) == (plain.score.tolist(), plain.label.tolist())


def test_voting_changes_nothing_without_suppression():
    arguments = (*make_clustered_outputs(0), yolodata.Letterbox.fit([(416, 416)] * 3, 416), PostprocessConfig(0.5, 1))
    for plain, voted in zip(postprocess_detections(*arguments), postprocess_detections(*arguments, True), strict=True):
        np.testing.assert_array_equal(voted.xyxy, plain.xyxy)


@pytest.mark.parametrize("num_classes", [1, 3, 80])
def test_chunked_nms_equals_torchvision_on_each_image(num_classes):
    boxes, _ = make_clustered_outputs(num_classes)
    boxes = torch.cat([boxes, boxes + 3, boxes + 7], dim=1)
    scores = torch.randperm(3 * 360 * num_classes, generator=torch.Generator().manual_seed(0)).view(3, 360, -1) + 1.0
    scores /= scores.max()
    config = PostprocessConfig(0.1, max_detections=30_000)
    results = postprocess_detections(boxes, scores, yolodata.Letterbox.fit([(416, 416)] * 3, 416), config)
    for image_boxes, image_scores, predictions in zip(boxes.clamp(0, 416), scores, results, strict=True):
        anchors, labels = (image_scores >= 0.1).nonzero(as_tuple=True)
        kept = batched_nms(image_boxes[anchors].double(), image_scores[anchors, labels].double(), labels, 0.45)
        assert predictions.label.tolist() == labels[kept].tolist()
        np.testing.assert_array_equal(predictions.xyxy, image_boxes[anchors[kept]])
