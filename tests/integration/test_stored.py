"""Files that a release wrote must open in every later one. Nothing under stored/ is ever regenerated.

The checkpoints hold a repeating pattern instead of trained weights, so that they compress to almost nothing.
Each interrupted.tar.xz holds ten images, their manifest with `kitten` renamed to `cat`, and a run of three epochs
that a signal stopped after the first.
"""

import csv
import json
import lzma
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import yolodata
import yolov3
from tests.builders import get_problem_codes, run_cli
from tests.dataset_files import read_column, read_object_field, run_yolodata, set_first_x2, write_dataset
from yolodata.storage import manifest_codec
from yolodata.structures.edits import DroppedImage, RejectedFinding, Source
from yolodata.transforms.corrections import get_object_records
from yolov3.checkpoint import native

STORED = Path(__file__).parents[1] / "stored"
VERSIONS = sorted(path.name for path in STORED.iterdir())


def read_expected(version, name):
    return json.loads((STORED / version / "expected.json").read_text())[name]


def extract_run(version):
    with tarfile.open(STORED / version / "interrupted.tar.xz") as archive:
        archive.extractall(filter="data")


def test_current_versions_are_stored():
    assert (STORED / f"v{manifest_codec.FORMAT_VERSION}/manifest.parquet").exists()
    assert (STORED / f"v{native.FORMAT_VERSION}/lite.safetensors.xz").exists()


@pytest.mark.parametrize("version", VERSIONS)
def test_manifest_opens(version):
    manifest = yolodata.read_manifest(STORED / version / "manifest.parquet")
    boxes = {
        Path(manifest.get_name(row)).stem: [list(record.values())[:5] for record in get_object_records(manifest, row)]
        for row in range(len(manifest))
    }
    flat_indices = yolodata.Grids(manifest.anchors).get_flat_indices(manifest.targets).tolist()
    actual = {"boxes": boxes, "anchors": manifest.anchors.sizes, "slots": flat_indices}
    actual["problems"] = get_problem_codes(manifest)
    assert json.loads(json.dumps(actual)) == read_expected(version, "manifest")
    assert (manifest.boxes.difficult.sum(), manifest.boxes.truncated.sum()) == (1, 1)
    assert sorted(manifest.splits) == [-1, 0, 1]


def test_version_2_keeps_its_edits_and_hashes():
    manifest = yolodata.read_manifest(STORED / "v2/manifest.parquet")
    assert manifest.get_values("label_source") == ["file", "edited", "predicted"]
    assert manifest.hash_boxes().tolist() == pq.read_table(STORED / "v2/manifest.parquet")["objects_hash"].to_pylist()
    assert (manifest.boxes.crowd.tolist(), manifest.boxes.score[-1]) == ([False, False, True, False], 0.5)
    edits = manifest.edits
    assert set(edits.sources) == {Source("voc", merged=False), Source("predicted", merged=True)}
    assert (edits.class_map, edits.min_side) == ({"kitten": "cat"}, 2)
    (dropped,) = edits.dropped_images
    assert dropped == DroppedImage("gone", "voc/gone.jpg", "voc/gone.xml", *dropped[3:5], None, "user")
    assert edits.rejected_findings == (RejectedFinding("a", "spurious", (10, 20, 50, 60), "cat", None),)


@pytest.mark.parametrize("version", VERSIONS)
def test_update_keeps_stored_splits_and_edits(version):
    extract_run(version)
    expected_splits = read_column("split")
    set_first_x2("0", 60)
    write_dataset("voc", [10], [("kitten", 10, 20, 50, 60)])
    summary = run_yolodata("convert", "voc")
    assert (summary["added"], summary["relabeled"], summary["classes"]) == (1, 0, ["dog", "cat"])
    assert read_column("split") == expected_splits | {"10": None}
    assert read_object_field("x2")["0"] == [60]
    assert [image_id for image_id, source in read_column("label_source").items() if source != "file"] == ["0"]


@pytest.mark.parametrize("version", VERSIONS)
def test_interrupted_run_resumes(version):
    extract_run(version)
    yolov3.resume("run")
    with open("run/metrics.csv", newline="") as file:
        assert [row["epoch"] for row in csv.DictReader(file)] == ["1", "2", "3"]


@pytest.mark.parametrize("version", VERSIONS)
def test_eval_of_a_stored_run_excludes_its_training_images(version):
    extract_run(version)
    manifest = yolodata.read_manifest()
    yolodata.write_manifest(manifest.with_splits(np.array([2, 2, 2, 0, 0, 0, 1, 1, 2, 2])))
    result = run_cli("yolov3", "eval", "--weights", "run", "--json")
    assert (result.json["images"], result.json["excluded_training_images"]) == (2, 3)
    assert ("Cannot verify" in result.err) == (version == "v1")


@pytest.mark.parametrize(
    "archive", sorted(STORED.glob("*/*.safetensors.xz")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_checkpoint_opens(archive):
    (path := Path(archive.stem)).write_bytes(lzma.decompress(archive.read_bytes()))
    model, expected = native.load_checkpoint(path), read_expected(archive.parent.name, path.stem)
    assert list(model.spec.classes) == expected["classes"]
    assert list(map(list, model.spec.anchors.sizes)) == expected["anchors"]
    with torch.no_grad():
        logits = [head[0, :7, 1, 1].tolist() for head in model(torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64))]
    assert np.array(logits) == pytest.approx(np.array(expected["logits"]), abs=1e-3, rel=1e-3)
