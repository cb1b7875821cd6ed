import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.models import make_random_model
from tests.yolov3.inference.helpers import make_spec
from yolodata import YoloError
from yolov3 import Detector, export_model
from yolov3.checkpoint.darknet_weights import COCO_NAMES, write_darknet
from yolov3.checkpoint.loading import load_model, read_metadata
from yolov3.checkpoint.native import save_checkpoint
from yolov3.inference.engines.eager import EagerEngine

TINY_BYTES = 35_434_956
VALIDATION = {"ap50": 0.9, "ap50_95": 0.5, "threshold": 0.31, "image_count": 7, "is_held_out": True}


def write_zero_weights(name, size, version=(0, 2, 0)):
    with open(name, "wb") as file:
        file.write(struct.pack("<3i", *version))
        file.truncate(size)
    return Path(name)


@pytest.fixture(scope="module")
def tiny_model():
    return make_random_model(make_spec("tiny", input_size=96))


@pytest.mark.parametrize(
    "spec", [make_spec("yolov3", 20), make_spec("tiny", 20, scale_xy=1.2, pixel_rule=1)], ids=["yolov3", "tiny"]
)
@torch.no_grad()
def test_opencv_reads_the_export_and_agrees(spec):
    import cv2

    model = make_random_model(spec)
    save_checkpoint(Path("a.safetensors"), model, {"validation": VALIDATION})
    weights_path, cfg_path, _ = export_model("a.safetensors", "darknet")
    if spec.model == "yolov3":
        assert weights_path.stat().st_size == 246_714_648
    images = torch.randint(256, (1, 96, 128, 3), dtype=torch.uint8)
    blob = images.permute(0, 3, 1, 2).contiguous() / 255
    oracle = cv2.dnn.readNetFromDarknet(str(cfg_path), str(weights_path))
    oracle.setInput(blob.numpy())
    head_names = ["conv_81", "conv_93", "conv_105"] if spec.model == "yolov3" else ["conv_15", "conv_22"]
    oracle_outputs = oracle.forward([*head_names, *oracle.getUnconnectedOutLayersNames()])
    head_outputs, (boxes, _) = model(blob), EagerEngine(model, torch.device("cpu"))(images)
    for actual, expected in zip(head_outputs, oracle_outputs, strict=False):
        assert actual[0, :4].std() > 0.05
        assert np.abs(actual.numpy() - expected).max() < 1e-4
    center, size = np.split(np.concatenate(oracle_outputs[len(head_names) :])[:, :4] * (128, 96, 128, 96), 2, axis=1)
    assert boxes[0].numpy() == pytest.approx(np.hstack([center - size / 2, center + size / 2]), abs=0.05)

    reloaded = load_model(weights_path)
    assert reloaded.spec == spec
    assert (reloaded(blob)[0] - head_outputs[0]).abs().max() < 1e-4
    assert read_metadata(weights_path) == {"validation": VALIDATION}
    assert "letter_box=1" in cfg_path.read_text().split("\n\n")[0]
    assert "Score threshold: 0.31" in Path("a.weights.md").read_text()


def test_file_length_identifies_the_model():
    spec = load_model(write_zero_weights("tiny.weights", TINY_BYTES)).spec
    assert (spec.model, spec.classes) == ("tiny", COCO_NAMES)
    assert load_model(write_zero_weights("old.backup", TINY_BYTES - 4, (0, 1, 0))).spec == spec
    with pytest.raises(YoloError, match="truncated"):
        load_model(write_zero_weights("truncated.weights", 35_000_000))


def test_published_tiny_weights_use_masks_345_and_123():
    anchors = load_model(write_zero_weights("yolov3-tiny.weights", TINY_BYTES)).spec.anchors
    assert anchors.group_by_head(2).tolist() == [[[81, 82], [135, 169], [344, 319]], [[23, 27], [37, 58], [81, 82]]]
    one_class_bytes = TINY_BYTES - 79 * 3 * (513 + 257) * 4
    assert load_model(write_zero_weights("custom.weights", one_class_bytes)).spec.anchors.sizes[0] == (10, 14)


def test_classes_accept_cocos_spelling():
    detector = Detector(write_zero_weights("tiny.weights", TINY_BYTES), classes=["couch"], conf=0, size=32)
    assert {detection.label for detection in detector(np.zeros((32, 32), np.uint8)).detections} == {"sofa"}


def test_partial_weights_load_for_training_only(tiny_model):
    with pytest.raises(YoloError, match="no detection heads"):
        load_model(write_zero_weights("darknet53.conv.74", 162_482_580))
    # Layers 0 to 14 of yolov3-tiny.cfg: (input channels, output channels, kernel size).
    layers = [(3, 16, 3), *((16 << n, 32 << n, 3) for n in range(6)), (1024, 256, 1), (256, 512, 3)]
    size = 20 + 4 * sum(out_channels * (4 + in_channels * kernel**2) for in_channels, out_channels, kernel in layers)
    weights_path, *_ = write_darknet(tiny_model, Path("a.weights"))
    (path := Path("yolov3-tiny.conv.15")).write_bytes(weights_path.read_bytes()[:size])
    with pytest.raises(YoloError, match="first layers of 'tiny'"):
        load_model(path)
    model = load_model(path, backbone_only_allowed=True)
    assert torch.equal(model.heads[0].widen.conv.weight, tiny_model.heads[0].widen.conv.weight)


@pytest.mark.parametrize(
    ("option", "revision", "is_stretched"),
    [("letter_box=1", 5, False), ("letter_box = 0", 0, True), ("", 0, False), ("", 5, True)],
)
def test_letter_box_option_selects_the_preprocessing(tiny_model, option, revision, is_stretched):
    weights_path, cfg_path, _ = write_darknet(tiny_model, Path("a.weights"))
    cfg_path.write_text(cfg_path.read_text().replace("letter_box=1", option).replace("height=96", "height=64"))
    with weights_path.open("rb+") as file:
        file.write(struct.pack("<3i", 0, 2, revision))
    detector = Detector(weights_path, device="cpu", conf=0, max_detections=10)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 100, 3), dtype=np.uint8))
    assert detector.preprocessor.load(image).pixels.shape[:2] == ((64, 96) if is_stretched else (96, 32))
    if is_stretched:
        letterboxing = Detector(
            write_darknet(tiny_model, Path("b.weights"))[0], device="cpu", conf=0, max_detections=10
        )
        expected = letterboxing(image.resize((96, 64), Image.Resampling.BILINEAR)).rescale(*image.size)
        assert detector(image).found.xyxy == pytest.approx(expected.found.xyxy, abs=0.01)
        assert read_metadata(export_model(weights_path, "darknet", "copy")[0]) == {"stretch_shape": [96, 64]}


def test_cfg_of_another_model_is_refused(tiny_model):
    weights_path, cfg_path, _ = write_darknet(tiny_model, Path("a.weights"))
    cfg_path.write_text(cfg_path.read_text().replace("leaky", "mish"))
    with pytest.raises(YoloError, match="does not describe"):
        load_model(weights_path)
