"""CSV with one row per box and columns identified by name: TensorFlow, Roboflow, Open Images and their like."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from yolodata.core.errors import FileError
from yolodata.formats.annotation import (
    Annotation,
    Corners,
    Note,
    clean_name,
    decode_text,
    parse_flag,
    parse_score,
    parse_size,
)
from yolodata.formats.protocol import (
    DETECTION_BYTES,
    UNSPLIT,
    ExportDataset,
    LabelFile,
    LabelFormat,
    OutputFiles,
    ReadContext,
)
from yolodata.formats.shapes import DEFAULT_CLASS, FLAG_NAMES, check_document_size, format_number
from yolodata.formats.spreadsheet import (
    Header,
    escape_formula,
    find_header,
    infer_decimal_separator,
    parse_cell_number,
    read_rows,
    unescape_formula,
)
from yolodata.io.label_files import read_label_bytes

_COLUMN_NAMES = {
    "filename": "filename imagefilename imagename imagepath imagefile filepath image imgname imgpath img file path "
    "imageid frame",
    "class": "class classname labelname label category categoryname name classes labels species type "
    "object classid categoryid",
    "xmin": "xmin x1 minx left xtl bboxx bboxleft x",
    "ymin": "ymin y1 miny top ytl bboxy bboxtop y",
    "xmax": "xmax x2 maxx right xbr",
    "ymax": "ymax y2 maxy bottom ybr",
    "center_x": "xcenter centerx xcentre cx xc",
    "center_y": "ycenter centery ycentre cy yc",
    "box_width": "bboxwidth boxwidth bboxw w width",
    "box_height": "bboxheight boxheight bboxh h height",
    "image_width": "imagewidth imgwidth width",
    "image_height": "imageheight imgheight height",
    "difficult": "difficult",
    "truncated": "truncated istruncated",
    "crowd": "crowd iscrowd isgroupof",
    "score": "score confidence conf",
    "split": "split subset set",
    "label_source": "labelsource",
}
"""The normalized header names of each field, in order of preference."""
_BOX_LAYOUTS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("center_x", "center_y", "box_width", "box_height"),
    ("xmin", "ymin", "box_width", "box_height"),
)
_SIZE_FIELDS = ("image_width", "image_height")
_EXPORT_HEADER = (
    "filename",
    "width",
    "height",
    "class",
    *_BOX_LAYOUTS[0],
    *FLAG_NAMES,
    "score",
    "split",
    "label_source",
)
_RETINANET_HEADER = Header(-1, ",", ["filename", "xmin", "ymin", "xmax", "ymax", "class"])
"""keras-retinanet's table has no header row."""
_RETINANET_ROW = re.compile(r"^[^,\n]+\.[A-Za-z]{3,4}(,\d+){4},[^,\n\d][^,\n]*$", re.MULTILINE)
_SUMMARY_ROW_NAMES = ("total", "totals", "grand total", "sum", "average")
_CLASS_DESCRIPTIONS = re.compile(r"class-descriptions.*\.csv$|^classes\.csv$")
_MACHINE_ID_PREFIXES = ("/m/", "/g/")


class CsvFormat(LabelFormat):
    name = "csv"
    title = "CSV"
    suffixes = (".csv", ".tsv")
    is_per_image = False
    image_directory = "images"

    def detect(self, head: bytes, filename: str) -> bool:
        return _find_box_header(head.decode(errors="replace")) is not None

    def is_auxiliary(self, filename: str, sibling_filenames: Sequence[str]) -> bool:
        return _CLASS_DESCRIPTIONS.search(filename) is not None

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        check_document_size(data, file)
        text = decode_text(data, file, context.encoding)
        header = _find_box_header(text)
        if header is None:
            raise FileError(file, "other-format", "it has no header such as filename,class,xmin,ymin,xmax,ymax")
        reader = _TableReader(header, text, file)
        if reader.is_open_images:
            reader.class_descriptions = _read_class_descriptions(file, context)
        for line_number, cells in read_rows(text, header, file):
            reader.read_row(cells, line_number)
        return LabelFile(reader.annotations.values(), notes=reader.notes)

    def write(self, dataset: ExportDataset) -> OutputFiles:
        writer = csv.writer(output := io.StringIO())
        writer.writerow(_EXPORT_HEADER)
        escape_name = lru_cache(escape_formula)
        for image in dataset.images:
            image_cells = (escape_formula(image.filename), *image.size)
            status_cells = ("" if image.split == UNSPLIT else image.split, image.label_source)
            for name, x1, y1, x2, y2, difficult, truncated, crowd, score in image.boxes:
                box_cells = (escape_name(name or ""), *map(format_number, (x1, y1, x2, y2)))
                flag_cells = (int(difficult), int(truncated), int(crowd), "" if score is None else f"{score:.6g}")
                writer.writerow((*image_cells, *box_cells, *flag_cells, *status_cells))
            if not image.boxes:
                empty_cells = [""] * (len(_EXPORT_HEADER) - len(image_cells) - len(status_cells))
                writer.writerow((*image_cells, *empty_cells, *status_cells))
        text = output.getvalue()
        # Excel reads UTF-8 only after a BOM, which some programs take as part of the first column's name.
        yield "annotations.csv", text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")


