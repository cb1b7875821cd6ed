"""A manifest as a per-sample torch `Dataset`, in the conventions of torchvision's detection models."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset
from torchvision import tv_tensors

from yolodata.core.arrays import Floats
from yolodata.core.errors import UsageError, YoloError
from yolodata.geometry.box_ops import get_box_sizes
from yolodata.geometry.letterbox import PAD_VALUE
from yolodata.io.images import load_image
from yolodata.storage.manifest_file import DEFAULT_PATH, ManifestLike, as_manifest
from yolodata.structures.boxes import Boxes

type DetectionTarget = dict[str, Any]
type DetectionSample = tuple[Tensor, DetectionTarget]
CrowdMode = Literal["fill", "omit", "keep"]

BACKGROUND_CLASS = "__background__"


class DetectionDataset(Dataset[DetectionSample]):
    """One `(image, target)` pair per image of a split.

    `image` is a uint8 `tv_tensors.Image` (3, height, width), RGB and EXIF-oriented. `target` has `boxes`, a float32
    `tv_tensors.BoundingBoxes` (n, 4) of x1, y1, x2, y2 in pixels; `labels`, int64 (n,) indices into `classes`, which
    start at 1; and `image_id`, the manifest row as an int.

    Rows with no image file and unlabeled rows are skipped. So are predicted labels in val and test.

    Args:
        manifest: A `Manifest` or the path of one.
        split: `train`, `val`, `test` or `all`.
        transforms: Called as `transforms(image, target)`, as torchvision's v2 transforms are.
        crowd: How to handle crowd and ignore regions, which torchvision's models would train on as objects.
            `fill` omits their boxes and sets their pixels to gray, except inside other boxes, so that their objects
            are not trained on as background. `omit` omits their boxes only. `keep` is for COCO evaluation: it keeps
            them, and adds `iscrowd` (n,) and `area` (n,) to the target. A region with no class then has label 0.
    """

    def __init__(
        self,
        manifest: ManifestLike = DEFAULT_PATH,
        split: str = "train",
        transforms: Callable[[Tensor, DetectionTarget], DetectionSample] | None = None,
        *,
        crowd: CrowdMode = "fill",
    ) -> None:
        if crowd not in get_args(CrowdMode):
            raise UsageError(f"`crowd` must be one of {', '.join(get_args(CrowdMode))}; got {crowd!r}.")
        self.manifest = as_manifest(manifest)
        self.transforms = transforms
        self.crowd = crowd
        self.classes = (BACKGROUND_CLASS, *self.manifest.classes)
        """Class names by label. `len(classes)` is the `num_classes` of a torchvision model."""
        label_mask = self.manifest.has_ground_truth if split in ("val", "test") else self.manifest.is_labeled
        self.rows = np.flatnonzero(self.manifest.in_split(split) & self.manifest.has_image & label_mask)
        """The manifest row of each sample."""
        if len(self.rows) == 0:
            raise YoloError(
                f"The manifest has no labeled image file in `split` '{split}'. "
                "Run `yolodata stats` to count the splits, or `yolodata split` to create them."
            )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> DetectionSample:
        row = int(self.rows[index])
        width, height = self.manifest.sizes[row].tolist()
        box_slice = self.manifest.get_box_slice(row)
        boxes = self.manifest.boxes.take(np.arange(box_slice.start, box_slice.stop))
        # The boxes refer to the size in the manifest, also if the file was resized after conversion.
        pixels = np.array(load_image(self.manifest.image_file(row))[0].resize((width, height)))
        if self.crowd == "fill" and boxes.crowd.any():
            _fill_crowd_regions(pixels, boxes)
        if self.crowd != "keep":
            boxes = boxes.where(~boxes.crowd)

        image = tv_tensors.Image(torch.from_numpy(pixels).permute(2, 0, 1).contiguous())
        target: DetectionTarget = {
            "boxes": tv_tensors.BoundingBoxes(boxes.xyxy, format="XYXY", canvas_size=(height, width)),
            "labels": torch.from_numpy(boxes.label.astype(np.int64) + 1),
            "image_id": row,
        }
        if self.crowd == "keep":
            target["iscrowd"] = torch.from_numpy(boxes.crowd.astype(np.int64))
            target["area"] = torch.from_numpy(get_box_sizes(boxes.xyxy).prod(1))
        return (image, target) if self.transforms is None else self.transforms(image, target)


def collate_detections(samples: Sequence[DetectionSample]) -> tuple[list[Tensor], list[DetectionTarget]]:
    """Return the list of images and the list of targets that a torchvision detection model takes."""
    return [image for image, _ in samples], [target for _, target in samples]


def _fill_crowd_regions(pixels: NDArray[np.uint8], boxes: Boxes) -> None:
    """Set `pixels` (height, width, 3) to gray inside the crowd boxes and outside the other boxes, in place."""
    fill_mask = np.zeros(pixels.shape[:2], bool)
    for xyxy in boxes.xyxy[boxes.crowd]:
        fill_mask[_get_pixel_slices(xyxy)] = True
    for xyxy in boxes.xyxy[~boxes.crowd]:
        fill_mask[_get_pixel_slices(xyxy)] = False
    pixels[fill_mask] = PAD_VALUE


def _get_pixel_slices(xyxy: Floats) -> tuple[slice, slice]:
    """Return the rows and the columns of the pixels that the box `xyxy` (4,) touches."""
    x1, y1 = np.floor(xyxy[:2]).astype(int).clip(0)
    x2, y2 = np.ceil(xyxy[2:]).astype(int).clip(0)
    return slice(y1, y2), slice(x1, x2)
