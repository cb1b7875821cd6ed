import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolodata import Anchors
from yolodata.geometry.box_ops import box_iou
from yolov3.checkpoint.native import load_checkpoint, save_checkpoint
from yolov3.models.spec import ModelSpec, get_strides


def make_spec(model, num_classes=2, input_size=416, **fields):
    anchors = Anchors.default(input_size, len(get_strides(model)))
    return ModelSpec(model, tuple(f"c{index}" for index in range(num_classes)), anchors, **fields)


def list_validation_images(trained_run):
    return sorted((trained_run.parent / "val/JPEGImages").iterdir())


def assert_same_detections(actual, expected, *, scale=1, min_iou=0.999, score_tolerance=1e-3, min_score=0.4):
    """Each detection above `min_score`, in either result, must have a counterpart of its own in the other.

    `actual`'s image is `scale` times as large as `expected`'s.
    """
    actual, expected = actual.found, expected.found
    assert (expected.score > min_score).any()
    iou = box_iou(actual.xyxy[:, None] / scale, expected.xyxy)
    is_match = (iou >= min_iou) & (actual.label[:, None] == expected.label)
    is_match &= np.abs(actual.score[:, None] - expected.score) <= score_tolerance
    for predictions, matches in ((actual, is_match), (expected, is_match.T)):
        confident_matches = matches[predictions.score > min_score]
        assert confident_matches.any(axis=1).all()
        assert confident_matches.any(axis=0).sum() >= len(confident_matches)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def parse_hint(output):
    """Return the words of the "Next:" line, as a shell would split them."""
    (line,) = [line for line in output.splitlines() if line.startswith("Next: ")]
    return shlex.split(line.removeprefix("Next: "))


def copy_checkpoint(run_directory, path, metadata=None, **spec_fields):
    """Save the run's best model at `path`, with other metadata and spec fields."""
    model = load_checkpoint(run_directory / "best.safetensors")
    model.spec = replace(model.spec, **spec_fields)
    save_checkpoint(Path(path), model, metadata)
    return path


def vote_densely(detections, boxes, scores):
    """Box voting by its definition. Rows of `detections` are xyxy, score and class index."""
    from torchvision.ops import box_iou

    voter_scores = scores[:, detections[:, 5].long()].T
    is_voter = (box_iou(detections[:, :4], boxes) > 0.45) & (voter_scores >= detections[:, 4:5] / 2)
    weights = is_voter * voter_scores**2
    return weights @ boxes / weights.sum(1, keepdim=True)
