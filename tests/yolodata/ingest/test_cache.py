"""A second conversion reads only what changed, and gives the result of a first one."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import yolodata
from tests.builders import CAT, encode_image, make_voc_files, make_voc_xml, write_files
from tests.yolodata.ingest.helpers import DOG, JPEG, make_coco_entry, make_coco_json, make_yolo_files
from yolodata.ingest import fingerprints, prefetch, worker
from yolodata.ingest.sources import read_sources

CACHE = Path("cache")


@pytest.fixture
def opened_files(monkeypatch):
    """The names of the label files and images that workers open. Files count as settled at once."""
    names = []

    def record_calls(function):
        return lambda path: names.append(Path(path).name) or function(path)

    monkeypatch.setattr(fingerprints, "SETTLING_NANOSECONDS", -(10**10))
    monkeypatch.setattr(worker, "read_label_file", record_calls(worker.read_label_file))
    monkeypatch.setattr(worker, "read_header", record_calls(worker.read_header))
    return names


def read_data(cache_directory=CACHE, **options):
    conversion = read_sources(
        [Path("data")], Path.cwd(), yolodata.ConvertOptions(**options), cache_directory=cache_directory
    )
    manifest, boxes = conversion.manifest, conversion.manifest.boxes
    box_columns = [column.tolist() for column in (boxes.image, boxes.xyxy, boxes.label, boxes.difficult, boxes.crowd)]
    return manifest.images.to_pylist(), box_columns, manifest.classes, manifest.problems, conversion.boxes_read


def test_only_changed_files_are_opened(opened_files):
    write_files(
        make_voc_files("a", "b", "c", "d") | {"e.xml": "<annotation", "f.xml": make_voc_xml(CAT, ("x", 1, 1, 1, 1))}
    )
    expected = read_data()
    opened_files.clear()
    assert read_data() == expected
    assert opened_files == []
    write_files(make_voc_files("new") | {"b.xml": make_voc_xml(CAT, DOG), "c.jpg": encode_image((200, 160))})
    actual = read_data()
    assert sorted(opened_files) == ["b.jpg", "b.xml", "c.jpg", "c.xml", "new.jpg", "new.xml"]
    assert actual == read_data(None)


def test_replaced_file_with_the_same_size_and_modification_time_is_read(opened_files):
    label_file = write_files(make_voc_files("a")) / "a.xml"
    read_data()
    replacement = write_files({"a.xml": make_voc_xml(("dog", *CAT[1:]))}, "other") / "a.xml"
    shutil.copystat(label_file, replacement)
    replacement.replace(label_file)
    assert read_data()[2] == ("dog",)


def test_file_that_could_change_within_its_timestamp_is_not_cached(opened_files, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLING_NANOSECONDS", 3600 * 10**9)
    os.utime(write_files(make_voc_files("a")) / "a.xml", (0, 0))
    read_data()
    monkeypatch.setattr(fingerprints, "SETTLING_NANOSECONDS", -(10**10))
    opened_files.clear()
    read_data()
    assert opened_files == ["a.xml", "a.jpg"]


@pytest.mark.parametrize("options", [{"origin": "voc"}, {"frame": "image"}, {"exif": "upright"}, {"encoding": "gbk"}])
def test_changed_option_invalidates_the_cache(opened_files, options):
    files = {
        "b.xml": make_voc_xml(CAT, size=(200, 160)),
        "b.jpg": JPEG,
        "c.xml": make_voc_xml(("汽车", *CAT[1:])).encode("gbk"),
    }
    write_files(make_voc_files("a") | files | {"a.jpg": encode_image(orientation=6)})
    default_result = read_data()
    assert read_data(**options) == read_data(None, **options) != default_result


def test_changed_class_lists_invalidate_the_cache(opened_files):
    files = {"b.jpg": JPEG, "labels.json": make_coco_json("b.jpg")}
    write_files(make_yolo_files("a") | {"classes.txt": "cat"} | files)
    read_data()
    write_files({"classes.txt": "fox", "labels.json": files["labels.json"].replace('"cat"', '"owl"')})
    assert read_data() == read_data(None)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:200], lambda data: data[:300] + data[301:] + b"0"]
)
def test_damaged_cache_is_ignored(opened_files, damage):
    write_files(make_voc_files("a"))
    expected = read_data()
    (cache_file,) = CACHE.iterdir()
    cache_file.write_bytes(damage(cache_file.read_bytes()))
    assert read_data() == expected


def test_unwritable_cache_does_not_fail(opened_files):
    write_files(make_voc_files("a"))
    CACHE.write_text("a file, not a directory")
    assert read_data() == read_data(None)


def test_random_changes_give_the_result_of_a_first_conversion(opened_files):
    rng = np.random.default_rng(0)
    contents = {
        ".xml": [make_voc_xml(CAT), make_voc_xml(DOG, CAT, size=None), make_voc_xml(("Cat", 5, 5, 300, 9)), "<", None],
        ".txt": ["0 .5 .5 .2 .2", "", None],
        ".jpg": [JPEG, encode_image(orientation=6), encode_image((50, 40)), b"text", None],
    }
    directory = write_files(make_voc_files("fixed"))
    for step in range(60):
        suffix = list(contents)[rng.integers(3)]
        filename, content = f"{rng.integers(5)}{suffix}", contents[suffix][rng.integers(len(contents[suffix]))]
        if step % 10 == 0:
            filename, content = "labels.json", make_coco_json("0.jpg", entries=[make_coco_entry(bbox=[step, 1, 5, 5])])
        if content is None:
            (directory / filename).unlink(missing_ok=True)
        else:
            os.utime(write_files({filename: content}) / filename, (step, step))
        assert read_data() == read_data(None)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("last_image", [JPEG, b"text"], ids=["readable", "unreadable"])
def test_prefetched_headers_give_the_same_result_and_fingerprints(opened_files, monkeypatch, last_image):
    images = {"a.jpg": encode_image(orientation=6), "b.jpg": last_image}
    write_files(images | {"labels.json": make_coco_json(*images)})
    expected = read_data(None)
    monkeypatch.setattr(prefetch, "MIN_LABEL_BYTES", 0)
    monkeypatch.setattr("concurrent.futures.Future.cancel", lambda future: False)
    opened_files.clear()
    assert read_data(workers=2) == expected
    assert read_data(workers=2) == expected
    assert opened_files == ([] if last_image == JPEG else ["a.jpg", "b.jpg", "b.jpg"])
