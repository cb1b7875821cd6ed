"""The record of a manifest's sources and of the edits to apply to whatever they supply later."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

type Finding = Mapping[str, Any]
"""An audit finding: `id`, `kind`, `score`, `box`, `label`, `suggested_box` and `suggested_label`."""
type DropReason = Literal["user", "duplicate", "unreadable", "tiny", "absent"]
"""`absent`: the source no longer supplies the image. The other reasons are edits."""

_SAME_FINDING_IOU = 0.5


class Source(NamedTuple):
    path: str
    """Relative to the manifest's directory."""
    merged: bool
    """Whether `merge` added it."""


class DroppedImage(NamedTuple):
    """A removed row. It keeps the id and the split, in case the image is restored."""

    id: str
    path: str | None
    label_path: str | None
    image_crc: int | None
    label_crc: int | None
    split: str | None
    reason: DropReason


class RejectedFinding(NamedTuple):
    id: str
    kind: str
    box: tuple[float, ...]
    """x1, y1, x2, y2 in pixels."""
    label: str | None
    suggested_label: str | None

    @classmethod
    def from_finding(cls, finding: Finding) -> Self:
        box = tuple(map(float, finding["box"]))
        return cls(finding["id"], finding["kind"], box, finding.get("label"), finding.get("suggested_label"))


@dataclass(frozen=True)
class EditRecord:
    sources: tuple[Source, ...] = ()
    class_map: Mapping[str, str | None] = field(default_factory=dict)
    """A source's class name to the manifest's, or to None if the class is dropped."""
    min_side: float = 0
    """Boxes with a shorter side, in pixels, are dropped."""
    dropped_images: tuple[DroppedImage, ...] = ()
    rejected_findings: tuple[RejectedFinding, ...] = ()
    unlisted_drops: tuple[str, ...] = ()
    """Reasons for which a version 1 manifest dropped images without naming them all. The next update repeats them."""

    @property
    def has_edits(self) -> bool:
        has_drops = any(image.reason != "absent" for image in self.dropped_images)
        return bool(self.class_map or self.min_side or self.rejected_findings or self.unlisted_drops or has_drops)

    def with_class_edits(self, class_map: Mapping[str, str | None]) -> Self:
        """Append `class_map`, from current class names to new names or None, whose entries apply simultaneously."""

        def map_name(name: str | None) -> str | None:
            return None if name is None else class_map.get(name, name)

        composed = {**class_map, **{source_name: map_name(name) for source_name, name in self.class_map.items()}}
        rejected = tuple(
            finding._replace(label=map_name(finding.label), suggested_label=map_name(finding.suggested_label))
            for finding in self.rejected_findings
        )
        return replace(self, class_map=composed, rejected_findings=rejected)

    def map_paths(self, convert_path: Callable[[str], str]) -> Self:
        """Apply `convert_path` to every stored path."""
        sources = tuple(source._replace(path=convert_path(source.path)) for source in self.sources)
        dropped_images = tuple(
            image._replace(
                path=image.path and convert_path(image.path),
                label_path=image.label_path and convert_path(image.label_path),
            )
            for image in self.dropped_images
        )
        return replace(self, sources=sources, dropped_images=dropped_images)

    @cached_property
    def _rejected_by_id(self) -> dict[str, list[RejectedFinding]]:
        rejected_by_id: dict[str, list[RejectedFinding]] = {}
        for finding in self.rejected_findings:
            rejected_by_id.setdefault(finding.id, []).append(finding)
        return rejected_by_id

    def is_rejected(self, finding: Finding) -> bool:
        """Return whether a person rejected `finding`, or one with the same image, kind and classes at IoU 0.5."""
        if finding["id"] not in self._rejected_by_id:
            return False
        candidate = RejectedFinding.from_finding(finding)
        return any(
            rejected._replace(box=()) == candidate._replace(box=())
            and compute_pair_iou(rejected.box, candidate.box) >= _SAME_FINDING_IOU
            for rejected in self._rejected_by_id[candidate.id]
        )

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            tuple(map(Source._make, data["sources"])),
            data["class_map"],
            data["min_side"],
            tuple(map(DroppedImage._make, data["dropped_images"])),
            parse_rejected_findings(data["rejected_findings"]),
            tuple(data["unlisted_drops"]),
        )


def parse_rejected_findings(rows: Sequence[Sequence[Any]]) -> tuple[RejectedFinding, ...]:
    return tuple(RejectedFinding(image_id, kind, tuple(box), *labels) for image_id, kind, box, *labels in rows)


def compute_pair_iou(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the IoU of two x1, y1, x2, y2 boxes."""
    width = max(min(first[2], second[2]) - max(first[0], second[0]), 0)
    height = max(min(first[3], second[3]) - max(first[1], second[1]), 0)
    union = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (first, second)) - width * height
    return width * height / union if union > 0 else 0.0
