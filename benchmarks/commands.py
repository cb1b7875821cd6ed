"""Time and peak memory of every command, and the time of its Python call, on a usual input and on large ones."""

import argparse
import contextlib
import shutil
from collections import deque
from pathlib import Path

import numpy as np
from PIL import Image

import yolodata
import yolov3
from harness import OURS, WORK, measure_seconds, measure_seconds_and_megabytes, print_header, print_row
from yolodata.formats.protocol import LabeledBox
from yolodata.formats.voc import write_voc

INPUTS = {
    "usual": (200, (640, 480), 5, 3),
    "12 MP": (200, (4000, 3000), 5, 3),
    "crowded": (2000, (640, 480), 200, 500),
}
"""Images, their size, boxes in each, and classes. Every input is in directories 20 deep."""
TRAINING_SECONDS = 20


def generate_dataset(name):
    num_images, size, boxes_per_image, num_classes = INPUTS[name]
    if not (directory := WORK / f"generated-{name}").exists():
        rng = np.random.default_rng(0)
        for index in range(num_images):
            (subdirectory := directory.joinpath(f"part {index % 50}", *"deeper" * 3, "照片")).mkdir(
                parents=True, exist_ok=True
            )
            image = Image.fromarray(rng.integers(256, size=(30, 40, 3), dtype=np.uint8))
            image.resize(size, Image.Resampling.BILINEAR).save(subdirectory / f"{index}.jpg", quality=92)
            corners, extents = (
                rng.uniform(low, high, (boxes_per_image, 2)) * size for low, high in ((0, 0.8), (0.02, 0.2))
            )
            boxes = np.hstack([corners, corners + extents]).tolist()
            objects = [LabeledBox(f"class {rng.integers(num_classes)}", *box) for box in boxes]
            (subdirectory / f"{index}.xml").write_bytes(write_voc(f"{index}.jpg", size, objects))
    return directory


def list_steps(directory):
    read = yolodata.read_manifest
    yolodata.make_sample(addition := Path("addition"), 20)
    predictions = Path("detected/detections.jsonl")
    return [
        (["yolodata", "convert", directory], lambda: yolodata.convert(directory, "other.parquet")),
        (["yolodata", "merge", addition], lambda: yolodata.merge_sources(addition, into="other.parquet")),
        (["yolodata", "diff"], lambda: yolodata.diff_manifests(read(), read("other.parquet"))),
        (["yolodata", "undo"], lambda: yolodata.undo_write("other.parquet")),
        (["yolodata", "stats"], lambda: yolodata.compute_statistics(read())),
        (["yolodata", "check"], lambda: yolodata.check_manifest(read())),
        (["yolodata", "split"], lambda: yolodata.split_manifest(read(), replace=True)),
        (["yolodata", "edit", "--drop-duplicates"], lambda: yolodata.edit_manifest(read(), drop_duplicates=True)),
        (["yolodata", "anchors"], lambda: read().with_anchors(yolodata.fit_anchors(read()))),
        (["yolodata", "encode"], lambda: read().with_anchors(read().anchors)),
        (["yolodata", "report"], lambda: yolodata.write_report(read())),
        (["yolodata", "export", "--to", "coco"], lambda: yolodata.export_manifest(read(), "coco", "other")),
        (["yolov3", "train", "--time", TRAINING_SECONDS], None),
        (["yolov3", "eval"], lambda: yolov3.evaluate(yolov3.Detector())),
        (
            ["yolov3", "detect", "--conf", 0.005, "--save", "jsonl", "--out", predictions.parent],
            lambda: deque(yolov3.Detector(conf=0.005).stream(get_test_paths(read())), 0),
        ),
        (["yolodata", "eval", predictions], lambda: yolodata.evaluate_predictions(predictions)),
        (["yolodata", "audit", predictions], lambda: yolodata.find_label_errors(predictions)),
        (["yolov3", "export", "--to", "onnx"], None),
    ]


def get_test_paths(manifest):
    return map(manifest.image_file, np.flatnonzero(manifest.in_split("test")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    input_names, results = parser.parse_args().inputs, {}
    for name in input_names:
        shutil.rmtree(work_directory := WORK / "commands", ignore_errors=True)
        work_directory.mkdir(parents=True)
        with contextlib.chdir(work_directory):
            for (program, command, *options), call in list_steps(generate_dataset(name)):
                elapsed, peak = measure_seconds_and_megabytes(OURS / program, command, *options, cwd=work_directory)
                in_python = f" ({measure_seconds(call, 1):.2f})" if call else ""
                results.setdefault(f"`{program} {command}`", []).append(f"{elapsed:.1f}{in_python} s, {peak:,} MB")
    print_header("Command", *input_names)
    for command, cells in results.items():
        print_row(command, *cells)


if __name__ == "__main__":
    main()
