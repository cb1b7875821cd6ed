"""Maps 16-bit, 32-bit and floating-point samples to 8 bits. `load_image` documents the two pixel rules."""

import io
import math
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

Samples = NDArray[Any]
"""(height, width) or (height, width, channels), of any numeric dtype."""
RowReader = Callable[[slice], Samples]

_STRIP_PIXELS = 2**22
"""Images are processed in strips of this size, so that no temporary array has the size of the image."""
_QUANTILE_SAMPLE_COUNT = 2**16
_TAIL_FRACTION = 0.005
_MAX_TAIL_LEVELS = 48
"""The darkest and the brightest _TAIL_FRACTION of the samples each get at most this many of the 256 levels."""
_16_BIT_COLOR_RAWMODE = re.compile(r"(RGB[AX]?;16)([BLN])")
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def _iterate_strips(size: tuple[int, int]) -> Iterator[slice]:
    width, height = size
    row_count = max(1, _STRIP_PIXELS // width)
    return (slice(top, min(top + row_count, height)) for top in range(0, height, row_count))


def _read_image_rows(image: Image.Image, rows: slice) -> Samples:
    return np.asarray(image.crop((0, rows.start, image.width, rows.stop)))


def _fit_tone_curve(read_rows: RowReader, size: tuple[int, int]) -> tuple[list[float], list[float]] | None:
    """Return the knots (sample values, 8-bit levels) of rule 2's piecewise linear curve, or None for a flat image.

    The curve is a min-max stretch, unless outliers such as dead pixels would compress the other samples: then
    each tail is limited to _MAX_TAIL_LEVELS. Nothing is clipped, so a small hot object stays the brightest.
    """
    stride = max(1, math.isqrt(size[0] * size[1] // _QUANTILE_SAMPLE_COUNT))
    minimum, maximum, subsamples = math.inf, -math.inf, []
    for rows in _iterate_strips(size):
        strip = read_rows(rows)
        finite = strip[np.isfinite(strip)] if strip.dtype.kind == "f" else strip
        if finite.size:
            minimum, maximum = min(minimum, float(finite.min())), max(maximum, float(finite.max()))
        subsamples.append(strip[::stride, ::stride].astype(np.float64).ravel())
    if not minimum < maximum:
        return None

    # The extremes are excluded because no-data borders and saturated areas can exceed any tail fraction.
    values = np.concatenate(subsamples)
    values = values[(values > minimum) & (values < maximum)]
    low, high = np.quantile(values, (_TAIL_FRACTION, 1 - _TAIL_FRACTION)).tolist() if values.size else (0, 0)
    if low == high:
        return [minimum, maximum], [0, 255]
    levels_per_unit = 255 / (maximum - minimum)
    low_level = min((low - minimum) * levels_per_unit, _MAX_TAIL_LEVELS)
    high_level = 255 - min((maximum - high) * levels_per_unit, _MAX_TAIL_LEVELS)
    return [minimum, low, high, maximum], [0, low_level, high_level, 255]


def _build_fixed_scaling(read_rows: RowReader, size: tuple[int, int]) -> Callable[[Samples], Samples]:
    """Return rule 1's mapping: white is 65535, or 1 or 255 for floating-point samples that do not exceed those."""

    def to_float32(samples: Samples) -> Samples:
        return np.nan_to_num(samples.astype(np.float32))

    white = 65535
    if read_rows(slice(0, 1)).dtype.kind == "f":
        maximum = max(to_float32(read_rows(rows)).max() for rows in _iterate_strips(size))
        white = 1 if maximum <= 1 else 255 if maximum <= 255 else white
    return lambda samples: np.rint(to_float32(samples) * (255 / white)).clip(0, 255).astype(np.uint8)


def _build_scaling(read_rows: RowReader, size: tuple[int, int], pixel_rule: int) -> Callable[[Samples], Samples]:
    knots = _fit_tone_curve(read_rows, size) if pixel_rule >= 2 else None
    if knots is None:
        return _build_fixed_scaling(read_rows, size)

    def apply_curve(samples: Samples) -> Samples:
        levels: Samples = np.rint(np.nan_to_num(np.interp(samples, *knots))).astype(np.uint8)
        return levels

    if read_rows(slice(0, 1)).dtype.str[1:] != "u2":
        return apply_curve
    lookup_table = apply_curve(np.arange(2**16))
    return lookup_table.take


def _scale_rows(read_rows: RowReader, size: tuple[int, int], pixel_rule: int) -> Image.Image:
    scale_samples = _build_scaling(read_rows, size, pixel_rule)
    output = Image.new("RGB", size)
    for rows in _iterate_strips(size):
        output.paste(Image.fromarray(scale_samples(read_rows(rows))), (0, rows.start))
    return output


def scale_gray_image(image: Image.Image, pixel_rule: int) -> Image.Image:
    """Return an image of mode I, I;16 or F as 8-bit RGB."""
    return _scale_rows(partial(_read_image_rows, image), image.size, pixel_rule)


def scale_array(samples: Samples, pixel_rule: int) -> Image.Image:
    """Return uint16 `samples` of shape (height, width) or (height, width, 3 or 4) as 8-bit RGB or RGBA."""
    has_alpha = samples.ndim == 3 and samples.shape[2] == 4
    color = samples[..., :3] if has_alpha else samples
    image = _scale_rows(color.__getitem__, (samples.shape[1], samples.shape[0]), pixel_rule)
    if has_alpha:
        image.putalpha(Image.fromarray((samples[..., 3] >> 8).astype(np.uint8)))
    return image


def scale_color_image(image: ImageFile.ImageFile) -> Image.Image:
    """Return a PNG or TIFF with 16 bits per color channel, not yet decoded, as 8-bit RGB or RGBA by rule 2.

    Pillow keeps only the high byte of such samples. A second decode in the opposite byte order gives the low byte.
    """

    def swap_byte_order(rawmode: str) -> str:
        return _16_BIT_COLOR_RAWMODE.sub(lambda match: match[1] + _OPPOSITE_BYTE_ORDER[match[2]], rawmode)

    assert image.fp is not None
    image.fp.seek(0)
    low_bytes = Image.open(io.BytesIO(image.fp.read()))
    low_bytes.seek(image.tell())
    for index, tile in enumerate(low_bytes.tile):
        rawmode, *other_arguments = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        arguments = (swap_byte_order(rawmode), *other_arguments) if other_arguments else swap_byte_order(rawmode)
        low_bytes.tile[index] = tile._replace(args=arguments)
    low_bytes.load()
    image.load()

    def read_rows(rows: slice) -> Samples:
        high, low = (_read_image_rows(part, rows)[..., :3] for part in (image, low_bytes))
        return high.astype(np.uint16) << 8 | low

    output = _scale_rows(read_rows, image.size, pixel_rule=2)
    if image.mode == "RGBA":
        output.putalpha(image.getchannel("A"))
    return output
