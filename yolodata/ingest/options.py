"""The options of a conversion."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from yolodata.core.errors import UsageError

Origin = Literal["auto", "zero", "voc", "roboflow"]
Frame = Literal["auto", "image", "labels"]
Exif = Literal["auto", "stored", "upright"]


@dataclass(frozen=True)
class ConvertOptions:
    format: str = "auto"
    """The name of the one label format to read, or `auto` for all."""
    classes: Sequence[str] | None = None
    """The classes to keep, in order."""
    keep_case: bool = False
    """Keep `Cat` and `cat` as separate classes."""
    background: bool = False
    """Take images with no labels as containing no objects."""
    encoding: str | None = None
    """The encoding of label files that are not UTF-8 and do not declare theirs."""
    origin: Origin = "auto"
    """The pixel convention of the coordinates."""
    frame: Frame = "auto"
    """Whose size the boxes refer to, where the label file's and the image's differ."""
    exif: Exif = "auto"
    """Whether boxes refer to the stored pixels or to the EXIF-oriented image."""
    reset_splits: bool = False
    """Discard the splits that the user made in the existing manifest."""
    workers: int | None = None
    """The number of processes. None uses every core."""
    scheduler: str | None = None
    """The address of a Dask scheduler to run on."""
    overwrite: bool = False
    """Replace the existing manifest instead of updating it."""
    unlabeled: bool = False
    """Keep images with no labels as unlabeled rows, which are never trained on."""

    def __post_init__(self) -> None:
        for name, choices in {"origin": Origin, "frame": Frame, "exif": Exif}.items():
            if getattr(self, name) not in get_args(choices):
                raise UsageError(f"`{name}` must be one of {', '.join(get_args(choices))}.")
        if self.format != "auto":
            from yolodata.formats.registry import get_format  # `--help` imports this module, and needs no reader.

            get_format(self.format)
        if self.background and self.unlabeled:
            raise UsageError("`background` and `unlabeled` exclude each other: both apply to images with no labels.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError as error:
            raise UsageError(f"'{self.encoding}' is not a text encoding. Try gbk, cp1252 or shift_jis.") from error
