"""Names the archives and label formats that no reader handles, for error messages."""

import os
import re

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_FORMATS_BY_SUFFIX = {
    ".tfrecord": "TFRecord",
    ".tfrecords": "TFRecord",
    ".record": "TFRecord",
    ".mat": "MATLAB annotations",
    ".odgt": "CrowdHuman ODGT",
    ".ndjson": "NDJSON (Labelbox or Ultralytics)",
    ".manifest": "SageMaker Ground Truth",
    ".vott": "a VoTT project",
    ".geojson": "GeoJSON",
    ".xlsx": "an Excel workbook",
    ".xls": "an Excel workbook",
}
_SIGNATURES = (
    (".xml", "dlib XML", rb"<dataset\b"),
    (".xml", "LabelMe XML", rb"<polygon>.*?<pt>"),
    (".xml", "CVAT for video", rb"<track\b"),
    (".json", "Supervisely JSON", rb'"classTitle"'),
    (".json", "VoTT JSON", rb'"boundingBox"|"visitedFrames"'),
    (".json", "Datumaro JSON", rb'"label_id".*"z_order"|"dm_format_version"'),
    (".json", "BDD100K JSON", rb'"box2d"'),
    (".json", "Cityscapes JSON", rb'"imgHeight"'),
    (".json", "Labelbox JSON", rb'"Labeled Data"|"data_row"'),
    (".json", "COCO panoptic JSON", rb'"segments_info"'),
    (".json", "COCO captions", rb'"caption"'),
    (".json", "COCO results", rb'\A\s*\[\s*\{[^{}]*"category_id"'),
    (".txt", "DOTA", rb"(?m)^(?:-?[\d.]+ ){8}[A-Za-z][\w-]* [012]\s*$"),
    (".txt", "MOT", rb"\A\d+, ?-?\d+(?:, ?-?[\d.]+){7,8}\s*\n"),
    (".txt", "YOLO-like text in pixels instead of fractions", rb"\A\d+(?: \d+(?:\.\d+)?){4}\s*(?:\n|\Z)"),
    (".txt", "WIDER FACE", rb"\A\S+\.jpg\s+\d+\s*\n\d+ \d+ \d+ \d+"),
)


def is_archive(filename: str) -> bool:
    """Return whether `filename` has the suffix of an archive."""
    return filename.lower().endswith(_ARCHIVE_SUFFIXES)


def identify_unsupported_format(head: bytes, filename: str) -> str | None:
    """Return the name of the format of the file that starts with `head`, or None if it is unknown."""
    suffix = os.path.splitext(filename)[1].lower()
    if is_archive(filename):
        return f"a {suffix[1:]} archive"
    for signature_suffix, title, pattern in _SIGNATURES:
        if suffix == signature_suffix and re.search(pattern, head[:8192], re.DOTALL):
            return title
    return _FORMATS_BY_SUFFIX.get(suffix)
