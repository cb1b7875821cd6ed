"""Draws boxes and captions on images, legible at any size and in any script that has an installed font."""

import colorsys
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolodata.core.arrays import Floats, Ints
from yolodata.structures.boxes import ANY_CLASS, Boxes

Color = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
LineStyle = Literal["solid", "dashed", "dotted", "hatched"]
"""`hatched` is reserved for crowd and ignore regions."""
_Rectangle = tuple[int, int, int, int]

IGNORE_REGION_COLOR: Color = (200, 200, 200)
_UNICODE_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "PingFang.ttc", "arial.ttf",
                  "msyh.ttc", "malgun.ttf", "Nirmala.ttf", "wqy-microhei.ttc", "DroidSansFallbackFull.ttf",
                  "NotoSansThai-Regular.ttf", "NotoSansDevanagari-Regular.ttf")  # fmt: skip
_MAX_CAPTION_LENGTH = 60
_DASH_PATTERNS = {"dashed": (5, 3), "dotted": (1, 2)}
"""Dash length and gap length, in line widths."""
_HATCH_SPACING = 7
"""In line widths."""
_MAX_INNER_CAPTION_FRACTION = 0.1
"""With `avoid_boxes`, a caption may lie inside a box only if it covers less than this fraction of the box."""


def get_class_color(label: int) -> Color:
    """Return a fixed color for a class index, distant in hue from those of adjacent indices. ANY_CLASS is gray."""
    if label == ANY_CLASS:
        return IGNORE_REGION_COLOR
    red, green, blue = colorsys.hsv_to_rgb((0.33 + label * 0.618034) % 1, 0.85 - 0.2 * (label // 5 % 2), 0.95)
    return round(red * 255), round(green * 255), round(blue * 255)


@lru_cache(maxsize=128)
def _load_font(name: str | None, size: int) -> Font | None:
    try:
        return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    except OSError:
        return None


@lru_cache(maxsize=4096)
def _has_glyph(name: str, character: str) -> bool:
    font = _load_font(name, 16)
    return font is not None and bytes(font.getmask(character)) != bytes(font.getmask("\U0010fffd"))


def _find_font_name(text: str) -> str | None:
    """Return an installed font that has every character of `text`. None selects Pillow's ASCII font."""
    if text.isascii():
        return None
    return next((name for name in _UNICODE_FONTS if all(_has_glyph(name, character) for character in text)), None)


def find_font_file(text: str) -> str | None:
    """Return the path of an installed font that can draw `text`, or None if `text` is ASCII or no font can."""
    font = _load_font(name, 16) if (name := _find_font_name(text)) else None
    return str(font.path) if isinstance(font, ImageFont.FreeTypeFont) else None


@lru_cache(maxsize=1024)
def _render_caption(text: str, font_size: int, color: Color) -> Image.Image:
    font_name = _find_font_name(text)
    if font_name is None:  # Escaped code points distinguish classes; missing-glyph boxes do not.
        text = text.encode("ascii", "backslashreplace").decode()
    font = _load_font(font_name, font_size)
    assert font is not None
    caption = Image.new("RGB", (round(font.getlength(text)) + font_size // 2, round(font_size * 1.3)), color)
    text_color = "black" if 0.3 * color[0] + 0.59 * color[1] + 0.11 * color[2] > 125 else "white"
    ImageDraw.Draw(caption).text((font_size // 4, font_size), text, text_color, font, anchor="ls")
    return caption


def _iterate_dashes(start: int, end: int, limit: int, dash: int, gap: int) -> Iterator[tuple[int, int]]:
    """Yield the inclusive ranges of the dashes from `start` to `end` that can be visible in [0, `limit`)."""
    for position in range(max(start, start % (dash + gap) - dash - gap), min(end + 1, limit), dash + gap):
        yield position, min(position + dash - 1, end)
    yield max(start, end - dash // 2), end


def _draw_outline(image: Image.Image, box: _Rectangle, color: Color, style: LineStyle, line_width: int) -> None:
    draw = ImageDraw.Draw(image)
    left, top, right, bottom = box[0], box[1], max(box[0], box[2] - 1), max(box[1], box[3] - 1)
    if style == "solid":
        draw.rectangle((left, top, right, bottom), outline=color, width=line_width)
    elif style == "hatched":
        thin_width = math.ceil(line_width / 2)
        draw.rectangle((left, top, right, bottom), outline=color, width=thin_width)
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, image.width), min(bottom, image.height)
        for diagonal in range(left + top, right + bottom, _HATCH_SPACING * max(line_width, 2)):  # x + y = diagonal
            start_x, end_x = max(left, diagonal - bottom), min(right, diagonal - top)
            if start_x <= end_x:
                draw.line((start_x, diagonal - start_x, end_x, diagonal - end_x), color, thin_width)
    else:
        dash, gap = (length * line_width for length in _DASH_PATTERNS[style])
        inset = line_width - 1
        for start, end in _iterate_dashes(left, right, image.width, dash, gap):
            draw.rectangle((start, top, end, top + inset), color)
            draw.rectangle((start, bottom - inset, end, bottom), color)
        for start, end in _iterate_dashes(top, bottom, image.height, dash, gap):
            draw.rectangle((left, start, left + inset, end), color)
            draw.rectangle((right - inset, start, right, end), color)


def _find_free_position(
    box: _Rectangle, caption_size: tuple[int, int], image_size: tuple[int, int], obstacles: Ints, line_width: int
) -> tuple[int, int] | None:
    """Return the top-left corner of a caption next to `box` that covers none of `obstacles` (n, 4), or None."""
    (x1, y1, x2, y2), (width, height) = box, caption_size
    columns, rows = (x1, x2 - width), (y1 - height, y2)
    positions = [(x, y) for y in rows for x in columns]
    positions += [(x, y) for x in (x2, x1 - width) for y in (y1, y2 - height)]
    positions += [(x1, y1 - 2 * height), (x1, y2 + height)]
    positions += [(x1 + line_width, y1 + line_width), (x1 + line_width, y2 - line_width - height)]
    max_corner = np.subtract(image_size, caption_size).clip(0)
    corners = np.clip(positions, 0, max_corner)
    starts, ends = corners[:, None], corners[:, None] + caption_size  # (positions, 1, 2)

    overlaps = ((starts < obstacles[:, 2:]) & (ends > obstacles[:, :2])).all(2)
    is_inside = ((starts >= obstacles[:, :2] + line_width) & (ends <= obstacles[:, 2:] - line_width)).all(2)
    is_large = (obstacles[:, 2:] - obstacles[:, :2]).prod(1) * _MAX_INNER_CAPTION_FRACTION > width * height
    for conflicts in (overlaps, overlaps & ~(is_inside & is_large)):
        for x, y in corners[~conflicts.any(1)].tolist():
            return x, y
    return None


def draw_boxes(
    image: Image.Image,
    xyxy: Floats,
    texts: Sequence[str],
    colors: Sequence[Color],
    *,
    styles: Sequence[LineStyle] | None = None,
    avoid_boxes: bool = False,
) -> None:
    """Draw boxes and their captions in place. Earlier boxes are drawn on top of later ones.

    Args:
        image: An RGB image. Line width and font size scale with its longer side.
        xyxy: (n, 4) x1, y1, x2, y2, in pixels of `image`.
        texts: One caption per box. An empty string draws none.
        colors: One RGB color per box.
        styles: One line style per box. The default is solid.
        avoid_boxes: Place each caption where it covers no other caption and no box, or else in the interior of a
            box at least 10 times its area. A caption with no such position is omitted; earlier boxes have priority.
    """
    longer_side = max(image.size)
    line_width, font_size = max(1, round(longer_side / 350)), max(11, round(longer_side / 48))
    obstacles = xyxy.round().astype(int).reshape(-1, 4)
    boxes = list(zip(obstacles.tolist(), texts, colors, styles or ["solid"] * len(texts), strict=True))
    for box, _, color, style in reversed(boxes):
        _draw_outline(image, box, color, style, line_width)

    for box, text, color, _ in boxes if avoid_boxes else reversed(boxes):
        if not text:
            continue
        caption = _render_caption(" ".join(text.split())[:_MAX_CAPTION_LENGTH], font_size, color)
        if not avoid_boxes:
            top = box[1] - caption.height if box[1] >= caption.height else box[1]
            image.paste(caption, (max(0, min(box[0], image.width - caption.width)), top))
        elif position := _find_free_position(box, caption.size, image.size, obstacles, line_width):
            image.paste(caption, position)
            obstacles = np.vstack([obstacles, (*position, *np.add(position, caption.size))])


def draw_labels(
    image: Image.Image,
    boxes: Boxes,
    classes: Sequence[str],
    full_size: tuple[int, int],
    *,
    captions: bool = True,
    avoid_boxes: bool = False,
) -> None:
    """Draw one image's labels in place: objects solid, predicted objects dashed, crowd and ignore regions hatched.

    Args:
        image: The RGB image, at any scale.
        boxes: The image's boxes, in pixels of the full-size image.
        classes: The class names that `boxes.label` indexes.
        full_size: The (width, height) of the full-size image.
        captions: Whether to write the class names.
        avoid_boxes: See `draw_boxes`.
    """
    boxes = boxes.take(np.argsort(boxes.crowd, kind="stable"))
    texts: list[str] = []
    styles: list[LineStyle] = []
    for label, is_crowd, score in zip(boxes.label.tolist(), boxes.crowd.tolist(), boxes.score.tolist(), strict=True):
        text = "ignored" if label == ANY_CLASS else f"{classes[label]} (crowd)" if is_crowd else classes[label]
        texts.append(text if captions else "")
        styles.append("hatched" if is_crowd else "solid" if math.isnan(score) else "dashed")
    colors = [get_class_color(label) for label in boxes.label.tolist()]
    xyxy = boxes.xyxy * np.tile(np.divide(image.size, full_size), 2)
    draw_boxes(image, xyxy, texts, colors, styles=styles, avoid_boxes=avoid_boxes)


def make_image_grid(images: Sequence[Image.Image], columns: int) -> Image.Image:
    """Return `images` on a white grid with at most `columns` columns, in row-major order."""
    gap = 4
    cell_width, cell_height = (max(sides) + gap for sides in zip(*(image.size for image in images), strict=True))
    column_count = min(columns, len(images))
    row_count = math.ceil(len(images) / column_count)
    grid = Image.new("RGB", (column_count * cell_width - gap, row_count * cell_height - gap), "white")
    for index, image in enumerate(images):
        grid.paste(image, (index % column_count * cell_width, index // column_count * cell_height))
    return grid
