"""Transformed copies of images, and overlays that different images share. Each function takes (image, rng)."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps


def crop(image, rng, min_fraction=0.6, max_fraction=0.9):
    width, height = (image.size * rng.uniform(min_fraction, max_fraction, 2)).astype(int)
    x, y = rng.integers(image.width - width + 1), rng.integers(image.height - height + 1)
    return image.crop(np.array([x, y, x + width, y + height]).tolist())


def shift(image, rng):
    offset = image.size * rng.uniform(0.1, 0.25, 2) * rng.choice([-1, 1], 2)
    return image.rotate(0, translate=tuple(offset.astype(int).tolist()))


def mirror(image, rng):
    return image.transpose(Image.Transpose(rng.integers(2)))


def rotate(image, rng):
    degrees = rng.choice([90, 180, 270, *rng.uniform(-45, 45, 5)])
    return image.rotate(degrees, Image.Resampling.BILINEAR, expand=degrees % 90 == 0 or rng.random() < 0.5)


def pad(image, rng):
    borders = (np.tile(image.size, 2) * rng.uniform(0, 0.3, 4)).astype(int)
    return ImageOps.expand(image, tuple(borders.tolist()), (int(rng.choice([0, 114, 255])),) * 3)


def stretch(image, rng):
    return image.resize((round(image.width * rng.uniform(1.2, 1.8) ** rng.choice([-1, 1])), image.height))


def recolor(image, rng):
    gamma = rng.uniform(1.2, 1.8) ** rng.choice([-1, 1])
    image = image.point(lambda value: 255 * (value / 255) ** gamma)
    for enhancer, low, high in ((ImageEnhance.Color, 0, 1.8), (ImageEnhance.Brightness, 0.6, 1.4)):
        image = enhancer(image).enhance(rng.uniform(low, high))
    return image


def combine(image, rng):
    """Crop, mirror, rotate by up to 15 degrees, recolor and resize to a square, as augmentation pipelines do."""
    image = mirror(crop(image, rng, 0.7, 0.95), rng).rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    return recolor(image, rng).resize((416, 416))


TRANSFORMS = (crop, shift, mirror, rotate, pad, stretch, recolor, combine)


def add_overlays(image, rng):
    """Draw a border, a timestamp bar and a watermark, at the same positions in every image."""
    image = image.resize((480, 360))
    draw = ImageDraw.Draw(image, "RGBA")
    draw.rectangle((0, 0, 479, 359), outline="white", width=20)
    draw.rectangle((0, 320, 479, 359), fill="black")
    timestamp = f"CAM 01  2021-03-04 12:{rng.integers(60):02}:{rng.integers(60):02}"
    draw.text((20, 324), timestamp, "white", ImageFont.load_default(28))
    draw.text((240, 170), "© Example Stock", (255, 255, 255, 200), ImageFont.load_default(52), "mm", stroke_width=1)
    return image
