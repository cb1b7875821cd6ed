"""Drives the real server in headless Chromium, and checks the manifest afterwards."""

import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import yolodata
from tests.builders import run_cli
from tests.viewer_helpers import (
    IGNORE_REGION,
    IMAGE_SIZE,
    Client,
    launch_chromium,
    read_boxes,
    write_audit,
    write_dataset,
)
from yolodata.geometry.anchors import Anchors
from yolodata.viewer.server import start_viewer

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if shutil.which("chromium") is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright, launch_chromium(playwright) as browser:
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 720}, reduced_motion="reduce") as context:
        context.on("weberror", lambda event: errors.append(event.error.stack))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def manifest():
    yolodata.write_manifest(manifest := write_dataset().with_anchors(Anchors.default()))
    return manifest


@pytest.fixture
def viewer(manifest):
    with start_viewer(predictions=write_audit(manifest), port=0) as viewer:
        yield viewer


def expect_cards(page, *stems):
    expect(page.locator(".grid .card .name")).to_have_text([f"{stem}.jpg" for stem in stems])


def expect_saved(page, message):
    expect(page.locator("#toast")).to_contain_text(message)
    expect(page.locator(".save-status")).to_have_text("Saved")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def pick_class(page, text):
    page.get_by_label("Class name").fill(text)
    page.keyboard.press("Enter")


def open_image(page, viewer, image_id, query=""):
    page.goto(f"{viewer.url}&image={image_id}{query}")
    expect(page.locator("#editor .plane img")).to_have_js_property("naturalWidth", IMAGE_SIZE[0])


def get_screen_point(page, x, y):
    plane = page.locator("#editor .plane").bounding_box()
    return plane["x"] + x * plane["width"] / IMAGE_SIZE[0], plane["y"] + y * plane["height"] / IMAGE_SIZE[1]


def drag_pointer(page, start, end):
    start, end = get_screen_point(page, *start), get_screen_point(page, *end)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def test_browse_filter_sort_and_restore_from_url(page, viewer):
    page.goto(viewer.url)
    expect_cards(page, "alpha", "beta", "delta", "empty", "gamma")
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 320)
    assert "token" not in page.url
    page.get_by_role("group", name="Class").get_by_text("dog").click()
    page.get_by_label("Sort order").select_option("size")
    expect_cards(page, "delta", "alpha", "beta")
    page.reload()
    expect_cards(page, "delta", "alpha", "beta")
    press_keys(page, "ArrowRight", "ArrowRight", "Enter")
    expect(page.locator("#editor h2")).to_have_text("alpha.jpg")
    press_keys(page, "ArrowRight")
    expect(page.locator("#editor h2")).to_have_text("beta.jpg")
    press_keys(page, "Escape")
    expect(page.get_by_role("option", selected=True).filter(has=page.locator(".card"))).to_contain_text("beta.jpg")
    press_keys(page, "/")
    page.keyboard.type("zebra")
    expect(page.get_by_text("No images match")).to_be_visible()
    page.locator(".state").get_by_text("Clear filters").click()
    expect(page.locator("#view .total")).to_have_text("5 images")


def test_zoom_pan_predictions_and_targets(page, viewer, manifest):
    open_image(page, viewer, manifest.ids[0])
    stage = page.locator("#editor .stage")
    for kind in ("tp", "fp", "crowd"):
        expect(stage.locator(f".shape.{kind}")).to_have_attribute("data-count", "1")
    page.locator("#editor").get_by_label("Confidence").fill("0.95")
    expect(stage.locator(".shape.miss")).to_have_attribute("data-count", "1")
    expect(stage.locator(".shape.tp, .shape.fp")).to_have_count(0)
    page.get_by_label("Targets").select_option("13")
    expect(stage.locator(".shape.target-cell")).to_have_count(2)

    fixed_point = get_screen_point(page, 300, 50)
    page.mouse.move(*fixed_point)
    page.mouse.wheel(0, -200)
    page.wait_for_function("() => document.querySelector('#editor .plane').offsetWidth > 1000")
    assert get_screen_point(page, 300, 50) == pytest.approx(fixed_point, abs=1)
    expected_point = get_screen_point(page, 260, 80)
    drag_pointer(page, (300, 50), (260, 80))
    assert get_screen_point(page, 300, 50) == pytest.approx(expected_point, abs=1)


def test_correct_boxes_with_pointer_and_keyboard(page, viewer, manifest):
    open_image(page, viewer, manifest.ids[0], "&predictions=off")
    page.mouse.click(*get_screen_point(page, 90, 80))
    drag_pointer(page, (90, 80), (100, 100))
    drag_pointer(page, (150, 140), (170, 150))
    press_keys(page, "Shift+ArrowLeft", "ArrowUp", "Alt+ArrowDown", "c")
    pick_class(page, "do")
    expect_saved(page, "Changed cat to dog")
    assert read_boxes("alpha")[0] == ("dog", 40, 59, 160, 150)

    press_keys(page, "n")
    drag_pointer(page, (420, 90), (330, 20))
    pick_class(page, "bird")
    expect_saved(page, "Added bird")
    page.mouse.click(*get_screen_point(page, 250, 200))
    press_keys(page, "Delete")
    expect_saved(page, "Deleted dog")
    assert read_boxes("alpha") == [("dog", 40, 59, 160, 150), (None, *IGNORE_REGION), ("bird", 330, 20, 400, 90)]
    press_keys(page, "Control+z")
    expect(page.locator(".box-list .name")).to_have_text(["dog", "dog", "ignore region", "bird"])
    assert yolodata.read_manifest().get_boxes(0).difficult.tolist() == [False, True, False, False]

    press_keys(page, "d")
    expect(page.locator("#editor h2")).to_have_text("beta.jpg")
    assert yolodata.read_manifest().ids == manifest.ids[1:]
    press_keys(page, "u", "Escape")
    expect_cards(page, "alpha", "beta", "delta", "empty", "gamma")
    assert yolodata.read_manifest().ids == manifest.ids


