import csv
import math
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import yolodata
import yolov3
from tests.builders import CAT, convert_files, encode_image, make_image, make_voc_files, make_voc_xml, run_cli
from tests.yolov3.training.helpers import QUICK_OPTIONS, QUICK_SETTINGS, NoteLog, has_equal_tensors, train_quickly
from yolov3.checkpoint.metrics import parse_validation_metrics
from yolov3.checkpoint.native import load_checkpoint, read_checkpoint_metadata
from yolov3.checkpoint.runs import Run
from yolov3.training.events import EpochRecord, select_best_epoch
from yolov3.training.step import TrainStep


def test_darknet53_overfits_two_images():
    images = [make_image(seed, (100, 80)) for seed in (0, 1)]
    objects = [("cat", 5, 10, 50, 60), ("dog", 45, 20, 95, 75)]
    files = {}
    for split, image_count in (("train", 30), ("val", 2)):
        files |= {f"{split}/{index}.xml": make_voc_xml(objects[index % 2]) for index in range(image_count)}
        files |= {f"{split}/{index}.jpg": encode_image(images[index % 2]) for index in range(image_count)}
    convert_files(files)
    recipe = yolov3.Recipe(optimizer="adamw", learning_rate=2e-3)  # Muon takes seconds per step on this model.
    history = train_quickly(model="yolov3", epochs=3, batch=2, augment=False, loss="paper", recipe=recipe).history
    assert history[-1].ap50 == 1
    assert history[-1].val_loss < history[0].val_loss / 2


def test_run_directory_holds_metrics_in_every_format(trained_run):
    expected_names = {"settings.json", "images.json", "metrics.csv", "curves.png", "batch.jpg", "tensorboard"}
    assert set(os.listdir(trained_run)) == expected_names | {"best.safetensors", "last.safetensors"}
    rows = list(csv.DictReader((trained_run / "metrics.csv").read_text().splitlines()))
    assert float(rows[-1]["ap50"]) > 0.9
    events = EventAccumulator(str(trained_run / "tensorboard")).Reload().Scalars("ap50")
    assert [event.step for event in events] == [int(row["epoch"]) for row in rows]
    assert [event.value for event in events] == pytest.approx([float(row["ap50"]) for row in rows], abs=1e-4)


def test_best_checkpoint_stores_the_best_epochs_metrics(trained_run):
    best = yolov3.resume(trained_run).best
    metrics = parse_validation_metrics(read_checkpoint_metadata(Run(trained_run).best))
    assert (metrics.ap50, metrics.ap50_95) == (best.ap50, best.ap50_95)
    assert 0.01 < metrics.threshold < 1


def test_checkpoints_have_the_file_mode_of_other_outputs(trained_run):
    assert len({path.stat().st_mode for path in trained_run.iterdir() if path.is_file()}) == 1


def test_best_epoch_is_the_latest_with_the_highest_summed_ap():
    scores = [(0.9, 0.3), (0.75, 0.5), (0.75, 0.5), (None, None)]
    history = [EpochRecord(epoch, 0, 0, 0, 0, 0, *ap) for epoch, ap in enumerate(scores, 1)]
    assert select_best_epoch(history).epoch == 3


def test_train_without_anchors_or_hub_reports_training_from_scratch(sample, monkeypatch):
    monkeypatch.setattr("yolov3.models.pretrained.try_to_load_from_cache", lambda *_: None)
    result = run_cli("yolov3", "train", "--epochs", 1, "--size", 64, "--device", "cpu")
    assert result.code == 0
    for text in ("--model yolov3", "Input size: 64", "from scratch", "are fitted"):
        assert text in result.err
    assert "from scratch" in result.out
    assert run_cli("yolov3", "train", "--out", "runs/train-1").code == 1


def test_suggested_commands_use_this_run(sample):
    Path("manifest.parquet").rename("other.parquet")
    output = run_cli("yolov3", "train", "other.parquet", *QUICK_OPTIONS, "--epochs", 1, "--out", "it's $mine").out
    hints = re.findall(r"^Next: (.*)", output, re.MULTILINE)
    assert len(hints) == 2
    for hint in hints:
        assert "it's $mine" in shlex.split(hint)
        assert run_cli(*shlex.split(hint)).code == 0


