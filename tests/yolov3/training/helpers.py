"""Shared by the training tests."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import yolov3
from yolov3.training.events import Interrupted

QUICK_RECIPE = yolov3.Recipe(optimizer="adamw", lite_heads="narrow")
"""On batches this small, Muon would take most of a step."""
QUICK_SETTINGS = yolov3.TrainSettings(
    "test_resnet", pretrained=False, epochs=1, size=64, device="cpu", recipe=QUICK_RECIPE
)
QUICK_OPTIONS = ["--model", "test_resnet", "--no-pretrained", "--size", "64", "--device", "cpu"]


class NoteLog(yolov3.Observer, list):
    def note(self, message):
        self.append(message)

    def count_matches(self, text):
        return sum(text in message for message in self)


class SignalAfterSteps(yolov3.Observer):
    """Raises a signal between two steps. The run stops after the second of them."""

    def __init__(self, step_count, signal_number=signal.SIGINT):
        self.remaining_steps, self.signal_number = step_count, signal_number

    def progress(self, stage, done, total):
        self.remaining_steps -= stage == "Training"
        if self.remaining_steps == 0 and stage == "Training":
            signal.raise_signal(self.signal_number)


def train_quickly(observer=None, manifest="manifest.parquet", out=None, **changes):
    return yolov3.train(manifest, replace(QUICK_SETTINGS, **changes), out, observer)


def train_until_interrupted(step_count=2, **options):
    with pytest.raises(Interrupted) as error:
        train_quickly(SignalAfterSteps(step_count), **options)
    return error.value.folder


def has_equal_tensors(first_run, second_run):
    first, second = (load_file(Path(run, "last.safetensors")) for run in (first_run, second_run))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
