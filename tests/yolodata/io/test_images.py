import io
import struct
import sys
import threading
import warnings
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import yolodata
from tests.builders import encode_image, make_image
from yolodata.core.errors import FileError, UsageError
from yolodata.io import bit_depth, image_files
from yolodata.io.image_header import read_header
from yolodata.io.images import array_to_rgb, to_oriented_rgb


def load_pixels(path, **options):
    return np.asarray(yolodata.load_image(path, **options)[0])


def make_ramp(low, high, dtype=np.uint16):
    return np.linspace(low, high, 8000).reshape(80, 100).astype(dtype)


def write_png_header(path, side):
    data = bytearray(encode_image((1, 1), "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path(path).write_bytes(data)


@pytest.mark.parametrize(("mode", "kind"), [("L", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "JPEG")])
def test_every_mode_loads_as_rgb(mode, kind):
    Path("a.png").write_bytes(encode_image(Image.new("RGB", (9, 7), (102,) * 3).convert(mode), kind))
    assert load_pixels("a.png") == pytest.approx(np.full((7, 9, 3), 102), abs=2)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 2570, 4095], np.uint16, [0, 10, 16]),
        ([-5, 25700, 70000], np.int32, [0, 100, 255]),
        ([np.nan, 0.2, 0.4], np.float32, [0, 51, 102]),
        ([0, 20, 40], np.float32, [0, 20, 40]),
        ([0, 257, 514], np.float32, [0, 1, 2]),
    ],
)
def test_rule_1_scales_by_the_range_of_the_type(values, dtype, expected):
    Image.fromarray(np.array([values], dtype)).save("a.tif")
    assert load_pixels("a.tif", pixel_rule=1)[0, :, 0].tolist() == expected


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 1023, "<u2"), (0, 4095, ">u2"), (0, 65535, "<u2"), (7000, 7400, "<u2"), (-900, 2**24, "i4"), (20, 24, "f4")],
)
def test_rule_2_is_a_min_max_stretch_without_outliers(low, high, dtype, monkeypatch):
    monkeypatch.setattr(bit_depth, "_STRIP_PIXELS", 700)
    samples = make_ramp(low, high, dtype)
    Image.fromarray(samples).save("a.tif")
    expected = cv2.normalize(samples.astype(np.float64), None, 0, 255, cv2.NORM_MINMAX)
    assert np.abs(load_pixels("a.tif")[..., 0] - expected).max() <= 0.501


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_rule_2_keeps_contrast_beside_dead_pixels_and_a_hot_object(dtype):
    samples = make_ramp(7000, 7400, dtype)
    samples[:, :20] = 0 if dtype == np.uint16 else np.nan
    samples[5, 50], samples[6, 50], samples[40:43, 60:63] = 65535, 3, 20000
    Image.fromarray(samples).save("a.tif")
    pixels = load_pixels("a.tif")[..., 0]
    assert len(np.unique(pixels)) >= 128
    assert pixels[41, 61] > pixels[44:].max()


def test_rule_2_does_not_stretch_a_flat_image():
    Image.fromarray(np.full((4, 4), 25700, np.uint16)).save("a.png")
    assert np.unique(load_pixels("a.png")).tolist() == [100]


@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize(("name", "compression"), [("a.png", 1), ("a.tif", 1), ("a.tif", 5)])
def test_12_bit_file_and_array_give_the_same_pixels(name, compression, channel_count):
    ramp = make_ramp(0, 4095)
    samples = np.dstack([ramp, ramp // 2, 4095 - ramp, np.full_like(ramp, 65535)])[..., :channel_count]
    bgr_samples = samples[..., [2, 1, 0, 3][:channel_count]] if channel_count > 1 else samples
    cv2.imwrite(name, bgr_samples, [cv2.IMWRITE_TIFF_COMPRESSION, compression] if name == "a.tif" else [])
    pixels = load_pixels(name)
    assert np.array_equal(pixels, array_to_rgb(samples))
    assert np.abs(pixels[..., 0] - ramp * (255 / 4095)).max() <= 0.501


def test_rule_1_divides_uint16_arrays_by_257():
    samples = np.arange(65536 * 3).astype(np.uint16).reshape(256, 256, 3)
    assert np.array_equal(array_to_rgb(samples, pixel_rule=1), np.rint(samples / 257))


@pytest.mark.parametrize("array", [np.zeros((4, 4), np.float32), np.zeros((3, 8, 8), np.uint8), np.zeros(4, np.uint8)])
def test_array_to_rgb_rejects_other_types_and_shapes(array):
    with pytest.raises(UsageError, match="uint8 or uint16"):
        array_to_rgb(array)


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "TIFF")])
def test_transparency_keeps_black_and_white_shapes_visible(mode, kind):
    image = Image.fromarray(np.array([[(0, 0, 0, 255), (0, 0, 0, 0), (255, 255, 255, 255)]], np.uint8))
    Path("a").write_bytes(encode_image(image.convert(mode), kind))
    assert load_pixels("a")[0, :, 0].tolist() == [0, 128, 255]
    assert load_pixels("a", pixel_rule=1)[0, :, 0].tolist() == [0, 0, 255]


