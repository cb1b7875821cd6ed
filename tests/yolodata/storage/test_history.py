import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

import yolodata
from tests.builders import CAT, run_cli
from tests.dataset_files import DOG, read_object_field, read_rows, run_yolodata, write_dataset, write_labels
from yolodata.storage import history, locking

PATH = Path("manifest.parquet")


@pytest.fixture(autouse=True)
def _convert_dataset(_change_to_temporary_directory):
    write_dataset("voc", range(4), [CAT, DOG])
    yolodata.convert("voc")


def test_undo_and_redo_restore_each_version():
    versions = [PATH.read_bytes()]
    for arguments in (("edit", "--drop", "dog"), ("anchors",), ("convert", "voc", "--overwrite")):
        run_yolodata(*arguments)
        versions.append(PATH.read_bytes())
    for expected in versions[-2::-1]:
        run_yolodata("undo")
        assert PATH.read_bytes() == expected
    assert "nothing to undo" in run_cli("yolodata", "undo").err
    assert run_yolodata("undo", "--redo")["redone"] == "edit"
    assert PATH.read_bytes() == versions[1]
    run_yolodata("edit", "--rename", "cat=feline")
    assert run_cli("yolodata", "undo", "--redo").code == 1


@pytest.mark.parametrize(
    "change", [lambda: pd.read_parquet(PATH)[:2].to_parquet(PATH), lambda: PATH.write_text("garbage"), PATH.unlink]
)
def test_undo_reverts_a_change_by_another_program(change):
    run_yolodata("edit", "--drop", "dog")
    expected = read_rows()
    change()
    run_yolodata("undo")
    assert read_rows() == expected
    run_yolodata("undo")
    assert read_object_field("label")["0"] == ["cat", "dog"]


def test_undo_to_a_version_that_pandas_saved_keeps_its_edits():
    run_yolodata("edit", "--drop", "dog")
    pd.read_parquet(PATH)[:2].to_parquet(PATH)
    run_yolodata("edit", "--rename", "cat=feline")
    for options in ((), ("--redo",), ()):
        run_yolodata("undo", *options)
    write_dataset("voc", [4], [CAT, DOG])
    run_yolodata("convert", "voc")
    assert read_object_field("label") == {image_id: ["cat"] for image_id in "014"}


def test_history_is_bounded_in_count_and_size(monkeypatch):
    manifest = yolodata.read_manifest()
    for _ in range(history.MAX_VERSIONS + 2):
        yolodata.write_manifest(manifest)
    assert len(history.list_versions(PATH)) == history.MAX_VERSIONS
    for max_bytes, expected_count in [(3 * PATH.stat().st_size, 3), (1, 1)]:
        monkeypatch.setattr(history, "MAX_BYTES", max_bytes)
        yolodata.write_manifest(manifest)
        assert len(list((locking.get_state_directory(PATH) / "history").iterdir())) == 2 * expected_count


def test_diff_lists_each_kind_of_change():
    assert run_yolodata("diff")["added"] == ["0", "1", "2", "3"]
    yolodata.write_manifest(PATH, "elsewhere/old.parquet")
    write_dataset("voc", [4])
    write_labels("voc/1", DOG)
    write_labels("voc/2", DOG, CAT)
    run_yolodata("convert", "voc")
    run_yolodata("edit", "--drop-image", "0")
    assert run_yolodata("diff")["added"] == []
    manifest = yolodata.read_manifest()
    yolodata.write_manifest(manifest.with_splits(manifest.has_id(["3"]) * 3 - 1))
    changes = run_yolodata("diff", "elsewhere/old.parquet", PATH)
    actual = [changes[name] for name in ("added", "removed", "relabeled", "moved", "relocated")]
    assert actual == [["4"], ["0"], ["1"], ["3"], []]
    assert changes["box_counts"] == {"cat": [4, 3], "dog": [4, 3]}
    assert "none -> test: 1" in run_cli("yolodata", "diff").out


def test_writer_fails_clearly_while_another_process_holds_the_lock(monkeypatch):
    code = "from yolodata.storage.locking import *\nwith lock_manifest('manifest.parquet'): print(flush=True); input()"
    monkeypatch.setattr(locking, "LOCK_TIMEOUT_SECONDS", 0)
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        result = run_cli("yolodata", "edit", "--drop", "dog")
        holder.kill()
    assert result.code == 1
    assert "is locked" in result.err
    assert run_yolodata("edit", "--drop", "dog")["classes"] == ["cat"]


def test_writer_waits_for_the_lock_and_loses_no_edit():
    is_waiting = threading.Event()

    def drop_dog():
        with locking.lock_manifest(PATH, lambda *_: is_waiting.set()):
            yolodata.write_manifest(yolodata.edit_manifest(PATH, drop=["dog"]))

    with locking.lock_manifest(PATH):
        (thread := threading.Thread(target=drop_dog)).start()
        assert is_waiting.wait(30)
        yolodata.write_manifest(yolodata.edit_manifest(PATH, rename={"cat": "feline"}))
    thread.join()
    assert yolodata.read_manifest().classes == ("feline",)
