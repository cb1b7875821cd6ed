"""Each command's "Next:" hint can be pasted into a shell, works on the same manifest, and loses no work."""

import shlex
import shutil
from pathlib import Path

import pytest
import typer

import yolodata
from tests.builders import run_cli
from tests.dataset_files import read_column, write_dataset
from yolo_cli import yolodata_app, yolov3_app

MANIFEST = "my data/it's (new).parquet"
WEIGHTS = "my run"
SLOW_COMMANDS = ("train", "view", "audit")
"""These run for minutes or until they are stopped, so their hints are only parsed."""
TRAIN = f"yolov3 train {shlex.quote(MANIFEST)} --out {shlex.quote(WEIGHTS)} --model test_resnet --no-pretrained"
TRAIN += " --epochs 1 --size 64"
COMMANDS = [
    TRAIN,
    f"yolodata convert data -o {shlex.quote(MANIFEST)}",
    f"yolodata merge more --into {shlex.quote(MANIFEST)}",
    *(
        f"yolodata {name} {shlex.quote(MANIFEST)} {options}"
        for name, options in {
            "stats": "",
            "check": "",
            "report": "",
            "anchors": "",
            "encode": "--anchors '10,13 16,30 33,23'",
            "split": "--replace",
            "edit": "--drop-tiny 2",
            "export": "--to voc",
            "diff": "",
            "undo": "",
        }.items()
    ),
    f"yolov3 eval {shlex.quote(MANIFEST)} --weights {shlex.quote(WEIGHTS)}",
    f"yolov3 detect {shlex.quote(MANIFEST)} --weights {shlex.quote(WEIGHTS)}",
    f"yolov3 detect more --save voc --weights {shlex.quote(WEIGHTS)}",
]


def parse_hint(hint):
    """Return the words of the hint. Shell operators, such as parentheses, must be quoted or in a comment."""
    lexer = shlex.shlex(hint, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    assert words == shlex.split(hint, comments=True), hint
    return words


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(command.split()[:2]))
def test_hint_runs(command, sample_directory):
    shutil.copytree(sample_directory, "data")
    write_dataset("more", range(2))
    manifest = yolodata.convert("data", MANIFEST).manifest
    for _ in range(2):
        yolodata.write_manifest(yolodata.split_manifest(manifest, 0.2, 0.2, replace=True), MANIFEST)
    if "--weights" in command:
        assert run_cli(*shlex.split(TRAIN)).code == 0
    result = run_cli(*shlex.split(command))
    assert result.code == 0, result.err
    expected_splits = {image_id: split for image_id, split in read_column("split", MANIFEST).items() if split}

    hints = [line.removeprefix("Next: ") for line in result.out.splitlines() if line.startswith("Next: ")]
    assert hints
    for hint in hints:
        program, name, *arguments = parse_hint(hint)
        if name in SLOW_COMMANDS:
            app = {"yolodata": yolodata_app, "yolov3": yolov3_app}[program].app
            context = typer.main.get_command(app).commands[name].make_context(name, list(arguments))
            assert MANIFEST in map(str, context.params.values())
        else:
            next_result = run_cli(program, name, *arguments)
            assert next_result.code == 0, f"{program} {name} {arguments}: {next_result.err}"
    assert expected_splits.items() <= read_column("split", MANIFEST).items()
    assert not Path("manifest.parquet").exists(), "the hint used the default manifest"
