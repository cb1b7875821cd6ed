"""The image loader of every command: EXIF-oriented, 8-bit RGB, whatever the file holds."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from PIL import Image, ImageFile

from yolodata.core.errors import UsageError
from yolodata.io.atomic import atomic_file
from yolodata.io.image_files import get_exif_orientation, open_image

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

PIXEL_RULES = (1, 2)
_TRANSPARENCY_BACKGROUND = (128, 128, 128)
_16_BIT_COLOR_RAWMODES = ("RGB;16", "RGBA;16", "RGBX;16")
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(
    path: str | Path, longer_side: int | None = None, *, pixel_rule: int = 2
) -> tuple[Image.Image, tuple[int, int]]:
    """Decode an image file.

    Args:
        path: A file in any supported image format.
        longer_side: If given, a JPEG may be decoded at 1/2, 1/4 or 1/8 size, provided that its longer side keeps
            at least this many pixels.
        pixel_rule: How high bit depths and transparency become 8-bit RGB. Rule 2 stretches the range that the
            image uses over the 256 levels, and composites transparent pixels on gray. Rule 1, with which
            checkpoints of version 0.1 were trained, divides 16-bit samples by 257 and discards alpha.

    Returns:
        The EXIF-oriented RGB image, without metadata, and its full (width, height) in pixels.

    Raises:
        FileError: The file is missing, damaged or larger than MAX_PIXELS.
    """
    with open_image(path) as image:
        width, height = image.size
        if longer_side:
            scale = longer_side / max(width, height)
            image.draft("RGB", (math.ceil(width * scale), math.ceil(height * scale)))
        if _get_pending_orientation(image) >= 5:
            width, height = height, width
        return to_oriented_rgb(image, pixel_rule), (width, height)


def load_thumbnail(path: str | Path, side: int) -> Image.Image:
    """Return the EXIF-oriented image resized to `side` x `side` pixels, with the same alignment at any file size."""
    with open_image(path) as image:
        orientation = _get_pending_orientation(image)
        # A reduced JPEG is rounded up to whole pixels; `content_box` is the part that the image covers.
        _, content_box = image.draft("RGB", (3 * side, 3 * side)) or (None, None)
        thumbnail = _convert_to_rgb(image, pixel_rule=2).resize((side, side), Image.Resampling.BILINEAR, content_box)
        return _apply_orientation(thumbnail, orientation)


def to_oriented_rgb(image: Image.Image, pixel_rule: int = 2) -> Image.Image:
    """Decode an open image, apply its EXIF orientation and convert it to 8-bit RGB by `pixel_rule` (see `load_image`).

    The result has no metadata, and shares its pixels with `image` where no conversion is needed.
    """
    orientation = _get_pending_orientation(image)
    return _apply_orientation(_convert_to_rgb(image, pixel_rule), orientation)


def array_to_rgb(array: "ArrayLike", pixel_rule: int = 2) -> Image.Image:
    """Convert an array to an 8-bit RGB image, as `load_image` converts a file with the same samples.

    Args:
        array: uint8 or uint16, of shape (height, width) or (height, width, channels) with 1, 3 (RGB) or 4 (RGBA)
            channels.
        pixel_rule: See `load_image`.
    """
    import numpy as np

    from yolodata.io.bit_depth import scale_array

    samples = np.asarray(array)
    is_image_shape = samples.size > 0 and (samples.ndim == 2 or samples.shape[2:] in ((1,), (3,), (4,)))
    if not is_image_shape or samples.dtype not in (np.uint8, np.uint16):
        raise UsageError(
            f"An array must be uint8 or uint16, height x width x RGB; got {samples.dtype} {samples.shape}."
        )
    if samples.shape[2:] == (1,):
        samples = samples[..., 0]
    image = Image.fromarray(samples) if samples.dtype == np.uint8 else scale_array(samples, pixel_rule)
    return _convert_to_rgb(image, pixel_rule)


def save_image(image: Image.Image, path: Path) -> None:
    """Write `image` atomically: as PNG if `path` ends in .png, and otherwise as JPEG."""
    with atomic_file(path, durable=False) as temporary_path:
        image.save(temporary_path, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=92)


def _get_pending_orientation(image: Image.Image) -> int:
    """Return the orientation that decoding does not apply. Call it before decoding, which can change the EXIF data."""
    return 1 if image.format == "TIFF" else get_exif_orientation(image)


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_EXIF_TRANSPOSES[orientation]) if orientation in _EXIF_TRANSPOSES else image


def _has_16_bit_color(image: Image.Image) -> TypeGuard[ImageFile.ImageFile]:
    if image.format not in ("PNG", "TIFF") or not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return False
    arguments = image.tile[0].args
    rawmode = arguments[0] if isinstance(arguments, tuple) else arguments
    return str(rawmode).startswith(_16_BIT_COLOR_RAWMODES)


def _convert_to_rgb(image: Image.Image, pixel_rule: int) -> Image.Image:
    if pixel_rule not in PIXEL_RULES:
        raise UsageError(f"`pixel_rule` must be one of {PIXEL_RULES}; got {pixel_rule}.")
    if pixel_rule >= 2 and _has_16_bit_color(image):
        from yolodata.io.bit_depth import scale_color_image

        image = scale_color_image(image)
    image.load()
    if image.mode.startswith("I") or image.mode == "F":
        from yolodata.io.bit_depth import scale_gray_image

        return scale_gray_image(image, pixel_rule)
    if pixel_rule >= 2 and image.has_transparency_data:
        image = _composite_on_gray(image)
    # `_new` shares the pixels, but not the decoder's state, which is invalid once the file is closed.
    rgb_image = image._new(image.im) if image.mode == "RGB" else image.convert("RGB")
    rgb_image.info = {}
    return rgb_image


def _composite_on_gray(image: Image.Image) -> Image.Image:
    rgba_image = image if image.mode == "RGBA" else image.convert("RGBA")
    if rgba_image.getbbox(alpha_only=True) is None:  # An alpha channel of zeros is padding, as in many 32-bit files.
        return rgba_image
    background = Image.new("RGB", image.size, _TRANSPARENCY_BACKGROUND)
    background.paste(rgba_image, mask=rgba_image)
    return background
