"""The interface between a label format and the conversion and export pipelines.

Conversion workers import the format modules, so those import neither numpy nor pyarrow.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from yolodata.core.errors import UsageError
from yolodata.formats.annotation import Annotation, Note

DETECTION_BYTES = 2**16
"""The length of the file prefix that `LabelFormat.detect` receives."""
UNSPLIT = "unsplit"
"""The name, in exported paths, for the images that have no split."""

type SourceId = int | str
type OutputFiles = Iterator[tuple[str, bytes]]
"""POSIX path from the export directory, and content."""


class ReadContext(NamedTuple):
    """What a reader knows besides the content of the label file."""

    root: str = ""
    """The directory that the `file` argument is relative to, unless that is absolute."""
    encoding: str | None = None
    """The encoding that the user named, if any."""
    classes: tuple[str, ...] = ()
    """The dataset's class list, for a format with `uses_class_list`. Empty if there is none."""
    num_keypoint_values: int = 0
    """Declared number of key-point values after each box."""


@dataclass(slots=True)
class LabelFile:
    """The content of one label file."""

    annotations: Iterable[Annotation]
    """One per image, and exactly one if the format `is_per_image`. Iterated once, so it may be a generator."""
    classes: Sequence[str] = ()
    """Declared class names, in order, including those with no boxes."""
    notes: Sequence[Note] = ()
    """Problems that belong to no image. Ignored if the format `is_per_image`."""
    category_ids: Mapping[str, int] | None = None
    """The source's id of each class name."""
    packed_names: tuple[str | None, ...] = ()
    """The names that the annotations' `packed_objects` refer to."""


class LabeledBox(NamedTuple):
    """A box to write: 0-based continuous edges, in pixels of the EXIF-oriented image."""

    name: str | None
    """None for an ignore region, which also has `crowd`."""
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    truncated: bool = False
    crowd: bool = False
    score: float | None = None


class ExportImage(NamedTuple):
    """An image to write labels for."""

    path: str
    """Of the exported image, POSIX, from the export directory. Its stem is unique in the export."""
    size: tuple[int, int]
    """Width and height in pixels."""
    boxes: Sequence[LabeledBox]
    split: str = UNSPLIT
    image_id: SourceId = 1
    """Unique within the split."""
    label_source: str = "file"
    has_subpixel_boxes: bool = False
    """Whether the source stated pixel coordinates with decimals. If not, a format of integers rounds them."""

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return self.filename.rpartition(".")[0] or self.filename


@dataclass(frozen=True)
class ExportDataset:
    """The input of a writer."""

    images: Iterable[ExportImage]
    """Iterated once, so it may be a generator."""
    classes: Sequence[str]
    category_ids: Mapping[str, int] = field(default_factory=dict)
    """An id for every class, or empty to number the classes from 1."""


class LabelFormat(Protocol):
    """A label format. Subclass it to inherit the defaults, and add an instance to `registry.FORMATS`."""

    name: str
    """The value of `--format` and `--to`."""
    title: str
    """The name in messages."""
    suffixes: tuple[str, ...]
    """Of its label files, in lower case and with the dot."""
    is_per_image: bool
    """True: one file per image, paired by stem and parsed in a worker. False: a file names many images."""
    uses_class_list: bool = False
    """Classes are indices into a separate list, which `read` receives as `context.classes`."""
    has_priority: bool = False
    """An image that has labels in several formats takes these."""
    omits_background_files: bool = False
    """An image that the dataset declares and that has no label file contains no objects."""
    image_directory: str | None = None
    """Where an export puts the images; may contain `{split}`. None if the format has no writer."""

    def detect(self, head: bytes, filename: str) -> bool:
        """Return whether the file called `filename`, whose first DETECTION_BYTES are `head`, has this format.

        Never raises. `head` is UTF-8 without a BOM, in which undecodable bytes are replaced.
        """
        ...

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        """Parse `data`, the content of `file`. Raise FileError if no part of it is usable."""
        ...

    def is_auxiliary(self, filename: str, sibling_filenames: Sequence[str]) -> bool:
        """Return whether the file belongs to this format's datasets but is to be skipped, given its directory."""
        return False

    def write(self, dataset: ExportDataset) -> OutputFiles:
        """Yield the label files of `dataset`."""
        raise UsageError(f"{self.title} can be read, but not written.")
