import contextlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import yolodata
from tests.builders import encode_image, write_files
from tests.yolodata.evaluation.scenes import IMAGE_SIDE, make_scene, simulate_detector, to_coco_entries
from yolodata.core import arrow
from yolodata.storage.predictions_file import read_predictions, write_predictions
from yolodata.structures.class_names import match_class_names

MANIFEST = make_scene(0, num_images=6)
PREDICTIONS = simulate_detector(MANIFEST, 1)


def make_manifest(*paths, splits=None):
    manifest = make_scene(0, num_images=len(paths)).with_column("path", arrow.from_strings(paths))
    return manifest if splits is None else manifest.with_splits(np.array(splits))


def write_json_lines(*paths, **fields):
    detections = [{"label": "class_0", "score": 0.5, "box": [10, 10, 20, 20]}]
    Path("p.jsonl").write_text(
        "\n".join(json.dumps({"path": path, "detections": detections} | fields) for path in paths)
    )
    return "p.jsonl"


def write_results(*image_ids, category_id=1):
    results = [{"image_id": key, "category_id": category_id, "bbox": [5, 5, 9, 9], "score": 0.5} for key in image_ids]
    Path("p.json").write_text(json.dumps(results))
    return "p.json"


def write_format(name):
    entries = to_coco_entries(PREDICTIONS)
    if name == "coco":
        Path("p.json").write_text(json.dumps(entries))
    elif name == "coco-document":
        images = [{"id": 100 - row, "file_name": f"img_{row - 1}.jpg"} for row in range(1, 7)]
        categories = [{"id": 10 - index, "name": f"class_{index - 1}"} for index in (1, 2, 3)]
        entries = [e | {"image_id": 100 - e["image_id"], "category_id": 10 - e["category_id"]} for e in entries]
        Path("p.json").write_text(json.dumps({"annotations": entries, "images": images, "categories": categories}))
    elif name == "ultralytics-json":
        entries = [e | {"image_id": f"img_{e['image_id'] - 1}", "category_id": e["category_id"] - 1} for e in entries]
        Path("p.json").write_text(json.dumps(entries))
    elif name == "yolo":
        files = {"classes.txt": "class_2\nclass_1\nclass_0\n"}
        for entry in entries:
            x, y, width, height = np.divide(entry["bbox"], IMAGE_SIDE)
            line = f"{3 - entry['category_id']} {x + width / 2} {y + height / 2} {width} {height} {entry['score']}\r\n"
            files[path] = files.get(path := f"img_{entry['image_id'] - 1}.txt", "\ufeff") + line
        return write_files(files, "labels")
    else:
        write_predictions(Path("out", name), PREDICTIONS, MANIFEST)
        return Path("out")
    return Path("p.json")


FORMATS = ["coco", "coco-document", "ultralytics-json", "yolo", "detections.jsonl", "predictions.parquet"]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_predictions(name):
    actual = read_predictions(write_format(name), MANIFEST).predictions
    assert actual.image.tolist() == PREDICTIONS.image.tolist()
    assert actual.label.tolist() == PREDICTIONS.label.tolist()
    assert actual.xyxy == pytest.approx(PREDICTIONS.xyxy, abs=0.006)
    assert actual.score == pytest.approx(PREDICTIONS.score, abs=1e-6)


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_files_raise_only_yolo_error(name):
    source, rng, rejected_count = write_format(name), np.random.default_rng(0), 0
    path = max(source.iterdir()) if source.is_dir() else source
    original = path.read_bytes()
    replacements = [b"", b"null", b"[]", b"{}", b'"', b"-", b"\xff", b"1e999", b"NaN", b" ", b"9" * 30]
    for _ in range(60):
        start = rng.integers(len(original))
        replacement = replacements[rng.integers(len(replacements))]
        path.write_bytes(original[:start] + replacement + original[start + rng.integers(1, 6) :])
        try:
            assert np.isfinite(read_predictions(source, MANIFEST).predictions.xyxy).all()
        except yolodata.YoloError:
            rejected_count += 1
    assert rejected_count > 0


@pytest.mark.parametrize(
    ("name", "expected_row"),
    [
        ("a/images/x.jpg", 0),
        ("/other/machine/b/images/x.jpg", 1),
        ("C:\\data\\B\\X.JPG", 1),
        ("b/labels/x.txt", 1),
        ("y.1.png", 3),
        ("y.1.jpg", 2),
    ],
)
def test_images_match_by_the_longest_path_suffix(name, expected_row):
    manifest = make_manifest("a/images/x.jpg", "b/images/x.jpg", "y.1.jpg", "y.1.png")
    assert read_predictions(write_json_lines(name), manifest).predictions.image.tolist() == [expected_row]


