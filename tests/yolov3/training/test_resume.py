import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import yolodata
import yolov3
from tests.builders import SCRIPTS, run_cli
from tests.yolov3.training.helpers import (
    QUICK_OPTIONS,
    SignalAfterSteps,
    has_equal_tensors,
    train_quickly,
    train_until_interrupted,
)
from yolodata.structures.boxes import Boxes
from yolov3.checkpoint.runs import Run
from yolov3.training.events import Interrupted

VERSION_1_RECIPE = {
    "learning_rate": 0.002,
    "backbone_rate": 0.25,
    "weight_decay": 0.05,
    "warm_up": 0.04,
    "frozen_stride": 4,
    "extra_positive_iou": 0.5,
    "ignore_iou": 0.7,
    "box_weight": 2.0,
    "mosaic": 0.5,
    "zoom": 1.5,
    "colour": 1.0,
}


@pytest.mark.parametrize(("optimizer", "signal_number"), [("adamw", signal.SIGTERM), ("muon", signal.SIGINT)])
def test_signal_saves_and_resuming_is_bit_exact(sample, optimizer, signal_number):
    options = {"epochs": 2, "batch": 4, "recipe": yolov3.Recipe(optimizer=optimizer)}
    expected, handler = train_quickly(**options).run.folder, signal.getsignal(signal_number)
    with pytest.raises(Interrupted) as error:
        train_quickly(SignalAfterSteps(3, signal_number), **options)
    assert error.value.signal_number == signal_number
    assert signal.getsignal(signal_number) is handler
    assert not has_equal_tensors(error.value.folder, expected)
    assert has_equal_tensors(yolov3.resume().run.folder, expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_sigkill_then_sigterm_to_the_group_then_resume_is_bit_exact(sample):
    options = [*QUICK_OPTIONS, "--epochs", "6", "--batch", "4", "--workers", "1"]
    assert run_cli("yolov3", "train", *options, "--out", "expected").code == 0
    for stop_signal, extra_options in ((signal.SIGKILL, []), (signal.SIGTERM, ["--resume"])):
        command = [SCRIPTS / "yolov3", "train", *options, "--out", "run", *extra_options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            while not (line := process.stderr.readline()).startswith("epoch"):
                assert line
            os.killpg(process.pid, stop_signal)
            remaining_output = process.stderr.read()
        assert "Traceback" not in remaining_output
    assert process.returncode == 128 + signal.SIGTERM
    assert not [name for name in os.listdir("run") if name.startswith(".")]
    assert not has_equal_tensors("expected", "run")
    assert run_cli("yolov3", "train", "--resume", "--out", "run", "--epochs", 99).code == 2
    assert run_cli(*remaining_output.rpartition("Resume with: ")[2].split()).code == 0
    assert has_equal_tensors("expected", "run")


def test_version_1_run_resumes_with_its_recipe(sample):
    settings = yolov3.TrainSettings.from_json({"recipe": VERSION_1_RECIPE})
    expected = train_quickly(epochs=2, recipe=settings.recipe).run.folder
    run = Run(train_until_interrupted(epochs=2, recipe=settings.recipe))
    record = {key: run.record()[key] for key in ("manifest", "data_digest", "model", "pretrained", "held_out")}
    record["settings"] = run.record()["settings"] | {"recipe": VERSION_1_RECIPE}
    run.settings_file.write_text(json.dumps(record))
    run.images_file.unlink()
    assert run_cli("yolov3", "train", "--resume", "--lr", 0.002).code == 0
    assert has_equal_tensors(run.folder, expected)


def relabel_test_images_with_a_new_first_class(manifest):
    label = np.where(manifest.in_split("test")[manifest.boxes.image], 0, manifest.boxes.label + 1).astype(np.int32)
    return replace(manifest, classes=("ant", *manifest.classes), boxes=replace(manifest.boxes, label=label))


@pytest.mark.parametrize(
    "change_manifest",
    [
        lambda manifest: manifest.with_anchors(yolodata.Anchors.default()),
        lambda manifest: manifest.where(~manifest.in_split("test")),
        lambda manifest: manifest.with_splits(np.where(manifest.in_split("test"), 0, manifest.splits)),
        relabel_test_images_with_a_new_first_class,
    ],
    ids=["anchors", "test images removed", "training images added", "class added"],
)
def test_unrelated_manifest_change_does_not_affect_resuming(sample, change_manifest):
    expected = train_quickly(epochs=2).run.folder
    run_directory = train_until_interrupted(epochs=2)
    yolodata.write_manifest(change_manifest(sample))
    assert has_equal_tensors(yolov3.resume(run_directory).run.folder, expected)


def test_change_to_the_runs_images_prevents_resuming(sample):
    run_directory = train_until_interrupted(epochs=2)
    is_first_training_row = np.arange(len(sample)) == sample.in_split("train").argmax()
    shifted_boxes = Boxes(sample.boxes.image, sample.boxes.xyxy * np.float32(0.9), sample.boxes.label)
    changed_manifests = {
        "1 of its training images were removed": sample.where(~is_first_training_row),
        "1 of its training images are now in": sample.with_splits(np.where(is_first_training_row, 2, sample.splits)),
        "validation images are now in": sample.with_splits(np.where(sample.in_split("val"), 2, sample.splits)),
        "the labels": replace(sample, boxes=shifted_boxes),
    }
    for cause, manifest in changed_manifests.items():
        with pytest.raises(yolodata.YoloError, match=cause):
            yolov3.resume(run_directory, manifest=manifest)


def test_run_on_a_manifest_object_resumes_with_that_object(sample):
    run_directory = train_until_interrupted(manifest=sample, epochs=2)
    with pytest.raises(yolodata.YoloError, match="Manifest object"):
        yolov3.resume(run_directory)
    history = yolov3.resume(run_directory, manifest=sample).history
    assert len(history) == 2
    assert yolov3.resume(run_directory).history == history


def test_run_that_stopped_before_its_first_checkpoint_restarts(sample):
    expected = train_quickly(epochs=2).run.folder
    run = Run(train_until_interrupted(epochs=2))
    run.last.unlink()
    assert has_equal_tensors(yolov3.resume().run.folder, expected)
    assert run.best.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory maps")
def test_resumed_checkpoint_is_not_memory_mapped(sample):
    run_directory, mapped_paths = train_until_interrupted(epochs=2), set()

    class RecordMappedFiles(yolov3.Observer):
        def progress(self, stage, done, total):
            mapped_paths.update(memory_map.path for memory_map in psutil.Process().memory_maps())

    yolov3.resume(run_directory, RecordMappedFiles())
    assert mapped_paths
    assert not [path for path in mapped_paths if path.startswith(str(Path(run_directory).resolve()))]
