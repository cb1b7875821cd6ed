"""A suspected label error and its suggested correction."""

from dataclasses import dataclass
from typing import Any, Literal

FindingKind = Literal["missing", "wrong-class", "bad-box", "spurious"]
FINDING_KINDS: tuple[FindingKind, ...] = ("missing", "wrong-class", "bad-box", "spurious")

Box = tuple[float, float, float, float]
"""x1, y1, x2, y2, in pixels of the EXIF-oriented image."""


@dataclass(frozen=True)
class Finding:
    """The correction replaces (`box`, `label`) with (`suggested_box`, `suggested_label`).

    | kind | label | suggested_box | suggested_label |
    |---|---|---|---|
    | missing | None | equal to `box` | the class to add |
    | wrong-class | the label's class | equal to `box` | the new class |
    | bad-box | the label's class | the new box | equal to `label` |
    | spurious | the label's class | None | None |
    """

    id: str
    """The image's id in the manifest."""
    kind: FindingKind
    score: float
    """From 0 to 1. A higher score is a likelier error, across kinds and images."""
    box: Box
    """The label's box, or for `missing` the proposed one."""
    label: str | None
    suggested_box: Box | None
    suggested_label: str | None
    reason: str = ""
    """The evidence, as a phrase for the user."""

    @property
    def class_name(self) -> str:
        """The label's class, or for `missing` the proposed one."""
        return self.label or self.suggested_label or ""

    def describe(self) -> str:
        """Return the kind and the classes, as in "wrong-class: cat -> dog"."""
        change = f" -> {self.suggested_label}" if self.kind == "wrong-class" else ""
        return f"{self.kind}: {self.class_name}{change}"

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))
