"""Time to export labels in each format, and to read them back. The rows have no images, so nothing is copied."""

import argparse
import shutil

from harness import OURS, WORK, make_synthetic_manifest, measure_seconds_and_megabytes, print_header, print_row
from yolodata.formats.registry import FORMATS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Use 20,000 boxes instead of 400,000.")
    box_count = 20_000 if parser.parse_args().quick else 400_000
    WORK.mkdir(parents=True, exist_ok=True)
    manifest_path, directory = make_synthetic_manifest(box_count), WORK / "export"

    print_header(f"Format, {box_count:,} boxes", "Export (s)", "Export (MB)", "Convert (s)", "Convert (MB)")
    for label_format in FORMATS:
        if label_format.image_directory is None:
            continue
        shutil.rmtree(directory, ignore_errors=True)
        command = OURS / "yolodata"
        export = measure_seconds_and_megabytes(
            command, "export", manifest_path, "--to", label_format.name, "-o", directory
        )
        convert = ("n/a", "n/a")  # YOLO text states no image size, so it cannot be read without the images.
        if label_format.name != "yolo":
            convert = measure_seconds_and_megabytes(command, "convert", directory, "-o", directory / "manifest.parquet")
        print_row(label_format.title, *export, *convert)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
