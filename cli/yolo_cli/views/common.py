"""Shared table styles. User text goes through `make_plain_text`, so it is never parsed as markup."""

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from yolodata.core.text import escape_control_characters

_MIN_NAME_WIDTH = 12
_EIGHTHS = " ▏▎▍▌▋▊▉"


def print_renderables(*parts: RenderableType) -> None:
    for part in parts:
        console = Console(markup=False, highlight=False, emoji=False)
        if isinstance(part, Table):  # Overflow the terminal instead of truncating numbers.
            numbers = [[column.header, *column.cells] for column in part.columns if column.no_wrap]
            numeric_width = sum(2 + max(console.measure(cell).maximum for cell in cells) for cells in numbers)
            console.width = max(console.width, numeric_width + _MIN_NAME_WIDTH)
        console.print(part)


def make_plain_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)


def make_table(first: str, *numeric: str, title: str | None = None) -> Table:
    """A column of names, which wraps on a narrow terminal, then columns of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, title=title,
                 title_justify="left", title_style="bold", header_style="bold")  # fmt: skip
    table.add_column(first, overflow="fold", max_width=44)
    for name in numeric:
        table.add_column(name, justify="right", no_wrap=True)
    return table


def make_bar(fraction: float, width: int) -> Text:
    whole, part = divmod(max(round(fraction * width * 8), int(fraction > 0)), 8)
    return Text("█" * whole + _EIGHTHS[part].strip(), "cyan", no_wrap=True, overflow="crop")
