"""Assembles a `Trainer` from a run's plan."""

import math

import torch

from yolodata.geometry.letterbox import get_scaled_size
from yolov3.checkpoint.provenance import PROVENANCE_KEY
from yolov3.data.batches import BatchDataset
from yolov3.data.loader import get_cache_budget
from yolov3.distributed import DistributedContext
from yolov3.training.checkpointer import Checkpointer, TrainerState
from yolov3.training.events import Observer
from yolov3.training.metrics_writer import MetricsWriter
from yolov3.training.out_of_memory import find_batch_size
from yolov3.training.plan import RunPlan
from yolov3.training.step import TrainStep
from yolov3.training.time_budget import TimeBudget
from yolov3.training.trainer import Trainer
from yolov3.training.validation import Validator

_MAX_VALIDATION_WORKERS = 4
_MIN_COMPILE_SECONDS, _MIN_COMPILE_IMAGES = 900, 600_000
"""Compilation takes a minute or two, which only a run of this length recovers."""


def _build_train_step(plan: RunPlan, distributed: DistributedContext, observer: Observer) -> TrainStep:
    device = distributed.device
    use_graph = plan.settings.cuda_graph and device.type == "cuda" and distributed.world_size == 1
    if plan.settings.cuda_graph and not use_graph:
        observer.note("Training without a CUDA graph, which needs a CUDA device and a single process.")
    train_step = TrainStep(
        plan.model,
        plan.settings,
        device,
        pretrained=plan.pretrained,
        freeze_depthwise=plan.pretrained and plan.initial_device_type == "cpu",
        capturable=use_graph,
    )
    if use_graph:
        train_step.enable_cuda_graph(observer.note)
    return train_step


def build_trainer(plan: RunPlan, distributed: DistributedContext, observer: Observer, start_time: float) -> Trainer:
    """Return this rank's trainer, restored from the run's last checkpoint if there is one.

    Args:
        plan: The run's directory, settings, images and initial model.
        distributed: This rank and its device.
        observer: Receives the run's events.
        start_time: The `time.monotonic()` from which the time budget counts.
    """
    run, settings, spec, device = plan.run, plan.settings, plan.model.spec, distributed.device
    assert settings.batch is not None
    assert settings.workers is not None
    train_step = _build_train_step(plan, distributed, observer)
    metadata = {PROVENANCE_KEY: plan.training_record.to_json()}
    checkpointer = Checkpointer(run, train_step, metadata, distributed.is_main_process)
    state = TrainerState(settings.batch)
    if run.last.exists():
        state = checkpointer.restore()
        observer.note(f"Resuming {run.folder} after epoch {state.epoch}.")

    validation_workers = min(settings.workers, _MAX_VALIDATION_WORKERS)
    process_count = (max(settings.workers, 1) + max(validation_workers, 1)) * distributed.local_world_size
    cache_bytes = get_cache_budget(process_count)
    training, validation, is_held_out = plan.images
    dataset = BatchDataset(training, spec, settings, cache_bytes, pad_targets=train_step.graph_runner is not None)
    validator, metrics_writer = None, None
    if len(validation):
        validation_dataset = BatchDataset(validation, spec, settings, cache_bytes)
        validator = Validator(validation_dataset, validation_workers, distributed, is_held_out=is_held_out)
        metrics_writer = MetricsWriter(run.folder, state.epoch + 1) if distributed.is_main_process else None
    if distributed.world_size > 1:
        state.batch_size = find_batch_size(train_step, dataset, state.batch_size, distributed, observer)
        train_step.wrapped_model = torch.nn.parallel.DistributedDataParallel(plan.model, gradient_as_bucket_view=True)
    image_count = (settings.epochs or math.inf) * len(training)
    is_long = (settings.time or math.inf) >= _MIN_COMPILE_SECONDS and image_count >= _MIN_COMPILE_IMAGES
    if device.type == "cuda" and is_long and not train_step.graph_runner:
        train_step.compile()

    # Whole validation images can have many times the pixels of the training crops.
    validation_pixels = float(get_scaled_size(validation.sizes, spec.input_size).prod(1, dtype=float).sum())
    validation_crops = validation_pixels / math.prod(dataset.input_shape)
    is_cropped = settings.augment and spec.input_size > (settings.recipe.get_crop_size(device.type) or math.inf)
    validation_interval = max(1, round(validation_crops / len(training))) if is_cropped else 1
    validation_steps = validation_crops / (state.batch_size * distributed.world_size)
    budget = TimeBudget(settings.time, start_time, state.seconds, validation_steps, is_gpu=device.type != "cpu")
    return Trainer(
        state=state,
        train_step=train_step,
        dataset=dataset,
        validator=validator,
        validation_interval=validation_interval,
        checkpointer=checkpointer,
        metrics_writer=metrics_writer,
        budget=budget,
        distributed=distributed,
        observer=observer,
    )
