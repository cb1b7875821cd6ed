from types import SimpleNamespace

import numpy as np
import pytest

import yolov3
from tests.builders import make_boxes, make_labels_only_manifest
from tests.yolov3.training.helpers import train_quickly, train_until_interrupted
from yolov3.training.defaults import subsample_validation_set
from yolov3.training.step import TrainStep
from yolov3.training.time_budget import TimeBudget
from yolov3.training.validation import Validator


@pytest.fixture
def clock(monkeypatch):
    """A clock that advances 2 s per step and 3 s per validation."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, progresses=[])
    step, validate = TrainStep.step, Validator.run

    def run_slow_step(train_step, batch, progress):
        clock.now += 2
        clock.progresses.append(progress)
        return step(train_step, batch, progress)

    def run_slow_validation(*arguments):
        clock.now += 3
        return validate(*arguments)

    for module in ("time_budget", "api"):
        monkeypatch.setattr(f"yolov3.training.{module}.time", clock)
    monkeypatch.setattr(TrainStep, "step", run_slow_step)
    monkeypatch.setattr(Validator, "run", run_slow_validation)
    return clock


def test_budget_holds_the_whole_schedule(sample, clock):
    history = train_quickly(epochs=None, time=60).history
    assert 54 <= clock.now <= 60
    assert clock.progresses[-1] > 0.9
    assert history[-1].ap50 is not None
    assert sum(record.ap50 is not None for record in history) <= 2


def test_resumed_run_gets_the_rest_of_the_budget(sample, clock):
    yolov3.resume(train_until_interrupted(10, epochs=None, time=60))
    assert 54 <= clock.now <= 60
    assert clock.progresses[10] > 0.3


def test_run_that_ends_by_epochs_validates_every_epoch(sample, clock):
    assert all(record.ap50 is not None for record in train_quickly(epochs=3, time=600).history)


def test_slow_first_gpu_step_counts_as_start_up(clock):
    budget = TimeBudget(80, 0, 0, validation_steps=10, is_gpu=True)
    clock.now = 40
    budget.record_step()
    assert budget.get_progress() == 0
    clock.now = 50  # The second step is slow too, and predicts a validation of 30 s.
    budget.record_step()
    assert budget.get_progress() == 0.5


@pytest.mark.parametrize(("input_size", "expected_count"), [(256, 200), (416, 200), (832, 50), (2016, 12)])
def test_validation_sample_shrinks_with_the_input_size_and_keeps_objects(input_size, expected_count):
    validation = make_labels_only_manifest(make_boxes([[0, 0, 9, 9]] * 3, image=np.array([5, 500, 999])))
    sample = subsample_validation_set(validation, input_size, yolov3.TrainSettings(time=300), "cpu", yolov3.Observer())
    assert len(sample) == expected_count
    assert len(sample.boxes) == 3
