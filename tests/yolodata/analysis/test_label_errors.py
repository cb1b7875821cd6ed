import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import yolodata
from tests.builders import encode_image, make_image, make_voc_xml, run_cli, write_files
from tests.yolodata.evaluation.scenes import jitter_boxes, make_prediction_set, make_scene, replace_boxes, sample_boxes
from yolodata.analysis.calibration import calibrate_detections
from yolodata.analysis.label_error_simulation import ErrorSimulator
from yolodata.analysis.label_errors import find_label_errors
from yolodata.analysis.label_evidence import Scene, ShapeStatistics
from yolodata.core import arrow
from yolodata.geometry.box_ops import box_iou
from yolodata.storage.predictions_file import write_predictions
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.findings import FINDING_KINDS
from yolodata.structures.predictions import Predictions


def detect_accurately(manifest, seed=0):
    rng, boxes, count = np.random.default_rng(seed), manifest.boxes, 2 * len(manifest)
    xyxy = jitter_boxes(rng, boxes.xyxy, 0.03)
    image, label = (rng.integers(limit, size=count, dtype=np.int32) for limit in (len(manifest), len(manifest.classes)))
    background = Predictions(image, sample_boxes(rng, count), 0.2 * rng.random(count) ** 2, label)
    return Predictions.concatenate(
        [Predictions(boxes.image, xyxy, rng.uniform(0.6, 0.95, len(boxes)), boxes.label), background]
    )


def corrupt_labels(manifest, errors_per_kind=1):
    """Return a manifest with errors in distinct images, and (image id, kind, index of the original box) for each."""
    boxes = manifest.boxes
    indices = np.unique(boxes.image, return_index=True)[1][: 4 * errors_per_kind]
    missing, wrong_class, bad_box, spurious = indices.reshape(4, -1)
    label, xyxy = boxes.label.copy(), boxes.xyxy.copy()
    label[wrong_class] = (label[wrong_class] + 1) % len(manifest.classes)
    xyxy[bad_box, 2] -= 0.6 * (xyxy[bad_box, 2] - xyxy[bad_box, 0])
    added = replace(boxes.take(spurious), xyxy=np.tile(np.float32([385, 0, 415, 30]), (len(spurious), 1)))
    remaining = replace(boxes, label=label, xyxy=xyxy).where(~np.isin(np.arange(len(boxes)), missing))
    kinds = np.repeat(FINDING_KINDS, errors_per_kind).tolist()
    errors = [(manifest.ids[boxes.image[index]], kind, index) for index, kind in zip(indices, kinds, strict=True)]
    return replace(manifest, boxes=Boxes.concatenate([remaining, added])), errors


def audit(predictions, manifest, **options):
    return find_label_errors(make_prediction_set(predictions, manifest), manifest, duplicates=[], **options)


@pytest.mark.parametrize(("num_images", "errors_per_kind"), [(5, 1), (200, 8)])
def test_each_kind_ranks_first_with_its_correction(num_images, errors_per_kind):
    clean = make_scene(0, num_images, boxes_per_image=4)
    noisy, errors = corrupt_labels(clean, errors_per_kind)
    result = audit(detect_accurately(clean), noisy)
    top = {(finding.id, finding.kind): finding for finding in result.findings[: len(errors)]}
    assert top.keys() == {(image_id, kind) for image_id, kind, _ in errors}
    for image_id, kind, index in errors:
        finding = top[image_id, kind]
        if kind == "spurious":
            assert (finding.box, finding.suggested_box) == ((385, 0, 415, 30), None)
        else:
            assert finding.suggested_label == clean.classes[clean.boxes.label[index]]
            assert box_iou(np.array(finding.suggested_box), clean.boxes.xyxy[index]) > 0.7
    assert result.estimated_errors == pytest.approx(len(errors), rel=0.4)


def test_correct_labels_give_no_likely_finding():
    manifest = make_scene(1, 100)
    result = audit(detect_accurately(manifest), manifest)
    assert result.count_findings() == {}
    assert result.error_rate < 0.005


@pytest.mark.parametrize("kind", ["wrong-class", "bad-box", "spurious"])
def test_simulated_errors_have_the_image_support_of_actual_labels(kind):
    manifest = make_scene(2, 100, boxes_per_image=2)
    boxes, num_classes = manifest.boxes, len(manifest.classes)
    detections, _ = calibrate_detections(detect_accurately(manifest), boxes, num_classes)
    scene = Scene(detections, boxes, manifest.sizes, ShapeStatistics.fit(boxes, manifest.sizes, num_classes))
    evidence, simulator = scene.describe_labels(), ErrorSimulator(scene, ~boxes.crowd, np.random.default_rng(0))
    columns = dict(zip(evidence.features, simulator.simulate_label_errors(kind, evidence.mean_support).T, strict=True))
    assert columns["image_support"].mean() == pytest.approx(evidence.features["image_support"].mean(), abs=0.02)