def test_unmatched_images_are_reported_with_their_cause():
    manifest = make_manifest("a/x.jpg", "b/x.jpg", "c/y.jpg", splits=[1, 2, 2])
    prediction_set = read_predictions(write_json_lines("x.jpg", "elsewhere/y.jpg", "c/y.jpg", "z.jpg"), manifest)
    assert prediction_set.listed_mask.tolist() == [False, False, True]
    assert [cause.split(",")[0] for cause in prediction_set.unmatched_images.values()] == [
        "it fits 2 images",
        "the entry 'c/y.jpg' is for the same image",
        "it is not in the manifest",
    ]
    assert read_predictions("p.jsonl", manifest, "val").listed_mask.tolist() == [True, False, True]


def test_another_resolution_is_rescaled_and_another_shape_refused():
    rescaled = read_predictions(write_json_lines("img_0.jpg", width=208, height=208), MANIFEST)
    assert rescaled.predictions.xyxy.tolist() == [[20, 20, 40, 40]]
    with pytest.raises(yolodata.YoloError, match="it is 208x100"):
        read_predictions(write_json_lines("img_0.jpg", width=208, height=100), MANIFEST)


def test_numeric_ids_that_fit_two_schemes_are_refused():
    manifest = make_manifest("2.jpg", "1.jpg", "000139.jpg")
    assert read_predictions(write_results(1, 139), manifest).predictions.image.tolist() == [1, 2]
    with pytest.raises(yolodata.YoloError, match="`image_ids`"):
        read_predictions(write_results(1), manifest)
    assert read_predictions("p.json", manifest, image_ids="export").predictions.image.tolist() == [0]


def test_results_use_the_ids_of_the_converted_coco_file():
    document = {
        "images": [
            {"id": key, "file_name": name, "width": 100, "height": 80} for key, name in ((2, "a.jpg"), (1, "b.jpg"))
        ],
        "categories": [{"id": 7, "name": "cat"}, {"id": 1, "name": "dog"}],
        "annotations": [{"id": key, "image_id": 1, "category_id": key, "bbox": [5, 5, 9, 9]} for key in (1, 7)],
    }
    files = {"instances.json": json.dumps(document), "a.jpg": encode_image(), "b.jpg": encode_image()}
    manifest = yolodata.convert(write_files(files)).manifest
    plain_manifest = replace(make_manifest("data/a.jpg", "data/b.jpg"), classes=("cat", "dog", "bird"))
    for target, names in ((manifest, None), (plain_manifest, "data/instances.json")):
        predictions = read_predictions(write_results(1, category_id=1), target, names=names).predictions
        assert (target.paths[predictions.image[0]], target.classes[predictions.label[0]]) == ("data/b.jpg", "dog")
    assert read_predictions(write_results(1, category_id=2), manifest).unmatched_classes == {"class id 2": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("img_0.txt", "0 0.5 0.5 0.1 0.1", "line 1: it has no confidence"),
        ("img_0.txt", "0 50 50 10 10 0.9", "not fractions"),
        ("p.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]}]', "result 1: the key 'score' is missing"),
        ("p.json", '[{"image_id": 1, "category_id": 1, "bbox": [9, 9, -5, 5], "score": 1}]', "negative size"),
        ("p.json", '{"a": 1}', "not a list of results"),
        ("p.jsonl", '{"path": "img_0.jpg", "detections": []}\n{"path"', "line 2"),
        ("p.jsonl", '{"path": "unknown.jpg", "detections": []}', "None of the 1 images"),
        ("p.csv", "", "unsupported extension"),
    ],
)
def test_invalid_files_name_the_cause(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(yolodata.YoloError, match=message):
        read_predictions(name, MANIFEST)


def test_paths_resolve_from_another_working_directory():
    path = write_format("detections.jsonl").resolve()
    Path("other").mkdir()
    with contextlib.chdir("other"):
        assert read_predictions(path, MANIFEST).listed_mask.all()


def test_class_names_match_across_spellings_unless_ambiguous():
    classes = ["motorcycle", "dining table", "Cat", "cat", "tvmonitor", "sofa", "couch"]
    names = ["motorbike", "Dining_Table", "cat", "CAT", "tv", "couch", "zebra"]
    assert match_class_names(names, classes).tolist() == [0, 1, 3, -1, 4, 6, -1]
