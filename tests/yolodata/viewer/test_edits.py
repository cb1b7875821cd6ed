from pathlib import Path

import pandas as pd
import pytest

import yolodata
from tests.builders import run_cli
from tests.viewer_helpers import IGNORE_REGION, Client, find_row, read_boxes, write_audit
from yolodata.viewer.server import start_viewer


def test_edit_keeps_flags_user_fields_and_ignore_regions(viewer, client, manifest):
    client.edit("update-box", id=manifest.ids[0], index=1, xyxy=[210, 100, 500, 260])
    client.edit("update-box", id=manifest.ids[0], index=1, class_name="cat")
    client.edit("delete-box", id=manifest.ids[0], index=0)
    client.edit("add-box", id=manifest.ids[0], xyxy=[1, 2, 3, 4], class_name="bird")
    viewer.close()
    assert read_boxes("alpha") == [("cat", 210, 100, 400, 260), (None, *IGNORE_REGION), ("bird", 1, 2, 3, 4)]
    row = pd.read_parquet("manifest.parquet").iloc[0]
    assert row["label_source"] == "edited"
    assert [box["difficult"] for box in row["objects"]] == [True, False, False]
    assert [box["crowd"] for box in row["objects"]] == [False, True, False]
    assert row["objects"][0]["track_id"] == 1


def test_undo_reverts_every_kind_of_edit(viewer, client, manifest):
    client.edit("add-box", id=manifest.ids[3], xyxy=[1, 2, 3, 4], class_name="bird")
    client.edit("accept-labels", id=manifest.ids[4])
    client.edit("reject-finding", id=manifest.ids[1], finding=1)
    client.edit("drop-image", id=manifest.ids[2])
    viewer.workspace.flush()
    assert [client.edit("undo")["undo"] is None for _ in range(4)] == [False, False, False, True]
    assert client.get("review")["total"] == 4
    restored = yolodata.read_manifest()
    assert restored.compute_digest() == manifest.compute_digest()
    assert restored.has_label_source("predicted").tolist() == [False] * 4 + [True]
    assert client.post_edit("undo").status == 400


def test_correcting_a_predicted_box_does_not_accept_the_image(client, manifest):
    client.edit("update-box", id=manifest.ids[4], index=0, class_name="dog")
    assert not yolodata.read_manifest().has_ground_truth[4]
    client.edit("accept-labels", id=manifest.ids[4])
    assert yolodata.read_manifest().has_ground_truth[4]


def test_edits_survive_convert_and_reach_export_without_changing_sources(viewer, client, manifest):
    sources = {path: path.read_bytes() for path in Path("data").iterdir()}
    client.edit("update-box", id=manifest.ids[1], index=0, xyxy=[0, 0, 200, 150])
    client.edit("drop-image", id=manifest.ids[2])
    assert run_cli("yolodata", "convert", "data").code == 0
    assert client.list_stems() == ["alpha", "beta", "empty", "gamma"]
    assert run_cli("yolodata", "export", "--to", "yolo", "-o", "exported").code == 0
    (label_path,) = Path("exported").rglob("beta.txt")
    assert list(map(float, label_path.read_text().split())) == [1, 0.25, 0.25, 0.5, 0.5]
    assert {path: path.read_bytes() for path in Path("data").iterdir()} == sources


def test_stale_revision_is_refused_after_another_command_or_tab(client, manifest):
    first_revision = client.get("status")["revision"]
    client.edit("delete-box", id=manifest.ids[2], index=0)
    assert client.post_edit("delete-box", id=manifest.ids[2], index=0, revision=first_revision).status == 409
    second_revision = client.get("status")["revision"]
    assert run_cli("yolodata", "edit", "--rename", "cat=lynx").code == 0
    assert client.post_edit("delete-box", id=manifest.ids[2], index=0, revision=second_revision).status == 409
    assert [box[0] for box in read_boxes("delta")] == ["lynx", "dog"]
    assert client.get("summary")["classes"][0]["name"] == "lynx"


