"""`yolodata view` on 100,000 images and 1,000,000 boxes: first screen, filters, edits, memory and thumbnails.

Needs Playwright and `chromium` on PATH. Usage: python benchmarks/viewer.py [--quick]
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import psutil
import pyarrow as pa
from PIL import Image
from playwright.sync_api import sync_playwright

import yolodata
from harness import ENVIRONMENT, REPOSITORY, WORK, make_synthetic_manifest, print_header, print_row
from yolodata.geometry.anchors import Anchors
from yolodata.storage.predictions_file import write_predictions
from yolodata.structures.predictions import Predictions
from yolodata.viewer.thumbnails import ThumbnailCache

sys.path.insert(0, str(REPOSITORY))
from tests.viewer_helpers import Client, launch_chromium

DIRECTORY = WORK / "viewer"
SOURCE_IMAGE_COUNT = 10
EDIT_COUNT = 20
LAUNCH_COUNT = 3
QUERIES = [
    ("images", {"split": "val"}),
    ("images", {"class": "class 7"}),
    ("images", {"name": "123"}),
    ("images", {"min_size": 20, "max_size": 40, "sort": "size"}),
    ("images", {"problem": "conflicting-labels"}),
    ("images", {"sort": "name"}),
    ("objects", {}),
    ("objects", {"class": "class 7", "sort": "size"}),
    ("objects", {"sort": "size"}),
    ("objects", {"sort": "unusual"}),
]
PREDICTION_QUERIES = [
    ("images", {"sort": "errors"}),
    ("images", {"sort": "errors", "confidence": 0.5}),
    ("objects", {"outcome": "fp", "sort": "score"}),
]


def make_photo(rng, size):
    """Smooth structure plus noise, which compresses about as well as a photograph."""
    coarse = Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    noise = rng.integers(-10, 11, (size[1], size[0], 1), np.int16)
    return Image.fromarray((np.asarray(coarse) + noise).clip(0, 255).astype(np.uint8))


def write_inputs(box_count):
    """Write a manifest with targets, whose images are hard links to 640x480 JPEGs, and one prediction per box."""
    rng = np.random.default_rng(0)
    (DIRECTORY / "images").mkdir(parents=True, exist_ok=True)
    manifest = yolodata.read_manifest(make_synthetic_manifest(box_count))
    paths = [f"images/{index:06}.jpg" for index in range(len(manifest))]
    for index, path in enumerate(paths):
        if (DIRECTORY / path).exists():
            continue
        if index < SOURCE_IMAGE_COUNT:
            make_photo(rng, (640, 480)).save(DIRECTORY / path, quality=90)
        else:
            os.link(DIRECTORY / paths[index % SOURCE_IMAGE_COUNT], DIRECTORY / path)
    manifest = replace(manifest, root=DIRECTORY).with_column("path", pa.array(rng.permutation(paths)))
    manifest = manifest.with_splits(rng.choice(3, len(manifest), p=(0.8, 0.1, 0.1))).with_anchors(Anchors.default())
    shutil.rmtree(DIRECTORY / ".yolodata", ignore_errors=True)
    (DIRECTORY / "manifest.parquet").unlink(missing_ok=True)
    yolodata.write_manifest(manifest, DIRECTORY / "manifest.parquet")
    boxes = manifest.boxes
    xyxy = boxes.xyxy + rng.normal(0, 5, (box_count, 1)).astype(np.float32)
    predictions = Predictions(boxes.image, xyxy, rng.random(box_count, np.float32), boxes.label)
    write_predictions(DIRECTORY / "predictions.parquet", predictions, manifest)
    return manifest.ids


@contextmanager
def run_viewer(*options):
    command = [sys.executable, "-m", "yolo_cli.yolodata_app", "view", "--port", "0", "--json", *options]
    with subprocess.Popen(command, cwd=DIRECTORY, env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
        try:
            yield psutil.Process(process.pid), json.loads(process.stdout.readline())
        finally:
            process.terminate()
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")


def measure_milliseconds(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return round(1000 * (time.perf_counter() - start))


def get_peak_megabytes(process):
    """The kernel's high-water mark of resident memory. Linux only."""
    with open(f"/proc/{process.pid}/status") as status:
        return next(round(int(line.split()[1]) * 1.024 / 1000) for line in status if line.startswith("VmHWM"))


