"""The overlap search: its recall beside imagededup, and its CPU time and memory.

Usage: overlap.py [recall] [speed] [scaling] [--sizes N...] [--scheduler ADDRESS] [--quick]
"""

import argparse
import json
import resource
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from harness import (
    OURS,
    PEERS,
    REPOSITORY,
    WORK,
    convert_dataset,
    get_dataset_path,
    measure_seconds_and_megabytes,
    print_header,
    print_row,
    run_command,
)
from planted_copies import TRANSFORMS
from yolodata.analysis.similarity.cache import get_cache_path

sys.path.append(str(REPOSITORY))
from tests.builders import CAT, make_voc_xml
from tests.scenes import make_scene

LABEL_XML = make_voc_xml(CAT, size=None)
COPY_INTERVAL = 20
# Prints the file names and the matrix of their distances.
IMAGEDEDUP = """
import json, sys, numpy as np, imagededup.methods as methods
encodings = getattr(methods, sys.argv[1])(verbose=False).encode_images(sys.argv[2])
if sys.argv[1] == "PHash":
    hashes = np.array([int(value, 16) for value in encodings.values()], np.uint64)
    distances = np.bitwise_count(hashes[:, None] ^ hashes).astype(float)
else:
    vectors = np.stack([value / np.linalg.norm(value) for value in encodings.values()])
    distances = 1 - vectors @ vectors.T
print(json.dumps([list(encodings), distances.tolist()]))
"""
# Forked workers are direct children, so their CPU time is counted. A fork server's would not be.
IMAGEDEDUP_CPU_SECONDS = """
import multiprocessing, os, sys
from imagededup.methods import PHash
multiprocessing.set_start_method("fork", force=True)
start = sum(os.times()[:4])
PHash(verbose=False).find_duplicates(sys.argv[1], recursive=True)
print(sum(os.times()[:4]) - start)
"""


def write_sample(directory, stem, image):
    image.save(directory / f"{stem}.jpg", quality=85)
    (directory / f"{stem}.xml").write_text(LABEL_XML)


def parse_name(path):
    """Return the source and the transform of a planted file, which is named POSITION-SOURCE-TRANSFORM."""
    return tuple(Path(path).stem.split("-")[1:])


def measure_child_cpu_seconds(function):
    """Return the result of `function`, and the CPU time of the processes that it ran."""
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = function()
    return result, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def run_check(manifest_path, options):
    return json.loads(run_command(OURS / "yolodata", "check", manifest_path, "--json", *options))


def score_groups(groups):
    """Return the planted copies that share a group with their original, and the number of groups that mix sources."""
    groups = [set(map(parse_name, group)) for group in groups]
    recovered = {name for group in groups for name in group if name[1] != "original" and (name[0], "original") in group}
    return recovered, sum(len({source for source, _ in group}) > 1 for group in groups)


def find_baseline_pairs(method, directory):
    """Return imagededup's pairs at the largest threshold that gives no false pair, which is its best case."""
    names, distances = json.loads(run_command(PEERS / "python", "-c", IMAGEDEDUP, method, directory).splitlines()[-1])
    sources, distances = np.array([parse_name(name)[0] for name in names]), np.array(distances)
    threshold = distances[sources[:, None] != sources].min()
    return [[names[first], names[second]] for first, second in np.argwhere(distances < threshold)]


