import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import yolodata
import yolov3
from tests.builders import run_cli
from yolodata.evaluation.matching import DetectionMatcher
from yolodata.storage.predictions_file import read_predictions
from yolodata.structures.predictions import Predictions
from yolov3.checkpoint.runs import Run
from yolov3.cross_validation import api
from yolov3.cross_validation.augmented_inference import VIEWS, fuse_views, predict_with_views
from yolov3.cross_validation.plan import AuditPlan, choose_fold_count, create_plan

OPTIONS = ("--model", "test_resnet", "--no-pretrained", "--size", 64, "--epochs", 1, "--device", "cpu", "--crops", 2)


def test_audit_resumes_and_predicts_each_image_out_of_fold(sample_directory, monkeypatch):
    shutil.copytree(sample_directory, "voc", ignore=shutil.ignore_patterns("ImageSets"))
    for path in [*Path("voc").rglob("*1.jpg"), *Path("voc").rglob("*1.xml")]:
        shutil.copy(path, path.with_stem(f"copy-{path.stem}"))
    manifest = yolodata.convert("voc").manifest
    original_bytes, predicted_weights = Path("manifest.parquet").read_bytes(), []

    def interrupt_second_fold(weights, *arguments):
        predicted_weights.append(weights.parent.name)
        if len(predicted_weights) == 2:
            raise KeyboardInterrupt
        return predict_with_views(weights, *arguments)

    monkeypatch.setattr(api, "predict_with_views", interrupt_second_fold)
    interrupted = run_cli("yolov3", "audit", "--folds", 3, *OPTIONS)
    assert interrupted.code == 130
    assert "yolov3 audit --resume --out runs/audit-1" in interrupted.err
    assert run_cli("yolov3", "audit", "--resume", "--folds", 2).code == 2
    Path("runs/audit-1/fold-3").mkdir()  # As after a kill before the first checkpoint.
    Path("runs/audit-1/fold-3/settings.json").write_text("{")
    result = run_cli("yolov3", "audit", "--resume", "--json", *OPTIONS).json
    assert predicted_weights == ["fold-1", "fold-2", "fold-2", "fold-3"]

    def get_source_stem(image_id):
        return Path(manifest.paths[manifest.row_by_id[image_id]]).stem.removeprefix("copy-")

    listed_masks = [read_predictions(f"runs/audit-1/fold-{number}", manifest).listed_mask for number in (1, 2, 3)]
    assert np.sum(listed_masks, axis=0).tolist() == [1] * 22
    for number, listed_mask in enumerate(listed_masks, 1):
        trained_ids = json.loads(Run(Path(f"runs/audit-1/fold-{number}")).images_file.read_text())["training"]
        assert set(map(get_source_stem, trained_ids)).isdisjoint(map(get_source_stem, manifest.where(listed_mask).ids))
    assert (
        run_cli("yolodata", "audit", result["predictions"], "--json", "--crops", 0).json["findings"]
        == result["findings"]
    )
    assert Path("manifest.parquet").read_bytes() == original_bytes
    with pytest.raises(yolodata.YoloError, match="no trained run"):
        Run.newest()
    assert "is finished" in run_cli("yolov3", "audit", "--resume", "--out", "runs/audit-1").err


def test_weights_that_saw_the_images_are_refused(trained_run):
    settings = yolov3.TrainSettings(weights=str(trained_run), epochs=1)
    with pytest.raises(yolodata.YoloError, match="would reproduce their label errors"):
        api.audit(trained_run.parent / "manifest.parquet", settings)
    assert not Path("runs").exists()


def test_too_few_images_are_refused(sample):
    with pytest.raises(yolodata.YoloError, match="Cannot form 2 folds"):
        api.audit(sample.where(np.arange(len(sample)) == 0))


@pytest.mark.parametrize(
    ("seconds", "num_images", "device_type", "expected"),
    [(300, 200, "cpu", 4), (300, 1000, "cpu", 2), (300, 1000, "cuda", 5), (60, 10, "cpu", 2), (None, 10, "cpu", 2)],
)
def test_fold_count_follows_the_time_per_image(seconds, num_images, device_type, expected):
    assert choose_fold_count(yolov3.TrainSettings(time=seconds), num_images, device_type) == expected


def test_default_fold_count_is_limited_by_the_groups(sample):
    manifest, settings = sample.where(np.arange(len(sample)) < 3), yolov3.TrainSettings(time=300)
    plan = create_plan(manifest, settings, None, yolov3.Observer())
    assert (plan.num_folds, sorted(plan.fold_by_id.values())) == (3, [0, 1, 2])
    with pytest.raises(yolodata.YoloError, match="Cannot form 4 folds"):
        create_plan(manifest, settings, 4, yolov3.Observer())


@pytest.mark.parametrize("inference_seconds", [1, 20])
def test_fold_budgets_add_up_to_the_total(inference_seconds):
    plan, remaining_seconds = AuditPlan(None, yolov3.TrainSettings(time=300), 3, {"a": 0}, [], 0), 280
    for remaining_folds in (3, 2, 1):
        remaining_seconds -= plan.get_training_seconds(remaining_seconds, remaining_folds, inference_seconds)
        remaining_seconds -= inference_seconds
    assert 0 < remaining_seconds < 10


def test_views_map_boxes_back_to_the_image(trained_run):
    manifest = yolodata.read_manifest(trained_run.parent / "manifest.parquet")
    manifest = manifest.where(manifest.in_split("train"))
    rows = np.arange(4)
    for view in VIEWS[:2]:
        predictions, read_mask = predict_with_views(
            Run(trained_run).weights(), manifest, rows, [view], "cpu", lambda _: None, pytest.fail
        )
        boxes = manifest.where(read_mask).boxes
        # The model memorized unmirrored images, so only the position is checked.
        matcher = DetectionMatcher(
            replace(predictions, label=0 * predictions.label), replace(boxes, label=0 * boxes.label)
        )
        assert matcher.mean_ap(0.3) > 0.4, view


def test_fusion_averages_boxes_and_discounts_single_view_detections():
    def make_view(xyxy, scores, labels):
        return Predictions(
            np.zeros(len(scores), np.int32), np.array(xyxy, np.float32), np.array(scores), np.array(labels)
        )

    first = make_view([(0, 0, 100, 100), (0, 0, 100, 100)], [0.9, 0.8], [0, 1])
    fused = fuse_views([first, make_view([(8, 0, 108, 100)], [0.3], [0])])
    assert fused.xyxy.tolist() == [[2, 0, 102, 100], [0, 0, 100, 100]]
    assert fused.score == pytest.approx([0.6, 0.4])
    assert len(fuse_views([first[:0], first[:0]]).score) == 0
