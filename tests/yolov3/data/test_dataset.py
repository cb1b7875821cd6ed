import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from tests.builders import CAT, convert_files, encode_image, make_boxes, make_voc_files, make_voc_xml
from yolodata.core.errors import UsageError, YoloError
from yolodata.structures.boxes import ANY_CLASS
from yolov3.data.dataset import DetectionDataset, collate_detections


@pytest.fixture
def crowd_manifest():
    """A black 100x80 image with one object, which an ignore region overlaps."""
    manifest = convert_files({"a.xml": make_voc_xml(CAT), "a.png": encode_image(kind="PNG")})
    boxes = make_boxes([[10, 20, 50, 60], [40, 0, 100, 40]], label=[0, ANY_CLASS])
    return replace(manifest, boxes=replace(boxes, crowd=np.array([False, True])))


def test_sample_matches_manifest_after_pickling(sample):
    dataset = pickle.loads(pickle.dumps(DetectionDataset("manifest.parquet", "val")))
    image, target = dataset[0]
    row = np.flatnonzero(sample.in_split("val"))[0]
    box_slice = sample.get_box_slice(row)
    assert target["image_id"] == row
    assert np.array_equal(image.permute(1, 2, 0), Image.open(sample.image_file(row)))
    assert np.array_equal(target["boxes"], sample.boxes.xyxy[box_slice])
    expected_names = [sample.classes[label] for label in sample.boxes.label[box_slice]]
    assert [dataset.classes[label] for label in target["labels"]] == expected_names


def test_v2_transforms_move_boxes_without_changing_the_manifest(crowd_manifest):
    transforms = v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((160, 200)), v2.SanitizeBoundingBoxes()])
    image, target = DetectionDataset(crowd_manifest, transforms=transforms)[0]
    assert image.shape == (3, 160, 200)
    assert target["boxes"].tolist() == [[100, 40, 180, 120]]
    DetectionDataset(crowd_manifest, crowd="keep")[0][1]["boxes"].zero_()
    assert crowd_manifest.boxes.xyxy[0].tolist() == [10, 20, 50, 60]


def test_fill_covers_crowd_region_except_objects(crowd_manifest):
    image, target = DetectionDataset(crowd_manifest)[0]
    expected = torch.zeros(3, 80, 100, dtype=torch.uint8)
    expected[:, :40, 40:] = 128
    expected[:, 20:60, 10:50] = 0
    assert torch.equal(image, expected)
    assert target["labels"].tolist() == [1]


def test_omit_and_keep_leave_pixels_unchanged(crowd_manifest):
    omitted_image, omitted = DetectionDataset(crowd_manifest, crowd="omit")[0]
    kept_image, kept = DetectionDataset(crowd_manifest, crowd="keep")[0]
    assert not omitted_image.any()
    assert not kept_image.any()
    assert len(omitted["boxes"]) == 1
    assert [kept[key].tolist() for key in ("labels", "iscrowd", "area")] == [[1, 0], [0, 1], [1600, 2400]]


def test_rows_are_selected_by_label_source():
    manifest = convert_files(make_voc_files(*"abcdef"))
    sources = ["file", "predicted", "unlabeled", "edited", "predicted", "unlabeled"]
    manifest = manifest.with_column("label_source", pa.array(sources)).with_splits(np.array([0, 0, 0, 1, 1, 1]))
    assert DetectionDataset(manifest, "train").rows.tolist() == [0, 1]
    assert DetectionDataset(manifest, "val").rows.tolist() == [3]
    with pytest.raises(YoloError, match="no labeled image file in `split` 'test'"):
        DetectionDataset(manifest, "test")
    with pytest.raises(UsageError, match="`crowd` must be one of"):
        DetectionDataset(manifest, crowd="drop")


def test_torchvision_detector_trains_on_a_batch_with_a_background_image():
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    manifest = convert_files(make_voc_files("a") | {"b.xml": make_voc_xml(), "b.jpg": encode_image()})
    transforms = v2.Compose([v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)])
    dataset = DetectionDataset(manifest, transforms=transforms)
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    torch.manual_seed(0)
    model = FasterRCNN(backbone, len(dataset.classes), 64, 96, rpn_anchor_generator=AnchorGenerator(((32,),)))
    images, targets = next(iter(DataLoader(dataset, batch_size=2, collate_fn=collate_detections)))
    assert [len(target["boxes"]) for target in targets] == [1, 0]
    sum(model(images, targets).values()).backward()
    assert backbone.weight.grad.abs().sum() > 0