@pytest.mark.parametrize(
    ("objects_by_image", "changes"),
    [
        ([[CAT]], {}),
        ([[CAT], *[[]] * 5], {"batch": 1}),
        ([[(f"c{n}", n % 50, n // 50, 60 + n % 40, 70) for n in range(500)]] * 2, {}),
        ([[("a", n % 50 * 2, n // 50 * 2, n % 50 * 2 + 2, n // 50 * 2 + 2) for n in range(2000)]] * 2, {}),
        ([[CAT]] * 2, {"model": "tiny"}),
    ],
    ids=["one image", "background", "500 classes", "2000 boxes", "tiny"],
)
def test_unusual_datasets_give_finite_losses(objects_by_image, changes):
    files = {f"{index}.xml": make_voc_xml(*objects) for index, objects in enumerate(objects_by_image)}
    files |= {f"{index}.jpg": encode_image(make_image(index, (100, 80))) for index in range(len(objects_by_image))}
    convert_files(files)
    assert all(map(math.isfinite, train_quickly(**changes).history[-1]))


@pytest.mark.parametrize("anchor_count", [6, 12])
def test_other_anchor_counts_train_and_detect(sample, anchor_count):
    run_cli("yolodata", "anchors", "--k", anchor_count, "--size", 64)
    assert load_checkpoint(train_quickly().run.best).spec.anchors == yolodata.read_manifest().anchors
    assert run_cli("yolov3", "detect", "--conf", 0.001).code == 0


def test_missing_and_unreadable_images_are_reported_once():
    convert_files(make_voc_files(*(f"train/{index}" for index in range(8)), "val/a"))
    Path("data/train/0.jpg").unlink()
    Path("data/train/1.jpg").write_bytes(encode_image()[:700])
    train_quickly(notes := NoteLog(), epochs=2)
    assert notes.count_matches("0.jpg") == 1
    assert notes.count_matches("1.jpg") == 1
    Path("data").rename("moved")
    with pytest.raises(yolodata.YoloError, match="9 of the 9 images"):
        train_quickly()
    assert os.listdir("runs") == ["train-1"]


def test_fine_tuning_keeps_the_outputs_of_shared_classes(trained_run):
    convert_files({"a.xml": make_voc_xml(("triangle", *CAT[1:]), ("zebra", 1, 1, 9, 9)), "a.jpg": encode_image()})
    result = train_quickly(model=None, weights=str(trained_run), recipe=yolov3.Recipe(learning_rate=1e-9))
    source, tuned = load_checkpoint(trained_run / "best.safetensors"), load_checkpoint(result.run.best)
    source_kernel, tuned_kernel = (model.heads[0].output.weight.unflatten(0, (3, -1)) for model in (source, tuned))
    assert tuned.spec.classes == ("triangle", "zebra")
    torch.testing.assert_close(tuned_kernel[:, :6], source_kernel[:, [0, 1, 2, 3, 4, 7]])


def test_manifest_object_and_loader_workers_give_the_same_weights(sample):
    expected = train_quickly().run.folder
    assert has_equal_tensors(train_quickly(manifest=sample).run.folder, expected)
    assert has_equal_tensors(train_quickly(workers=1).run.folder, expected)


def test_nested_run_without_validation_is_never_the_newest(sample):
    expected = train_quickly().run
    fold = yolov3.train(sample, QUICK_SETTINGS, "runs/audit-1/fold-0", validate=False)
    assert fold.best.ap50 is None
    assert fold.run.weights() == fold.run.last
    assert Run.newest() == expected


def test_train_leaves_the_global_generator_unchanged(sample):
    expected = torch.get_rng_state()
    train_quickly()
    assert torch.equal(torch.get_rng_state(), expected)


def test_out_of_memory_halves_the_batch(sample, monkeypatch):
    step = TrainStep.step

    def raise_oom(train_step, batch, progress):
        if len(batch.images) > 2:
            raise torch.OutOfMemoryError
        return step(train_step, batch, progress)

    monkeypatch.setattr(TrainStep, "step", raise_oom)
    assert len(train_quickly(notes := NoteLog()).history) == 1
    assert "batches of 2" in notes[-1]


def test_diverged_weights_never_reach_a_checkpoint(sample, monkeypatch):
    step = TrainStep.step

    def diverge(train_step, batch, progress):
        if train_step.step_count == 3:
            next(train_step.model.buffers()).fill_(math.nan)
        return step(train_step, batch, progress)

    monkeypatch.setattr(TrainStep, "step", diverge)
    with pytest.raises(yolodata.YoloError, match="diverged"):
        train_quickly(epochs=3)
    assert all(tensor.isfinite().all() for tensor in load_file("runs/train-1/last.safetensors").values())


@pytest.mark.parametrize("deletion_stage", ["Training", "Validating"])
def test_deleted_run_directory_stops_the_run(sample, deletion_stage):
    class DeleteRun(yolov3.Observer):
        def progress(self, stage, done, total):
            if stage == deletion_stage:
                shutil.rmtree("runs", ignore_errors=True)

    with pytest.raises(yolodata.YoloError, match="train-1 was deleted"):
        train_quickly(DeleteRun(), epochs=2)
    assert not Path("runs").exists()
