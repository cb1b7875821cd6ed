"""Augmented images/s on one core, beside Ultralytics' loader. Both make a mosaic of every image."""

import shutil

import torch

import yolodata
from commands import generate_dataset
from harness import (
    PEERS,
    WORK,
    convert_dataset,
    get_dataset_path,
    measure_seconds,
    print_header,
    print_row,
    run_command,
)
from yolov3 import Recipe, TrainSettings
from yolov3.data.batches import BatchDataset
from yolov3.data.color import apply_color_jitter
from yolov3.data.samplers import BatchSpec, sample_training_batches
from yolov3.device import configure_malloc
from yolov3.models.spec import ModelSpec

BATCH = 16
ULTRALYTICS = f"""
import itertools, sys, time, cv2, torch
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset
from ultralytics.data.utils import check_det_dataset
cv2.setNumThreads(0); torch.set_num_threads(1)
data, steps = check_det_dataset(sys.argv[1]), int(sys.argv[2])
for cache in (False, "ram"):
    images = build_yolo_dataset(get_cfg(overrides=dict(imgsz=416, cache=cache)), data["train"], {BATCH}, data)
    # Even with no cache it keeps its latest 128 images, so the runs must not start again from the same ones.
    times, order = [], itertools.cycle(range(len(images)))
    for _ in range(3):
        start = time.perf_counter()
        for _ in range(steps):
            images.collate_fn([images[next(order)] for _ in range({BATCH})])
        times.append(time.perf_counter() - start)
    print("RESULT", {BATCH} * steps / min(times))
"""


def measure_loader_rates(manifest, cache_bytes, steps):
    """With color, which training applies on the device, and without."""
    spec = ModelSpec("yolov3", manifest.classes, yolodata.fit_anchors(manifest))
    dataset = BatchDataset(manifest, spec, TrainSettings(recipe=Recipe(mosaic=1, crop_size=None)), cache_bytes)
    batch_specs = sample_training_batches(len(manifest), 0, 0, BATCH, 0, 0, 1)

    if cache_bytes:  # Ultralytics fills its cache before it is timed.
        dataset[BatchSpec(list(range(len(manifest))))]

    def load_batches(with_color):
        for _ in range(steps):
            batch = dataset[next(batch_specs)]
            if with_color:
                apply_color_jitter(batch.images, batch.colors)

    return [
        BATCH * steps / measure_seconds(lambda with_color=with_color: load_batches(with_color))
        for with_color in (True, False)
    ]


def main():
    torch.set_num_threads(1)
    configure_malloc()  # As a loader process does.
    print_header("Dataset", "Cache", "Ultralytics", "yolov3", "Ratio", "With color on the CPU", "Ratio")
    sources = {
        "bccd": (get_dataset_path("bccd"), 30),
        "cars": (get_dataset_path("cars"), 40),
        "12 MP": (generate_dataset("12 MP"), 4),
    }
    for name, (source, steps) in sources.items():
        manifest = yolodata.read_manifest(convert_dataset(source))
        if not manifest.in_split("val").any():  # Ultralytics requires one.
            manifest = yolodata.split_manifest(manifest)
        shutil.rmtree(export_directory := WORK / "yolo", ignore_errors=True)
        yolodata.export_manifest(manifest, "yolo", export_directory)
        lines = run_command(PEERS / "python", "-c", ULTRALYTICS, export_directory / "data.yaml", steps).splitlines()
        peer_rates = [float(line.split()[-1]) for line in lines if "RESULT" in line]
        for cache_bytes, peer in zip((0, 2**32), peer_rates, strict=True):
            color_rate, rate = measure_loader_rates(manifest.where(manifest.in_split("train")), cache_bytes, steps)
            print_row(
                name,
                "on" if cache_bytes else "off",
                round(peer),
                round(rate),
                rate / peer,
                round(color_rate),
                color_rate / peer,
            )


if __name__ == "__main__":
    main()