def measure_launch(browser, *options):
    """Return the milliseconds from the command to three events. The browser is running, and has an empty cache."""
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        time.sleep(2)  # A new Chromium window uses the CPU for about a second.
        times = [time.perf_counter()]
        with run_viewer(*options) as (_, address):
            times.append(time.perf_counter())
            page.goto(address["url"], wait_until="commit")
            page.wait_for_function("() => document.querySelector('.card img')")
            times.append(time.perf_counter())
            page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
            times.append(time.perf_counter())
    return 1000 * (np.array(times[1:]) - times[0])


def measure_session(browser, image_ids, queries, *options):
    """Return the figures by name. Launch times are the median of LAUNCH_COUNT; each query is timed once, uncached."""
    launch_times = np.median([measure_launch(browser, *options) for _ in range(LAUNCH_COUNT)], axis=0)
    names = ("URL printed, ms", "First screen, ms", "First screen with all thumbnails, ms")
    figures = dict(zip(names, map(round, launch_times.tolist()), strict=True))
    with run_viewer(*options) as (process, address):
        client = Client(address["port"], address["token"])
        client.get("status")  # Waits until the inputs are loaded.
        figures["Checks and matching that the page starts after its first screen, ms"] = measure_milliseconds(
            client.get, "checks"
        )
        for route, parameters in queries:
            name = " ".join([route, *(f"{key}={value}" for key, value in parameters.items())])
            figures[f"`{name}`, ms"] = measure_milliseconds(client.get, route, **parameters)
        edit_times = [
            measure_milliseconds(client.edit, "add-box", id=image_id, xyxy=[5, 5, 50, 50], class_name="class 1")
            for image_id in image_ids[:: len(image_ids) // EDIT_COUNT]
        ]
        figures["Add a box, median ms"] = round(statistics.median(edit_times))
        figures["Add a box, maximum ms"] = max(edit_times)
        figures["Drop an image, ms"] = measure_milliseconds(client.edit, "drop-image", id=image_ids[1])
        figures["Undo, ms"] = measure_milliseconds(client.edit, "undo")
        figures["Last query again, after the edits, ms"] = measure_milliseconds(client.get, route, **parameters)
        (DIRECTORY / "manifest.parquet").touch()
        figures["Reload after a change by another command, ms"] = measure_milliseconds(client.get, "status")
        figures["Peak memory, MB"] = get_peak_megabytes(process)
    return figures


def print_thumbnail_times():
    size = (4000, 3000)
    make_photo(np.random.default_rng(0), size).save(path := DIRECTORY / "large.jpg", quality=90)
    cache = ThumbnailCache()
    print_header("12-megapixel JPEG", "ms")
    print_row("Full decode", measure_milliseconds(lambda: Image.open(path).load()))
    for name in ("Thumbnail", "Cached thumbnail"):
        print_row(name, measure_milliseconds(cache.get_jpeg, path, size, (0, 0, *size), 320))


def main():
    box_count = 20_000 if "--quick" in sys.argv else 1_000_000
    image_ids = write_inputs(box_count)
    with sync_playwright() as playwright, launch_chromium(playwright) as browser:
        labels_only = measure_session(browser, image_ids, QUERIES)
        options = ("--predictions", "predictions.parquet")
        with_predictions = measure_session(browser, image_ids, QUERIES + PREDICTION_QUERIES, *options)
    print_header(f"{len(image_ids):,} images, {box_count:,} boxes", "Labels", f"With {box_count:,} predictions")
    for name, value in with_predictions.items():
        print_row(name, labels_only.get(name, ""), value)
    print_thumbnail_times()


if __name__ == "__main__":
    main()
