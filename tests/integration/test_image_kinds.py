"""Every command that opens images, over every supported kind of image file."""

import io
import json
import re
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

import yolodata
from tests.builders import encode_image, make_image, make_voc_xml, run_cli, write_files
from tests.viewer_helpers import Client
from yolodata.io.image_types import IMAGE_SUFFIXES
from yolodata.viewer.server import start_viewer

SIZE = (200, 128)
BOX = (40, 32, 120, 96)


def encode_as(kind, mode="RGB", **options):
    return lambda image: encode_image(image.convert(mode), kind, **options)


def encode_gray_range(kind, dtype, low, high):
    def encode(image):
        samples = low + np.asarray(image.convert("L")) / 255 * (high - low)
        return encode_image(Image.fromarray(samples.astype(dtype)), kind)

    return encode


def encode_rotated(kind):
    return lambda image: encode_image(image.transpose(Image.Transpose.ROTATE_90), kind, orientation=6)


def encode_black_on_transparent(image):
    black_image = Image.new("RGBA", image.size)
    black_image.putalpha(image.convert("L").point(lambda level: 255 - level))
    return encode_image(black_image, "PNG")


def encode_heif(image):
    pillow_heif.from_pillow(image).save(output := io.BytesIO(), enc_params={"preset": "ultrafast"})
    return output.getvalue()


