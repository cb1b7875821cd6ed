"""The manual's examples run, and what it points to exists."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from tests.api_reference import render_reference
from tests.builders import REPOSITORY, run_cli
from yolo_cli import yolodata_app, yolov3_app
from yolodata.core.problems import PROBLEM_TYPES

PAGES = {path.name: path for path in (REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")))}


def get_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if get_code_blocks(page, "python")])
def test_python_examples_run(page, sample):
    run_cli("yolodata", "anchors")
    for block in get_code_blocks(page, "python"):
        exec(block, {})


@pytest.mark.parametrize("page", PAGES)
def test_shell_examples_parse(page):
    Path("review.txt").touch()  # An example names it, and its option requires an existing file.
    apps = {"yolodata": yolodata_app.app, "yolov3": yolov3_app.app}
    for line in "".join(get_code_blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True) or [""]
        if program in apps:
            assert typer.main.get_command(apps[program]).commands[words[0]].make_context(words[0], words[1:])


@pytest.mark.parametrize("page", PAGES)
def test_links_and_source_paths_exist(page):
    text = PAGES[page].read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
    for path in re.findall(r"`((?:yolodata|yolov3|tests|benchmarks)/[\w/.]*)`", text):
        assert (REPOSITORY / path).exists()


def test_api_reference_is_current():
    assert PAGES["api-reference.md"].read_text("utf-8") == render_reference()


def test_every_problem_code_is_explained():
    text = PAGES["preparing-data.md"].read_text("utf-8")
    rows = re.findall(r"^\| `([a-z-]+)` \| (error|warning|asked) \|", text, re.MULTILINE)
    assert dict(rows) == {code: kind.severity for code, kind in PROBLEM_TYPES.items()}
