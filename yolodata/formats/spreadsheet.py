"""Reads and writes delimited text as spreadsheets do."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from yolodata.core.errors import FileError
from yolodata.formats.annotation import parse_number

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 30
"""A title, notes and empty rows may precede the header."""
_NOT_ALPHANUMERIC = re.compile(r"\(.*|[^a-z0-9]")
# A spreadsheet whose list separator is a semicolon starts a new cell after one, even inside quotes.
_FORMULA_START = r"(?=[\s\"]*[=+\-@'＝＋－＠])"
_UNESCAPED_FORMULA = re.compile(rf"(^|;){_FORMULA_START}")
_ESCAPED_FORMULA = re.compile(rf"(^|;)'{_FORMULA_START}")
_GROUPED_BY = {separator: re.compile(rf"-?[1-9]\d{{0,2}}(\{separator}\d{{3}})+") for separator in ",."}
_GROUPING_SPACES = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")


class Header(NamedTuple):
    line_index: int
    delimiter: str
    names: list[str]
    """In lower case, without punctuation, spaces or a unit in parentheses."""


def normalize_column_name(name: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", name).lower())


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> Header | None:
    """Return the first row of `text` whose normalized cells, split at any common delimiter, satisfy `is_header`."""
    for line_index, line in enumerate(islice(io.StringIO(text[: 2**16], newline=""), _MAX_HEADER_LINE)):
        for delimiter in _DELIMITERS:
            names = [normalize_column_name(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if is_header(names):
                return Header(line_index, delimiter, names)
    return None


def read_rows(text: str, header: Header, file: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and stripped cells of each row below `header`. Skips empty rows and repeated headers.

    Each row has at least as many cells as the header. Raises FileError if the quoting is invalid.
    """
    lines = islice(io.StringIO(text, newline=""), header.line_index + 1, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    last_name_index = max((index for index, name in enumerate(header.names) if name), default=0)
    last_name_initial = header.names[last_name_index][:1]
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(header.names) - len(row))
            may_be_header = cells[last_name_index][:1].lower() == last_name_initial
            if any(cells) and not (may_be_header and list(map(normalize_column_name, cells)) == header.names):
                yield header.line_index + 1 + reader.line_num, cells
    except csv.Error as error:
        line_number = header.line_index + 1 + reader.line_num
        raise FileError(file, "bad-syntax", f"line {line_number} is not valid CSV ({error})") from error


def infer_decimal_separator(numbers: Iterable[str], delimiter: str) -> str | None:
    """Return the decimal separator that the cells in `numbers` use, or None if that is unknown.

    A value such as 1,024 proves nothing, because its separator may group thousands.
    """
    separators = set()
    for number in numbers:
        if number.isdecimal():
            continue
        separator = "," if number.rfind(",") > number.rfind(".") else "." if "." in number else None
        if separator and separator not in separators and not _GROUPED_BY[separator].fullmatch(number):
            separators.add(separator)
    if len(separators) == 1:
        return separators.pop()
    return "," if delimiter == ";" and not separators else None


def parse_cell_number(cell: str, decimal_separator: str | None) -> float:
    """Return the number in `cell`, or raise ValueError. `decimal_separator` is from `infer_decimal_separator`."""
    if cell.isdecimal() or (decimal_separator == "." and cell.replace(".", "", 1).isdecimal()):
        return parse_number(cell)
    number = _GROUPING_SPACES.sub("", unicodedata.normalize("NFKC", cell).removeprefix("'").replace("−", "-"))
    if decimal_separator:
        group_separator = "." if decimal_separator == "," else ","
        whole, _, fraction = number.partition(decimal_separator)
        if _GROUPED_BY[group_separator].fullmatch(whole):
            whole = whole.replace(group_separator, "")
        number = f"{whole}.{fraction}" if fraction else whole
    elif _GROUPED_BY[","].fullmatch(number):
        raise ValueError(f"the comma in '{cell}' may separate decimals or thousands; save it without digit grouping")
    return parse_number(number or None)


def escape_formula(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would evaluate `text` as a formula."""
    return _UNESCAPED_FORMULA.sub(r"\1'", text)


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return _ESCAPED_FORMULA.sub(r"\1", text) if "'" in text else text
