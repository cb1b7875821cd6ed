"""Formats the "Next:" line of a command."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from yolo_cli.app import quote_path


def format_hint(command: str, paths: Sequence[str | Path], options: Mapping[str, object]) -> str:
    """Return a hint that is safe to paste into a shell.

    Args:
        command: The program and its subcommand.
        paths: The positional arguments.
        options: Values by option name without dashes. None omits the option, and a list repeats it.
    """
    words = [command, *(_quote(f"./{path}" if str(path).startswith("-") else path) for path in paths)]
    for name, value in options.items():
        values = value if isinstance(value, list) else [] if value is None else [value]
        words += [f"--{name} {_quote(item)}" for item in values]
    return "Next: " + " ".join(words)


def _quote(value: object) -> str:
    return quote_path(str(value))  # type: ignore[arg-type]  # Path would normalize a class name.
