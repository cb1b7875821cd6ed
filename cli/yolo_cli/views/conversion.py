"""The summary of `yolodata convert`."""

from pathlib import Path

from yolo_cli.app import print_stdout
from yolo_cli.views.dataset import show_classes, show_problems
from yolodata.analysis.statistics import build_class_table, build_split_table
from yolodata.ingest.sources import Conversion


def show_conversion(result: Conversion, output: Path) -> None:
    """Print the classes, problems and totals of `result`, which was written to `output`."""
    manifest = result.manifest
    show_classes(build_class_table(manifest), build_split_table(manifest))
    show_problems(manifest.problems, examples=3)
    for note in result.notes:
        print_stdout(note)
    boxes = f"{result.boxes_kept:,} of {result.boxes_read:,} boxes kept, {result.boxes_dropped:,} dropped"
    counts = {source: int(manifest.has_label_source(source).sum()) for source in ("predicted", "unlabeled")}
    details = ", ".join(f"{count:,} {source}" for source, count in counts.items() if count)
    images = f"{len(manifest):,} images ({details})" if details else f"{len(manifest):,} images"
    print_stdout(f"Wrote {output}: {images}, {boxes}.")
