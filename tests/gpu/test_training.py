"""These skip without a CUDA device."""

import copy
import math

import pytest
import torch

import yolov3
from yolodata import Anchors
from yolov3.checkpoint.native import load_checkpoint
from yolov3.data.batches import BatchDataset
from yolov3.data.samplers import BatchSpec
from yolov3.models.spec import ModelSpec
from yolov3.models.yolo import YoloV3
from yolov3.training.step import TrainStep

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)
SETTINGS = yolov3.TrainSettings(recipe=yolov3.Recipe(optimizer="muon"))


@pytest.fixture
def model(sample):
    torch.manual_seed(0)
    return YoloV3(ModelSpec("tiny", sample.classes, Anchors.default(128, 2)))


@pytest.fixture
def batches(sample, model):
    """Eight batches, which alternate between two shapes of targets."""
    dataset = BatchDataset(sample, model.spec, SETTINGS, 0, pad_targets=True)
    batches = [dataset[BatchSpec([0, 1, 2, 3], (seed,))] for seed in range(8)]
    batches[1::2] = [batch._replace(gt_boxes=batch.gt_boxes.repeat(1, 2, 1)) for batch in batches[1::2]]
    return batches


def make_graph_step(model, messages):
    train_step = TrainStep(model, SETTINGS, CUDA, pretrained=False, capturable=True)
    train_step.enable_cuda_graph(messages.append)
    return train_step


def flatten_parameters(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def test_graph_replay_matches_eager_steps(model, batches, monkeypatch):
    monkeypatch.setattr("yolov3.training.step.get_amp_dtype", lambda _: torch.float32)
    initial = flatten_parameters(model).to(CUDA)
    eager_step = TrainStep(copy.deepcopy(model), SETTINGS, CUDA, pretrained=False)
    graph_step = make_graph_step(model, messages := [])
    expected, actual = (
        torch.stack([train_step.step(batch, index / 400) for index, batch in enumerate(batches)])
        for train_step in (eager_step, graph_step)
    )
    assert messages == []
    assert len(graph_step.graph_runner.captured_steps) >= 2
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.03)
    expected_change, actual_change = (flatten_parameters(step.ema.model) - initial for step in (eager_step, graph_step))
    assert torch.cosine_similarity(actual_change, expected_change, 0) > 0.9
    assert actual_change.norm().item() == pytest.approx(expected_change.norm().item(), rel=0.05)


def test_graph_skips_a_step_with_non_finite_gradients(model, batches):
    train_step = make_graph_step(model, [])
    for batch in batches[:3]:
        train_step.step(batch, 0.5)
    expected = flatten_parameters(model)
    train_step.step(batches[2]._replace(offsets=batches[2].offsets * math.nan), 0.5)
    assert torch.equal(flatten_parameters(model), expected)
    assert train_step.step(batches[2], 0.5).isfinite().all()
    assert not torch.equal(flatten_parameters(model), expected)


def test_model_that_synchronizes_trains_eagerly(model, batches):
    def read_on_host(module, inputs):
        inputs[0].sum().item()

    model.register_forward_pre_hook(read_on_host)
    train_step = make_graph_step(model, messages := [])
    assert all(train_step.step(batch, 0.5).isfinite().all() for batch in batches)
    assert len(messages) == 1


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_default_model_is_darknet53_and_resumes(sample, cuda_graph):
    class InterruptAfterEpoch2(yolov3.Observer):
        def epoch(self, record):
            if record.epoch == 2:
                raise KeyboardInterrupt

    settings = yolov3.TrainSettings(pretrained=False, epochs=4, size=128, batch=4, workers=2, cuda_graph=cuda_graph)
    with pytest.raises(KeyboardInterrupt):
        yolov3.train(settings=settings, observer=InterruptAfterEpoch2())
    result = yolov3.resume()
    assert load_checkpoint(result.run.best).spec.model == "yolov3"
    assert [record.epoch for record in result.history] == [1, 2, 3, 4]
    assert all(map(math.isfinite, result.history[-1]))
