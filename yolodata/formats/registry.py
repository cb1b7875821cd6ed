"""The list of label formats."""

from collections.abc import Sequence

from yolodata.core.errors import UsageError
from yolodata.formats.coco import CocoFormat
from yolodata.formats.createml import CreateMlFormat
from yolodata.formats.csv_table import CsvFormat
from yolodata.formats.cvat import CvatFormat
from yolodata.formats.keras_yolo import KerasYoloFormat
from yolodata.formats.kitti import KittiFormat
from yolodata.formats.label_studio import LabelStudioFormat
from yolodata.formats.labelme import LabelMeFormat
from yolodata.formats.protocol import LabelFormat
from yolodata.formats.via import ViaFormat
from yolodata.formats.visdrone import VisDroneFormat
from yolodata.formats.voc import VocFormat
from yolodata.formats.yolo import YoloFormat

FORMATS: tuple[LabelFormat, ...] = (
    VocFormat(),
    CocoFormat(),
    CvatFormat(),
    LabelMeFormat(),
    LabelStudioFormat(),
    CreateMlFormat(),
    CsvFormat(),
    ViaFormat(),
    VisDroneFormat(),
    KittiFormat(),
    KerasYoloFormat(),
    YoloFormat(),
)
"""In order of detection: a file has the first format that detects it. The order also breaks ties in coverage."""


def _find_format(name: str, formats: Sequence[LabelFormat], parameter: str) -> LabelFormat:
    for label_format in formats:
        if label_format.name == name:
            return label_format
    raise UsageError(f"`{parameter}` must be one of {', '.join(entry.name for entry in formats)}; got '{name}'.")


def get_format(name: str) -> LabelFormat:
    """Return the format called `name`."""
    return _find_format(name, FORMATS, "format")


def get_writable_format(name: str) -> LabelFormat:
    """Return the format called `name`, which must have a writer."""
    return _find_format(name, [entry for entry in FORMATS if entry.image_directory is not None], "to")
