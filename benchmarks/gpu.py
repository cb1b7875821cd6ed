"""Training throughput on CUDA at 416x416, loader included, beside plain PyTorch and Ultralytics. gpu.sh runs it."""

import argparse
import contextlib
import os
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import torch
import yaml

import yolodata
import yolov3
from harness import convert_dataset, get_dataset_path, print_header, print_row
from yolodata.core.parallel import count_usable_cores
from yolov3.data.batches import BatchDataset
from yolov3.data.loader import build_data_loader
from yolov3.data.preprocess import to_input_tensor
from yolov3.data.samplers import sample_training_batches
from yolov3.device import scope_training_globals
from yolov3.models.decoder import Decoder
from yolov3.training.loss import compute_loss
from yolov3.training.model_setup import build_model
from yolov3.training.step import TrainStep

ULTRALYTICS_MODELS = {"yolov3": "yolo26x.yaml", "lite": "yolo26n.yaml"}
"""The current Ultralytics model that is nearest in parameter count."""
WORKER_COUNT = min(count_usable_cores() - 1, 12)


def build_plain_step(model, settings, device):
    """float32, contiguous tensors and torch's default AdamW."""
    model, decoder = model.to(device).train(), Decoder(model.spec).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def run_step(host_batch):
        batch = host_batch.to(device)
        optimizer.zero_grad()
        compute_loss(model(to_input_tensor(batch.images).contiguous()), batch, decoder, settings).sum().backward()
        optimizer.step()

    return run_step


def build_train_step(model, settings, device):
    """The step that `train` runs, with every layer trainable."""
    train_step = TrainStep(model, settings, device, pretrained=False, capturable=settings.cuda_graph)
    if settings.cuda_graph:
        train_step.enable_cuda_graph(print)
    return lambda batch: train_step.step(batch, 0.5)


def measure_training(build_step, manifest, settings, device, step_count):
    """Return the parameter count and images/s."""
    model, _ = build_model(manifest, settings, device, yolov3.Observer())
    dataset = BatchDataset(manifest, model.spec, settings, 2**30, pad_targets=settings.cuda_graph)
    dataset.input_shape = (settings.size, settings.size)  # Whatever the shape of the dataset's images.
    batch_specs = sample_training_batches(len(manifest), 0, 0, settings.batch, 0, 0, 1)
    batches = iter(build_data_loader(dataset, batch_specs, WORKER_COUNT, device))
    with scope_training_globals(device, 0):
        run_step = build_step(model, settings, device)
        for count in (step_count // 2 + 1, step_count):  # The first pass warms up.
            start_time = time.perf_counter()
            for batch in islice(batches, count):
                run_step(batch)
            torch.get_device_module(device).synchronize()
    return count_parameters(model), step_count * settings.batch / (time.perf_counter() - start_time)


def measure_ultralytics(model_name, manifest, settings, device, step_count):
    """Return the parameter count and images/s of Ultralytics' trainer, with its defaults and cached images."""
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    from ultralytics import YOLO

    warm_up_steps, end_times = step_count // 2 + 1, []

    def record_step(trainer):
        if len(end_times) in (warm_up_steps - 1, warm_up_steps + step_count - 1):
            torch.get_device_module(device).synchronize()
        end_times.append(time.perf_counter())
        if len(end_times) == warm_up_steps + step_count:
            raise StopIteration

    with tempfile.TemporaryDirectory() as directory:
        yolodata.export_manifest(manifest, "yolo", Path(directory, "data"))
        # One long epoch, so that no epoch boundary is timed.
        image_paths = sorted(map(str, Path(directory, "data").rglob("*.jpg")))
        repeats = (warm_up_steps + step_count) * settings.batch // len(image_paths) + 1
        (list_path := Path(directory, "train.txt")).write_text("\n".join(image_paths * repeats))
        config = {"train": str(list_path), "val": str(list_path), "names": list(manifest.classes)}
        (config_path := Path(directory, "data.yaml")).write_text(yaml.safe_dump(config))
        model = YOLO(model_name)
        model.add_callback("on_train_batch_end", record_step)
        options = {"imgsz": settings.size, "batch": settings.batch, "workers": WORKER_COUNT, "cache": "ram"}
        with contextlib.suppress(StopIteration):
            model.train(data=config_path, device=str(device), project=directory, plots=False, verbose=False, **options)
    return count_parameters(model.model), step_count * settings.batch / (end_times[-1] - end_times[warm_up_steps - 1])


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="run a few small steps on the CPU, to test this script")
    parser.add_argument("--quick", action="store_true", help="omit plain PyTorch and Ultralytics")
    arguments = parser.parse_args()
    if arguments.dry_run:
        device, batch_size, input_size, step_count = torch.device("cpu"), 2, 64, 1
    else:
        device, batch_size, input_size, step_count = torch.device("cuda", 0), 32, 416, 100
    manifest = yolodata.read_manifest(convert_dataset(get_dataset_path("bccd")))
    manifest = manifest.with_anchors(yolodata.Anchors.default(input_size))

    print("CPU dry run" if arguments.dry_run else torch.cuda.get_device_name(), "with torch", torch.__version__)
    print_header(f"Training, batch {batch_size}", "Parameters", "Images/s")

    def print_measurement(name, measure, subject, settings):
        parameter_count, images_per_second = measure(subject, manifest, settings, device, step_count)
        print_row(name, parameter_count, round(images_per_second))

    for model_name, baseline_name in ULTRALYTICS_MODELS.items():
        settings = yolov3.TrainSettings(model_name, pretrained=False, batch=batch_size, size=input_size)
        print_measurement(f"{model_name}, default", measure_training, build_train_step, settings)
        if device.type == "cuda":
            graph_settings = replace(settings, cuda_graph=True)
            print_measurement(f"{model_name}, --cuda-graph", measure_training, build_train_step, graph_settings)
        if not arguments.quick:
            print_measurement(f"{model_name}, plain float32", measure_training, build_plain_step, settings)
        if not arguments.quick and find_spec("ultralytics"):
            print_measurement(f"Ultralytics {Path(baseline_name).stem}", measure_ultralytics, baseline_name, settings)


if __name__ == "__main__":
    main()
