import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import yolodata
from tests.builders import convert_files, get_boxes_by_stem, make_voc_xml, run_cli
from tests.dataset_files import modify_row, read_rows, run_yolodata, write_dataset, write_sample
from yolodata.core.problems import Problem
from yolodata.storage import manifest_codec
from yolodata.storage.migration import migrate_version_1
from yolodata.structures.edits import EditRecord

PATH = "manifest.parquet"


@pytest.fixture
def encoded_sample(sample):
    yolodata.write_manifest(manifest := sample.with_anchors(yolodata.fit_anchors(sample)))
    return manifest


def test_file_has_the_documented_schema(encoded_sample):
    schema = pq.read_schema(PATH)
    assert schema.names[:7] == ["id", "path", "width", "height", "split", "objects", "targets"]
    assert schema.types[:5] == [pa.string(), pa.string(), pa.int32(), pa.int32(), pa.string()]
    corners = dict.fromkeys(("x1", "y1", "x2", "y2"), pa.float32())
    fields = {"label": pa.string(), **corners, "difficult": pa.bool_(), "truncated": pa.bool_()}
    fields |= {"crowd": pa.bool_(), "score": pa.float32()}
    assert schema.field("objects").type.value_type == pa.struct(fields)
    metadata = json.loads(schema.metadata[b"yolodata"])
    assert (metadata["format_version"], metadata["input_size"], len(metadata["anchors"])) == (2, 416, 9)
    assert (yolodata.read_manifest().targets.offsets == encoded_sample.targets.offsets).all()


def test_file_filtered_in_pandas_opens(encoded_sample):
    frame = pd.read_parquet(PATH)
    frame[frame.split == "train"].assign(camera="left").to_parquet(PATH)
    manifest = yolodata.read_manifest()
    assert get_boxes_by_stem(manifest) == get_boxes_by_stem(encoded_sample.where(encoded_sample.in_split("train")))
    assert manifest.targets is None
    assert not manifest.has_label_source("edited").any()
    assert run_cli("yolodata", "anchors").code == 0
    assert set(pd.read_parquet(PATH).camera) == {"left"}


def test_all_null_columns_open_after_pandas():
    convert_files({"a.xml": make_voc_xml()})
    pd.read_parquet(PATH).to_parquet(PATH)
    manifest = yolodata.read_manifest()
    assert (len(manifest), len(manifest.boxes)) == (1, 0)
    assert run_cli("yolodata", "stats").code == 0
    with pytest.raises(yolodata.YoloError, match="no image file"):
        manifest.image_file(0)


def test_stale_targets_are_never_returned(encoded_sample):
    pq.write_table(pq.read_table(PATH).slice(3), PATH)  # Unlike pandas, this keeps the metadata.
    assert yolodata.read_manifest().targets is None


def test_copy_in_another_directory_finds_its_images_and_dropped_images():
    write_dataset("voc", range(3))
    yolodata.write_manifest(yolodata.edit_manifest(yolodata.convert("voc").manifest, drop_images=["1"]), "a/b/copy.pq")
    assert yolodata.read_manifest("a/b/copy.pq").image_file(0).is_file()
    assert yolodata.convert("voc", "a/b/copy.pq").manifest.ids == ["0", "2"]


def test_long_problem_log_stays_under_a_readers_size_limit(sample, monkeypatch):
    """The limits are scaled down: parquet readers refuse a metadata value over 100 MB."""
    monkeypatch.setattr(manifest_codec, "_PROBLEMS_PER_KEY", 1000)
    problems = tuple(Problem(f"{index**3}.jpg", "no-labels", "no label file") for index in range(20_000))
    yolodata.write_manifest(replace(sample, problems=problems))
    assert pq.read_table(PATH, thrift_string_size_limit=50_000).num_rows == len(sample)
    assert yolodata.read_manifest().problems == problems


def test_predicted_labels_moved_to_test_get_no_split():
    write_dataset("voc", [0], predicted=True)
    yolodata.convert("voc")
    modify_row("0", lambda row: row.update(split="test", objects=[]))
    manifest = yolodata.read_manifest()
    assert (manifest.get_values("split"), manifest.get_values("label_source")) == ([None], ["predicted"])


@pytest.mark.parametrize(
    ("change", "cause"), [({"id": "1"}, "several rows"), ({"split": "dev"}, "'dev'"), ({"label_source": "x"}, "other")]
)
def test_invalid_row_is_named(change, cause):
    write_dataset("voc", range(2))
    yolodata.convert("voc")
    modify_row("0", lambda row: row.update(change))
    with pytest.raises(yolodata.YoloError, match=cause):
        yolodata.read_manifest()


def test_read_manifest_rejects_invalid_files(sample):
    Path("truncated.parquet").write_bytes(Path(PATH).read_bytes()[:-100])
    pq.write_table(pa.table({"a": [1]}), "other.parquet")
    pq.write_table(pq.read_table(PATH).replace_schema_metadata({"yolodata": '{"format_version": 99}'}), "new.parquet")
    causes = {"truncated": "not a manifest", "other": "no column id", "new": "Upgrade", "absent": "does not exist"}
    for name, cause in causes.items():
        result = run_cli("yolodata", "stats", f"{name}.parquet")
        assert result.code == 1
        assert cause in result.err
        assert f"{name}.parquet" in result.err


def with_version_1_log(manifest, *messages):
    problems = tuple(Problem("edit", "edited", message) for message in messages)
    images = manifest.images.select(["id", "path", "width", "height", "split", "label_path", "label_crc", "image_crc"])
    return migrate_version_1(replace(manifest, images=images, problems=problems, edits=EditRecord()))


def test_version_1_class_edits_are_recovered_from_the_log(sample):
    renames = [("square", "circle"), ("circle", "square"), ("a", "b"), ("b", "triangle")]
    messages = [f"Renamed '{old}' to '{new}'" for old, new in renames]
    messages += ["Dropped 1,200 boxes of class 'misc'", "Dropped 3 boxes with a side under 2.5 px"]
    edits = with_version_1_log(sample, *messages).edits
    assert edits.class_map == {"square": "circle", "circle": "square", "a": "triangle", "b": "triangle", "misc": None}
    assert edits.min_side == 2.5


@pytest.mark.parametrize(
    "listing", ["1 images that repeat another: voc/copy.jpg", "6 images that repeat another: a, ..."]
)
def test_version_1_dropped_duplicates_stay_dropped(listing):
    write_dataset("voc", range(2))
    yolodata.write_manifest(with_version_1_log(yolodata.convert("voc").manifest, f"Dropped {listing}"))
    write_sample("voc/copy", 0)
    write_dataset("voc", [2])
    for _ in range(2):
        run_yolodata("convert", "voc")
        assert list(read_rows()) == ["0", "1", "2"]
