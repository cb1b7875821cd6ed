import pytest
from PIL import Image

from tests.builders import convert_files, encode_image, make_boxes, make_labels_only_manifest, make_voc_xml
from yolodata import fit_anchors, recommend_input_size
from yolov3 import Observer, Recipe, TrainSettings
from yolov3.data.batches import BatchDataset
from yolov3.data.samplers import BatchSpec
from yolov3.models.spec import ModelSpec
from yolov3.training.defaults import resolve_crop_size


@pytest.mark.parametrize(
    ("box_side", "device_type", "crop_size", "expected"),
    [
        (20, "cpu", "auto", 192),
        (180, "cpu", "auto", 224),
        (600, "cpu", "auto", 352),
        (20, "cuda", "auto", 512),
        (600, "cpu", 128, 128),
        (20, "cpu", None, None),
    ],
)
def test_automatic_crops_grow_with_the_objects(box_side, device_type, crop_size, expected):
    manifest = make_labels_only_manifest(make_boxes([(0, 0, box_side, box_side)] * 4), "a", side=1024)
    settings = TrainSettings(recipe=Recipe(crop_size=crop_size))
    assert resolve_crop_size(settings, manifest, 1024, device_type, Observer()).recipe.crop_size == expected


def test_large_objects_are_targets_beside_tiny_ones():
    xml = make_voc_xml(("car", 200, 200, 800, 800), ("plate", 480, 700, 500, 712), size=(1000, 1000))
    manifest = convert_files({"a.xml": xml, "a.jpg": encode_image(Image.new("RGB", (1000, 1000)))})
    input_size = recommend_input_size(manifest).size
    settings = resolve_crop_size(TrainSettings(), manifest, input_size, "cpu", Observer())
    spec = ModelSpec("test_resnet", manifest.classes, fit_anchors(manifest, input_size=input_size))
    batch = BatchDataset(manifest, spec, settings, 2**30)[BatchSpec([0] * 32, (0,))]
    assert (batch.labels.bincount(minlength=2) >= 20).all()
