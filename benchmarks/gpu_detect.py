"""Detection throughput on CUDA with Darknet-53 at 416, from bccd's JPEG files to boxes, beside other runtimes."""

import argparse
import time
from collections import deque
from importlib.util import find_spec
from itertools import batched, cycle, islice
from pathlib import Path

import torch

import yolodata
import yolov3
from detect import create_plain_pytorch_detector, save_random_checkpoint
from harness import WORK, get_dataset_path, print_header, print_row
from yolov3.checkpoint.loading import load_model
from yolov3.inference.engines.eager import EagerEngine


def measure_rate(detect, paths, warmup_count):
    """Return images/s of one `detect(paths)` call, after a warm-up call on the first `warmup_count` paths."""
    detect(paths[:warmup_count])
    start = time.perf_counter()
    detect(paths)
    return len(paths) / (time.perf_counter() - start)


def create_ultralytics_detector(device, batch_size):
    """Return its YOLOv3, with random weights, in float16 and with its own batched file loader."""
    from ultralytics import YOLO

    model, list_path = YOLO("yolov3.yaml"), WORK / "gpu-detect-sources.txt"
    options = {"imgsz": 416, "half": device != "cpu", "device": device, "batch": batch_size, "verbose": False}

    def detect(paths):
        list_path.write_text("\n".join(map(str, paths)))
        deque(model.predict(str(list_path), stream=True, **options), 0)

    return detect


@torch.inference_mode()
def print_precision(detector, checkpoint, paths):
    """Print the largest differences from float32, over the anchors that score above 0.1 or else the 100 best."""
    images = torch.stack([torch.from_numpy(detector.preprocessor.load(path).pixels) for path in paths])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected_boxes, expected_scores = EagerEngine(load_model(checkpoint), detector.device)(images)
    boxes, scores = detector.engine(images)
    best_scores = expected_scores.amax(2)
    mask = best_scores >= best_scores.flatten().topk(100).values[-1].clamp(max=0.1)
    print_header("Against float32", "Anchors", "Largest score difference", "Largest box difference, pixels")
    score_error, box_error = (scores - expected_scores).abs().max(), (boxes - expected_boxes)[mask].abs().max()
    print_row(str(detector.engine.dtype), int(mask.sum()), f"{score_error:.4f}", float(box_error))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="run a few images on the CPU, to test this script")
    parser.add_argument("--weights", type=Path, help="a trained Darknet-53; random weights leave NMS nothing to do")
    parser.add_argument("--images", type=int, default=30_000, help="the number of files for the streaming row")
    args = parser.parse_args()
    device, batch_size, num_batches = ("cpu", 1, 1) if args.dry_run else ("cuda:0", 32, 12)
    print("CPU dry run" if args.dry_run else torch.cuda.get_device_name(), "with torch", torch.__version__)
    checkpoint = args.weights or save_random_checkpoint("yolov3", WORK / "gpu-detect.safetensors")
    paths = list(islice(cycle(sorted(get_dataset_path("bccd").rglob("*.jpg"))), 2 if args.dry_run else args.images))
    default_detector = yolov3.Detector(checkpoint, device=device)
    detector = yolov3.Detector(checkpoint, device=device, cuda_pipeline=True)
    detect_plain = create_plain_pytorch_detector(checkpoint, device)
    decoded_image = yolodata.load_image(paths[0])[0].resize((416, 416))
    square_batch = detector.engine.allocate_batch((batch_size, 416, 416, 4)).random_(256)

    @torch.inference_mode()
    def run_model(batch_paths):
        for _ in batched(batch_paths, batch_size):
            _, scores = detector.engine(square_batch)
        scores.max().item()

    few_count, batched_count = 5 * num_batches, batch_size * num_batches
    cases = {
        "yolov3, files, `stream`": (5 * batched_count, lambda files: deque(default_detector.stream(files), 0)),
        "yolov3, one file per call": (few_count, lambda files: list(map(default_detector, files))),
        "`cuda_pipeline`, files, `stream`": (len(paths), lambda files: deque(detector.stream(files), 0)),
        "`cuda_pipeline`, upload and model alone, 416x416": (5 * batched_count, run_model),
        "`cuda_pipeline`, one file per call": (few_count, lambda files: list(map(detector, files))),
        "`cuda_pipeline`, one decoded image per call": (
            few_count,
            lambda files: [detector(decoded_image) for _ in files],
        ),
        "Plain PyTorch, files in batches": (
            batched_count,
            lambda files: [detect_plain(*batch) for batch in batched(files, batch_size)],
        ),
        "Plain PyTorch, one file per call": (few_count, lambda files: list(map(detect_plain, files))),
    }
    if find_spec("ultralytics"):
        cases["Ultralytics YOLOv3, files in batches"] = (
            2 * batched_count,
            create_ultralytics_detector(device, batch_size),
        )
    print_header("Detection", "ms per image", "Images/s")
    for name, (count, detect) in cases.items():
        case_paths = paths[: 1 if args.dry_run else count]
        rate = measure_rate(detect, case_paths, 4 * batch_size if count > few_count else 4)
        print_row(name, 1000 / rate, round(rate))
    print_precision(detector, checkpoint, paths[:batch_size])


if __name__ == "__main__":
    main()
