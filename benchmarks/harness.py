"""What the benchmarks share: inputs, baselines, and timing of whole processes."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

import yolodata
from yolodata.structures.boxes import Boxes

REPOSITORY = Path(__file__).resolve().parent.parent
WORK = REPOSITORY / "data/benchmarks"
PEERS = REPOSITORY / ".peers/bin"
OURS = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "PYTHONDONTWRITEBYTECODE": ""}


def get_dataset_path(name):
    if "YOLODATA_DATASETS" not in os.environ:
        sys.exit("Set YOLODATA_DATASETS to the directory of datasets that docs/benchmarks.md describes.")
    return Path(os.environ["YOLODATA_DATASETS"], name).resolve()


def convert_dataset(directory):
    (manifest_path := WORK / f"{directory.name}.parquet").unlink(missing_ok=True)
    yolodata.convert(directory, manifest_path)
    return manifest_path


def link_cars_dataset(files):
    """The cars dataset, linked again and again under new names. It is kept for the next run."""
    if (directory := WORK / f"cars-{files}").exists():
        return directory
    if not (source := WORK / "cars").exists():
        shutil.copytree(get_dataset_path("cars"), source)
    originals = [str(path.with_suffix("")) for path in sorted(source.rglob("*.xml"))]
    partial = Path(tempfile.mkdtemp(dir=WORK))
    for subdirectory, suffix in (("Annotations", ".xml"), ("JPEGImages", ".jpg")):
        (partial / subdirectory).mkdir()
        for index in range(files):
            target = f"{partial}/{subdirectory}/{index:07}{suffix}"
            if suffix == ".xml" and files <= 100_000:  # Peers key images by <filename>, so each needs its own.
                text = Path(originals[index % len(originals)] + suffix).read_text()
                name = text[text.index("<filename>") + 10 : text.index("</filename>")]
                Path(target).write_text(text.replace(name, f"{index:07}.jpg"))
            else:
                os.link(originals[index % len(originals)] + suffix, target)
    return partial.rename(directory)


def make_synthetic_manifest(boxes, classes=80):
    """Labels alone, with sizes that never repeat: the worst case for fitting."""
    rng, images = np.random.default_rng(0), boxes // 10
    size = (rng.lognormal(4, 0.8, (boxes, 1)) * rng.lognormal(0, 0.3, (boxes, 2))).clip(2, 470)
    corner = rng.random((boxes, 2)) * ((640, 480) - size)
    image, flags = np.arange(boxes, dtype=np.int32) // 10, np.zeros(boxes, bool)
    label = rng.integers(classes, size=boxes, dtype=np.int32)
    nulls = pa.nulls(images, pa.string())
    sides = {"width": np.full(images, 640, np.int32), "height": np.full(images, 480, np.int32)}
    table = pa.table({"id": list(map(str, range(images))), "path": nulls, **sides, "split": nulls})
    columns = Boxes(image, np.hstack([corner, corner + size], dtype=np.float32), label, flags, flags)
    manifest = yolodata.Manifest(table, columns, tuple(f"class {n}" for n in range(classes)), WORK)
    yolodata.write_manifest(manifest, manifest_path := WORK / f"synthetic-{boxes}.parquet")
    return manifest_path


def run_command(*command, cwd=WORK):
    """Return a command's standard output. Exit if it fails or is killed, so that no failure is timed as a success."""
    WORK.mkdir(parents=True, exist_ok=True)
    arguments = list(map(str, command))
    process = subprocess.run(arguments, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    has_findings = process.returncode == 1 and "check" in arguments[:4] and process.stdout and not process.stderr
    if process.returncode and not has_findings:
        sys.exit(f"{arguments} exited with {process.returncode}:\n{process.stderr[-3000:]}")
    return process.stdout


def measure_seconds(function, runs=3):
    """Return the shortest duration of `runs` calls of `function`."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_command_seconds(*command, runs=3, fresh=None):
    """`fresh` is an output file to remove before each run."""

    def function():
        if fresh:
            (WORK / fresh).unlink(missing_ok=True)
        run_command(*command)

    return measure_seconds(function, runs)


def measure_seconds_and_megabytes(*command, cwd=WORK):
    """One run, and the peak memory of all its processes together, with shared pages counted once."""
    peak, finished = 0, threading.Event()

    def sample_memory():
        nonlocal peak
        while not finished.wait(0.1):
            with suppress(psutil.Error):
                peak = max(peak, sum(child.memory_full_info().pss for child in psutil.Process().children(True)))

    (sampler := threading.Thread(target=sample_memory, daemon=True)).start()
    elapsed = measure_seconds(lambda: run_command(*command, cwd=cwd), 1)
    finished.set()
    sampler.join()
    return elapsed, round(peak / 1e6)


def print_header(*columns):
    print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")


def print_row(*cells):
    texts = (f"{c:,}" if isinstance(c, int) else f"{c:.2f}" if isinstance(c, float) else c for c in cells)
    print("| " + " | ".join(texts) + " |", flush=True)
