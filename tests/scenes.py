"""Generated images with enough texture for the overlap search, and datasets made of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from tests.builders import CAT, convert_files, encode_image, make_voc_xml


def make_scene(seed, size=(240, 180)):
    """Random triangles on a smooth background."""
    rng = np.random.default_rng(seed)
    cells = rng.integers(0, 256, (size[1] // 60 + 1, size[0] // 60 + 1, 3), np.uint8)
    image = Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for center in rng.random((size[0] * size[1] // 350, 2)) * size:
        corners = center + rng.normal(0, 11, (3, 2))
        draw.polygon(corners.ravel().tolist(), tuple(rng.integers(256, size=3).tolist()))
    return image


def make_pan(seed, num_frames, step=8, size=(160, 120)):
    """The frames of a camera that moves `step` pixels per frame."""
    scene = make_scene(seed, (size[0] + step * num_frames, size[1]))
    return [scene.crop((step * index, 0, step * index + size[0], size[1])) for index in range(num_frames)]


def make_fixed_camera_frames(seed, num_frames):
    """One scene with a small square that moves."""
    scene = make_scene(seed)
    frames = [scene.copy() for _ in range(num_frames)]
    for index, frame in enumerate(frames):
        x, y = 10 + 20 * (index % 11), 10 + 20 * (index // 11)
        frame.paste("white", (x, y, x + 14, y + 14))
        frame.paste("black", (x + 4, y + 4, x + 10, y + 10))
    return frames


def convert_images(images, objects=None):
    """Convert {stem: image or JPEG bytes}. `objects` maps a stem to its boxes, which default to one cat."""
    files = {f"{stem}.jpg": data if isinstance(data, bytes) else encode_image(data) for stem, data in images.items()}
    labels = {f"{stem}.xml": make_voc_xml(*(objects or {}).get(stem, [CAT]), size=None) for stem in images}
    return convert_files(files | labels)


def list_stems(manifest, rows=None):
    return [Path(manifest.get_name(row)).stem for row in (range(len(manifest)) if rows is None else rows)]


def get_splits_by_stem(manifest):
    return dict(zip(list_stems(manifest), manifest.images["split"].to_pylist(), strict=True))


def set_column(manifest, name, values_by_stem):
    """Set a string column. Rows whose stem is not in `values_by_stem` get null."""
    return manifest.with_column(name, pa.array([values_by_stem.get(s) for s in list_stems(manifest)], pa.string()))
