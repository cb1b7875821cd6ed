"""`stats`, and `check` beside cleanvision. `--quick` uses a tenth of the images."""

import shutil
import sys

from harness import (
    OURS,
    PEERS,
    WORK,
    convert_dataset,
    get_dataset_path,
    link_cars_dataset,
    make_synthetic_manifest,
    measure_command_seconds,
    measure_seconds_and_megabytes,
    print_header,
    print_row,
)
from yolodata.analysis.similarity.cache import get_cache_path

CLEANVISION = "import sys, cleanvision; cleanvision.Imagelab(sys.argv[1]).find_issues()"


def main():
    is_quick = "--quick" in sys.argv
    num_images, num_boxes = (1_000, 100_000) if is_quick else (10_000, 1_000_000)
    print_header("Command", "Input", "Seconds", "Peak MB")
    for description, manifest_path in (
        (f"{num_images:,} images", convert_dataset(link_cars_dataset(num_images))),
        (f"{num_boxes:,} boxes", make_synthetic_manifest(num_boxes)),
    ):
        print_row("stats", description, *measure_seconds_and_megabytes(OURS / "yolodata", "stats", manifest_path))

    # Distinct files, since `check` decodes byte-identical ones only once.
    paths = sorted(get_dataset_path("cars").rglob("*.jpg"))[:: 10 if is_quick else 1]
    (directory := WORK / f"cars-distinct-{len(paths)}").mkdir(exist_ok=True)
    for path in paths:
        for source in (path, path.with_suffix(".xml")):
            shutil.copyfile(source, directory / source.name)
    command = (OURS / "yolodata", "check", convert_dataset(directory))
    first_seconds = measure_command_seconds(*command, runs=2, fresh=get_cache_path(WORK))
    repeat_seconds = measure_command_seconds(*command, runs=2)
    baseline_seconds = measure_command_seconds(PEERS / "python", "-c", CLEANVISION, directory, runs=1)
    print_header("Images", "check, s", "check again, s", "cleanvision, s", "Ratio")
    print_row(len(paths), first_seconds, repeat_seconds, baseline_seconds, baseline_seconds / first_seconds)


if __name__ == "__main__":
    main()
