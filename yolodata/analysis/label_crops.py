"""Saves findings as cropped images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from yolodata.core.arrays import Floats, Ints
from yolodata.core.errors import FileError
from yolodata.io.images import load_image, save_image
from yolodata.io.paths import StemAllocator
from yolodata.structures.findings import Finding
from yolodata.structures.manifest import Manifest
from yolodata.visualization.drawing import LineStyle, draw_boxes

_CROP_SIDE, _CAPTION_HEIGHT = 600, 18
_CONTEXT_FACTOR, _MIN_CONTEXT_FRACTION = 2.5, 0.15
_LABEL_COLOR, _SUGGESTION_COLOR, _OTHER_COLOR = (230, 60, 50), (60, 220, 90), (255, 255, 255)


def save_crops(findings: Sequence[Finding], manifest: Manifest, directory: Path) -> list[FileError]:
    """Write one image per finding, named by rank, kind and image. Return the errors of unreadable images."""
    row_by_id, stems, errors = manifest.row_by_id, StemAllocator(), []
    for rank, finding in enumerate(findings, 1):
        if manifest.has_image[row := row_by_id[finding.id]]:
            stem = stems.allocate(f"{rank:03}-{finding.kind}-{manifest.image_file(row).stem[:60]}")
            try:
                save_image(
                    draw_crop(finding, manifest, row, f"{rank}. {finding.describe()}"), directory / f"{stem}.jpg"
                )
            except FileError as error:
                errors.append(error)
    return errors


def draw_crop(finding: Finding, manifest: Manifest, row: int, caption: str) -> Image.Image:
    """Return the surroundings of `finding` in image `row`, above `caption`.

    The suspect label is red, the suggested box dashed green, and the other labels dotted white.
    """
    size, subject = manifest.sizes[row], np.array([finding.box, finding.suggested_box or finding.box])
    window = _compute_window(subject, size)
    zoom = _CROP_SIDE / (window[2:] - window[:2]).max()
    image, _ = load_image(manifest.image_file(row), int(min(zoom, 1) * size.max()) + 1)
    width, height = ((window[2:] - window[:2]) * zoom).round().clip(1).astype(int).tolist()
    left, top, right, bottom = (window / np.tile(size, 2) * np.tile(image.size, 2)).tolist()
    crop = image.resize((width, height), Image.Resampling.BICUBIC, (left, top, right, bottom))

    others = manifest.boxes.xyxy[manifest.get_box_slice(row)]
    others = others[abs(others - finding.box).max(1, initial=0) > 0.01]
    entries: list[tuple[Sequence[float], tuple[int, int, int], LineStyle]] = []
    if finding.suggested_box and finding.kind != "wrong-class":
        entries.append((finding.suggested_box, _SUGGESTION_COLOR, "dashed"))
    if finding.kind != "missing":
        entries.append((finding.box, _LABEL_COLOR, "solid"))
    entries += [(xyxy, _OTHER_COLOR, "dotted") for xyxy in others.tolist()]
    boxes, colors, styles = zip(*entries, strict=True)
    draw_boxes(crop, (np.array(boxes) - np.tile(window[:2], 2)) * zoom, [""] * len(boxes), colors, styles=styles)

    captioned = Image.new("RGB", (_CROP_SIDE, height + _CAPTION_HEIGHT), "white")
    captioned.paste(crop)
    draw_boxes(captioned, np.array([[0.0, captioned.height] * 2]), [caption], [_OTHER_COLOR])
    return captioned


def _compute_window(xyxy: Floats, image_size: Ints) -> Floats:
    """Return x1, y1, x2, y2 of a square around the boxes `xyxy` (n, 4), moved and clipped to lie inside the image."""
    lower, upper = xyxy[:, :2].min(0), xyxy[:, 2:].max(0)
    side = max(_CONTEXT_FACTOR * (upper - lower).max(), _MIN_CONTEXT_FRACTION * image_size.max())
    window_size = np.minimum(side, image_size)
    origin = ((lower + upper - window_size) / 2).clip(0, image_size - window_size)
    return np.concatenate([origin, np.minimum(origin + window_size, image_size)])