def _map_columns(names: list[str]) -> tuple[dict[str, int], tuple[str, ...]] | None:
    """Return each field's column index and the box layout, or None if `names` is not the header of a box table."""
    columns = {}
    for field, aliases in _COLUMN_NAMES.items():
        if name := next((alias for alias in aliases.split() if alias in names), None):
            columns[field] = names.index(name)
    if "filename" not in columns and "name" in names and names[columns["class"]] != "name":
        columns["filename"] = names.index("name")
    layout = next((layout for layout in _BOX_LAYOUTS if columns.keys() >= set(layout)), None)
    if layout is None or "filename" not in columns:
        return None
    if "box_width" in layout and columns.get("image_width") == columns["box_width"]:
        del columns["image_width"]
    return columns, layout


def _is_header(names: list[str]) -> bool:
    return len(names) >= 5 and _map_columns(names) is not None


def _find_box_header(text: str) -> Header | None:
    if header := find_header(text, _is_header):
        return header
    return _RETINANET_HEADER if _RETINANET_ROW.search(text[:DETECTION_BYTES]) else None


def _read_class_descriptions(file: str, context: ReadContext) -> dict[str, str]:
    """Return the display name of each Open Images machine id, from the tables beside `file` or in ../metadata."""
    descriptions: dict[str, str] = {}
    directory = Path(context.root, file).parent
    for path in sorted([*directory.glob("*.csv"), *(directory.parent / "metadata").glob("*.csv")]):
        if _CLASS_DESCRIPTIONS.search(path.name):
            text = decode_text(read_label_bytes(str(path)), str(path), context.encoding)
            rows = read_rows(text, Header(-1, ",", ["labelname", "displayname"]), str(path))
            descriptions |= {cells[0]: cells[1] for _, cells in rows if cells[0].startswith(_MACHINE_ID_PREFIXES)}
    return descriptions


class _TableReader:
    """Groups the rows of one table by image."""

    def __init__(self, header: Header, text: str, file: str) -> None:
        mapping = _map_columns(header.names)
        assert mapping is not None
        self.columns, self.layout = mapping
        self.column_count = len(header.names)
        self.is_open_images = {"imageid", "labelname"} <= set(header.names)
        self.class_descriptions: dict[str, str] = {}
        self.annotations: dict[str, Annotation] = {}
        self.notes: list[Note] = []
        box_columns = [self.columns[field] for field in self.layout]
        numbers = (cells[column] for _, cells in read_rows(text, header, file) for column in box_columns)
        needs_inference = header.delimiter != "," or '"' in text
        self.decimal_separator = infer_decimal_separator(numbers, header.delimiter) if needs_inference else "."
        if "class" not in self.columns:
            self.notes.append(
                ("assumed-field", f"no column is called class or label, so every class is '{DEFAULT_CLASS}'", 0)
            )
        if header.names[box_columns[0]] == "x":
            self.notes.append(("assumed-field", "columns x and y were read as the top-left corner, not the center", 0))

    def read_row(self, cells: list[str], line_number: int) -> None:
        row = {field: cells[column] for field, column in self.columns.items()}
        has_box = bool(row.get("class")) or any(row[field] for field in self.layout)
        if not row["filename"]:
            if any(character.isdecimal() for field in self.layout for character in row[field]):  # Not a row of units.
                self.notes.append(("bad-syntax", f"line {line_number} names no image", 1))
            return
        if not row.get("class") and row["filename"].lower().rstrip(":") in _SUMMARY_ROW_NAMES:
            return
        annotation = self.annotations.get(row["filename"]) or self._add_annotation(row)
        if not has_box:
            return
        if row.get("label_source") != "predicted" and annotation.label_source == "unlabeled":
            annotation.label_source = "file"
        try:
            if any(cells[self.column_count :]):
                raise ValueError("it has more cells than the header; quote the values that contain the delimiter")
            corners = self._parse_corners(row)
        except ValueError as error:
            annotation.drop("not-a-number", f"line {line_number}: {error}")
            return
        name = unescape_formula(row.get("class", DEFAULT_CLASS))
        name = clean_name(self.class_descriptions.get(name, name))
        difficult, truncated, crowd = (parse_flag(row.get(flag)) for flag in FLAG_NAMES)
        if crowd and not name:
            annotation.add_ignore_region(corners)
        else:
            annotation.add(name, corners, difficult, truncated, crowd=crowd, score=self._parse_score(row))

    def _add_annotation(self, row: dict[str, str]) -> Annotation:
        annotation = self.annotations[row["filename"]] = Annotation(
            filename=unescape_formula(row["filename"]).replace("\\", "/"), split=row.get("split", "")
        )
        with suppress(ValueError):
            sides = (parse_cell_number(row.get(field, ""), self.decimal_separator) for field in _SIZE_FIELDS)
            annotation.size = parse_size(*sides)
        annotation.is_normalized = self.is_open_images
        if row.get("label_source") in ("predicted", "unlabeled"):
            annotation.label_source = row["label_source"]
        return annotation

    def _parse_corners(self, row: dict[str, str]) -> Corners:
        x, y, third, fourth = (parse_cell_number(row[field], self.decimal_separator) for field in self.layout)
        if "xmax" in self.layout:
            return x, y, third, fourth
        if "center_x" in self.layout:
            x, y = x - third / 2, y - fourth / 2
        return x, y, x + third, y + fourth

    def _parse_score(self, row: dict[str, str]) -> float | None:
        """Return the confidence of a predicted box. Ground-truth tables fill the column with 1."""
        if not row.get("score") or row.get("label_source") in ("file", "edited"):
            return None
        score = parse_score(row["score"])
        return None if score == 1 and row.get("label_source") != "predicted" else score
