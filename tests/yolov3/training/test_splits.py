import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import yolodata
import yolov3
from tests.yolov3.training.helpers import NoteLog, train_quickly
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolov3.checkpoint.native import read_checkpoint_metadata
from yolov3.checkpoint.provenance import find_training_images, read_training_record

TRAIN, VAL, TEST = range(3)
ROWS = np.arange(20)


def get_rows(manifest, result, role):
    ids = json.loads(result.run.images_file.read_text())[role]
    return set(np.flatnonzero(manifest.has_id(ids)).tolist())


def get_recorded_rows(manifest, path):
    record = read_training_record(path, read_checkpoint_metadata(path))
    assert record.is_complete
    return set(np.flatnonzero(find_training_images(record, manifest)).tolist())


def fine_tune(manifest, parent, **changes):
    return train_quickly(manifest=manifest, weights=str(parent.run.folder), **changes)


def test_validation_is_held_out_of_train_and_never_of_test(sample):
    result = train_quickly(manifest=sample.with_splits(np.where(ROWS < 15, TRAIN, TEST)))
    training, validation = get_rows(sample, result, "training"), get_rows(sample, result, "validation")
    assert validation
    assert training.isdisjoint(validation)
    assert training | validation == set(range(15))
    assert result.validation.is_held_out


def test_unlabeled_rows_are_never_used_and_predicted_rows_only_train(sample):
    sources = pa.array(["unlabeled"] * 3 + ["predicted"] * 10 + ["file"] * 7)
    manifest = sample.with_splits(np.where(ROWS % 10 == 2, VAL, TRAIN)).with_column("label_source", sources)
    result = train_quickly(manifest=manifest)
    assert get_rows(sample, result, "validation") <= set(range(13, 20))
    assert set(range(3, 12)) <= get_rows(sample, result, "training") <= set(range(3, 20))


def test_checkpoints_record_the_training_images_of_every_ancestor(sample):
    result = None
    for start in (0, 5, 10):
        manifest = sample.with_splits(np.select([ROWS >= 18, (start <= ROWS) & (start + 5 > ROWS)], [VAL, TRAIN], TEST))
        result = fine_tune(manifest, result) if result else train_quickly(manifest=manifest)
    assert get_recorded_rows(sample, result.run.best) == set(range(15))
    assert get_recorded_rows(sample, result.run.last) == set(range(15))


@pytest.mark.parametrize("first_val_row", [0, 8], ids=["all trained on", "some trained on"])
def test_fine_tuning_never_validates_on_an_ancestors_training_images(sample, first_val_row):
    parent = train_quickly(manifest=sample.with_splits(np.where(ROWS < 10, TRAIN, VAL)))
    is_val = (first_val_row <= ROWS) & (first_val_row + 5 > ROWS)
    result = fine_tune(sample.with_splits(np.where(is_val, VAL, TRAIN)), parent)
    assert min(get_rows(sample, result, "validation")) >= 10
    assert result.validation.is_held_out


def test_fine_tuning_keeps_the_parents_held_out_images(sample):
    manifest = sample.with_splits(np.full(20, TRAIN))
    parent = train_quickly(manifest=manifest.where(ROWS < 14))
    validation = get_rows(sample, fine_tune(manifest, parent, seed=1), "validation")
    assert get_rows(sample, parent, "validation") <= validation
    assert get_rows(sample, parent, "training").isdisjoint(validation)


def test_fine_tuning_with_no_new_image_reports_that_ap_is_not_held_out(sample):
    parent = train_quickly(manifest=sample.with_splits(np.where(ROWS < 10, TRAIN, VAL)))
    result = fine_tune(sample.with_splits(np.full(20, TRAIN)).where(ROWS < 10), parent, observer=(notes := NoteLog()))
    assert not result.validation.is_held_out
    assert notes.count_matches("overestimates AP") == 1


def test_copy_of_a_training_image_is_not_validated_on(sample_directory):
    manifest = yolodata.convert(shutil.copytree(sample_directory, Path("data"))).manifest
    shutil.copy(manifest.image_file(0), manifest.image_file(19))
    result = train_quickly(manifest=manifest.with_splits(np.where(ROWS < 17, TRAIN, VAL)))
    assert get_rows(manifest, result, "validation") == {17, 18}


def test_validation_ignores_detections_in_crowd_regions(trained_run):
    """Replacing half of the boxes with ignore regions must not turn their detections into false positives."""
    manifest = yolodata.read_manifest(trained_run.parent / "manifest.parquet")
    manifest = manifest.with_splits(np.full(len(manifest), TRAIN)).where(manifest.in_split("val"))
    boxes = manifest.boxes
    is_crowd = np.arange(len(boxes)) % 2 == 0
    crowd_boxes = Boxes(boxes.image, boxes.xyxy, np.where(is_crowd, ANY_CLASS, boxes.label), crowd=is_crowd)
    recipe = yolov3.Recipe(learning_rate=1e-9)
    options = {"weights": str(trained_run), "size": 128, "augment": False, "recipe": recipe}
    with_crowds, without_crowds = (
        train_quickly(manifest=replace(manifest, boxes=variant, targets=None), **options).best.ap50
        for variant in (crowd_boxes, boxes.where(~is_crowd))
    )
    assert with_crowds > 0.85
    assert with_crowds > without_crowds + 0.1
