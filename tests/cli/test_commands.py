"""What holds for every command."""

import os
import subprocess
import sys

import pytest
import typer

from tests.builders import SCRIPTS, run_cli
from yolo_cli import yolodata_app, yolov3_app

COMMANDS = [
    (program, name)
    for program, module in (("yolodata", yolodata_app), ("yolov3", yolov3_app))
    for name in typer.main.get_command(module.app).commands
]


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_help_has_an_example_and_json(program, name):
    text = run_cli(program, name, "--help").out
    assert f"Example:\n    {program} {name}" in text and "--json" in text
    assert run_cli(program, name, "--no-such-option").code == 2


@pytest.mark.parametrize("program", ["yolodata", "yolov3"])
def test_short_path_of_help_equals_the_full_one(program):
    assert run_cli(program, "--help") == run_cli(program, "--help", "--help")


@pytest.mark.parametrize(("program", "name"), [command for command in COMMANDS if command[1] != "sample"])
def test_missing_input_exits_1_without_output(program, name):
    required_arguments = {
        "convert": ["voc"],
        "merge": ["voc"],
        "eval": ["predictions.jsonl"] if program == "yolodata" else [],
        "audit": ["predictions.jsonl"] if program == "yolodata" else [],
        "edit": ["--drop", "a"],
        "export": ["--to", "voc" if program == "yolodata" else "onnx"],
    }
    result = run_cli(program, name, *required_arguments.get(name, []))
    assert (result.code, result.out, len(result.err.splitlines()), os.listdir()) == (1, "", 1, [])


STEPS = [["convert", "voc"], ["stats"], ["check"], ["split", "--replace"], ["edit", "--drop-tiny", "1"], ["anchors"],
         ["encode"], ["report"]]  # fmt: skip


def test_results_name_the_next_command_or_are_json_alone():
    assert run_cli("yolodata", "sample", "voc", "--images", 12).code == 0
    for step in STEPS:
        assert run_cli("yolodata", *step).out.splitlines()[-1].startswith("Next: ")
        assert isinstance(run_cli("yolodata", *step, "--json").json, dict)


def test_main_data_commands_skip_heavy_imports(sample_directory):
    script = (
        "import sys; from yolo_cli.yolodata_app import app\n"
        "for words in (['convert', sys.argv[1]], ['anchors'], ['stats']): app(words, standalone_mode=False)\n"
        "assert not {'torch', 'pandas', 'sklearn', 'scipy', 'pyarrow.compute'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script, sample_directory], capture_output=True, check=True)
    assert b"\x1b" not in process.stdout and not process.stderr


def test_a_closed_pipe_and_an_ascii_terminal_raise_no_traceback(sample):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert subprocess.run([SCRIPTS / "yolodata", "stats"], capture_output=True, env=ascii_only).returncode == 0
    with subprocess.Popen([SCRIPTS / "yolodata", "stats"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
