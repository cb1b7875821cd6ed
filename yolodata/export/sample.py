"""Generates a small VOC dataset of drawn shapes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from yolodata.core.errors import UsageError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.formats.protocol import LabeledBox
from yolodata.formats.voc import write_voc
from yolodata.geometry.box_ops import box_iou
from yolodata.io.atomic import atomic_directory

SHAPES = ("circle", "square", "triangle")
_SIZES = ((480, 320), (416, 312), (400, 300))
_SPLIT_CYCLE = ("train", "train", "train", "val", "train", "train", "train", "test", "train", "train")


def make_sample(
    output_directory: str | Path, images: int = 200, seed: int = 0, progress: Progress = ignore_progress
) -> None:
    """Write `images` labeled images, with train, val and test lists, into the new `output_directory`."""
    if images < 1:
        raise UsageError(f"`images` must be at least 1; got {images}.")
    rng = np.random.default_rng(seed)
    split_lists: dict[str, str] = {}
    with atomic_directory(Path(output_directory)) as temporary_directory:
        for name in ("Annotations", "JPEGImages", "ImageSets/Main"):
            (temporary_directory / name).mkdir(parents=True)
        for index in range(images):
            stem, split = f"{index:06}", _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)]
            image, objects = _draw_scene(rng)
            image.save(temporary_directory / f"JPEGImages/{stem}.jpg", quality=90)
            (temporary_directory / f"Annotations/{stem}.xml").write_bytes(write_voc(f"{stem}.jpg", image.size, objects))
            split_lists[split] = f"{split_lists.get(split, '')}{stem}\n"
            progress("Drawing", index + 1, images)
        for split, text in split_lists.items():
            (temporary_directory / f"ImageSets/Main/{split}.txt").write_text(text)


def _draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[LabeledBox]]:
    size = _SIZES[rng.integers(len(_SIZES))]
    image = Image.fromarray(rng.integers(20, 120, (5, 7, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for _ in range(8):
        draw.line((rng.random(4) * (size * 2)).tolist(), tuple(rng.integers(0, 200, 3).tolist()), 2)
    objects: list[LabeledBox] = []
    for _ in range(rng.integers(2, 7)):
        extent = (np.exp(rng.uniform(np.log(28), np.log(170))) * rng.uniform(0.85, 1.15, 2)).astype(int)
        corner = rng.integers(0, size - extent)
        box = np.concatenate([corner, corner + extent]).astype(float)
        if any(box_iou(box, np.array(other[1:5])) > 0 for other in objects):
            continue
        shape, color = (
            SHAPES[rng.integers(len(SHAPES))],
            tuple(rng.permutation([255, *rng.integers(60, 256, 2)]).tolist()),
        )
        x1, y1, x2, y2 = box.tolist()
        if shape == "triangle":
            draw.polygon([(x1, y2 - 1), (x2 - 1, y2 - 1), ((x1 + x2) / 2, y1)], color)
        else:
            (draw.ellipse if shape == "circle" else draw.rectangle)((x1, y1, x2 - 1, y2 - 1), color)
        objects.append(LabeledBox(shape, x1, y1, x2, y2))
    return image.filter(ImageFilter.SMOOTH), objects
