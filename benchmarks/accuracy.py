"""Test AP of the default commands under a time budget.

python benchmarks/accuracy.py aquarium cars visdrone bccd raccoon --seeds 0 1 --time 300
python benchmarks/accuracy.py aquarium --seeds 0 --time 1800 --split val
python benchmarks/accuracy.py aquarium bccd raccoon --seeds 0 --ultralytics yolo26n.yaml
"""

import argparse
import json
import shutil
import time
from itertools import product

import numpy as np

import yolodata
from harness import OURS, PEERS, WORK, convert_dataset, get_dataset_path, print_header, print_row, run_command

METRICS = {"map50": "AP50, VOC12", "map50_coco": "AP50, COCO", "map50_95": "AP50:95, COCO"}
ULTRALYTICS = """
import json, sys, torch
thread_count = torch.get_num_threads()
from ultralytics import YOLO
model_name, data, seconds, size, seed, run_directory, *image_paths = sys.argv[1:]
model = YOLO(model_name)
model.add_callback("on_train_start", lambda _: torch.set_num_threads(thread_count))  # Its default leaves a core idle.
model.train(data=data, time=float(seconds) / 3600, imgsz=int(size), seed=int(seed), batch=8, nbs=8, workers=0,
            pretrained=False, cache="ram", plots=False, amp=False, val=False, project=run_directory, name="train")
with open(f"{run_directory}/predictions.jsonl", "w") as file:
    for path in image_paths:
        result = model.predict(path, conf=0.001, imgsz=int(size), verbose=False)[0]
        detections = [{"label": result.names[int(row[5])], "score": row[4], "box": row[:4]}
                      for row in result.boxes.data.tolist()]
        height, width = result.orig_shape
        print(json.dumps({"path": path, "width": width, "height": height, "detections": detections}), file=file)
"""


def prepare_manifest(name):
    """Convert a dataset and fit its anchors. Where it has no test split, its val split serves as the test split."""
    manifest_path = convert_dataset(get_dataset_path(name))
    manifest = yolodata.read_manifest(manifest_path)
    if not manifest.in_split("test").any():
        manifest = manifest.with_splits(np.where(manifest.in_split("val"), 2, manifest.splits))
    yolodata.write_manifest(manifest.with_anchors(yolodata.fit_anchors(manifest)), manifest_path)
    return manifest_path


def remove_test_split(manifest):
    """Return the other images. If none of them is in val, hold some out."""
    manifest = manifest.where(~manifest.in_split("test"))
    if manifest.in_split("val").any():
        return manifest
    return yolodata.split_manifest(manifest, val=0.15, test=0, replace=True)


def make_run_directory(*name_parts):
    shutil.rmtree(run_directory := WORK / "-".join(map(str, ("run", *name_parts))), ignore_errors=True)
    return run_directory


def run_yolov3(manifest_path, seconds, seed, split, *options):
    """Return the run's duration, input size and metrics on `split`."""
    run_directory, start = make_run_directory(manifest_path.stem, seconds, seed, *options), time.perf_counter()
    arguments = ("--time", seconds, "--seed", seed, "--out", run_directory, *options)
    run_command(OURS / "yolov3", "train", manifest_path, *arguments)
    elapsed = time.perf_counter() - start
    input_size = json.loads((run_directory / "settings.json").read_text())["model"]["anchors"]["input_size"]
    arguments = ("--weights", run_directory, "--split", split, "--out", run_directory / split, "--json")
    return elapsed, input_size, json.loads(run_command(OURS / "yolov3", "eval", *arguments))


def run_ultralytics(manifest_path, seconds, seed, model_name, input_size):
    """Train from scratch at `input_size`, and score the test split with `yolodata eval`. Start-up is not charged."""
    run_directory = make_run_directory(manifest_path.stem, seconds, seed, "peer")
    manifest = yolodata.read_manifest(manifest_path)
    test_paths = [manifest.image_file(row) for row in np.flatnonzero(manifest.in_split("test"))]
    yolodata.export_manifest(remove_test_split(manifest), "yolo", run_directory / "data")
    start = time.perf_counter()
    arguments = (model_name, run_directory / "data/data.yaml", seconds, input_size, seed, run_directory, *test_paths)
    run_command(PEERS / "python", "-c", ULTRALYTICS, *arguments)
    elapsed = time.perf_counter() - start
    arguments = (run_directory / "predictions.jsonl", manifest_path, "--split", "test", "--out", run_directory / "test")
    return elapsed, input_size, json.loads(run_command(OURS / "yolodata", "eval", *arguments, "--json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--time", type=int, default=300)
    parser.add_argument("--split", choices=["val", "test"], default="test", help="ignored with --ultralytics")
    parser.add_argument("--ultralytics", metavar="MODEL.yaml", help="compare with this model, both from scratch")
    args = parser.parse_args()
    print_header("Dataset", "Trainer", "Seed", "Seconds", "Input size", *METRICS.values())

    def report(name, trainer, seed, elapsed, input_size, metrics):
        print_row(name, trainer, seed, round(elapsed), input_size, *(f"{metrics[key]:.3f}" for key in METRICS))

    for name, seed in product(args.datasets, args.seeds):
        manifest_path = prepare_manifest(name)
        if not args.ultralytics:
            report(name, "yolov3", seed, *run_yolov3(manifest_path, args.time, seed, args.split))
            continue
        result = run_yolov3(manifest_path, args.time, seed, "test", "--no-pretrained")
        report(name, "yolov3, from scratch", seed, *result)
        peer_result = run_ultralytics(manifest_path, args.time, seed, args.ultralytics, input_size=result[1])
        report(name, args.ultralytics, seed, *peer_result)


if __name__ == "__main__":
    main()