def test_reclassify_and_delete_in_the_object_grid(page, viewer):
    page.goto(f"{viewer.url}&view=objects")
    expect(page.locator(".grid-heading")).to_have_text(["cat4", "dog3"])
    press_keys(page, "ArrowRight", "c")
    pick_class(page, "dog")
    expect(page.locator(".grid-heading")).to_have_text(["cat3", "dog4"])
    press_keys(page, "Delete")
    expect(page.locator(".grid-heading")).to_have_text(["cat2", "dog4"])
    assert read_boxes("alpha")[0][0] == "dog"
    assert read_boxes("delta")[0] == ("cat", 100, 100, 160, 200)


def test_review_findings_and_predicted_labels(page, viewer):
    page.goto(f"{viewer.url}&view=review")
    question = page.locator(".review h2")
    steps = [
        ("unlabeled", "a"),
        ("cat, not dog", "r"),
        ("misplaced", "s"),
        ("spurious", "a"),
        ("End of the queue", "u"),
    ]
    for text, key in [*steps, ("spurious", "ArrowLeft"), ("misplaced", "a")]:
        expect(question).to_contain_text(text)
        press_keys(page, key)
    expect(question).to_contain_text("spurious")
    page.get_by_role("combobox", name="Queue").select_option("predicted")
    expect(question).to_have_text("Accept 1 predicted label?")
    press_keys(page, "a")
    expect(question).to_have_text("No predicted labels to review")

    assert read_boxes("alpha")[-1] == ("dog", 330, 10, 390, 70)
    assert read_boxes("beta") == [("dog", 100, 60, 300, 240)]
    assert read_boxes("delta")[:2] == [("cat", 10, 10, 30, 30), ("cat", 104, 100, 170, 200)]
    manifest = yolodata.read_manifest()
    assert [finding.kind for finding in manifest.edits.rejected_findings] == ["wrong-class"]
    assert manifest.has_ground_truth.all()


def test_change_by_another_client_is_not_overwritten(page, viewer, manifest):
    page.route("**/api/status?*", lambda route: route.abort())  # The page must not learn of the change by polling.
    open_image(page, viewer, manifest.ids[2], "&box=0&predictions=off")
    Client(viewer.port, viewer.token).edit("delete-box", id=manifest.ids[2], index=0)
    press_keys(page, "Delete")
    expect(page.locator("#toast")).to_contain_text("Not saved")
    expect(page.locator(".box-list .name")).to_have_text(["cat", "dog"])
    assert len(read_boxes("delta")) == 2
    page.unroute("**/api/status?*")
    run_cli("yolodata", "edit", "--rename", "cat=lynx")
    expect(page.locator(".box-list .name")).to_have_text(["lynx", "dog"])


def test_names_stay_text_and_errors_are_explained(page, manifest):
    markup = "<img src=x class=injected>"
    yolodata.write_manifest(replace(manifest, classes=(markup, "dog")))
    Path("data/alpha.jpg").unlink()
    with start_viewer(port=0) as viewer:
        page.goto(viewer.url.partition("?")[0])
        expect(page.locator(".state.error")).to_contain_text("access token")
        page.goto(viewer.url)
        expect(page.locator(".card").first).to_contain_text("Unreadable image")
        page.locator(".card").first.click()
        expect(page.locator(".caption").first).to_have_text(markup)
        expect(page.locator("#editor .stage > .notice")).to_contain_text("cannot be read")
        expect(page.locator(".injected")).to_have_count(0)
    expect(page.locator("#banner")).to_contain_text("The server does not answer")


def test_duplicates_side_by_side(page, manifest):
    shutil.copy("data/alpha.jpg", "data/beta.jpg")
    run_cli("yolodata", "check")
    with start_viewer(port=0) as viewer:
        page.goto(f"{viewer.url}&view=similar")
        expect(page.locator(".group .card .name")).to_have_text(["alpha.jpg", "beta.jpg"])
        expect(page.locator(".group h2")).to_contain_text(re.compile("Duplicates.*leak: train and val"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_confirmed_edit_survives_a_signal(manifest, signal_name):
    command = [sys.executable, "-m", "yolo_cli.yolodata_app", "view", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            address = json.loads(process.stdout.readline())
            Client(address["port"], address["token"]).edit("delete-box", id=manifest.ids[1], index=0)
        finally:
            process.send_signal(getattr(signal, signal_name))
    assert read_boxes("beta") == []
    if signal_name == "SIGTERM":
        assert process.returncode == 0
        assert len(pd.read_parquet("manifest.parquet")["objects"][1]) == 0
