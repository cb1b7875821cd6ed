"""How the libraries report progress without printing."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the stage's name, the units done and the total (0 while unknown)."""


def ignore_progress(stage: str, done: int, total: int) -> None:
    """The default callback."""