def test_ranking_does_not_depend_on_each_class_score_range():
    clean = make_scene(0, 100)
    predictions, (noisy, errors) = detect_accurately(clean), corrupt_labels(clean, 4)
    expected = audit(predictions, noisy).findings
    scaled = audit(replace(predictions, score=predictions.score * np.array([100, 0.01, 1])[predictions.label]), noisy)
    assert [finding.score for finding in scaled.findings] == pytest.approx([f.score for f in expected], abs=1e-3)
    for scores in (predictions.score**4, np.log(predictions.score / (1 - predictions.score))):
        findings = audit(replace(predictions, score=scores), noisy).findings
        assert {finding.id for finding in findings[: len(errors)]} == {error[0] for error in errors}


def test_crowds_predicted_labels_and_unprocessed_images_give_no_findings():
    clean = make_scene(0, 60).with_splits(np.arange(60) // 40)
    predictions, boxes = detect_accurately(clean), clean.boxes
    region = Boxes(np.int32([0]), np.float32([[0, 0, 416, 416]]), np.int32([ANY_CLASS]), crowd=np.array([True]))
    manifest = replace(clean, boxes=Boxes.concatenate([boxes.where(boxes.image > 2), region]))
    manifest = manifest.with_column("label_source", arrow.from_strings([None, "predicted", "unlabeled"] + [None] * 57))
    prediction_set = replace(
        make_prediction_set(predictions[predictions.image < 40], manifest), listed_mask=manifest.splits == 0
    )
    result = find_label_errors(prediction_set, manifest, duplicates=[])
    assert result.count_findings(0.3) == {}
    assert result.coverage.images_without_predictions == 20


def test_outlying_boxes_are_found_without_detections():
    manifest = make_scene(0, 40, num_classes=2)
    xyxy = np.hstack([manifest.boxes.xyxy[:, :2] / 2] * 2) + np.float32([0, 0, 40, 40])
    xyxy[7], xyxy[90] = (0, 0, 400, 400), (0, 0, 160, 10)
    manifest = replace_boxes(manifest, xyxy=xyxy)
    result = audit(Predictions.concatenate([]), manifest)
    assert {finding.box for finding in result.findings} == {(0, 0, 400, 400), (0, 0, 160, 10)}
    assert result.coverage.unmatched_classes == ["class_0", "class_1"]


def test_copies_with_different_labels_are_found_without_detections():
    cat, dog, image = ("cat", 10, 20, 100, 120), ("dog", 200, 50, 300, 200), make_image(0)
    files = {f"{stem}.jpg": encode_image(image) for stem in "ab"} | {"c.jpg": encode_image(image.resize((160, 120)))}
    files |= {f"{stem}.xml": make_voc_xml(cat, dog, size=(320, 240)) for stem in "ab"}
    files["c.xml"] = make_voc_xml(("dog", 5, 10, 50, 60), size=(160, 120))
    manifest = yolodata.convert(write_files(files)).manifest
    findings = find_label_errors(make_prediction_set(Predictions.concatenate([]), manifest), manifest).findings
    assert [(finding.id, finding.describe()) for finding in findings[:2]] == [
        (manifest.ids[2], "missing: dog"),
        (manifest.ids[2], "wrong-class: dog -> cat"),
    ]
    assert findings[0].box == pytest.approx((100, 25, 150, 100), abs=1)
    assert findings[1].score > 0.5 > findings[2].score


def test_findings_are_applied_rejected_and_undone(sample):
    noisy, errors = corrupt_labels(sample)
    yolodata.write_manifest(noisy)
    write_predictions(Path("p.jsonl"), detect_accurately(sample), sample)
    result = run_cli("yolodata", "audit", "p.jsonl", "--crops", 4)
    assert result.out.endswith("Next: yolodata view --predictions runs/audit-1\n")
    assert len(list(Path("runs/audit-1/crops").glob("*.jpg"))) == 4
    findings = json.loads(Path("runs/audit-1/findings.json").read_text())["findings"]
    assert {finding["id"] for finding in findings[:4]} == {error[0] for error in errors}

    assert run_cli("yolodata", "edit", "--findings", "runs/audit-1", "--accept", "1-3", "--reject", 4).code == 0
    repeated = run_cli("yolodata", "audit", "runs/audit-1", "--json", "--crops", 0).json
    assert (repeated["likely_by_class"], repeated["rejected"]) == ({}, 1)
    run_cli("yolodata", "undo")
    assert np.array_equal(yolodata.read_manifest().boxes.xyxy, noisy.boxes.xyxy)


def test_audit_and_eval_do_not_import_torch(sample):
    write_predictions(Path("p.jsonl"), detect_accurately(sample), sample)
    code = (
        "import sys; from yolodata.analysis import label_errors, scoring; label_errors.find_label_errors('p.jsonl');"
        "scoring.evaluate_predictions('p.jsonl').to_json(); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"
