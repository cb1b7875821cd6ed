from xml.sax.saxutils import escape

import numpy as np
import pytest
from rich.cells import cell_len

import yolodata
from tests.builders import (
    convert_files,
    encode_image,
    make_boxes,
    make_image,
    make_labels_only_manifest,
    make_random_boxes,
    make_voc_xml,
    run_cli,
)

NAMES = ["[/red]", "<script>document.body.remove()</script>", "=1+1", "红细胞", ":cat:"]


@pytest.fixture
def special_names():
    xml = make_voc_xml(*((escape(name), n, n, 30 + 9 * n, 70) for n, name in enumerate(NAMES)), size=None)
    stems = ("[bold]<b>照片", "\x1b[31m")
    return convert_files(
        {f"{stem}.xml": xml for stem in stems} | {f"{stem}.jpg": encode_image(make_image(0)) for stem in stems}
    )


def test_statistics_match_manual_counts():
    boxes = make_boxes([(0, 0, 10, 10), (0, 0, 50, 50), (400, 400, 832, 832)], [0, 1, 0], [0, 0, 2], [0, 1, 0])
    statistics = yolodata.compute_statistics(
        make_labels_only_manifest(boxes, "ab", side=832).with_splits(np.array([0, 0, 1]))
    )
    assert [statistics.totals[key] for key in ("images", "background", "difficult", "tiny")] == [3, 1, 1, 1]
    assert statistics["classes"][["images", "train", "val"]].values.tolist() == [[2, 1, 1], [1, 1, 0]]
    assert statistics["coco_sizes"]["count"].tolist() == [1, 1, 1]
    assert (statistics.centres[0][0], statistics.centres[8][8]) == (2, 1)
    assert any("missing from val" in finding and finding.endswith(": b.") for finding in statistics.findings)


@pytest.mark.parametrize("columns", [40, 80])
def test_four_hundred_classes_fit_the_terminal(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    boxes = make_boxes(make_random_boxes(np.random.default_rng(0), 4000), np.arange(4000) % 400, np.arange(4000) // 8)
    yolodata.write_manifest(make_labels_only_manifest(boxes, [f"a rather long class name {n}" for n in range(400)]))
    text = run_cli("yolodata", "stats").out
    assert max(map(cell_len, text.splitlines())) <= columns and "376 more" in text and "…" not in text
    assert run_cli("yolodata", "stats", "--all").out.count("rather") >= 400


def test_a_very_narrow_terminal_loses_no_name_or_number(sample, monkeypatch):
    monkeypatch.setenv("COLUMNS", "25")
    (line,) = (line for line in run_cli("yolodata", "stats").out.splitlines() if line.startswith("all images"))
    assert line.split()[2:] == ["20", "16", "2", "2"]


def test_names_stay_text_in_the_terminal(special_names, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert all(name in run_cli("yolodata", "stats").out for name in NAMES)
    checked = run_cli("yolodata", "check").out
    assert "[bold]<b>照片" in checked and "\x1b" not in checked
