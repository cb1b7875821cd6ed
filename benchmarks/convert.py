"""`yolodata convert` beside hotcoco and globox, as whole processes.

Pass --quick for 8,840 files and a 30 MB COCO file, or --million to add a million VOC files.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import yolodata
from harness import (
    OURS,
    PEERS,
    WORK,
    link_cars_dataset,
    measure_command_seconds,
    measure_seconds,
    measure_seconds_and_megabytes,
    print_header,
    print_row,
    run_command,
)
from yolodata.formats.protocol import ExportDataset, ExportImage, LabeledBox
from yolodata.formats.registry import get_format
from yolodata.ingest.fingerprints import SETTLING_NANOSECONDS
from yolodata.storage.locking import get_state_directory

OUTPUT = WORK / "out.parquet"


def build_convert_command(source):
    return OURS / "yolodata", "convert", source, "-o", OUTPUT


def remove_output():
    """Remove the manifest with its cache and history, so that the next conversion is a first one."""
    OUTPUT.unlink(missing_ok=True)
    shutil.rmtree(get_state_directory(OUTPUT), ignore_errors=True)


def measure_first_conversion(source, runs=3):
    times = []
    for _ in range(runs):
        remove_output()
        times.append(measure_seconds(lambda: run_command(*build_convert_command(source)), 1))
    return min(times)


def iterate_export_images(manifest):
    names = [manifest.classes[label] for label in manifest.boxes.label.tolist()]
    for row, path in enumerate(manifest.paths):
        rows = manifest.get_box_slice(row)
        boxes = [
            LabeledBox(name, *xyxy) for name, xyxy in zip(names[rows], manifest.boxes.xyxy[rows].tolist(), strict=True)
        ]
        yield ExportImage(Path(path).name, tuple(manifest.sizes[row].tolist()), boxes, "train", row + 1)


def link_dataset(num_files, format_name):
    """The labels of `link_cars_dataset` in another format, beside a link to its images. Kept for the next run."""
    if (directory := WORK / f"cars-{num_files}-{format_name}").exists():
        return directory
    voc_directory = link_cars_dataset(num_files)
    remove_output()
    manifest = yolodata.convert(voc_directory, OUTPUT).manifest
    partial = Path(tempfile.mkdtemp(dir=WORK))
    (partial / "images").mkdir()
    (partial / "images/train").symlink_to(voc_directory / "JPEGImages")
    for name, content in get_format(format_name).write(
        ExportDataset(iterate_export_images(manifest), manifest.classes)
    ):
        (partial / name).parent.mkdir(parents=True, exist_ok=True)
        (partial / name).write_bytes(content)
    return partial.rename(directory)


def write_large_coco(megabytes, num_images):
    """A COCO file of plain boxes, which has the most entries per byte, for the images of `link_cars_dataset`."""
    if (directory := WORK / f"coco-{megabytes}mb").exists():
        return directory
    partial, rng = Path(tempfile.mkdtemp(dir=WORK)), np.random.default_rng(0)
    (partial / "images").symlink_to(link_cars_dataset(num_images) / "JPEGImages")
    images = [{"id": index, "file_name": f"{index:07}.jpg", "width": 416, "height": 416} for index in range(num_images)]
    categories = [{"id": index, "name": f"class {index}"} for index in range(80)]
    with (partial / "instances.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        annotation_id = 0
        while file.tell() < megabytes * 10**6:
            for x, y, width, height in rng.uniform(1, 200, (10_000, 4)).round(2).tolist():
                annotation_id += 1
                file.write(
                    f'{", " * (annotation_id > 1)}{{"id": {annotation_id}, "image_id": {annotation_id % num_images}, '
                    f'"category_id": {annotation_id % 80}, "bbox": [{x}, {y}, {width}, {height}], '
                    f'"area": {width * height:.2f}, "iscrowd": 0}}'
                )
        file.write("]}")
    return partial.rename(directory)


def compare_voc(sizes):
    print_header("VOC files", "First, s", "Update, s", "hotcoco, s", "First, ratio", "Update, ratio", "globox, s")
    for num_files in sizes:
        directory = link_cars_dataset(num_files)
        time.sleep(SETTLING_NANOSECONDS / 1e9)  # The result of a file that was just written is not cached.
        first = measure_first_conversion(directory)
        update = measure_command_seconds(*build_convert_command(directory))
        labels = directory / "Annotations"
        arguments = ("--from", "voc", "--to", "coco", "--input", labels, "--output", "out.json")
        hotcoco = measure_command_seconds(PEERS / "coco", "convert", *arguments)
        arguments = ("-f", "pascalvoc", "-F", "coco", "-A", labels, "out.json")
        globox = measure_command_seconds(PEERS / "globox", "convert", *arguments, runs=1)
        print_row(num_files, first, update, hotcoco, hotcoco / first, hotcoco / update, globox)


def compare_other_formats(num_files):
    print_header("Format", "Images", "yolodata, s", "globox, s", "Ratio")
    coco, yolo = (link_dataset(num_files, name) for name in ("coco", "yolo"))
    inputs = {
        "COCO": (coco, ("-f", "coco", coco / "annotations/instances_train.json")),
        "YOLO": (yolo, ("-f", "yolov5", "-d", yolo / "images/train", yolo / "labels/train")),
    }
    for title, (directory, arguments) in inputs.items():
        ours = measure_first_conversion(directory)
        globox = measure_command_seconds(
            PEERS / "globox", "convert", "-F", "coco", "-A", *arguments, "out.json", runs=1
        )
        print_row(title, num_files, ours, globox, globox / ours)


def measure_memory(sources):
    print_header("Input", "Seconds", "Peak MB")
    for title, source in sources.items():
        remove_output()
        print_row(title, *measure_seconds_and_megabytes(*build_convert_command(source)))


def main():
    is_quick = "--quick" in sys.argv
    num_files, megabytes = (8_840, 30) if is_quick else (100_000, 300)
    compare_voc(sorted({200, 8_840, num_files}))
    compare_other_formats(num_files)
    sources = {
        f"{num_files:,} VOC files": link_cars_dataset(num_files),
        f"{megabytes} MB of COCO JSON": write_large_coco(megabytes, num_files),
    }
    if "--million" in sys.argv:
        sources["1,000,000 VOC files"] = link_cars_dataset(1_000_000)
    measure_memory(sources)
    print(f"\n--help: {measure_command_seconds(OURS / 'yolodata', '--help', runs=5):.2f} s")


if __name__ == "__main__":
    main()
