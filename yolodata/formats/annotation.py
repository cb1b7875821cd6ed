"""The labels of one image, in any format, before validation and repair."""

import json
import math
import re
import struct
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from yolodata.core.errors import FileError

RawBox = tuple[str | None, float, float, float, float, int, float]
"""Class name, x1, y1, x2, y2, flags, score. A plain tuple, because a conversion creates millions.

The name is None for an ignore region, and empty if it is missing. The score is NaN for a person's label.
"""
Corners = tuple[float, float, float, float]
"""x1, y1, x2, y2."""
Note = tuple[str, str, int]
"""Problem code, message, and number of boxes dropped."""

DIFFICULT, TRUNCATED, CROWD = 1, 2, 4
"""The bits of a RawBox's flags."""
PACKED_BOX = struct.Struct("<i4dBd")
"""A RawBox in 45 bytes, with an index into a list of names in place of the name."""

_MAX_SIDE = 2**31 - 1
_DECIMAL_COMMA = re.compile(r"\s*[-+]?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)\s*")
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\ufeff"))


@dataclass(slots=True)
class Annotation:
    """What a label file states about one image. Repair reorders, clips and validates the boxes later."""

    objects: list[RawBox] = field(default_factory=list)
    size: tuple[float, float] | None = None
    """The declared width and height of the frame that the boxes are in."""
    filename: str = ""
    """The declared image name. It may include directories, and may lack a suffix."""
    origin: str = "zero"
    """`zero`, `voc` (1-based, inclusive) or `roboflow` (all four coordinates shifted by 1)."""
    is_normalized: bool = False
    """Coordinates are fractions of the image size."""
    notes: list[Note] = field(default_factory=list)
    """What the reader repaired or dropped."""
    split: str = ""
    """The declared split, in any spelling that `parse_split_name` accepts."""
    label_source: str = "file"
    """`file`, `predicted`, or `unlabeled` for an image that is listed but was never labeled.

    A box with a score implies `predicted`.
    """
    source_id: int | str | None = None
    """The image's id in the source, if exports and results must repeat it."""
    fallback_filename: str = ""
    """The name to look for if no image is called `filename`."""
    is_rejected: bool = False
    """The image's labels are unusable, as `notes` explain. It gets no row, and is not taken as background."""
    packed_objects: bytes | bytearray = b""
    """PACKED_BOX records that index `LabelFile.packed_names`: a compact alternative to `objects` for large files."""

    def unpack_objects(self, names: Sequence[str | None]) -> None:
        """Move `packed_objects` to `objects`."""
        self.objects += [
            (names[index], x1, y1, x2, y2, flags, score)
            for index, x1, y1, x2, y2, flags, score in PACKED_BOX.iter_unpack(self.packed_objects)
        ]
        self.packed_objects = b""

    def add(
        self,
        name: str,
        corners: Corners,
        difficult: bool = False,
        truncated: bool = False,
        *,
        crowd: bool = False,
        score: float | None = None,
    ) -> None:
        """Add a box. `name` has been through `clean_name`."""
        flags = difficult * DIFFICULT | truncated * TRUNCATED | crowd * CROWD
        self.objects.append((name, *corners, flags, math.nan if score is None else score))

    def add_ignore_region(self, corners: Corners) -> None:
        """Add a region that is neither object nor background for every class."""
        self.objects.append((None, *corners, CROWD, math.nan))

    def drop(self, code: str, message: str) -> None:
        """Record one box that could not be read."""
        self.notes.append((code, message, 1))

    def report(self, code: str, message: str) -> None:
        """Record a problem that dropped no box."""
        self.notes.append((code, message, 0))


def decode_text(data: bytes, file: str, encoding: str | None) -> str:
    """Decode the content of `file` as `encoding`, or else as Unicode. Raise FileError if it is not text."""
    try:
        text = data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except UnicodeError as error:
        raise FileError(file, "bad-encoding", f"it is not {encoding or 'UTF-8'} text; try --encoding") from error
    if "\0" in text:
        raise FileError(file, "bad-syntax", "it contains NUL bytes")
    return text


def parse_number(value: object) -> float:
    """Return `value` as a finite float, or raise ValueError. Accepts a decimal comma, but not the ambiguous `1,024`."""
    if isinstance(value, str) and "," in value and _DECIMAL_COMMA.fullmatch(value):
        value = value.replace(",", ".")
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("a coordinate is missing" if value is None else f"{str(value)[:40]!r} is not a plain number")
    return number


def parse_size(width: object, height: object) -> tuple[float, float] | None:
    """Return a declared image size in pixels, or None if it is missing or invalid."""
    if type(width) is int and type(height) is int and 1 <= width < _MAX_SIDE > height >= 1:
        return width, height
    try:
        size = parse_number(width), parse_number(height)
    except ValueError:
        return None
    return size if min(size) >= 1 and max(size) < _MAX_SIDE else None


def parse_score(value: object) -> float | None:
    """Return a confidence between 0 and 1, or None if `value` is not one."""
    try:
        score = parse_number(value)
    except ValueError:
        return None
    return score if 0 <= score <= 1 else None


@lru_cache(maxsize=4096)
def parse_flag(text: str | None) -> bool:
    """Return whether `text` spells true."""
    return text is not None and text.strip().lower() in ("1", "1.0", "true", "yes")


@lru_cache(maxsize=65536)
def clean_name(text: str | None) -> str:
    """Return a class name as it is compared and stored: stripped, on one line, in NFC."""
    without_surrogates = (text or "").encode(errors="replace").decode()  # JSON can contain a lone surrogate.
    return " ".join(unicodedata.normalize("NFC", without_surrogates).translate(_INVISIBLE_CHARACTERS).split())


def enclose_points(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    """Return the smallest axis-aligned box that contains the points. Raise ValueError if there are none."""
    return min(xs), min(ys), max(xs), max(ys)


def enclose_rotated_box(center_x: float, center_y: float, width: float, height: float, radians: float) -> Corners:
    """Return the smallest axis-aligned box that contains a box rotated about its center."""
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    half_width, half_height = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height
