import runpy
import sys

import pytest

from tests.builders import REPOSITORY


@pytest.mark.parametrize("code", ["import os; os.kill(os.getpid(), 9)", "raise SystemExit(1)", "raise SystemExit(3)"])
def test_failed_or_killed_command_is_not_a_result(code):
    run_command = runpy.run_path(REPOSITORY / "benchmarks/harness.py")["run_command"]
    assert run_command(sys.executable, "-c", "print(7)", cwd=".") == "7\n"
    with pytest.raises(SystemExit, match="exited with"):
        run_command(sys.executable, "-c", code, cwd=".")
