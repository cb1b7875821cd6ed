"""Injects label errors, and scores `yolov3 audit` beside cleanlab's ObjectLab on the same predictions.

    python benchmarks/label_errors.py --label-noise PATH [--time 300] [--predictions NAME=PATH] [DATASET...]

PATH is a script with `inject_errors(manifest, output, seed)`, `score_findings(errors, findings)` and `compute_ap`.
Each dataset is cross-validated once, on the errors of seed 0, and a finished audit is reused. Further seeds rank other
errors with the same predictions. Crops of the top 30 findings on the unmodified labels are saved for inspection.
"""

import argparse
import json
import os
import runpy
import shutil
import time
from pathlib import Path

import numpy as np

import yolodata
from harness import OURS, PEERS, WORK, get_dataset_path, print_header, print_row, run_command
from yolodata.analysis.label_errors import find_label_errors

# ObjectLab ignores scores below 0.5 and trusts those above 0.95, so each variant maps two other scores to those.
CLEANLAB = """
import json, sys
import numpy as np
from cleanlab.object_detection.rank import get_label_quality_scores

images, num_classes = json.load(open(sys.argv[1]))
labels = [
    {"bboxes": np.array(image["boxes"], np.float32).reshape(-1, 4), "labels": np.array(image["labels"], int)}
    for image in images
]
detections = [np.array(image["detections"]).reshape(-1, 6) for image in images]
scores = np.sort(np.concatenate(detections)[:, 4])[-sum(len(image["labels"]) for image in images):]

def rank(low, high):
    predictions = []
    for rows in detections:
        rows = rows[rows[:, 4] >= low].copy()
        rows[:, 4] = np.interp(rows[:, 4], [low, high, max(scores[-1], high + 1e-6)], [0.5, 0.95, 1])
        predictions.append(by_class := np.empty(num_classes, object))
        for label in range(num_classes):
            by_class[label] = rows[rows[:, 5] == label, :5].astype(np.float32)
    return get_label_quality_scores(labels, predictions, verbose=False).tolist()

highs = np.quantile(scores, [0.02, 0.1, 0.25, 0.5])
print(json.dumps([rank(0.5, 0.95)] + [rank(ratio * high, high) for high in highs for ratio in (0.5, 0.95)]))
"""


def score_cleanlab(label_noise, audit, errors, directory):
    """Return ObjectLab's image-level AP with unchanged scores, and with the rescaling that suits these errors best."""
    manifest, predictions = audit.manifest, audit.prediction_set.predictions
    rows = np.column_stack([predictions.xyxy, predictions.score, predictions.label])
    images = [
        {
            "boxes": manifest.boxes.xyxy[manifest.get_box_slice(row)].tolist(),
            "labels": manifest.boxes.label[manifest.get_box_slice(row)].tolist(),
            "detections": rows[predictions.image == row].tolist(),
        }
        for row in range(len(manifest))
    ]
    (path := directory / "cleanlab-input.json").write_text(json.dumps([images, len(manifest.classes)]))
    has_error = manifest.has_id(error["id"] for error in errors)
    variants = json.loads(run_command(PEERS / "python", "-c", CLEANLAB, path).splitlines()[-1])
    ap = [label_noise["compute_ap"](has_error[np.argsort(scores, kind="stable")], len(errors)) for scores in variants]
    return ap[0], max(ap)


def cross_validate(manifest_path, seconds):
    """Return the audit directory and the command's duration in seconds."""
    directory = manifest_path.parent / f"audit-{seconds:g}"
    if not (duration_path := directory / "duration.txt").exists():
        shutil.rmtree(directory, ignore_errors=True)
        start = time.perf_counter()
        run_command(OURS / "yolov3", "audit", manifest_path, "--time", seconds, "--out", directory)
        duration_path.write_text(f"{time.perf_counter() - start:.0f}")
    return directory, duration_path.read_text()


def create_manifest(name, manifest_path):
    """`shapes` is the generated sample, whose labels are exact. `NAME-without-CLASS` drops one class of a dataset."""
    name, _, dropped_class = name.partition("-without-")
    if name == "shapes":
        yolodata.make_sample(source := manifest_path.parent / "source", 360)
    else:
        source = get_dataset_path(name)
    manifest = yolodata.convert(source, manifest_path).manifest
    if dropped_class:
        yolodata.write_manifest(yolodata.edit_manifest(manifest, drop=[dropped_class]), manifest_path)


def measure_dataset(name, label_noise, predictions, arguments):
    directory = WORK / "label-errors" / name
    if not (clean_path := directory / "manifest.parquet").exists():
        create_manifest(name, clean_path)
    results, duration = [], ""
    for seed in range(arguments.seeds):
        errors = label_noise["inject_errors"](clean_path, noisy_path := directory / f"noisy-{seed}.parquet", seed)
        if predictions is None:
            predictions, duration = cross_validate(noisy_path, arguments.time)
        audit = find_label_errors(predictions, noisy_path)
        scores = label_noise["score_findings"](errors, [finding.to_json() for finding in audit.findings])
        cleanlab_ap = score_cleanlab(label_noise, audit, errors, directory)
        results.append([len(errors), audit.estimated_errors, *scores.values(), *cleanlab_ap])

    shutil.rmtree(directory / "clean", ignore_errors=True)
    (clean_audit := find_label_errors(predictions, clean_path)).save(directory / "clean", crop_count=30)
    rows = {"0": results[0]} | ({f"mean of {len(results)}": np.mean(results, 0)} if len(results) > 1 else {})
    for seeds, (error_count, estimate, *metrics) in rows.items():
        error_ratio = (1 - metrics[2]) / max(1 - metrics[4], 1e-9)
        cells = (f"{value:.3f}" for value in (clean_audit.map50, *metrics))
        print_row(name, seeds, duration, f"{error_count:.0f}", f"{estimate:.0f}", *cells, f"{error_ratio:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=["raccoon", "shapes", "bccd-without-RBC", "bccd", "aquarium"])
    parser.add_argument("--label-noise", default=os.environ.get("YOLODATA_LABEL_NOISE"), metavar="PATH")
    parser.add_argument("--time", type=float, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--predictions", action="append", default=[], metavar="NAME=PATH", help="skip the training")
    arguments = parser.parse_args()
    if not arguments.label_noise:
        parser.error("give --label-noise, or set YOLODATA_LABEL_NOISE")
    label_noise, given = (
        runpy.run_path(arguments.label_noise),
        dict(item.split("=", 1) for item in arguments.predictions),
    )
    ours = ("Out-of-fold VOC12 AP50", "Box AP", "Precision at n", "Image AP")
    cleanlab = ("ObjectLab image AP", "ObjectLab, best rescaling", "Image error ratio")
    print_header("Dataset", "Noise seed", "Seconds", "Injected", "Estimated", *ours, *cleanlab)
    for name in arguments.datasets:
        measure_dataset(name, label_noise, Path(given[name]) if name in given else None, arguments)
    print(f"\nThe top findings on the unmodified labels are in {WORK}/label-errors/*/clean/crops.")


if __name__ == "__main__":
    main()
