"""Seeded ground truth and simulated detectors."""

import contextlib
import io
from dataclasses import replace

import numpy as np

from tests.builders import make_labels_only_manifest
from yolodata.core import arrow
from yolodata.structures.boxes import Boxes
from yolodata.structures.predictions import Predictions, PredictionSet

IMAGE_SIDE = 416


def sample_boxes(rng, count, min_side=10, max_side=160):
    size = np.exp(rng.uniform(np.log(min_side), np.log(max_side), (count, 1))) * rng.uniform(0.8, 1.25, (count, 2))
    origin = rng.random((count, 2)) * (IMAGE_SIDE - size)
    return np.hstack([origin, origin + size]).astype(np.float32)


def jitter_boxes(rng, xyxy, sigma):
    noise = (rng.normal(0, 1, xyxy.shape) * sigma).clip(-0.45, 0.45)
    return (xyxy + noise * np.tile(xyxy[:, 2:] - xyxy[:, :2], 2)).astype(np.float32)


def make_scene(seed, num_images=40, boxes_per_image=5, num_classes=3, crowd_fraction=0.0, split="test"):
    """Return a manifest whose image paths are `images/img_N.jpg`. The files do not exist."""
    rng = np.random.default_rng(seed)
    count = num_images * boxes_per_image
    image = np.sort(np.r_[rng.integers(num_images, size=count - 1), num_images - 1]).astype(np.int32)
    label, crowd = rng.integers(num_classes, size=count, dtype=np.int32), rng.random(count) < crowd_fraction
    boxes = Boxes(image, sample_boxes(rng, count), label, crowd=crowd)
    manifest = make_labels_only_manifest(boxes, [f"class_{index}" for index in range(num_classes)], split)
    return manifest.with_column("path", arrow.from_strings([f"images/img_{row}.jpg" for row in range(num_images)]))


def simulate_detector(manifest, seed, sigma=0.12, copies=2.0, wrong_class_rate=0.15, background_per_image=3):
    """Return detections with every type of error. Better localized detections tend to have higher scores."""
    rng, boxes, num_classes = np.random.default_rng(seed), manifest.boxes, len(manifest.classes)
    source = rng.integers(len(boxes), size=int(copies * len(boxes)))
    quality = rng.random(len(source))
    xyxy = jitter_boxes(rng, boxes.xyxy[source], 2 * sigma * (1 - quality[:, None]))
    is_wrong = (rng.random(len(source)) < wrong_class_rate) | (boxes.label[source] < 0)
    label = np.where(is_wrong, rng.integers(num_classes, size=len(source)), boxes.label[source]).astype(np.int32)
    on_objects = Predictions(boxes.image[source], xyxy, 0.6 * quality + 0.4 * rng.random(len(source)), label)
    count = background_per_image * len(manifest)
    image, label = (rng.integers(limit, size=count, dtype=np.int32) for limit in (len(manifest), num_classes))
    return Predictions.concatenate(
        [on_objects, Predictions(image, sample_boxes(rng, count), rng.random(count) ** 3, label)]
    )


def make_prediction_set(predictions, manifest):
    return PredictionSet(predictions, np.ones(len(manifest), bool))


def replace_boxes(manifest, **columns):
    return replace(manifest, boxes=replace(manifest.boxes, **columns))


def to_coco_entries(boxes):
    """Convert Boxes or Predictions. Image and category ids start at 1."""
    entries = []
    for index, (x1, y1, x2, y2) in enumerate(boxes.xyxy.tolist()):
        entry = {"image_id": int(boxes.image[index]) + 1, "category_id": int(boxes.label[index]) + 1}
        entry["bbox"] = [x1, y1, x2 - x1, y2 - y1]
        if isinstance(boxes, Boxes):
            entry |= {"id": index + 1, "area": (x2 - x1) * (y2 - y1), "iscrowd": int(boxes.crowd[index])}
        else:
            entry["score"] = float(boxes.score[index])
        entries.append(entry)
    return entries


def run_pycocotools(manifest, predictions, **parameters):
    """Return the accumulated COCOeval. An ignore region becomes one crowd box per class."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    category_ids = range(1, len(manifest.classes) + 1)
    annotations = [
        entry | {"category_id": category_id}
        for entry in to_coco_entries(manifest.boxes)
        for category_id in ([entry["category_id"]] if entry["category_id"] else category_ids)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": row + 1} for row in range(len(manifest))],
            "categories": [{"id": category_id} for category_id in category_ids],
            "annotations": [entry | {"id": index} for index, entry in enumerate(annotations, 1)],
        }
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes(to_coco_entries(predictions)), "bbox")
        vars(evaluator.params).update(parameters)
        evaluator.evaluate()
        evaluator.accumulate()
        if not parameters:
            evaluator.summarize()
    return evaluator
