"""`report`: its content, its size, and the escaping of users' text."""

import os
import shutil
import subprocess
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from lxml import html
from PIL import Image

import yolodata
from tests.builders import convert_files, encode_image, make_image, make_voc_xml, run_cli
from tests.scenes import convert_images, make_scene

CLASS_NAMES = ["[/red]", "<script>document.body.remove()</script>", "=1+1", "红细胞", ":cat:"]


@pytest.fixture
def manifest_with_markup():
    xml = make_voc_xml(*((escape(name), n, n, 30 + 9 * n, 70) for n, name in enumerate(CLASS_NAMES)), size=None)
    stems = ("[bold]<b>照片", "\x1b[31m")
    return convert_files(
        {f"{stem}.xml": xml for stem in stems} | {f"{stem}.jpg": encode_image(make_image(0)) for stem in stems}
    )


def test_report_shows_markup_as_text_in_a_browser(manifest_with_markup):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    assert run_cli("yolodata", "report").code == 0
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
             "--disable-component-update", "--disable-sync", f"--user-data-dir={Path.cwd() / 'profile'}"]  # fmt: skip
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags, "--dump-dom", Path("report.html").resolve().as_uri()]
    page = html.fromstring(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode())
    assert all(name in page.text_content() for name in [*CLASS_NAMES, "[bold]<b>照片", "2 copies"])
    assert not page.xpath("//script")
    assert len(page.xpath("//circle[@class='anchor']")) == 9
    assert {link[:15] for link in page.xpath("//@src | //@href")} == {"data:image/jpeg"}


def test_report_shows_leaked_pairs_side_by_side():
    manifest = convert_images({"train/a": make_scene(0), "test/b": make_scene(0).rotate(10), "test/c": make_scene(1)})
    yolodata.write_report(manifest)
    page = html.fromstring(Path("report.html").read_text(encoding="utf-8"))
    assert "1 of 2 test images (50.0%) overlap a training image" in page.text_content()
    captions = page.xpath("//div[@class='grid pairs']//figure[img]/figcaption/text()")
    assert captions == ["data/test/b.jpg (test)", "data/train/a.jpg (train)"]


def test_report_stays_small_with_incompressible_images():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    xml = make_voc_xml(*((f"class {n}", n, 0, n + 9, 9) for n in range(60)), size=None)
    files = {f"{n}.xml": xml for n in range(4)} | {f"{n}.png": encode_image(noise, "PNG") for n in range(4)}
    yolodata.write_report(convert_files(files))
    assert 10e6 < Path("report.html").stat().st_size < 15e6


def test_report_replaces_only_a_report(sample):
    Path("other.html").write_text("other")
    assert run_cli("yolodata", "report", "-o", "other.html").code == 1
    assert Path("other.html").read_text() == "other"
    assert [run_cli("yolodata", "report").code for _ in range(2)] == [0, 0]