def test_alpha_channel_of_zeros_is_ignored():
    Image.new("RGBA", (2, 2), (10, 20, 30, 0)).save("a.png")
    assert load_pixels("a.png")[0, 0].tolist() == [10, 20, 30]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_may_lack_its_end_marker_but_no_pixel_data(options):
    data = encode_image(make_image(0), **options)
    expected = np.asarray(Image.open(io.BytesIO(data)))
    for content in (data[:-2], data[:-1], data + b"trailer"):
        Path("a.jpg").write_bytes(content)
        assert np.array_equal(load_pixels("a.jpg"), expected)
    for length in (len(data) // 2, len(data) - 40, data.find(b"\xff\xd3") % (len(data) // 2)):
        Path("a.jpg").write_bytes(data[:length])
        with pytest.raises(FileError, match="truncated"):
            load_pixels("a.jpg")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_header_and_loader_apply_the_orientation_as_pillow_does(kind, orientation):
    Path("a").write_bytes(data := encode_image(make_image(0, (20, 12)), kind, orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    image, full_size = yolodata.load_image("a")
    assert np.array_equal(image, expected)
    assert read_header("a").oriented_size == full_size == expected.size
    assert np.array_equal(to_oriented_rgb(image), expected)


def test_header_parser_agrees_with_pillow_without_calling_it(monkeypatch):
    exif = Image.Exif()
    exif.update({0x010E: "x" * 9000, 0x0112: 6})
    little_endian_exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIHHI", 8, 1, 0x0112, 3, 1, 8, 0, 0)
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "x" * 9000)
    files = {
        "large-exif": encode_image(exif=exif, icc_profile=b"x" * 70000),
        "little-endian": encode_image(exif=little_endian_exif),
        "xmp": encode_image(xmp=b'<a tiff:Orientation="5"/>'),
        "exif-and-xmp": encode_image(orientation=3, xmp=b'<a tiff:Orientation="5"/>'),
        "png": encode_image(kind="PNG", pnginfo=text),
    }
    for name, data in files.items():
        Path(name).write_bytes(data)
    expected = [image_files.read_stored_geometry(name) for name in files]
    monkeypatch.delattr(image_files, "read_stored_geometry")
    assert [read_header(name)[:3] for name in files] == expected
    assert [orientation for _, _, orientation in expected] == [6, 8, 5, 3, 1]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"])
def test_damaged_images_raise_only_file_errors(kind, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_PIXELS", 10**6)
    rng, data = np.random.default_rng(0), encode_image(make_image(0, (20, 12)), kind, orientation=6)
    codes = set()
    for _ in range(100):
        damaged = np.frombuffer(data, np.uint8)[: rng.choice([len(data), rng.integers(1, len(data))])].copy()
        damaged[rng.integers(min(len(damaged), 200), size=2)] = rng.integers(256, size=2)
        Path("a").write_bytes(damaged)
        try:
            read_header("a")
            yolodata.load_image("a")
        except FileError as error:
            codes.add(error.code)
    assert codes - {"too-large"} == {"unreadable-image"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "AVIF"])
def test_pillow_limit_does_not_apply_to_load_image(kind, monkeypatch):
    Path("a").write_bytes(encode_image(kind=kind))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert load_pixels("a").shape == (80, 100, 3)


def test_pillow_limit_still_applies_to_other_threads_and_later_calls():
    write_png_header("a.png", 20000)
    limit, errors = Image.MAX_IMAGE_PIXELS, []

    def open_with_pillow():
        try:
            Image.open("a.png")
        except Image.DecompressionBombError as error:
            errors.append(error)

    with warnings.catch_warnings(action="error"), image_files.open_image("a.png") as image:
        assert image.size == (20000, 20000)
        assert limit == Image.MAX_IMAGE_PIXELS
        (thread := threading.Thread(target=open_with_pillow)).start()
        thread.join()
    open_with_pillow()
    assert len(errors) == 2


@pytest.mark.parametrize("read_file", [read_header, yolodata.load_image])
def test_image_over_the_pixel_limit_is_rejected_before_decoding(read_file):
    write_png_header("a.png", 23000)
    with pytest.raises(FileError, match="more than 500,000,000 pixels"):
        read_file("a.png")


def test_heic_without_the_extra_names_it(monkeypatch):
    Path("a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(FileError, match=r"pip install '\.\[heic\]'"):
        read_header("a.heic")
