"""Shared matplotlib utilities."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from yolodata.core.text import escape_control_characters
from yolodata.io.atomic import atomic_file
from yolodata.visualization.drawing import find_font_file


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` as a PNG, atomically."""
    with atomic_file(path, durable=False) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=110)


def format_user_text(text: str) -> str:
    """Return `text`, with its non-ASCII characters as escaped code points if no installed font can draw them."""
    text = escape_control_characters(text)
    return text if text.isascii() or find_font_file(text) else text.encode("ascii", "backslashreplace").decode()


def style_user_text(artist: Text) -> None:
    """Give `artist`, whose text comes from `format_user_text`, a font with its glyphs, and disable `$` formulas."""
    artist.set(fontproperties=FontProperties(fname=find_font_file(artist.get_text()), size=8), parse_math=False)
