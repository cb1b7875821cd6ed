from pathlib import Path

import pytest

import yolodata
from yolodata.storage.findings_file import read_findings, write_findings
from yolodata.structures.findings import Finding

BOX = (1.0, 2.0, 30.5, 40.0)
FINDINGS = [
    Finding("a", "missing", 0.9, BOX, None, BOX, "猫", "reason"),
    Finding("b\n", "spurious", 0.5, BOX, "dog", None, None),
]


@pytest.mark.parametrize("findings", [FINDINGS, []])
def test_round_trip(findings):
    write_findings(Path("audit/findings.json"), {"findings": [item.to_json() for item in findings], "images": 2})
    assert read_findings("audit") == findings


@pytest.mark.parametrize(
    "change", [{"kind": "other"}, {"box": [3, 3, 1, 1]}, {"suggested_label": None}, {"score": "x"}]
)
def test_invalid_finding_is_named_by_its_rank(change):
    write_findings(Path("f.json"), {"findings": [FINDINGS[1].to_json(), FINDINGS[0].to_json() | change]})
    with pytest.raises(yolodata.YoloError, match="finding 2 is invalid"):
        read_findings("f.json")
