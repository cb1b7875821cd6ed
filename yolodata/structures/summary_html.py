"""The HTML summary of a manifest that Jupyter displays."""

import base64
import io
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import FileError
from yolodata.core.splits import SPLITS
from yolodata.io.images import load_image
from yolodata.structures.boxes import ANY_CLASS, Boxes

_MAX_CLASSES = 12
_MAX_SAMPLES = 6
_MAX_SAMPLE_BOXES = 200
_MAX_CAPTIONED_BOXES = 12
_THUMBNAIL_SIDE = 320


class _ManifestView(Protocol):
    """The part of `Manifest` that the summary reads. `Manifest` imports this module, so it cannot be named here."""

    @property
    def boxes(self) -> Boxes: ...
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def sizes(self) -> Ints: ...
    @property
    def splits(self) -> Ints: ...
    @property
    def has_image(self) -> Bools: ...
    def get_box_slice(self, row: int, /) -> slice: ...
    def image_file(self, row: int, /) -> Path: ...


def render_summary_html(manifest: _ManifestView) -> str:
    """Return an HTML fragment with the counts, the most frequent classes and sample images with their boxes."""
    boxes = manifest.boxes
    class_counts = np.bincount(boxes.label[~boxes.crowd], minlength=len(manifest.classes))
    top_labels = np.argsort(-class_counts, kind="stable")[:_MAX_CLASSES].tolist()
    split_counts = np.bincount(manifest.splits + 1, minlength=len(SPLITS) + 1).tolist()
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("summary.html").render(
        image_count=len(manifest.sizes),
        box_count=int(class_counts.sum()),
        crowd_count=int(boxes.crowd.sum()),
        class_names=manifest.classes,
        splits=[(name, count) for name, count in zip(("no split", *SPLITS), split_counts, strict=True) if count],
        top_classes=[(label, int(class_counts[label])) for label in top_labels],
        max_class_count=int(class_counts.max(initial=1)),
        samples=[_describe_sample(manifest, row) for row in _select_sample_rows(manifest, top_labels)],
        max_captioned_boxes=_MAX_CAPTIONED_BOXES,
    )


def _select_sample_rows(manifest: _ManifestView, labels: list[int]) -> list[int]:
    """Select one image for each of `labels`, then evenly spaced images, up to _MAX_SAMPLES in all."""
    boxes = manifest.boxes
    has_image = manifest.has_image[boxes.image]
    candidates = (boxes.image[has_image & (boxes.label == label)] for label in labels[:_MAX_SAMPLES])
    rows = [int(class_rows[len(class_rows) // 2]) for class_rows in candidates if len(class_rows)]
    image_rows = np.flatnonzero(manifest.has_image)
    rows += image_rows[:: max(len(image_rows) // _MAX_SAMPLES, 1)].tolist()
    return list(dict.fromkeys(rows))[:_MAX_SAMPLES]


def _describe_sample(manifest: _ManifestView, row: int) -> dict[str, Any]:
    path = manifest.image_file(row)
    try:
        image, _ = load_image(path, _THUMBNAIL_SIDE)
    except FileError as error:
        return {"name": path.name, "error": error.cause}
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    boxes, box_slice = manifest.boxes, manifest.get_box_slice(row)
    percentages = boxes.xyxy[box_slice] * 100 / np.tile(manifest.sizes[row], 2)
    labels = [None if label == ANY_CLASS else label for label in boxes.label[box_slice].tolist()]
    box_rows = list(zip(percentages.tolist(), labels, boxes.crowd[box_slice].tolist(), strict=True))
    data = base64.b64encode(jpeg.getvalue()).decode()
    return {"name": path.name, "error": None, "jpeg": data, "boxes": box_rows[:_MAX_SAMPLE_BOXES]}
