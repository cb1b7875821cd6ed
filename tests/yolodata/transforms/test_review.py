import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import yolodata
from tests.builders import CAT, run_cli
from tests.dataset_files import (
    DOG,
    read_column,
    read_object_field,
    read_rows,
    run_yolodata,
    set_first_x2,
    write_dataset,
)
from yolodata.structures.findings import Finding

CAT_BOX, DOG_BOX, NEW_BOX = CAT[1:], DOG[1:], (1, 1, 9, 9)
FINDINGS = [
    Finding("0", "missing", 0.9, NEW_BOX, None, NEW_BOX, "dog"),
    Finding("0", "wrong-class", 0.8, CAT_BOX, "cat", CAT_BOX, "dog"),
    Finding("2", "spurious", 0.7, DOG_BOX, "dog", None, None),
    Finding("1", "bad-box", 0.6, CAT_BOX, "cat", (10, 20, 70, 60), "cat"),
    Finding("1", "spurious", 0.1, DOG_BOX, "dog", None, None),
]
EDIT = ("edit", "--findings", "findings.json")


@pytest.fixture(autouse=True)
def _write_audit(_change_to_temporary_directory):
    write_dataset("voc", range(3), [CAT, DOG])
    yolodata.write_manifest(yolodata.convert("voc").manifest.with_splits(np.array([0, 0, 2])))
    Path("findings.json").write_text(json.dumps({"findings": [finding.to_json() for finding in FINDINGS]}))


def test_bulk_acceptance_skips_held_out_images_and_applies_once():
    summary = run_yolodata(*EDIT, "--accept-above", 0.5)
    assert (summary["accepted"], summary["held_out"]) == ([1, 2, 4], [3])
    assert run_yolodata(*EDIT, "--accept-above", 0.5)["stale"] == [1, 2, 4]
    run_yolodata("convert", "voc")
    assert read_object_field("label") == {"0": ["dog"] * 3, "1": ["cat", "dog"], "2": ["cat", "dog"]}
    assert read_object_field("x2")["1"] == [70, 95]


def test_named_findings_apply_in_any_split():
    assert run_yolodata(*EDIT, "--accept", "4-5", "--accept-image", "2.jpg")["accepted"] == [3, 4, 5]
    assert read_object_field("x2") == {"0": [50, 95], "1": [70], "2": [50]}


def test_stale_finding_is_not_applied():
    set_first_x2("1", 51)
    expected = read_rows()
    result = run_cli("yolodata", *EDIT, "--accept", 4)
    assert result.code == 1
    assert "has changed since the audit" in result.err
    assert read_rows() == expected


def test_rejection_is_remembered_for_similar_findings():
    run_yolodata(*EDIT, "--reject", 1)
    assert run_yolodata(*EDIT, "--accept-above", 0.85)["accepted"] == []
    run_yolodata("edit", "--rename", "dog=wolf")
    edits = yolodata.convert("voc").manifest.edits
    similar = replace(FINDINGS[0], box=(1, 2, 9, 9), suggested_label="wolf")
    assert edits.is_rejected(similar.to_json())
    for different in ({"box": (6, 6, 14, 14)}, {"id": "1"}, {"suggested_label": "cat"}):
        assert not edits.is_rejected(replace(similar, **different).to_json())


@pytest.mark.parametrize("options", [(), ("--accept", 6), ("--accept", "3-1"), ("--accept", 1, "--reject", 1)])
def test_invalid_selection_exits_2(options):
    assert run_cli("yolodata", *EDIT, *options).code == 2


def test_accept_predicted_labels():
    write_dataset("predicted", [10, 11], predicted=True)
    run_yolodata("merge", "predicted")
    run_yolodata("edit", "--accept-predicted", "10")
    run_yolodata("merge", "predicted")
    assert [read_column("label_source")[image_id] for image_id in ("10", "11")] == ["edited", "predicted"]
