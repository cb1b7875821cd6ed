"""Times reading, correcting, saving and undoing on a large manifest, and a very long problem log."""

import argparse
import shutil
import time
from dataclasses import replace

import numpy as np

import yolodata
from harness import WORK, make_synthetic_manifest, measure_seconds, print_header, print_row
from yolodata.analysis.diff import diff_manifests
from yolodata.core.problems import Problem
from yolodata.storage.undo import undo_write
from yolodata.transforms.corrections import get_object_records, replace_objects
from yolodata.transforms.editor import ManifestEditor


def measure_corrections(editor, count):
    """Return the milliseconds until each of `count` corrections is durable."""
    milliseconds = []
    for row in np.random.default_rng(0).integers(len(editor.manifest), size=count).tolist():
        start = time.perf_counter()
        records = get_object_records(editor.manifest, row)
        editor.apply([replace_objects(editor.manifest, row, records[1:])])
        milliseconds.append(1000 * (time.perf_counter() - start))
    return milliseconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="A tenth of the size.")
    num_boxes = 100_000 if parser.parse_args().quick else 1_000_000
    shutil.rmtree(directory := WORK / "storage", ignore_errors=True)
    path = directory / "manifest.parquet"
    manifest = yolodata.read_manifest(make_synthetic_manifest(num_boxes))
    manifest = replace(manifest, root=directory).with_objects_hash()

    def report(name, function, runs=3):
        print_row(name, 1000 * measure_seconds(function, runs))

    print_header(f"{len(manifest):,} images, {num_boxes:,} boxes", "ms")
    report("Write, with history", lambda: yolodata.write_manifest(manifest, path))
    report("Read", lambda: yolodata.read_manifest(path))
    milliseconds = measure_corrections(editor := ManifestEditor(path), 50)
    print_row("One durable correction, median of 50", float(np.median(milliseconds)))
    print_row("One durable correction, slowest of 50", max(milliseconds))
    report("Read, with 50 corrections in the journal", lambda: yolodata.read_manifest(path))
    report("Save the journal", editor.flush, 1)
    report("Diff", lambda: diff_manifests(manifest, path))
    report("Undo", lambda: undo_write(path), 1)

    rng = np.random.default_rng(0)
    problems = tuple(Problem(f"{rng.bytes(40).hex()}.jpg", "no-labels", "no label file") for _ in range(2 * num_boxes))
    report(
        f"Write {len(problems):,} problems",
        lambda: yolodata.write_manifest(replace(manifest, problems=problems), path),
        1,
    )
    start = time.perf_counter()
    if yolodata.read_manifest(path).problems != problems:
        raise SystemExit("The problem log did not read back.")
    print_row(f"Read {len(problems):,} problems", 1000 * (time.perf_counter() - start))
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
