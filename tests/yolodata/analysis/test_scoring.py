import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import yolodata
from tests.builders import run_cli
from tests.yolodata.evaluation.scenes import (
    make_prediction_set,
    make_scene,
    run_pycocotools,
    simulate_detector,
    to_coco_entries,
)
from yolodata.analysis.scoring import evaluate_predictions
from yolodata.core import arrow
from yolodata.core.errors import UsageError
from yolodata.storage.predictions_file import write_predictions
from yolodata.structures.predictions import Predictions


@pytest.fixture
def manifest():
    """Rows 0 to 29 are val, and rows 30 to 59 test."""
    return make_scene(0, num_images=60, crowd_fraction=0.05).with_splits(np.arange(60) // 30 + 1)


def evaluate(predictions, manifest, *arguments, **options):
    return evaluate_predictions(make_prediction_set(predictions, manifest), manifest, *arguments, **options)


def test_command_agrees_with_pycocotools(manifest):
    predictions = simulate_detector(manifest, 1)
    yolodata.write_manifest(manifest)
    Path("results.json").write_text(json.dumps(to_coco_entries(predictions)))
    actual = run_cli("yolodata", "eval", "results.json", "--split", "all", "--json").json
    stats = run_pycocotools(manifest, predictions).stats
    by_size = [score["ap50_95"] for score in actual["per_size"].values()]
    assert [actual["map50_95"], actual["map50_coco"], *by_size] == pytest.approx(stats[[0, 1, 3, 4, 5]], abs=1e-6)
    assert actual["map50_interval"][0] < actual["map50"] < actual["map50_interval"][1]
    records = [json.loads(line) for line in Path(actual["pictures"], "image-errors.jsonl").read_text().splitlines()]
    box_count = sum(score["boxes"] for score in actual["per_class"].values())
    true_count = box_count - sum(len(record["misses"]) for record in records)
    false_count = sum(len(record["false_positives"]) for record in records)
    assert actual["recall"] == pytest.approx(true_count / box_count)
    assert actual["precision"] == pytest.approx(true_count / (true_count + false_count))
    assert evaluate_predictions(actual["pictures"], split="all").mean("ap50_95") == pytest.approx(actual["map50_95"])


@pytest.mark.parametrize("options", [{}, {"precision": 0.8}, {"recall": 0.6}], ids=str)
def test_thresholds_depend_on_val_alone(manifest, options):
    predictions = simulate_detector(manifest, 1)
    changed = replace(predictions, score=np.where(predictions.image >= 30, predictions.score**3, predictions.score))
    on_val = evaluate(predictions, manifest, "val", **options)
    for split in (None, "all"):
        assert evaluate(changed, manifest, split, **options).thresholds == on_val.thresholds
    for name, target in options.items():
        assert getattr(on_val.operating_point, name) >= target
        assert min(getattr(on_val.per_class[class_name], name) for class_name in on_val.thresholds.by_class) >= target


def test_without_val_the_threshold_is_not_tuned():
    manifest = make_scene(0, split="test")
    predictions = simulate_detector(manifest, 1)
    assert evaluate(predictions, manifest).threshold == 0.25
    assert evaluate(predictions, manifest, "all").thresholds.source == "default"
    assert evaluate(predictions, manifest, conf=0.4).per_class["class_0"].threshold == 0.4
    with pytest.raises(yolodata.YoloError, match="must be chosen on val"):
        evaluate(predictions, manifest, precision=0.9)
    with pytest.raises(UsageError, match="at most one"):
        evaluate(predictions, manifest, precision=0.9, recall=0.9)


def test_unreachable_request_is_reported(manifest):
    evaluation = evaluate(simulate_detector(manifest, 1), manifest, recall=1)
    assert any("No threshold reaches a recall of 1" in warning for warning in evaluation.coverage.warnings)


def test_predicted_labels_are_not_ground_truth(manifest):
    sources = arrow.from_strings(["predicted"] * 10 + ["unlabeled"] * 5 + ["file"] * 45)
    evaluation = evaluate(simulate_detector(manifest, 1), manifest.with_column("label_source", sources), "all")
    assert evaluation.manifest.ids == manifest.ids[15:]


def test_groups_widen_the_interval():
    manifest = make_scene(0, num_images=10)
    predictions, rows = simulate_detector(manifest, 1), np.arange(100)
    boxes = manifest.boxes.concatenate(
        [replace(manifest.boxes, image=manifest.boxes.image + 10 * k) for k in range(10)]
    )
    copies = Predictions.concatenate([replace(predictions, image=predictions.image + 10 * k) for k in range(10)])
    ungrouped = replace(make_scene(0, num_images=100), boxes=boxes)
    grouped = ungrouped.with_column("group", arrow.from_strings([f"scene {row % 10}" for row in rows]))
    assert np.ptp(evaluate(copies, grouped).map50_interval) > 2 * np.ptp(evaluate(copies, ungrouped).map50_interval)
    assert evaluate(copies, ungrouped.with_column("group", arrow.from_strings(["video"] * 100))).map50_interval is None


def test_comparison_is_paired(manifest):
    boxes = manifest.boxes
    predictions = Predictions(boxes.image, boxes.xyxy, np.linspace(0.5, 0.9, len(boxes)), boxes.label)
    same = evaluate(predictions, manifest, compare=make_prediction_set(predictions, manifest)).comparison
    assert (same.map50_difference_interval, same.improved, same.regressed) == ((0, 0), [], [])
    assert not same.is_significant

    worse = make_prediction_set(predictions[(predictions.image < 30) | (predictions.image >= 40)], manifest)
    evaluation = evaluate(predictions, manifest, compare=worse)
    comparison = evaluation.comparison
    assert 0 < comparison.map50_difference_interval[0] < comparison.map50_difference
    assert comparison.map50_difference == pytest.approx(evaluation.mean("ap50") - comparison.other_map50)
    assert {change.id for change in comparison.improved} == set(manifest.ids[30:40])
    assert comparison.regressed == []
    assert evaluation.advice.startswith("This model is better")


def test_images_without_an_entry_are_reported(manifest):
    predictions = simulate_detector(manifest, 1)
    yolodata.write_manifest(manifest)
    Path("results.json").write_text(json.dumps(to_coco_entries(predictions[predictions.image < 50])))
    counted, skipped = (
        run_cli("yolodata", "eval", "results.json", "--json", *more) for more in ([], ["--listed-only"])
    )
    assert (counted.json["images"], skipped.json["images"]) == (30, 20)
    assert counted.json["images_without_predictions"] == skipped.json["images_without_predictions"] == 10
    assert counted.json["map50"] < skipped.json["map50"]
    assert "--listed-only excludes them" in counted.err


def test_default_split_follows_the_predictions(manifest):
    write_predictions(Path("val.jsonl"), simulate_detector(manifest, 1), manifest, manifest.in_split("val"))
    assert evaluate_predictions("val.jsonl", manifest).split == "val"
    with pytest.raises(yolodata.YoloError, match="no labeled image of split 'test'"):
        evaluate_predictions("val.jsonl", manifest, "test")


def test_renamed_class_is_named(manifest):
    write_predictions(Path("p.jsonl"), simulate_detector(manifest, 1), manifest)
    evaluation = evaluate_predictions("p.jsonl", replace(manifest, classes=("class_0", "wolf", "class_2")))
    assert evaluation.coverage.unmatched_classes == ["wolf", "class_1"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"sigma": 0.02, "wrong_class_rate": 0.8, "copies": 1}, "Confusion between classes"),
        ({"sigma": 0.5, "wrong_class_rate": 0, "copies": 2}, "Imprecise boxes"),
        ({"sigma": 0.02, "wrong_class_rate": 0, "copies": 0.3}, "Missed objects"),
        ({"sigma": 0.02, "wrong_class_rate": 0, "copies": 0, "background_per_image": 0}, "No detection is correct"),
    ],
)
def test_advice_names_the_costliest_error(manifest, options, expected):
    assert evaluate(simulate_detector(manifest, 1, **options), manifest).advice.startswith(expected)


def test_text_output_and_images_with_unusual_class_names(sample):
    manifest = replace(sample, classes=("\U00013000\U0010fffd", "$x^$", "[red]\x1b[2J"))
    yolodata.write_manifest(manifest, "my data.parquet")
    write_predictions(Path("new.jsonl"), simulate_detector(manifest, 1), manifest)
    write_predictions(Path("old.parquet"), simulate_detector(manifest, 2, copies=0.5), manifest)
    with warnings.catch_warnings(action="error"):
        result = run_cli(
            "yolodata", "eval", "new.jsonl", "my data.parquet", "--split", "all", "--compare", "old.parquet"
        )
    assert result.code == 0
    assert "\x1b" not in result.out
    assert "images improved" in result.out
    assert result.out.endswith("Next: yolodata view 'my data.parquet' --predictions runs/eval-1\n")
    charts = {path.name for path in Path("runs/eval-1").glob("*.png")}
    assert charts == {"precision-recall.png", "confidence.png", "confusion.png"}
    assert len(list(Path("runs/eval-1/worst").glob("*.jpg"))) == 12
