"""Errors that a user can act on. Each message names the file, the cause and the remedy.

A message names a Python parameter in backticks, as in `max_detections`. The CLI shows the command's option instead.
"""


class YoloError(Exception):
    """The input cannot be used. The commands print the message and exit 1."""


class UsageError(YoloError):
    """An argument is invalid. The commands print the message and exit 2."""


class FileError(YoloError):
    """One label file or image cannot be used; processing can continue without it."""

    def __init__(self, file: str, code: str, cause: str) -> None:
        super().__init__(file, code, cause)
        self.file, self.code, self.cause = file, code, cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


def build_missing_extra_error(extra: str, purpose: str) -> YoloError:
    return YoloError(f"{purpose} needs the '{extra}' extra. In the project directory, run: pip install '.[{extra}]'")
