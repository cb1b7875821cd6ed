"""Times `yolodata eval` beside pycocotools on 5,000 images with 500,000 detections, and checks that they agree.

    python benchmarks/evaluation.py [--quick]
    python benchmarks/evaluation.py --tide-reference    prints the values that test_error_types.py pins

Both sides are whole processes that read the same COCO results file. Error types are compared with tidecv, which must be
installed among the peers.
"""

import argparse
import json
import os
import shutil
import sys
from dataclasses import replace

import numpy as np
from PIL import Image

import yolodata
from harness import OURS, PEERS, REPOSITORY, WORK, measure_seconds_and_megabytes, print_header, print_row, run_command

sys.path.insert(0, str(REPOSITORY))
from tests.yolodata.evaluation.scenes import IMAGE_SIDE, make_scene, simulate_detector, to_coco_entries

DIRECTORY = WORK / "evaluation"
PYCOCOTOOLS = """
import json
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
ground_truth = COCO("instances.json")
evaluator = COCOeval(ground_truth, ground_truth.loadRes("results.json"), "bbox")
evaluator.evaluate(); evaluator.accumulate(); evaluator.summarize()
json.dump(evaluator.stats.tolist(), open("pycocotools.json", "w"))
"""
TIDECV = """
import json
from tidecv import TIDE, Data
ground_truth, predictions = Data("ground truth", max_dets=10_000), Data("predictions")
for entry in json.load(open("instances.json"))["annotations"]:
    ground_truth.add_ground_truth(entry["image_id"], entry["category_id"], entry["bbox"])
for entry in json.load(open("results.json")):
    predictions.add_detection(entry["image_id"], entry["category_id"], entry["score"], entry["bbox"])
    ground_truth.images[entry["image_id"]]  # tidecv skips the images that its ground truth does not list.
run = TIDE().evaluate(ground_truth, predictions, mode=TIDE.BOX)
gains = [round(gain / 100, 5) for gain in run.fix_main_errors().values()]
print(json.dumps([list(run.count_errors().values()), gains]))
"""


def write_inputs(manifest, predictions):
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    (DIRECTORY / "images").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(IMAGE_SIDE // 8, IMAGE_SIDE // 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((IMAGE_SIDE, IMAGE_SIDE)).save(DIRECTORY / "image.jpg")
    for path in manifest.paths:
        os.link(DIRECTORY / "image.jpg", DIRECTORY / path)
    yolodata.write_manifest(replace(manifest, root=DIRECTORY), DIRECTORY / "manifest.parquet")
    document = {
        "info": {},
        "images": [{"id": row + 1} for row in range(len(manifest))],
        "categories": [{"id": index + 1} for index in range(len(manifest.classes))],
        "annotations": to_coco_entries(manifest.boxes),
    }
    (DIRECTORY / "instances.json").write_text(json.dumps(document))
    (DIRECTORY / "results.json").write_text(json.dumps(to_coco_entries(predictions)))


def run_tidecv():
    return json.loads(run_command(PEERS / "python", "-c", TIDECV, cwd=DIRECTORY))


def compare_speed(num_images):
    manifest = make_scene(0, num_images, boxes_per_image=7, num_classes=80, crowd_fraction=0.01, split="val")
    predictions = simulate_detector(manifest, 1, copies=6, wrong_class_rate=0.4, background_per_image=58)
    write_inputs(manifest, predictions)
    baseline = measure_seconds_and_megabytes(sys.executable, "-c", PYCOCOTOOLS, cwd=DIRECTORY)
    print(f"{num_images:,} images, {len(manifest.boxes):,} boxes and {len(predictions.score):,} detections")
    print_header("Command", "Seconds", "MB", "Speed")
    print_row("pycocotools: evaluate, accumulate, summarize", *baseline, "1.0x")
    for name, options in {"single": (), "compared": ("--compare", "results.json")}.items():
        command = (OURS / "yolodata", "eval", "results.json", "--out", name, *options)
        seconds, megabytes = measure_seconds_and_megabytes(*command, cwd=DIRECTORY)
        title = f"`yolodata eval{' --compare' * bool(options)}`, with every analysis and output"
        print_row(title, seconds, megabytes, f"{baseline[0] / seconds:.1f}x")
    actual = json.loads((DIRECTORY / "single/evaluation.json").read_text())
    values = [actual["map50_95"], actual["map50_coco"], *(score["ap50_95"] for score in actual["per_size"].values())]
    expected = np.array(json.loads((DIRECTORY / "pycocotools.json").read_text()))[[0, 1, 3, 4, 5]]
    print(f"\nLargest difference from pycocotools in AP, AP50 and AP by size: {abs(values - expected).max():.1e}")


def compare_error_types(num_images):
    manifest = make_scene(1, num_images, boxes_per_image=7, num_classes=20, split="val")
    write_inputs(manifest, simulate_detector(manifest, 2, sigma=0.2))
    errors = json.loads(run_command(OURS / "yolodata", "eval", "results.json", "--json", cwd=DIRECTORY))["errors"]
    print_header("Error type", "Count", "tidecv", "COCO AP50 gain", "tidecv")
    for (name, summary), count, gain in zip(errors.items(), *run_tidecv(), strict=True):
        print_row(name, summary["count"], count, f"{summary['ap_gain']:.4f}", f"{gain:.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="use 1,100 images")
    parser.add_argument("--tide-reference", action="store_true")
    arguments = parser.parse_args()
    if arguments.tide_reference:
        for seed in range(3):
            write_inputs(manifest := make_scene(seed), simulate_detector(manifest, seed, sigma=0.2))
            print(f"    {seed}: {tuple(run_tidecv())},")
        return
    compare_speed(1100 if arguments.quick else 5000)
    compare_error_types(1100)


if __name__ == "__main__":
    main()
