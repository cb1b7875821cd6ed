import sys
from types import SimpleNamespace

import pytest
import torch

from yolodata import Anchors
from yolov3 import TrainSettings
from yolov3.data.batches import BatchDataset
from yolov3.data.loader import build_data_loader
from yolov3.data.samplers import BatchSpec
from yolov3.models.spec import ModelSpec


@pytest.mark.skipif(sys.platform != "linux", reason="the worker inherits the mock by forking")
@pytest.mark.parametrize(("free_bytes", "is_shared"), [(2**30, True), (2**20, False)])
def test_worker_uses_shared_memory_only_if_there_is_space(sample, monkeypatch, free_bytes, is_shared):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free_bytes))
    dataset = BatchDataset(sample, ModelSpec("yolov3", sample.classes, Anchors.default(64)), TrainSettings(), 0)
    batch_spec = BatchSpec([0, 1], (0,))
    (batch,) = build_data_loader(dataset, [batch_spec], 1, torch.device("cpu"))
    torch.testing.assert_close(batch.tensors, dataset[batch_spec].tensors, rtol=0, atol=0)
    assert [tensor.is_shared() for tensor in batch.tensors] == [is_shared] + [False] * (len(batch.tensors) - 1)
