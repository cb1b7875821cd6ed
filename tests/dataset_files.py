"""Small VOC directories of distinct images, for tests that work on a dataset over several commands."""

from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.builders import CAT, encode_image, make_image, make_voc_xml, run_cli

DOG = ("dog", 55, 10, 95, 70)


@cache
def encode_seeded_image(seed):
    return encode_image(make_image(seed, (100, 80)), quality=90)


def write_labels(stem, *objects, predicted=False):
    text = make_voc_xml(*objects)
    if predicted:
        text = text.replace("<annotation>", "<annotation><predicted>1</predicted>")
        text = text.replace("</name>", "</name><score>0.5</score>")
    Path(f"{stem}.xml").write_text(text)


def write_sample(stem, seed, objects=(CAT,), predicted=False):
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}.jpg").write_bytes(encode_seeded_image(seed))
    write_labels(stem, *objects, predicted=predicted)


def write_dataset(directory, seeds, objects=(CAT,), predicted=False):
    for seed in seeds:
        write_sample(f"{directory}/{seed}", seed, objects, predicted)


def run_yolodata(*arguments):
    """Run a command that must succeed, and return its JSON."""
    result = run_cli("yolodata", *arguments, "--json")
    assert result.code == 0, result.err
    return result.json


def read_rows(path="manifest.parquet"):
    """Read with pyarrow alone, so that no journal or migration applies."""
    return {row["id"]: row for row in pq.read_table(path).to_pylist()}


def read_column(name, path="manifest.parquet"):
    return {image_id: row[name] for image_id, row in read_rows(path).items()}


def read_object_field(name, path="manifest.parquet"):
    return {image_id: [box[name] for box in boxes] for image_id, boxes in read_column("objects", path).items()}


def modify_row(image_id, modify, path="manifest.parquet"):
    """Change one row in place as another program would, keeping the schema's metadata."""
    table = pq.read_table(path)
    rows = table.to_pylist()
    modify(next(row for row in rows if row["id"] == image_id))
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def set_first_x2(image_id, x2, path="manifest.parquet"):
    modify_row(image_id, lambda row: row["objects"][0].update(x2=x2), path)