def benchmark_recall(options, is_quick):
    """Each round plants one copy per image, so that no copy is found through another."""
    paths = sorted(get_dataset_path("voc100").rglob("*.jpg"))[:: 4 if is_quick else 1]
    methods = ["PHash"] + ["CNN"] * any(Path.home().glob(".cache/torch/hub/checkpoints/mobilenet_v3_small-*"))
    rng, directory = np.random.default_rng(0), WORK / "planted"
    print_header("Copies", "Planted", "Found", "False groups", *(f"imagededup {method}" for method in methods))
    totals = 0
    for transform in TRANSFORMS[-1:] if is_quick else TRANSFORMS:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        positions = iter(rng.permutation(2 * len(paths)))
        for source, path in enumerate(paths):
            image = Image.open(path).convert("RGB")
            write_sample(directory, f"{next(positions)}-{source}-original", image)
            write_sample(directory, f"{next(positions)}-{source}-{transform.__name__}", transform(image, rng))
        result = run_check(convert_dataset(directory), options)
        recovered, false_count = score_groups(result["overlaps"] + result["duplicates"])
        baseline_counts = [len(score_groups(find_baseline_pairs(method, directory))[0]) for method in methods]
        counts = np.array([len(paths), len(recovered), false_count, *baseline_counts])
        print_row(transform.__name__, *counts.tolist())
        totals += counts
    print_row("all", *totals.tolist())


def benchmark_speed(options, is_quick):
    print_header("Dataset", "Images", "CPU ms per image", "Second run", "imagededup PHash")
    for name in ("bccd",) if is_quick else ("bccd", "cars", "aquarium"):
        manifest_path, source = convert_dataset(get_dataset_path(name)), get_dataset_path(name)
        get_cache_path(WORK).unlink(missing_ok=True)
        seconds = [measure_child_cpu_seconds(partial(run_check, manifest_path, options))[1] for _ in range(2)]
        seconds.append(float(run_command(PEERS / "python", "-c", IMAGEDEDUP_CPU_SECONDS, source).splitlines()[-1]))
        num_images = len(list(source.rglob("*.jpg")))
        print_row(name, num_images, *(1000 * value / num_images for value in seconds))
    print("\n`check` is timed as a whole process. imagededup's imports are not counted.")


def write_generated_sample(directory, index):
    """Every COPY_INTERVAL-th image is a transformed copy of an earlier one."""
    copy_index, remainder = divmod(index + 1, COPY_INTERVAL)
    if remainder:
        write_sample(directory, f"{index}-{index}-original", make_scene(index, (320, 240)))
        return
    source, transform = index - COPY_INTERVAL // 2, TRANSFORMS[copy_index % len(TRANSFORMS)]
    image = transform(make_scene(source, (320, 240)), np.random.default_rng(index))
    write_sample(directory, f"{index}-{source}-{transform.__name__}", image)


def benchmark_scaling(options, sizes):
    print_header("Images", "Seconds", "Peak MB", "CPU ms per image", "Second run, s", "Copies found", "False groups")
    for size in sizes:
        if not (directory := WORK / f"scenes-{size}").exists():
            (partial_directory := WORK / "scenes-partial").mkdir(parents=True, exist_ok=True)
            with ProcessPoolExecutor() as pool:
                list(pool.map(partial(write_generated_sample, partial_directory), range(size), chunksize=200))
            partial_directory.rename(directory)
        command = (OURS / "yolodata", "check", manifest_path := convert_dataset(directory), *options)
        get_cache_path(WORK).unlink(missing_ok=True)
        (seconds, megabytes), cpu_seconds = measure_child_cpu_seconds(partial(measure_seconds_and_megabytes, *command))
        repeat_seconds, _ = measure_seconds_and_megabytes(*command)
        result = run_check(manifest_path, options)
        recovered, false_count = score_groups(result["overlaps"] + result["duplicates"])
        recall = f"{len(recovered):,} of {size // COPY_INTERVAL:,}"
        print_row(size, seconds, megabytes, 1000 * cpu_seconds / size, repeat_seconds, recall, false_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=["recall", "speed", "scaling"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--scheduler", help="The CPU time and memory of Dask workers are not counted.")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    options = ["--scheduler", arguments.scheduler] if arguments.scheduler else []
    parts = arguments.parts or ["recall", "speed", "scaling"]
    if "recall" in parts:
        benchmark_recall(options, arguments.quick)
    if "speed" in parts:
        benchmark_speed(options, arguments.quick)
    if "scaling" in parts:
        benchmark_scaling(options, [500] if arguments.quick else arguments.sizes)


if __name__ == "__main__":
    main()
