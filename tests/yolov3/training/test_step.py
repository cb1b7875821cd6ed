import copy
import math

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.builders import CAT, convert_files, encode_image, make_voc_xml
from yolodata import Anchors
from yolov3 import Recipe, TrainSettings
from yolov3.data.batches import Batch, BatchDataset
from yolov3.data.color import apply_color_jitter
from yolov3.data.samplers import BatchSpec
from yolov3.models.decoder import Decoder
from yolov3.models.spec import LITE_BACKBONE, ModelSpec
from yolov3.models.yolo import YoloV3
from yolov3.training.layers import select_muon_parameters, trace_backbone
from yolov3.training.loss import compute_loss
from yolov3.training.step import TrainStep

CPU = torch.device("cpu")
SPEC = ModelSpec("test_resnet", ("cat", "dog"), Anchors.default(128))
each_optimizer = pytest.mark.parametrize("optimizer", ["adamw", "muon"])


@pytest.fixture
def dataset():
    manifest = convert_files({"a.xml": make_voc_xml(CAT, size=(128, 128)), "a.jpg": encode_image((128, 128))})
    return BatchDataset(manifest, SPEC, TrainSettings(), 0, pad_targets=True)


def make_train_step(optimizer="muon", **options):
    torch.manual_seed(0)
    return TrainStep(YoloV3(SPEC), TrainSettings(recipe=Recipe(optimizer=optimizer)), CPU, pretrained=False, **options)


def get_trained_tensors(train_step):
    return [*train_step.model.parameters(), *train_step.optimizer.state_dict().values()]


@pytest.mark.parametrize("loss", ["iou", "paper"])
def test_forward_and_backward_create_no_host_tensor(dataset, loss):
    """The meta device rejects CPU tensors, and any shape or branch that depends on a value."""
    batch = dataset[BatchSpec([0, 0], (1,))].to(torch.device("meta"))
    head_outputs = YoloV3(SPEC).to("meta")(apply_color_jitter(batch.images, batch.colors))
    losses = compute_loss(head_outputs, batch, Decoder(SPEC).to("meta"), TrainSettings(loss=loss))
    losses.sum().backward()
    assert losses.is_meta
    assert losses.shape == (3,)


@each_optimizer
def test_whole_step_replays_from_one_static_trace(dataset, optimizer):
    """Like a CUDA graph, the trace fails on a read by the host, and fixes every Python value at the time of capture."""
    batches = [dataset[BatchSpec([0, 0], (seed,))] for seed in range(5)]
    batches[3] = batches[3]._replace(offsets=batches[3].offsets * math.nan)
    eager_step, traced_step = (make_train_step(optimizer, capturable=True) for _ in range(2))
    graphs = []

    def trace_once_then_replay(batch):
        if graphs:
            return graphs[0](*batch.tensors)
        graphs.append(make_fx(lambda *tensors: traced_step.update(Batch(*tensors, {})))(*batch.tensors))
        return None

    for index, batch in enumerate(batches):
        eager_step.step(batch, index / 10)
        with torch.set_grad_enabled(not graphs):
            traced_step.step(batch, index / 10)
        traced_step.graph_runner = trace_once_then_replay
    torch.testing.assert_close(get_trained_tensors(traced_step), get_trained_tensors(eager_step))
    torch.testing.assert_close(traced_step.ema.model.state_dict(), eager_step.ema.model.state_dict())


@each_optimizer
def test_tensor_learning_rates_match_float_ones(dataset, optimizer):
    batch, train_steps = dataset[BatchSpec([0, 0])], [make_train_step(optimizer, capturable=c) for c in (False, True)]
    for train_step in train_steps:
        train_step.step_count = 20
        train_step.step(batch, 0.3)
    # Muon's two iterations differ slightly, and its largest update is about 1e-3.
    tolerance = 1e-4 if optimizer == "muon" else 1e-6
    torch.testing.assert_close(*(step.ema.model.state_dict() for step in train_steps), rtol=0, atol=tolerance)


def test_autocast_keeps_the_loss_in_float32(dataset):
    train_step, batch = make_train_step(), dataset[BatchSpec([0, 0])]
    losses_by_dtype = []
    for train_step.amp_dtype in (torch.float32, torch.bfloat16):
        head_outputs, losses = train_step.forward(train_step.ema.model, batch)
        assert head_outputs[0].dtype == train_step.amp_dtype
        assert losses.dtype == torch.float32
        losses_by_dtype.append(losses)
    torch.testing.assert_close(*losses_by_dtype, rtol=0.03, atol=0.01)


@each_optimizer
def test_non_finite_loss_changes_no_parameter_or_optimizer_state(dataset, optimizer):
    train_step, batch = make_train_step(optimizer), dataset[BatchSpec([0, 0])]
    train_step.step(batch, 0.5)
    expected = copy.deepcopy(get_trained_tensors(train_step))
    assert not train_step.step(batch._replace(offsets=batch.offsets * math.nan), 0.5).isfinite().all()
    torch.testing.assert_close(get_trained_tensors(train_step), expected, rtol=0, atol=0)


def test_muon_takes_only_hidden_dense_kernels():
    model = YoloV3(ModelSpec(LITE_BACKBONE, SPEC.classes, SPEC.anchors))
    selected = select_muon_parameters(model, trace_backbone(model))
    excluded_parts = ("conv_stem", "conv_dw", ".se.", ".output.")
    expected_names = {
        name
        for name, parameter in model.named_parameters()
        if parameter.ndim == 4 and not any(part in name for part in excluded_parts)
    }
    assert {name for name, parameter in model.named_parameters() if parameter in selected} == expected_names
