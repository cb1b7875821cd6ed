import multiprocessing
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolov3
from tests.builders import encode_image, write_files
from tests.yolov3.inference.helpers import assert_same_detections, copy_checkpoint
from yolodata import YoloError
from yolodata.core.errors import FileError
from yolov3.checkpoint.loading import read_metadata
from yolov3.inference import preprocessor
from yolov3.inference.prefetch import prefetch_in_processes, prefetch_in_threads


def test_assert_same_detections_rejects_extra_missing_and_doubled_boxes(detector, image_paths):
    result = detector(image_paths[0])
    indices = np.arange(len(result.found.score))
    assert_same_detections(result, result)
    for other_indices in (indices[1:], np.append(indices, 0)):
        other = replace(result, found=result.found[other_indices])
        for pair in ((result, other), (other, result)):
            with pytest.raises(AssertionError):
                assert_same_detections(*pair)


def test_files_images_and_arrays_agree(detector, image_paths):
    image = Image.open(image_paths[0])
    image.save("lossless.png")
    for source in (image, np.asarray(image), np.asarray(image.convert("RGBA"))):
        assert_same_detections(detector(source), detector("lossless.png"))


def test_stream_keeps_order_with_mixed_shapes_and_reused_buffers(detector, image_paths):
    rng = np.random.default_rng(0)
    image = Image.open(image_paths[0])
    # One rare shape first, whose batch never fills, then common ones.
    sizes = [(20, 128), *[(128, int(height)) for height in rng.choice([64, 96, 128], 3 * 16 * detector.batch)]]
    arrays = {size: np.asarray(image.resize(size)) for size in set(sizes)}
    expected = {size: detector(array) for size, array in arrays.items()}
    buffer, read_count = np.empty((128, 128, 3), np.uint8), 0

    def generate_sources():
        nonlocal read_count
        for width, height in sizes:
            read_count += 1
            buffer[:height, :width] = arrays[width, height]
            yield buffer[:height, :width]

    for index, (size, result) in enumerate(zip(sizes, detector.stream(generate_sources()), strict=True)):
        assert (result.width, result.height) == size
        assert result.found.xyxy == pytest.approx(expected[size].found.xyxy, abs=0.05)
        assert read_count - index <= 18 * detector.batch


def test_stream_yields_earlier_results_before_raising(detector, image_paths):
    sources = [*image_paths[:2], "missing.jpg", image_paths[2]]
    results = detector.stream(sources)
    assert [next(results).path for _ in range(2)] == list(map(str, image_paths[:2]))
    with pytest.raises(FileError, match=r"missing\.jpg"):
        next(results)
    errors = []
    assert [result.path for result in detector.stream(sources, errors.append)] == list(map(str, image_paths[:3]))
    assert [error.file for error in errors] == ["missing.jpg"]


def test_large_files_are_not_decoded_ahead(detector, image_paths, monkeypatch):
    expected = list(detector.stream(image_paths))
    monkeypatch.setattr(preprocessor, "_MAX_CONCURRENT_PIXELS", 100)
    assert isinstance(detector.preprocessor.prefetch(image_paths[0]), preprocessor.DeferredFile)
    for actual_result, expected_result in zip(detector.stream(image_paths), expected, strict=True):
        assert actual_result.path == expected_result.path
        assert_same_detections(actual_result, expected_result)


@pytest.mark.skipif(sys.platform != "linux", reason="the workers are forked")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("prefetch", [prefetch_in_threads, prefetch_in_processes])
def test_concurrent_decoding_matches_sequential_decoding(prefetch, detector, image_paths):
    paths = [*image_paths, Path("missing.jpg")] * 16  # Longer than the window and the ring buffer.
    expected = {path: detector.preprocessor.load(path) for path in image_paths}
    for path, item in zip(paths, prefetch(paths, detector.preprocessor, 2), strict=True):
        if path in expected:
            assert item[:2] == expected[path][:2]
            assert np.array_equal(item.pixels, expected[path].pixels)
        else:
            assert item.file == "missing.jpg"


@pytest.mark.skipif(sys.platform != "linux", reason="the workers are forked")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_dead_worker_is_reported(detector, image_paths):
    other_processes = set(multiprocessing.active_children())
    items = prefetch_in_processes(image_paths * 100, detector.preprocessor, 1)
    next(items)
    (worker,) = set(multiprocessing.active_children()) - other_processes
    worker.kill()
    with pytest.raises(YoloError, match="process died"):
        list(items)


def test_exif_rotated_and_enlarged_images_give_the_same_boxes(detector, image_paths):
    image = Image.open(image_paths[0])
    write_files({
        "rotated.png": encode_image(image.transpose(Image.Transpose.ROTATE_90), "PNG", orientation=6),
        "large.jpg": encode_image(image.resize((image.width * 10, image.height * 10))),
    })  # fmt: skip
    assert_same_detections(detector("data/rotated.png"), detector(image))
    assert_same_detections(detector("data/large.jpg"), detector(image), scale=10, min_iou=0.8, score_tolerance=0.2)


@pytest.mark.parametrize(("pixel_rule", "min_brightest", "max_brightest"), [(1, 15, 16), (2, 250, 255)])
def test_12_bit_input_follows_the_checkpoints_pixel_rule(pixel_rule, min_brightest, max_brightest, trained_run):
    detector = yolov3.Detector(copy_checkpoint(trained_run, "a.safetensors", pixel_rule=pixel_rule))
    array = np.linspace(0, 4095, 128 * 128).reshape(128, 128).astype(np.uint16)
    Image.fromarray(array).save("a.png")
    for source in ("a.png", array, Image.fromarray(array)):
        assert min_brightest <= detector.preprocessor.load(source).pixels[..., :3].max() <= max_brightest


def test_conf_auto_uses_the_stored_threshold(trained_run):
    expected = read_metadata(trained_run / "best.safetensors")["validation"]["threshold"]
    assert expected != 0.25
    assert yolov3.Detector(trained_run, conf="auto").postprocess_config.score_threshold == expected
    with pytest.raises(YoloError, match="stores no threshold"):
        yolov3.Detector(copy_checkpoint(trained_run, "bare.safetensors"), conf="auto")


def test_library_leaves_malloc_alone_and_commands_skip_the_compiler(trained_run, image_paths):
    script = """
import sys
from unittest import mock
with mock.patch("yolov3.device.configure_malloc") as configure_malloc:
    from yolo_cli.startup import prepare_inference
    prepare_inference()
    import yolov3
    results = yolov3.Detector(sys.argv[1], device="cpu").stream(sys.argv[2:])
    assert all(result.detections for result in results)
    assert configure_malloc.call_count == 1
assert not [name for name in sys.modules if name.startswith("torch._dynamo")]
"""
    subprocess.run([sys.executable, "-c", script, trained_run, *image_paths], check=True)
