"""Mean best IoU and time of nine anchors at 416, beside Ultralytics' autoanchor and plain k-means."""

import json

import numpy as np

import yolodata
from harness import (
    OURS,
    PEERS,
    WORK,
    convert_dataset,
    get_dataset_path,
    link_cars_dataset,
    make_synthetic_manifest,
    measure_command_seconds,
    measure_seconds,
    measure_seconds_and_megabytes,
    print_header,
    print_row,
    run_command,
)
from yolodata.analysis.anchor_fitting import fit_anchors_to_sizes
from yolodata.geometry.box_ops import size_iou

SEEDS = range(3)
AUTOANCHOR = """
import json, random, sys, time, types, numpy as np
from yolov5.utils.autoanchor import kmean_anchors
for file, seed in json.loads(sys.argv[1]):
    random.seed(seed); np.random.seed(seed)
    sizes = np.load(file)
    labels = np.hstack([np.zeros((len(sizes), 3)), sizes / 416])
    data = types.SimpleNamespace(shapes=np.array([[416.0, 416.0]]), labels=[labels])
    start = time.perf_counter()
    anchors = kmean_anchors(data, n=9, img_size=416, verbose=False)
    print("RESULT", json.dumps([anchors.tolist(), time.perf_counter() - start]))
"""


def run_autoanchor(jobs):
    """The anchors and the seconds of the call alone, for each (sizes, seed)."""
    for index, (sizes, _) in enumerate(jobs):
        np.save(WORK / f"sizes-{index}.npy", sizes)
    files = json.dumps([(f"sizes-{index}.npy", seed) for index, (_, seed) in enumerate(jobs)])
    lines = run_command(PEERS / "python", "-c", AUTOANCHOR, files).splitlines()
    return [json.loads(line[7:]) for line in lines if line.startswith("RESULT")]


def run_plain_kmeans(sizes, seed, update):
    anchors, assignments = np.random.default_rng(seed).choice(sizes, 9, replace=False), None
    for _ in range(300):
        if np.array_equal(assignments, assignments := size_iou(anchors, sizes).argmax(0)):
            break
        anchors = np.array([update(sizes[assignments == n], 0) if n in assignments else anchors[n] for n in range(9)])
    return anchors


def read_voc07_sizes():
    lines = get_dataset_path("voc2007-boxes.txt").read_text().splitlines()
    boxes = np.array([word for line in lines for word in line.split()[1:]], np.float32).reshape(-1, 5)
    return (boxes[:, 2:4] - boxes[:, :2] + 1) * np.float32(416 / 500)


def main():
    names = ("bccd", "raccoon", "cars")
    sets = [
        read_voc07_sizes(),
        *(yolodata.read_manifest(convert_dataset(get_dataset_path(name))).get_input_box_sizes(416) for name in names),
    ]
    large = yolodata.read_manifest(file := convert_dataset(link_cars_dataset(9_100))).get_input_box_sizes(416)
    jobs = [(sizes, seed) for sizes in sets for seed in SEEDS]

    def format_mean_ious(anchors, summary=np.mean):
        ious = [size_iou(np.float32(row), sizes).max(0).mean() for row, (sizes, _) in zip(anchors, jobs, strict=True)]
        return [f"{iou:.4f}" for iou in summary(np.reshape(ious, (len(sets), -1)), 1)]

    print_header("Method", "VOC07", *names, f"Seconds at {len(large):,} boxes")
    print_row("YOLOv3's defaults", *format_mean_ious([yolodata.Anchors.default().sizes] * len(jobs)), "")
    for name, update in (("mean", np.mean), ("median", np.median)):
        elapsed = measure_seconds(lambda update=update: run_plain_kmeans(large, 0, update), 1)
        print_row(
            f"IoU k-means, {name} update", *format_mean_ious([run_plain_kmeans(*job, update) for job in jobs]), elapsed
        )
    *peer_results, (_, peer_seconds) = run_autoanchor([*jobs, (large, 0)])
    print_row(
        "Ultralytics autoanchor, the call alone",
        *format_mean_ious([anchors for anchors, _ in peer_results]),
        peer_seconds,
    )
    command_seconds = measure_command_seconds(OURS / "yolodata", "anchors", file)
    fitted = [fit_anchors_to_sizes(sizes, 9, 416, seed).sizes for sizes, seed in jobs]
    print_row(
        "yolodata, the whole command",
        *format_mean_ious(fitted),
        f"{command_seconds:.2f} ({peer_seconds / command_seconds:.1f}x)",
    )
    print_row("yolodata, its worst seed", *format_mean_ious(fitted, np.min), "")

    elapsed, peak = measure_seconds_and_megabytes(
        OURS / "yolodata", "anchors", file := make_synthetic_manifest(1_000_000)
    )
    manifest = yolodata.read_manifest(file)
    encoding = measure_seconds(lambda: manifest.encode(yolodata.Grids(manifest.anchors)))
    print(f"\n1,000,000 boxes: {elapsed:.2f} s and {peak} MB; encoding alone, {1 / encoding:.1f} million boxes/s")


if __name__ == "__main__":
    main()
