import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from starlette.datastructures import QueryParams

import yolodata
from tests.builders import make_boxes, make_labels_only_manifest, make_random_boxes, run_cli
from tests.viewer_helpers import Client
from yolodata.evaluation.matching import FALSE_POSITIVE, MISSED, compute_outcomes
from yolodata.geometry.anchors import Anchors
from yolodata.structures.predictions import Predictions, PredictionSet
from yolodata.viewer import outcomes, pages
from yolodata.viewer.server import start_viewer
from yolodata.viewer.workspace import Workspace

IMAGE_QUERIES = [
    ({}, "alpha beta delta empty gamma"),
    ({"split": "val"}, "beta"),
    ({"class": "dog"}, "alpha beta delta"),
    ({"class": "dog", "split": "train"}, "alpha delta"),
    ({"class": ["dog", "cat"]}, "alpha beta delta gamma"),
    ({"class": "unknown"}, ""),
    ({"source": "predicted"}, "gamma"),
    ({"problem": "clipped"}, "delta"),
    ({"flag": "crowd"}, "alpha"),
    ({"name": "TA.J"}, "beta delta"),
    ({"name": "data/em"}, "empty"),
    ({"name": ".*"}, ""),
    ({"max_size": 20}, "delta"),
    ({"class": "dog", "max_size": 20}, ""),
    ({"min_size": 150}, "beta"),
    ({"outcome": "fp"}, "alpha beta"),
    ({"outcome": "fp", "confidence": 0.7}, "beta"),
    ({"outcome": "tp", "confidence": 0.35}, "alpha delta"),
    ({"outcome": "miss"}, "beta delta"),
    ({"outcome": "miss", "confidence": 0.95}, "alpha beta delta"),
    ({"sort": "boxes"}, "delta alpha beta gamma empty"),
    ({"sort": "size"}, "delta alpha gamma beta empty"),
    ({"sort": "pixels"}, "alpha beta delta empty gamma"),
    ({"sort": "errors"}, "beta delta alpha empty gamma"),
    ({"sort": "errors", "confidence": 0.5}, "delta beta alpha empty gamma"),
    ({"sort": "name", "reverse": 1, "offset": 1, "limit": 2}, "empty delta"),
]


def test_image_filters_and_sort_orders(client):
    for parameters, expected in IMAGE_QUERIES:
        assert client.list_stems(**parameters) == expected.split(), parameters


def test_objects_are_grouped_by_class_and_sorted_within_it(client):
    page = client.get("objects", sort="size")
    assert page["sections"] == [{"label": 0, "count": 4}, {"label": 1, "count": 3}]
    objects = [(Path(item["image"]["name"]).stem, item["index"]) for item in page["items"]]
    assert objects == [("delta", 0), ("delta", 1), ("alpha", 0), ("gamma", 0), ("delta", 2), ("alpha", 1), ("beta", 0)]
    assert client.get("objects", sort="unusual", limit=1)["items"][0]["box"]["xyxy"] == [10, 10, 30, 30]
    assert client.get("objects", flag="crowd")["sections"] == [{"label": -1, "count": 1}]
    assert [item["box"]["score"] for item in client.get("objects", outcome="fp")["items"]] == [0.8, 0.6]


def test_summary_excludes_crowd_boxes_and_dropped_images(client, manifest):
    client.edit("drop-image", id=manifest.ids[1])
    summary = client.get("summary")
    assert [(entry["name"], entry["count"]) for entry in summary["classes"]] == [("cat", 4), ("dog", 2)]
    assert summary["splits"] == [{"name": "train", "count": 4}]
    assert summary["review"]["findings"] == 3


@pytest.mark.parametrize("query", ["sort=__import__('os')", "min_size=nan", "offset=-1", "limit=100000", "split=x"])
def test_invalid_parameter_is_named(client, query):
    response = client.send(f"/api/images?{query}")
    assert response.status == 400
    assert f"`{query.partition('=')[0]}`" in response.body.decode()


def test_conflicting_labels_follow_edits(client, manifest):
    client.edit("add-box", id=manifest.ids[1], xyxy=[100, 60, 300, 240], class_name="cat")
    assert client.list_stems(problem="conflicting-labels") == ["beta"]
    client.edit("undo")
    assert client.list_stems(problem="conflicting-labels") == []


def test_targets_are_the_stored_cells_in_image_pixels(manifest):
    yolodata.write_manifest(manifest := manifest.with_anchors(Anchors.default()))
    heads = pages.get_image(Workspace(Path("manifest.parquet")), QueryParams({"id": manifest.ids[2]}))["image"][
        "targets"
    ]
    stored = manifest.targets[manifest.targets.image == 2]
    assert [head["size"] for head in heads] == [13, 26, 52]
    assert sum(len(head["positives"]) for head in heads) == 3
    for scale, head in enumerate(heads):
        cell_side = 400 / head["size"]  # 400x300 is padded by 50 image pixels at the top.
        positives = stored[stored.scale == scale]
        expected = np.stack([positives.column * cell_side, positives.row * cell_side - 50], axis=1)
        corners = np.reshape([positive["cell"][:2] for positive in head["positives"]], (-1, 2))
        np.testing.assert_allclose(corners, expected, atol=0.01)


def test_duplicates_are_listed_after_check_until_one_is_dropped(manifest):
    shutil.copy("data/alpha.jpg", "data/beta.jpg")
    Path("data/beta.xml").write_text(Path("data/alpha.xml").read_text())
    with start_viewer(port=0) as viewer:
        client = Client(viewer.port, viewer.token)
        assert not client.get("similar")["is_searched"]
        run_cli("yolodata", "check")
        (group,) = client.get("similar", leaks=1)["items"]
        assert (group["relation"], group["splits"]) == ("duplicate", ["train", "val"])
        assert client.list_stems(problem="split-leak") == ["alpha", "beta"]
        client.edit("drop-image", id=manifest.ids[1])
        assert client.get("similar")["total"] == 0


def test_incremental_matching_equals_matching_from_scratch(monkeypatch):
    monkeypatch.setattr(outcomes, "_MATCH_CHUNK_IMAGES", 7)
    rng = np.random.default_rng(0)
    boxes = make_boxes(make_random_boxes(rng, 300), rng.integers(2, size=300), np.sort(rng.integers(30, size=300)))
    manifest = make_labels_only_manifest(boxes, ("a", "b"))
    xyxy = boxes.xyxy + rng.normal(0, 2, (300, 1)).astype(np.float32)
    predictions = Predictions(boxes.image, xyxy, rng.random(300, np.float32), boxes.label)
    matched = outcomes.PredictionOutcomes(PredictionSet(predictions, np.ones(len(manifest), bool)), manifest)
    for _ in range(20):
        index = rng.integers(len(manifest.boxes))
        row = int(manifest.boxes.image[index])
        manifest = replace(manifest, boxes=manifest.boxes.where(np.arange(len(manifest.boxes)) != index))
        matched.invalidate_rows(manifest, [row])
        confidence = rng.random()
        expected = compute_outcomes(predictions, manifest.boxes, confidence)
        assert np.array_equal(matched.get_miss_mask(confidence), expected.box == MISSED)
        assert np.array_equal(matched.get_outcome_mask("fp", confidence), expected.detection == FALSE_POSITIVE)
