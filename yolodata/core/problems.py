"""The entries of the problem log, and their stable codes."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple


class Problem(NamedTuple):
    file: str
    code: str
    message: str
    dropped: int = 0
    """The number of boxes that this problem removed from the manifest."""


class ProblemType(NamedTuple):
    severity: Literal["error", "warning", "asked"]
    """An error loses or endangers data. A warning was repaired or needs review. `asked` is a requested change."""
    outcome: str
    """What was done, and what the user can do."""


PROBLEM_TYPES: dict[str, ProblemType] = {
    "unreadable-file": ProblemType("error", "Skipped. Restore the file, or fix its name or permissions."),
    "bad-syntax": ProblemType("error", "Skipped. Repair the file, or save it again from the labeling tool."),
    "bad-encoding": ProblemType("error", "Skipped. Specify the encoding, as in --encoding gbk."),
    "other-format": ProblemType("error", "Skipped. Export it as boxes in a supported format."),
    "too-large": ProblemType("error", "Skipped. Split or shrink the file."),
    "unreadable-image": ProblemType("error", "Skipped. Restore the image."),
    "no-size": ProblemType("error", "Skipped. Put the image beside the labels."),
    "no-image": ProblemType(
        "warning", "Kept for statistics and anchors, not for training. Pass the image directory too."
    ),
    "no-labels": ProblemType(
        "warning", "Skipped. Pass --background if they contain no objects, or --unlabeled to keep them."
    ),
    "assumed-background": ProblemType("warning", "Kept as background. If it contains objects, label it."),
    "superseded-labels": ProblemType("warning", "Those labels were skipped. Select a format with --format."),
    "joined-labels": ProblemType("warning", "Joined into one row per image. Equal boxes count once."),
    "ambiguous-id": ProblemType("error", "Those images were skipped. Give each image a unique id."),
    "ambiguous-config": ProblemType(
        "warning", "To use another one, pass its YAML file as the source, or remove the others."
    ),
    "assumed-field": ProblemType(
        "warning", "Review the result. To change it, rename or remove the field in the label file."
    ),
    "no-name": ProblemType("error", "Box dropped. Give it a class."),
    "not-a-number": ProblemType("error", "Box dropped. Correct its coordinates."),
    "no-area": ProblemType("warning", "Box dropped."),
    "outside-image": ProblemType("error", "Box dropped. Check that the labels belong to this image."),
    "repeated-box": ProblemType("warning", "Repeat dropped."),
    "all-boxes-dropped": ProblemType("error", "Image skipped, because it is not background. Label it again."),
    "clipped": ProblemType("warning", "Clipped to the image."),
    "swapped-corners": ProblemType("warning", "Corners reordered."),
    "enclosed": ProblemType("warning", "Replaced by the enclosing axis-aligned box."),
    "fractions": ProblemType("warning", "Read as fractions of the image size."),
    "size-mismatch": ProblemType(
        "warning", "Boxes fitted to the image. Override with --frame image or --frame labels."
    ),
    "exif-rotated": ProblemType("warning", "Boxes rotated with the image. Override with --exif upright."),
    "exif-ambiguous": ProblemType("warning", "Review the boxes. Override with --exif stored or --exif upright."),
    "class-merged": ProblemType("warning", "Merged into one spelling. Keep them separate with --keep-case."),
    "class-unused": ProblemType("warning", "Kept as a class with no boxes. Check its spelling in --classes."),
    "split-overlap": ProblemType("warning", "Test takes precedence over val, and val over train."),
    "stale-list": ProblemType("warning", "Those entries were ignored. Lists must be UTF-8, with one image per line."),
    "splits-ignored": ProblemType("warning", "No image has a split. Run `yolodata split`."),
    "predicted-split": ProblemType("warning", "Kept with no split, because predicted labels are for training only."),
    "conflict": ProblemType("warning", "The label file replaced your edit. `yolodata undo` restores it."),
    "class-excluded": ProblemType("asked", "Dropped, as --classes requested."),
    "edited": ProblemType("asked", "Done by `yolodata edit`."),
    "missing-file": ProblemType("error", "Keep the manifest and its files together, or convert again."),
    "damaged-image": ProblemType("error", "Training skips it. Restore it, or run `yolodata edit --drop-unreadable`."),
    "changed-file": ProblemType("error", "Run `yolodata convert` again."),
    "split-leak": ProblemType(
        "error",
        "Scores will be too high. Run `yolodata split --fix-leaks`, which moves no training image into val or test.",
    ),
    "predicted-held-out": ProblemType(
        "error", "Predicted labels are for training only. Run `yolodata split --fix-leaks`."
    ),
    "shared-scene": ProblemType(
        "warning", "Scores hold for this scene only. Add images of other scenes to measure generalization."
    ),
    "duplicate-image": ProblemType("warning", "Keep one of each with `yolodata edit --drop-duplicates`."),
    "duplicate-labels": ProblemType(
        "warning",
        "Correct the labels. `yolodata edit --drop-duplicates` keeps the better-labeled copy, or both if neither is.",
    ),
    "similar-classes": ProblemType("warning", "If one is a typo, run `yolodata edit --rename OLD=NEW`."),
    "conflicting-labels": ProblemType("warning", "Remove the wrong box, unless the object really is both."),
}


def group_by_code(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """Group problems by code, errors first."""
    groups: dict[str, list[Problem]] = {
        code: [] for code in sorted(PROBLEM_TYPES, key=lambda code: PROBLEM_TYPES[code].severity != "error")
    }
    for problem in problems:
        groups[problem.code].append(problem)
    return {code: group for code, group in groups.items() if group}


def has_warnings_or_errors(problems: Iterable[Problem]) -> bool:
    """Return whether any problem is something other than a requested change."""
    return any(PROBLEM_TYPES[problem.code].severity != "asked" for problem in problems)


def problems_to_json(problems: Iterable[Problem]) -> list[dict[str, Any]]:
    """Return each problem with the severity and outcome of its code."""
    return [problem._asdict() | PROBLEM_TYPES[problem.code]._asdict() for problem in problems]
