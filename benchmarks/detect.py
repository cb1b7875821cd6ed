"""CPU detection from image files to boxes, with Darknet-53 at 416, beside OpenCV, plain PyTorch and ONNX Runtime."""

import argparse
import shutil
import sys
import time
from collections import deque

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.ops import batched_nms

import yolodata
import yolov3
from harness import OURS, WORK, convert_dataset, get_dataset_path, measure_command_seconds, print_header, print_row
from yolov3.checkpoint.native import load_checkpoint, save_checkpoint
from yolov3.models.decoder import Decoder
from yolov3.models.spec import LITE_BACKBONE, ModelSpec
from yolov3.models.yolo import YoloV3

DATASETS = {
    "voc100": "voc100 (mostly 4:3)",
    "raccoon": "raccoon (mixed shapes)",
    "aquarium": "aquarium (portrait)",
    "visdrone": "visdrone (large, wide)",
    "cars": "cars (square)",
}
WARMUP_COUNT, RUNTIME_PASSES = 2, 4


@torch.no_grad()
def save_random_checkpoint(model_name, path):
    """Save a model with 80 classes and random weights. The network's speed does not depend on their values."""
    torch.manual_seed(0)
    model = YoloV3(ModelSpec(model_name, tuple(map(str, range(80))), yolodata.Anchors.default(), lite_heads="residual"))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            module.weight.uniform_(0.2, 0.6)
    model(torch.rand(2, 3, 256, 256))
    save_checkpoint(path, model)
    return path


def create_opencv_detector(weights_path):
    import cv2

    network = cv2.dnn.readNetFromDarknet(str(weights_path.with_suffix(".cfg")), str(weights_path))

    def detect(path):
        image = cv2.imread(str(path))
        image = cv2.resize(image, None, fx=(scale := 416 / max(image.shape)), fy=scale)
        bottom, right = 416 - image.shape[0], 416 - image.shape[1]
        image = cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(128,) * 3)
        network.setInput(cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True))
        rows = np.concatenate(network.forward(network.getUnconnectedOutLayersNames()))
        rows = rows[rows[:, 5:].max(1) > 0.25]
        return cv2.dnn.NMSBoxesBatched(rows[:, :4] * 416, rows[:, 5:].max(1), rows[:, 5:].argmax(1), 0.25, 0.45)

    return detect


def create_plain_pytorch_detector(checkpoint, device="cpu"):
    """Return a function that runs its file arguments as one float32 batch of squares, on the unmodified model."""
    model = load_checkpoint(checkpoint).to(device)
    decoder = Decoder(model.spec).to(device)

    @torch.inference_mode()
    def detect(*paths):
        images = [ImageOps.pad(Image.open(p).convert("RGB"), (416, 416), Image.BILINEAR, (128,) * 3) for p in paths]
        batch = torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2).contiguous() / 255
        for boxes, scores in zip(*decoder(model(batch)), strict=True):
            anchors, labels = (scores > 0.25).nonzero(as_tuple=True)
            boxes[anchors][batched_nms(boxes[anchors], scores[anchors, labels], labels, 0.45)].cpu()

    return detect


def sample_paths(dataset_name, count):
    paths = sorted(get_dataset_path(dataset_name).rglob("*.jpg"))
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[:count]]


def measure_milliseconds(detect_all, paths):
    """Return the time per image of one pass. It includes the cost of shapes that `detect_all` has not seen."""
    start = time.perf_counter()
    deque(detect_all(paths), 0)
    return 1000 * (time.perf_counter() - start) / len(paths)


def warm_up(detect_all):
    deque(detect_all(sample_paths("bccd", WARMUP_COUNT)), 0)
    return detect_all


def print_dataset_table(checkpoint, detect_with_opencv, image_count):
    stream = warm_up(yolov3.Detector(checkpoint, device="cpu").stream)
    print_header("Images, one pass", "OpenCV DNN, ms per image", "`Detector.stream`", "Speed-up")
    for name, description in DATASETS.items():
        paths = sample_paths(name, image_count)
        # OpenCV's input is always square, so fewer images give the same mean. It runs twice, to cancel drift.
        time_before = measure_milliseconds(detect_with_opencv, paths[:6])
        stream_time = measure_milliseconds(stream, paths)
        opencv_time = (time_before + measure_milliseconds(detect_with_opencv, paths[6:12])) / 2
        print_row(description, round(opencv_time), round(stream_time), opencv_time / stream_time)


def print_runtime_table(checkpoint, detect_with_opencv, image_count):
    """Print each runtime's fastest pass. The runtimes alternate, so that drift affects them alike."""
    (onnx_path,) = yolov3.export_model(checkpoint, "onnx")
    (int8_path,) = yolov3.export_model(checkpoint, int8=True, manifest=convert_dataset(get_dataset_path("voc100")))

    def map_over(detect):
        return lambda paths: map(detect, paths)

    runtimes = {
        "OpenCV DNN": detect_with_opencv,
        "Plain PyTorch": map_over(create_plain_pytorch_detector(checkpoint)),
        "`Detector.stream`": yolov3.Detector(checkpoint, device="cpu").stream,
        "`Detector`, one call per image": map_over(yolov3.Detector(checkpoint, device="cpu")),
        "The ONNX export on ONNX Runtime": yolov3.Detector(onnx_path).stream,
        "The same in INT8": yolov3.Detector(int8_path).stream,
    }
    paths = sample_paths("voc100", image_count)
    passes = [
        [measure_milliseconds(detect_all, paths) for detect_all in runtimes.values()] for _ in range(RUNTIME_PASSES)
    ]
    times = dict(zip(runtimes, np.min(passes, 0).tolist(), strict=True))
    print_header("Runtime, on voc100", "ms per image", "Against OpenCV", "Against PyTorch")
    for name, milliseconds in times.items():
        print_row(name, round(milliseconds), times["OpenCV DNN"] / milliseconds, times["Plain PyTorch"] / milliseconds)


def print_startup_table(directory):
    checkpoint = save_random_checkpoint(LITE_BACKBONE, directory / "lite.safetensors")
    commands = {
        "`import torch`": (sys.executable, "-c", "import torch, os; os._exit(0)"),
        "`import torch, torchvision, timm`": (sys.executable, "-c", "import torch, torchvision, timm, os; os._exit(0)"),
        "`yolov3 detect`, one image with `lite`": (
            *(OURS / "yolov3", "detect", *sample_paths("voc100", 1), "--weights", checkpoint, "--out", directory),
        ),
    }
    print_header("Whole process", "Seconds")
    for name, command in commands.items():
        print_row(name, measure_command_seconds(*command))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the comparison with OpenCV")
    parser.add_argument("--default-malloc", action="store_true", help="omit `configure_malloc`, which `detect` calls")
    arguments = parser.parse_args()
    if not arguments.default_malloc:
        yolov3.configure_malloc()
    shutil.rmtree(directory := WORK / "detect", ignore_errors=True)
    checkpoint = save_random_checkpoint("yolov3", directory / "a.safetensors")
    detect_file = create_opencv_detector(yolov3.export_model(checkpoint, "darknet")[0])
    detect_with_opencv = warm_up(lambda paths: map(detect_file, paths))
    print_dataset_table(checkpoint, detect_with_opencv, 48)
    if not arguments.quick:
        print_startup_table(directory)
        print_runtime_table(checkpoint, detect_with_opencv, 9)


if __name__ == "__main__":
    main()
