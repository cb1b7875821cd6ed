import subprocess
import sys

from tests.builders import REPOSITORY


def test_every_script_imports():
    directory = REPOSITORY / "benchmarks"
    statement = "import " + ", ".join(path.stem for path in directory.glob("*.py"))
    process = subprocess.run([sys.executable, "-c", statement], cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
