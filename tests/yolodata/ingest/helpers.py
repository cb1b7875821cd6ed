"""Builders and accessors for the conversion tests."""

import json
from pathlib import Path

import yolodata
from tests.builders import encode_image, write_files
from yolodata.ingest.sources import read_sources

CAT_LINE = "0 0.3 0.5 0.4 0.5\n"
DOG = ("dog", 60, 8, 90, 40)
NAMES_YAML = "names: [cat, dog]\n"
CATEGORIES = ({"id": 1, "name": "cat"}, {"id": 2, "name": "dog"})
JPEG, PNG = encode_image(), encode_image(kind="PNG")


def read_files(files, source=".", **options):
    """Write `files` under data/, and return their manifest after checking that every box is accounted for."""
    conversion = read_sources([write_files(files) / source], Path.cwd(), yolodata.ConvertOptions(**options))
    manifest = conversion.manifest
    assert conversion.boxes_read == len(manifest.boxes) + sum(problem.dropped for problem in manifest.problems)
    assert len(set(manifest.ids)) == len(manifest)
    return manifest


def get_column_by_path(manifest, column):
    """Map each image's path under data/, or the id of a row with no image, to its value in `column`."""
    names = [(path or row_id).removeprefix("data/") for path, row_id in zip(manifest.paths, manifest.ids, strict=True)]
    assert len(set(names)) == len(names)
    return dict(zip(names, manifest.images[column].to_pylist(), strict=True))


def get_splits(manifest):
    return get_column_by_path(manifest, "split")


def make_yolo_files(*stems, text=CAT_LINE):
    return {f"images/{stem}.jpg": JPEG for stem in stems} | {f"labels/{stem}.txt": text for stem in stems}


def make_coco_entry(image_id=1, category_id=1, **fields):
    return {"image_id": image_id, "category_id": category_id, "bbox": [10, 20, 40, 40]} | fields


def make_coco_json(*filenames, entries=None, categories=CATEGORIES, image_ids=None):
    """By default, images count from 1 and each has one cat."""
    image_ids = image_ids or range(1, len(filenames) + 1)
    images = [
        {"id": image_id, "file_name": filename, "width": 100, "height": 80}
        for image_id, filename in zip(image_ids, filenames, strict=True)
    ]
    entries = [make_coco_entry(image_id) for image_id in image_ids] if entries is None else entries
    return json.dumps({"images": images, "annotations": entries, "categories": categories})
