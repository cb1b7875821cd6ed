import datetime
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

import yolodata
from tests.builders import CAT
from tests.dataset_files import (
    DOG,
    read_column,
    read_object_field,
    read_rows,
    run_yolodata,
    set_first_x2,
    write_dataset,
)
from yolodata.storage.journal import get_journal_path
from yolodata.transforms import corrections
from yolodata.transforms.editor import ManifestEditor, StaleManifestError

MANIFEST_PATH = Path("manifest.parquet")


@pytest.fixture
def editor():
    write_dataset("voc", range(3), [CAT, DOG])
    write_dataset("voc", [3], predicted=True)
    yolodata.convert("voc")
    return ManifestEditor()


def change_first_box(editor, row, revision=None, **fields):
    first, *others = corrections.get_object_records(editor.manifest, row)
    editor.apply([corrections.replace_objects(editor.manifest, row, [first | fields, *others])], revision)


def get_first_x2(row):
    return yolodata.read_manifest().get_boxes(row).xyxy[0, 2]


def test_unflushed_corrections_survive_convert_and_its_undo(editor):
    change_first_box(editor, 0, x2=500)
    editor.apply([corrections.drop_image(editor.manifest, 1), corrections.accept_predicted(editor.manifest, 3)])
    assert run_yolodata("diff")["relabeled"] == ["0", "3"]
    for arguments in (("convert", "voc"), ("undo",)):
        run_yolodata(*arguments)
        assert read_column("label_source") == {"0": "edited", "2": "file", "3": "edited"}
        assert read_object_field("x2")["0"] == [100, 95]
        assert read_object_field("score")["3"] == [None]


def test_undo_works_across_flushes_and_the_session_is_one_step(editor):
    expected = read_rows()
    change_first_box(editor, 0, label="typo")
    editor.flush()
    editor.apply([corrections.drop_image(editor.manifest, 1)])
    editor.flush()
    assert list(read_rows()) == ["0", "2", "3"]
    assert [editor.undo() for _ in range(3)] == [["1"], ["0"], []]
    assert yolodata.read_manifest().classes == ("cat", "dog")
    editor.flush()
    assert read_rows() == expected
    assert run_yolodata("undo")["remaining_steps"] == 0


def test_change_by_another_tab_or_command_is_noticed(editor):
    other_editor, revision = ManifestEditor(), editor.revision
    change_first_box(editor, 0, revision, x2=70)
    with pytest.raises(StaleManifestError):
        change_first_box(editor, 0, revision, x2=71)
    with pytest.raises(StaleManifestError):
        change_first_box(other_editor, 0, x2=72)
    run_yolodata("edit", "--drop", "dog")
    editor.flush()
    assert editor.refresh()
    assert read_object_field("x2")["0"] == [70]


def test_torn_last_line_is_ignored(editor):
    change_first_box(editor, 0, x2=70)
    with get_journal_path(MANIFEST_PATH).open("ab") as file:
        file.write(b'[[{"id": "1", "obj')
    assert get_first_x2(0) == 70
    change_first_box(ManifestEditor(), 1, x2=71)
    assert (get_first_x2(0), get_first_x2(1)) == (70, 71)


def test_journal_that_outlives_its_flush_is_not_applied_again(editor):
    change_first_box(editor, 0, x2=70)
    journal = get_journal_path(MANIFEST_PATH).read_bytes()
    editor.flush()
    set_first_x2("0", 50)
    get_journal_path(MANIFEST_PATH).write_bytes(journal)
    assert get_first_x2(0) == 50


def test_journal_skips_an_image_that_another_program_changed(editor):
    change_first_box(editor, 0, x2=70)
    change_first_box(editor, 1, x2=70)
    set_first_x2("1", 80)
    assert (get_first_x2(0), get_first_x2(1)) == (70, 80)


def test_correcting_one_box_does_not_confirm_predicted_labels(editor):
    change_first_box(editor, 3, x2=70)
    assert not yolodata.read_manifest().has_ground_truth[3]
    editor.apply([corrections.reject_predicted(editor.manifest, 3)])
    assert not yolodata.convert("voc").manifest.is_labeled[3]


def test_user_fields_keep_their_types_through_the_journal(editor):
    values = pa.array([{"at": datetime.datetime(2020, 1, day + 1), "raw": b"\xff"} for day in range(7)])
    yolodata.write_manifest(replace(editor.manifest, boxes=replace(editor.manifest.boxes, extra={"note": values})))
    change_first_box(ManifestEditor(), 1, x2=70)
    assert yolodata.convert("voc").manifest.boxes.extra["note"].equals(values)


@pytest.mark.parametrize("fields", [{"x2": 5}, {"x1": 200, "x2": 300}, {"y2": float("nan")}, {"label": None}])
def test_invalid_box_is_refused(editor, fields):
    with pytest.raises(yolodata.YoloError):
        change_first_box(editor, 0, **fields)
    assert not get_journal_path(MANIFEST_PATH).exists()