ENCODERS = {
    "plain.jpg": encode_as("JPEG"),
    "progressive.jpeg": encode_as("JPEG", progressive=True),
    "gray.jpe": encode_as("JPEG", "L"),
    "cmyk.jfif": encode_as("JPEG", "CMYK"),
    "rotated-jpeg.JPG": encode_rotated("JPEG"),
    "no-end-marker.jpg": lambda image: encode_image(image, progressive=True)[:-2],
    "stereo.mpo": lambda image: encode_image(image, "MPO", save_all=True, append_images=[image.rotate(90)]),
    "palette.png": encode_as("PNG", "P"),
    "transparent.png": encode_black_on_transparent,
    "10-bit.png": encode_gray_range("PNG", np.uint16, 0, 1023),
    "12-bit-color.png": lambda image: cv2.imencode(".png", np.asarray(image).astype(np.uint16) * 16)[1].tobytes(),
    "webp-content.png": encode_as("WEBP"),
    "lossy.webp": encode_as("WEBP"),
    "rotated-webp.webp": encode_rotated("WEBP"),
    "thermal.tif": encode_gray_range("TIFF", np.uint16, 7000, 7400),
    "14-bit.tif": encode_gray_range("TIFF", np.int32, 0, 16383),
    "float.tiff": encode_gray_range("TIFF", np.float32, 18.5, 37.0),
    "rotated-tiff.tif": encode_rotated("TIFF"),
    "animated.gif": lambda image: encode_image(image, "GIF", save_all=True, append_images=[image.rotate(90)]),
    "bitmap.bmp": encode_as("BMP"),
    "color.ppm": encode_as("PPM"),
    "12-bit.pgm": encode_gray_range("PPM", np.uint16, 0, 4095),
    "av1.avif": encode_as("AVIF", speed=10),
    "phone.heic": encode_heif,
    "generic.heif": encode_heif,
    "camera.hif": encode_heif,
}


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """One image of each kind, each of its own class, with a white rectangle at BOX on a darker texture."""
    files = {}
    for seed, (name, encode) in enumerate(ENCODERS.items()):
        image = make_image(seed, SIZE).point(lambda level: level * 2 // 3)
        image.paste("white", BOX)
        files |= {name: encode(image), f"{Path(name).stem}.xml": make_voc_xml((f"class {seed:02}", *BOX), size=SIZE)}
    return write_files(files, tmp_path_factory.mktemp("kinds"))


@pytest.fixture
def manifest(dataset_directory):
    return yolodata.convert(dataset_directory).manifest


def find_brightest_box(image):
    gray_image = image.convert("L")
    threshold = gray_image.getextrema()[1] * 0.85
    return gray_image.point(lambda level: 255 * (level > threshold)).getbbox()


def run_json(*command):
    result = run_cli(*command, "--json")
    assert result.code == 0, result.err
    return result.json


def test_table_has_every_supported_suffix():
    assert {Path(name).suffix.lower() for name in ENCODERS} == IMAGE_SUFFIXES


@pytest.mark.parametrize("name", ENCODERS)
def test_loader_shows_the_object(dataset_directory, name):
    image, full_size = yolodata.load_image(dataset_directory / name)
    assert (image.mode, image.size, full_size) == ("RGB", SIZE, SIZE)
    assert find_brightest_box(image) == pytest.approx(BOX, abs=1)
    assert image.convert("L").getextrema()[1] >= 128


def test_convert_and_check_report_no_problem(manifest):
    assert manifest.sizes.tolist() == [list(SIZE)] * len(ENCODERS)
    assert manifest.problems == ()
    assert run_json("yolodata", "check")["problems"] == []


def test_edit_and_split_keep_every_image(manifest):
    assert run_json("yolodata", "edit", "--drop-unreadable", "--drop-duplicates")["images"] == len(ENCODERS)
    run_json("yolodata", "split")
    assert (yolodata.read_manifest("manifest.parquet").splits >= 0).sum() == len(ENCODERS)


def test_merge_recognizes_every_exported_image(manifest):
    run_json("yolodata", "export", "--to", "csv", "-o", "out")
    assert run_json("yolodata", "merge", "out")["images"] == len(ENCODERS)


@pytest.mark.parametrize("options", [(), ("--tile", 160)])
def test_exported_images_show_their_boxes(manifest, options):
    run_json("yolodata", "export", "--to", "coco", "-o", "out", *options)
    exported = yolodata.convert("out", "exported.parquet").manifest
    assert len(exported) == len(exported.boxes) == len(ENCODERS) * (2 if options else 1)
    for row, box in enumerate(exported.boxes.xyxy):
        assert find_brightest_box(yolodata.load_image(exported.image_file(row))[0]) == pytest.approx(box, abs=1)


def test_report_shows_every_image(manifest):
    run_json("yolodata", "report")
    thumbnails = re.findall(r"data:image/jpeg;base64,([^\"]+)", Path("report.html").read_text(encoding="utf-8"))
    assert len(set(thumbnails)) >= len(ENCODERS)


def test_encode_draws_every_image(manifest):
    for path in manifest.paths:
        run_json("yolodata", "encode", "--anchors", "default", "--size", 64, "--show", path)
    assert len(list(Path().glob("targets-*.png"))) == len(ENCODERS)


def test_viewer_serves_every_image(manifest):
    with start_viewer("manifest.parquet", port=0) as viewer:
        client = Client(viewer.port, viewer.token)
        items = client.get("images")["items"]
        bodies = [client.send(f"/api/pixels/{row}?key={item['key']}").body for row, item in enumerate(items)]
    assert len(bodies) == len(ENCODERS)
    for body in bodies:
        assert find_brightest_box(Image.open(io.BytesIO(body))) == pytest.approx(BOX, abs=1)


def test_model_commands_read_every_image(manifest, dataset_directory):
    model_options = ("--model", "test_resnet", "--no-pretrained", "--size", 64, "--epochs", 1)
    training = run_cli("yolov3", "train", *model_options, "--out", "run")
    assert training.code == 0, training.err
    assert "skip" not in training.err.lower()

    outputs = ("--save", "pictures,crops,voc,jsonl", "--out", "detected", "--conf", 0, "--max-detections", 1)
    assert run_cli("yolov3", "detect", dataset_directory, "--weights", "run", *outputs).code == 0
    (predictions_path,) = Path("detected").glob("*.jsonl")
    records = [json.loads(line) for line in predictions_path.read_text().splitlines()]
    assert [(record["width"], record["height"]) for record in records] == [SIZE] * len(ENCODERS)
    assert yolodata.convert("detected/voc", "predicted.parquet").manifest.has_image.sum() == len(ENCODERS)

    assert run_json("yolodata", "eval", predictions_path, "--split", "all")["images"] == len(ENCODERS)
    assert run_json("yolodata", "audit", predictions_path)["findings"]
    assert run_json("yolov3", "eval", "--weights", "run", "--split", "train")["images"] > len(ENCODERS) // 2
    assert Path(run_json("yolov3", "audit", *model_options)["predictions"]).read_text().count("\n") == len(ENCODERS)
