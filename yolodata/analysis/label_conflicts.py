"""Findings from copies of one image whose labels disagree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from yolodata.analysis.label_ranking import MIN_SCORE, round_box
from yolodata.core.arrays import Floats
from yolodata.geometry.box_ops import box_iou
from yolodata.structures.findings import Finding, FindingKind
from yolodata.structures.manifest import Manifest

_SAME_BOX_IOU, _SAME_OBJECT_IOU = 0.6, 0.2
_MAX_COMPARED_VERSIONS = 6
_CONFLICT_PROBABILITY = 0.95
_OMISSION_ODDS = 2
"""A labeler omits an object more often than they invent one."""


def add_conflict_findings(findings: Sequence[Finding], manifest: Manifest, groups: list[list[int]]) -> list[Finding]:
    """Return `findings` with one for each side of each disagreement within `groups`, lists of rows of one image.

    One side of a disagreement is wrong, so the two share a probability near 1, in proportion to the detector's
    evidence against each side and to the number of copies on the other.
    """
    by_image: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_image[finding.id].append(finding)
    conflicts: dict[str, list[Finding]] = defaultdict(list)
    for rows in groups:
        for first_rows, second_rows in combinations(_group_equal_labels(manifest, rows), 2):
            first_odds = len(second_rows) / len(first_rows)
            for first, second in _iterate_disagreements(manifest, first_rows[0], second_rows[0]):
                odds = first_odds * _get_evidence(first, by_image) / _get_evidence(second, by_image)
                sides = ((first, first_rows, odds / (1 + odds)), (second, second_rows, 1 / (1 + odds)))
                for finding, side_rows, probability in sides:
                    for copy in _copy_finding(finding, manifest, side_rows):
                        conflicts[copy.id].append(replace(copy, score=_CONFLICT_PROBABILITY * probability))
    for image_id, image_conflicts in conflicts.items():
        for conflict in sorted(image_conflicts, key=lambda finding: finding.score):
            others = [finding for finding in by_image[image_id] if not _is_same_subject(finding, conflict)]
            by_image[image_id] = [*others, conflict]
    return [finding for image_findings in by_image.values() for finding in image_findings if finding.score >= MIN_SCORE]


def _group_equal_labels(manifest: Manifest, rows: list[int]) -> list[list[int]]:
    """Partition `rows` by size and labels, and return the most frequent versions."""
    versions: dict[bytes, list[int]] = defaultdict(list)
    for row in rows:
        box_slice = manifest.get_box_slice(row)
        columns = (manifest.sizes[row], manifest.boxes.xyxy[box_slice], manifest.boxes.label[box_slice])
        versions[b"".join(column.tobytes() for column in columns)].append(row)
    return sorted(versions.values(), key=len, reverse=True)[:_MAX_COMPARED_VERSIONS]


def _copy_finding(finding: Finding, manifest: Manifest, rows: list[int]) -> list[Finding]:
    return [replace(finding, id=manifest.ids[row]) for row in rows]


def _is_same_subject(first: Finding, second: Finding) -> bool:
    """Return whether two findings of one image concern the same label, or the same unlabeled object."""
    if first.kind == second.kind == "missing":
        return bool(box_iou(np.array(first.box), np.array(second.box)) >= 0.5)
    return (first.box, first.label) == (second.box, second.label)


def _get_evidence(conflict: Finding, by_image: dict[str, list[Finding]]) -> float:
    scores = [finding.score for finding in by_image[conflict.id] if _is_same_subject(finding, conflict)]
    return max([*scores, MIN_SCORE]) * (_OMISSION_ODDS if conflict.kind == "missing" else 1)


class _Copy:
    """The objects of one manifest row, in fractions of the image."""

    def __init__(self, manifest: Manifest, row: int) -> None:
        boxes = manifest.boxes.take(np.arange(*manifest.box_offsets[row : row + 2]))
        objects = boxes.where(~boxes.crowd)
        self.id, self.name, self.scale = manifest.ids[row], manifest.get_name(row), np.tile(manifest.sizes[row], 2)
        self.xyxy: Floats = objects.xyxy / self.scale
        self.labels = [manifest.classes[label] for label in objects.label]

    def propose(self, kind: FindingKind, index: int, other: "_Copy", other_index: int) -> Finding:
        """Return the finding that makes box `index` of this copy agree with box `other_index` of `other`."""
        reason = f"its copy {other.name} is labeled differently"
        if kind == "missing":
            box = round_box(other.xyxy[other_index] * self.scale)
            return Finding(self.id, kind, 0, box, None, box, other.labels[other_index], reason)
        box, label = round_box(self.xyxy[index] * self.scale), self.labels[index]
        if kind == "spurious":
            return Finding(self.id, kind, 0, box, label, None, None, reason)
        suggested_box = box if kind == "wrong-class" else round_box(other.xyxy[other_index] * self.scale)
        return Finding(self.id, kind, 0, box, label, suggested_box, other.labels[other_index], reason)


def _iterate_disagreements(manifest: Manifest, first_row: int, second_row: int) -> Iterator[tuple[Finding, Finding]]:
    """Yield, for each disagreement, the finding that would resolve it in the first copy and that in the second."""
    from scipy.optimize import linear_sum_assignment

    first, second = _Copy(manifest, first_row), _Copy(manifest, second_row)
    iou = box_iou(first.xyxy[:, None], second.xyxy)
    same_class = np.array(first.labels, object)[:, None] == np.array(second.labels, object)
    affinity = np.where(same_class, (iou + 0.1) * (iou >= _SAME_OBJECT_IOU), iou * (iou >= 0.5))
    matches = [pair for pair in zip(*linear_sum_assignment(affinity, maximize=True), strict=True) if affinity[pair]]
    for first_index, second_index in matches:
        if not (same_class[first_index, second_index] and iou[first_index, second_index] >= _SAME_BOX_IOU):
            kind: FindingKind = "bad-box" if same_class[first_index, second_index] else "wrong-class"
            yield (
                first.propose(kind, first_index, second, second_index),
                second.propose(kind, second_index, first, first_index),
            )
    for index in sorted(set(range(len(first.labels))) - {pair[0] for pair in matches}):
        yield first.propose("spurious", index, second, -1), second.propose("missing", -1, first, index)
    for index in sorted(set(range(len(second.labels))) - {pair[1] for pair in matches}):
        yield first.propose("missing", -1, second, index), second.propose("spurious", index, first, -1)
