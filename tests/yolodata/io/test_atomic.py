import os
import subprocess
import sys
from pathlib import Path

import pytest

from yolodata.core.errors import YoloError
from yolodata.io.atomic import atomic_file

WRITER = """
from pathlib import Path
from yolodata.io.atomic import atomic_directory, atomic_file
with atomic_file(Path("a")) as file, atomic_file(Path("b"), durable=False) as other, atomic_directory(Path("c")) as c:
    for path in (file, file.with_name(".library-temporary"), other, c / "d"):
        path.write_text("partial")
    print(flush=True)
    input()
"""


def write_output():
    with atomic_file(Path("output")) as temporary_path:
        os.close(os.open(temporary_path, os.O_CREAT, 0o600))


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_later_write_removes_only_a_dead_writers_files(stop):
    Path(".user.partial").touch()
    with subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_output()
        assert len(os.listdir()) == 5
        getattr(writer, stop)()
    write_output()
    assert sorted(os.listdir()) == [".user.partial", "output"]


def test_new_file_has_the_default_mode_and_a_replaced_one_keeps_its_own():
    Path("reference").touch()
    write_output()
    assert os.stat("output").st_mode == os.stat("reference").st_mode
    os.chmod("output", 0o640)
    write_output()
    assert os.stat("output").st_mode & 0o777 == 0o640


def test_failed_write_keeps_the_old_file():
    Path("output").write_text("old")
    with pytest.raises(YoloError, match="No space"), atomic_file(Path("output")) as temporary_path:
        temporary_path.write_text("new")
        raise OSError(28, "No space left on device")
    assert os.listdir() == ["output"]
    assert Path("output").read_text() == "old"
