import json
import logging
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import yolodata
import yolov3
from tests.builders import run_cli
from tests.models import make_random_model
from tests.yolov3.inference.helpers import (
    assert_same_detections,
    list_validation_images,
    make_spec,
    parse_hint,
    vote_densely,
)
from yolov3.checkpoint.loading import read_metadata
from yolov3.checkpoint.native import save_checkpoint
from yolov3.data.preprocess import to_input_tensor
from yolov3.models.spec import LITE_BACKBONE
from yolov3.models.yolo import YoloV3

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


@pytest.fixture(scope="module")
def detector(trained_run):
    return yolov3.Detector(trained_run, device="cpu", conf=0.1)


@pytest.fixture(scope="module")
def image_path(trained_run):
    return list_validation_images(trained_run)[0]


@pytest.fixture(scope="module")
def dynamic_export(trained_run, tmp_path_factory):
    """The path of an export with NMS, and the command's result."""
    path = tmp_path_factory.mktemp("export") / "a b.onnx"
    return path, run_cli("yolov3", "export", "--to", "onnx", "--nms", "--weights", trained_run, "--out", path)


def test_onnx_runtime_gives_the_same_boxes_at_any_shape(dynamic_export, detector, image_path):
    path, _ = dynamic_export
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(detector.classes)
    for shape in ((1, 32, 32), (3, 96, 224)):
        images = torch.randint(256, (*shape, 3), dtype=torch.uint8)
        _, *outputs = session.run(None, {"images": to_input_tensor(images).contiguous().numpy()})
        with torch.inference_mode():
            for actual, expected in zip(outputs, detector.engine(images), strict=True):
                torch.testing.assert_close(torch.from_numpy(actual), expected, atol=1e-3, rtol=1e-3)
    assert_same_detections(yolov3.Detector(path)(image_path), detector(image_path))
    assert os.fsencode(Path(yolov3.__file__).parent) not in path.read_bytes()


def test_nms_and_voting_in_the_graph_match_torchvision(dynamic_export, detector, image_path):
    from torchvision.ops import batched_nms

    assert detector.engine.spec.box_voting
    pixels = detector.preprocessor.load(image_path).pixels
    images = to_input_tensor(torch.from_numpy(np.stack([pixels, pixels * 0 + 128, pixels[:, ::-1]])))
    outputs = onnxruntime.InferenceSession(dynamic_export[0]).run(None, {"images": images.contiguous().numpy()})
    assert outputs[0].shape == (3, 1000, 6)
    assert outputs[0][0, :, 4].any()
    for detections, boxes, scores in zip(*map(torch.from_numpy, outputs), strict=True):
        anchors, labels = (scores >= detector.stored_threshold).nonzero(as_tuple=True)
        rows = torch.cat([boxes[anchors], scores[anchors, labels, None], labels[:, None]], dim=1)
        expected = rows[batched_nms(rows[:, :4], rows[:, 4], labels, 0.45)]
        expected[:, :4] = vote_densely(expected, boxes, scores)
        torch.testing.assert_close(detections[: len(expected)], expected, atol=1e-3, rtol=1e-5)
        assert not detections[len(expected) :].any()


def test_export_carries_the_threshold_and_the_training_record(dynamic_export, detector, trained_run):
    path, outcome = dynamic_export
    assert read_metadata(path) == detector.metadata
    assert yolov3.Detector(path, conf="auto").postprocess_config.score_threshold == detector.stored_threshold
    program, command, manifest_path, *options = parse_hint(outcome.out)
    assert (program, command, options) == ("yolov3", "eval", ["--weights", str(path)])
    assert Path(manifest_path).samefile(trained_run.parent / "manifest.parquet")
    assert detector.metadata["provenance"]["images"] > 0


def test_model_card_lists_classes_preprocessing_threshold_and_ap(dynamic_export, detector):
    card = Path(f"{dynamic_export[0]}.md").read_text()
    metrics = detector.metadata["validation"]
    for text in ('2: "triangle"', "longer side to 128", f"{metrics['threshold']:.3g}", f"AP50 {metrics['ap50']:.3f}"):
        assert text in card


@pytest.mark.parametrize(
    ("options", "exit_code", "message"),
    [
        (["--to", "onnx", "--out", "taken.onnx"], 1, "taken.onnx already exists"),
        (["--to", "onnx", "--out", "notes.onnx"], 1, "notes.onnx.md already exists"),
        (["--to", "darknet"], 1, "cannot express"),
        (["--to", "darknet", "--static"], 2, "--static applies only to ONNX"),
        (["--to", "onnx", "--size", 64], 2, "--size applies only with --static"),
    ],
)
def test_export_refusals(trained_run, options, exit_code, message):
    for name in ("taken.onnx", "notes.onnx.md"):
        Path(name).write_text("the user's")
    outcome = run_cli("yolov3", "export", "--weights", trained_run, *options)
    assert outcome.code == exit_code
    assert message in outcome.err
    assert [path.read_text() for path in Path().iterdir()] == ["the user's"] * 2


@pytest.mark.parametrize(
    "spec", [make_spec("tiny"), make_spec(LITE_BACKBONE, lite_heads="residual", scale_xy=2)], ids=["tiny", "lite"]
)
def test_static_export_runs_in_opencv(spec):
    import cv2

    save_checkpoint(Path("a.safetensors"), make_random_model(spec))
    (path,) = yolov3.export_model("a.safetensors", "onnx", static=True, size=96)
    images = torch.randint(256, (1, 96, 96, 3), dtype=torch.uint8)
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(to_input_tensor(images).contiguous().numpy())
    with torch.inference_mode():
        expected_outputs = yolov3.Detector("a.safetensors", device="cpu").engine(images)
    for actual, expected, tolerance in zip(
        network.forward(["boxes", "scores"]), expected_outputs, (0.05, 1e-6), strict=True
    ):
        torch.testing.assert_close(torch.from_numpy(actual), expected, atol=tolerance, rtol=1e-3)
    results = yolov3.Detector(path, conf=0, max_detections=5).stream([images[0, :40].numpy()] * 2)
    assert [len(result.detections) for result in results] == [5, 5]
    with pytest.raises(yolodata.YoloError, match="static input size of 96"):
        yolov3.Detector(path, size=128)


def test_int8_stays_close_and_leaves_logging_unchanged(detector, trained_run, image_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root.manager, "disable", logging.DEBUG)
    (path,) = yolov3.export_model(trained_run, "onnx", "small.onnx", int8=True)
    assert (logging.root.handlers, logging.root.filters, logging.root.manager.disable) == ([], [], logging.DEBUG)
    assert path.stat().st_size < (trained_run / "best.safetensors").stat().st_size / 2
    actual = yolov3.Detector(path, conf=0.1)(image_path)
    assert_same_detections(actual, detector(image_path), min_iou=0.7, score_tolerance=0.25)


def test_int8_is_refused_for_depthwise_convolutions(sample):
    save_checkpoint(Path("a.safetensors"), YoloV3(make_spec(LITE_BACKBONE)))
    with pytest.raises(yolodata.YoloError, match="without `int8`"):
        yolov3.export_model("a.safetensors", "onnx", int8=True, manifest="manifest.parquet")
    assert not list(Path().glob("*.onnx*"))