def test_decided_findings_stay_out_of_the_queue_after_a_restart(viewer, client, manifest):
    client.edit("accept-finding", id=manifest.ids[0], finding=0)
    client.edit("reject-finding", id=manifest.ids[1], finding=1)
    viewer.close()
    with start_viewer(predictions="audit", port=0) as restarted:
        items = Client(restarted.port, restarted.token).get("review")["items"]
    assert [(item["finding"]["kind"], item["finding"]["box_index"]) for item in items] == [
        ("bad-box", 1),
        ("spurious", 0),
    ]


def test_session_is_one_step_of_the_undo_command(viewer, client, manifest):
    client.edit("delete-box", id=manifest.ids[2], index=0)
    viewer.workspace.flush()
    client.edit("drop-image", id=manifest.ids[1])
    viewer.close()
    assert run_cli("yolodata", "undo").code == 0
    assert len(read_boxes("delta")) == 3
    assert find_row(yolodata.read_manifest(), "beta") == 1


def test_invalid_edits_change_nothing(client, manifest):
    revision = client.get("status")["revision"]
    invalid_edits = [
        ("erase", {}),
        ("delete-box", {"index": -1}),
        ("delete-box", {"index": 3}),
        ("delete-box", {"index": True}),
        ("update-box", {"index": 0, "xyxy": [5, 5, 5, 9]}),
        ("update-box", {"index": 0, "xyxy": [500, 5, 600, 9]}),
        ("update-box", {"index": 0, "xyxy": [0, 0, float("nan"), 9]}),
        ("update-box", {"index": 0, "xyxy": ["0", 0, 9, 9]}),
        ("update-box", {"index": 0, "class_name": "line\nbreak"}),
        ("add-box", {"xyxy": [0, 0, 9, 9], "class_name": ""}),
        ("accept-finding", {"finding": 1}),
        ("reject-labels", {}),
        ("accept-labels", {}),
    ]
    for action, arguments in invalid_edits:
        assert client.post_edit(action, id=manifest.ids[0], **arguments).status == 400, (action, arguments)
    assert client.post_edit("drop-image", id="unknown").status == 404
    assert [client.send("/api/edits", body).status for body in ("{", "[]", " " * 100_000)] == [400, 400, 413]
    assert client.get("status")["revision"] == revision


def test_removed_manifest_is_reported_until_it_returns(client):
    Path("manifest.parquet").rename("moved.parquet")
    assert b"does not exist" in client.send("/api/images").body
    Path("moved.parquet").rename("manifest.parquet")
    assert client.get("images")["total"] == 5


def test_manifest_object_is_refused(manifest):
    with pytest.raises(yolodata.YoloError, match="must be a path"):
        start_viewer(manifest)


def test_rejected_finding_does_not_return_in_a_later_audit(manifest):
    predictions_path = write_audit(manifest) / "predictions.jsonl"
    first, *others = run_cli("yolodata", "audit", predictions_path, "--out", "first", "--json").json["findings"]
    with start_viewer(predictions="first", port=0) as viewer:
        Client(viewer.port, viewer.token).edit("reject-finding", id=first["id"], finding=0)
    later_findings = run_cli("yolodata", "audit", predictions_path, "--json").json["findings"]
    assert [(item["id"], item["box"]) for item in later_findings] == [(item["id"], item["box"]) for item in others]


def test_evaluation_directory_sets_the_threshold_and_the_scored_images(manifest):
    predictions_path = write_audit(manifest) / "predictions.jsonl"
    result = run_cli("yolodata", "eval", predictions_path, "--split", "train", "--out", "evaluation", "--json").json
    with start_viewer(predictions="evaluation", port=0) as viewer:
        client = Client(viewer.port, viewer.token)
        assert client.get("summary")["confidence"] == pytest.approx(result["threshold"])
        assert [item["is_scored"] for item in client.get("images")["items"]] == [True, False, True, True, False]
