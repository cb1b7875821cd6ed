"""Draws the stored targets of one image on the three grids."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolodata.geometry.letterbox import PAD_VALUE, Letterbox
from yolodata.geometry.targets import decode_targets
from yolodata.io.paths import StemAllocator
from yolodata.structures.manifest import Manifest
from yolodata.structures.stored_targets import get_stored_targets

if TYPE_CHECKING:
    from PIL.Image import Image


def save_target_image(manifest: Manifest, row: int, output_directory: Path) -> Path:
    """Save `draw_targets` under an unused file name."""
    from yolodata.io.images import save_image

    path = (
        output_directory
        / f"{StemAllocator(output_directory).allocate(f'targets-{Path(manifest.get_name(row)).stem}')}.png"
    )
    save_image(draw_targets(manifest, row), path)
    return path


def draw_targets(manifest: Manifest, row: int) -> "Image":
    """The three grids side by side: positive cells filled, their anchors in white, and the decoded boxes."""
    from PIL import Image, ImageDraw

    from yolodata.io.images import load_image
    from yolodata.visualization.drawing import draw_boxes, get_class_color, make_image_grid

    grids, targets = get_stored_targets(manifest)
    side = min(max(grids.input_size, 624), 2048)
    zoom, letterbox = side / grids.input_size, Letterbox.fit(manifest.sizes[row], grids.input_size)
    background = Image.new("RGB", (side, side), (PAD_VALUE,) * 3)
    if manifest.has_image[row]:
        size, offset = (
            tuple((values * zoom).round().astype(int).tolist()) for values in (letterbox.size, letterbox.pad)
        )
        background.paste(load_image(manifest.image_file(row), side)[0].resize(size), offset)

    panels = []
    for scale, grid_size in enumerate(grids.shapes[:, 0].tolist()):
        head_targets = targets[(targets.image == row) & (targets.scale == scale)]
        panel, cell_size = background.copy(), side / grid_size
        colors = [get_class_color(label) for label in head_targets.label.tolist()]
        draw = ImageDraw.Draw(panel, "RGBA")
        for line in range(1, grid_size):
            draw.line((line * cell_size, 0, line * cell_size, side), (0, 0, 0, 60))
            draw.line((0, line * cell_size, side, line * cell_size), (0, 0, 0, 60))
        for column, cell_row, color in zip(
            head_targets.column.tolist(), head_targets.row.tolist(), colors, strict=True
        ):
            draw.rectangle(
                (column * cell_size, cell_row * cell_size, (column + 1) * cell_size, (cell_row + 1) * cell_size),
                (*color, 190),
            )
        anchor_targets = replace(head_targets, offsets=head_targets.offsets * np.array([1, 1, 0, 0], np.float32))
        for box in (decode_targets(grids, anchor_targets) * zoom).tolist():
            draw.rectangle(box, outline="white")
        draw_boxes(
            panel, decode_targets(grids, head_targets) * zoom, [manifest.classes[c] for c in head_targets.label], colors
        )
        draw_boxes(
            panel, np.zeros((1, 4)), [f"{grid_size}x{grid_size}, positives: {len(head_targets)}"], [(255, 255, 255)]
        )
        panels.append(panel)
    return make_image_grid(panels, len(panels))
