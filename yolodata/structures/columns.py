"""The manifest's column and field names. docs/manifest.md defines them."""

import numpy as np
import pyarrow as pa

REQUIRED_COLUMNS = {
    "id": pa.string(),
    "path": pa.string(),
    "width": pa.int32(),
    "height": pa.int32(),
    "split": pa.string(),
}
OPTIONAL_COLUMNS = {
    "listed_split": pa.string(),
    "origin": pa.string(),
    "label_path": pa.string(),
    "label_crc": pa.uint32(),
    "image_crc": pa.uint32(),
    "source_id": pa.string(),
    "subpixel": pa.bool_(),
    "group": pa.string(),
    "label_source": pa.string(),
    "source_hash": pa.uint32(),
    "objects_hash": pa.uint32(),
    "left_out": pa.bool_(),
    "fold": pa.int32(),
}
"""Columns that the toolkit writes. Any other column belongs to the user."""
SPLIT_COLUMNS = ("group", "left_out", "fold")
"""Optional columns that `split` or the user sets, and that no source supplies."""
PATH_COLUMNS = ("path", "label_path")

LABEL_SOURCES = ("file", "edited", "predicted", "unlabeled")
"""Values of `label_source`. A missing column or a null means `file`."""

COORDINATE_FIELDS = ("x1", "y1", "x2", "y2")
FLAG_FIELDS = ("difficult", "truncated", "crowd")
TARGET_INDEX_FIELDS: dict[str, type[np.generic]] = {
    "scale": np.int8,
    "row": np.int16,
    "column": np.int16,
    "anchor": np.int8,
}
TARGET_OFFSET_FIELDS = ("tx", "ty", "tw", "th")
