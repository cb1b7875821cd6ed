import os
import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import yolodata
import yolov3
from tests.builders import write_files


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_invalid_checkpoints_are_rejected_without_running_code(trained_run):
    write_files({"cut": (trained_run / "best.safetensors").read_bytes()[:-9], "pickle.pt": pickle.dumps(Payload())})
    save_file({"a": torch.zeros(1)}, "data/foreign")
    save_file({"a": torch.zeros(1)}, "data/newer", {"yolov3": '{"format_version": 99}'})
    for name, cause in {
        "cut": "damaged",
        "pickle.pt": "not a checkpoint",
        "foreign": "another",
        "newer": "Upgrade",
    }.items():
        with pytest.raises(yolodata.YoloError, match=f"{name}.*{cause}"):
            yolov3.Detector(f"data/{name}")
    assert not Path("ran").exists()
