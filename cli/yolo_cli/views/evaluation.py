"""The output of `yolodata eval` and `yolov3 eval`."""

from decimal import ROUND_FLOOR, Context
from pathlib import Path
from typing import Any

from rich.table import Table

from yolo_cli.app import format_command, print_json, print_stderr, print_stdout, quote_path
from yolo_cli.views.common import make_plain_text, make_table, print_renderables
from yolodata.evaluation.comparison import Comparison
from yolodata.evaluation.evaluator import Coverage, Evaluation

_CLASS_COLUMNS = {
    "ap50": "AP50\nVOC12",
    "ap50_voc07": "AP50\nVOC07",
    "ap50_coco": "AP50\nCOCO",
    "ap50_95": "AP50:95\nCOCO",
    "precision": "preci-\nsion",
    "recall": "recall",
}
_THRESHOLD_SOURCES = {
    "val": "chosen on val for {}",
    "train": "chosen on these images for {}",
    "checkpoint": "stored with the model",
    "given": "as given",
    "default": "the default",
}
_MAX_LISTED_IMAGES = 5


def format_threshold(threshold: float) -> str:
    """Round down to 3 significant digits, so that the detection at `threshold` is still kept."""
    return f"{Context(3, ROUND_FLOOR).create_decimal(f'{threshold:.7g}').normalize():f}"


def print_coverage(coverage: Coverage) -> None:
    for warning in coverage.warnings:
        for parameter in ("names", "split", "listed_only"):
            warning = warning.replace(f"`{parameter}`", f"--{parameter.replace('_', '-')}")
        print_stderr(warning)


def format_view_command(directory: Path, manifest_path: Path) -> str:
    return f"{format_command('yolodata view', manifest_path)} --predictions {quote_path(directory)}"


def print_evaluation(
    evaluation: Evaluation, directory: Path, manifest_path: Path, *, as_json: bool, next_command: str | None = None
) -> None:
    """Print warnings to standard error, then the result, which was saved in `directory`."""
    for error in evaluation.unreadable:
        print_stderr(f"Skipped {error}")
    print_coverage(evaluation.coverage)
    document = evaluation.to_json()
    if as_json:
        print_json(document | {"pictures": str(directory)})
        return
    print_renderables(_build_class_table(evaluation), "")
    for line in _summarize(evaluation, document):
        print_stdout(line)
    print_renderables("", _build_size_table(evaluation), "", _build_error_table(evaluation), "")
    if evaluation.comparison:
        _print_comparison(evaluation.comparison)
    print_stdout(f"Charts, the worst images and each image's errors are in {directory}.")
    print_stdout(evaluation.advice)
    if next_command:
        print_stdout(f"Next: {next_command}")
    print_stdout(f"{'  or' if next_command else 'Next'}: {format_view_command(directory, manifest_path)}")


def _build_class_table(evaluation: Evaluation) -> Table:
    title = f"{len(evaluation.manifest):,} images of split '{evaluation.split}'"
    class_table = make_table("class", "boxes", *_CLASS_COLUMNS.values(), "conf", title=title)
    for name, score in evaluation.per_class.items():
        values = (f"{getattr(score, field):.3f}" for field in _CLASS_COLUMNS)
        class_table.add_row(make_plain_text(name), f"{score.boxes:,}", *values, format_threshold(score.threshold))
    means = (f"{evaluation.mean(field):.3f}" for field in _CLASS_COLUMNS)
    class_table.add_row("mean", f"{evaluation.pooled_curve.num_gt:,}", *means, "", style="bold")
    return class_table


def _summarize(evaluation: Evaluation, document: dict[str, Any]) -> list[str]:
    point, thresholds, interval = evaluation.operating_point, evaluation.thresholds, evaluation.map50_interval
    uncertainty = "with no interval, as the images form one group"
    if interval:
        uncertainty = f"95% interval {interval[0]:.3f} to {interval[1]:.3f} over {evaluation.num_groups:,} image groups"
    lines = [f"VOC12 AP50: {evaluation.mean('ap50'):.3f}, {uncertainty}."]
    if score := document.get("without_overlaps"):
        subject = f"the {score['overlapping_images']:,} images that overlap training images"
        if score["map50"] is None:
            lines.append(f"No box remains without {subject}, so the scores say little about new scenes.")
        else:
            lines.append(f"Without {subject}: VOC12 AP50 {score['map50']:.3f}, COCO AP50:95 {score['map50_95']:.3f}.")
    source = _THRESHOLD_SOURCES[thresholds.source].format(thresholds.criterion)
    metrics = f"precision {point.precision:.3f}, recall {point.recall:.3f}"
    return [*lines, f"At conf {format_threshold(point.threshold)} for all classes, {source}: {metrics}."]


def _build_size_table(evaluation: Evaluation) -> Table:
    size_table = make_table("object size", "boxes", "AP50 COCO", "AP50:95 COCO")
    limits = ("under 32x32 px", "to 96x96 px", "above that")
    for (name, score), limit in zip(evaluation.per_size.items(), limits, strict=True):
        values = ("" if value is None else f"{value:.3f}" for value in (score.ap50_coco, score.ap50_95))
        size_table.add_row(f"{name}, {limit}", f"{score.boxes:,}", *values)
    return size_table


def _build_error_table(evaluation: Evaluation) -> Table:
    error_table = make_table(
        "error type", "at any conf", f"at {format_threshold(evaluation.threshold)}", "AP50 COCO lost"
    )
    for name, summary in sorted(evaluation.errors.items(), key=lambda item: -item[1].ap_gain):
        error_table.add_row(name, f"{summary.count:,}", f"{summary.count_at_threshold:,}", f"{summary.ap_gain:.3f}")
    return error_table


def _print_comparison(comparison: Comparison) -> None:
    interval = comparison.map50_difference_interval
    uncertainty = f", 95% interval {interval[0]:+.3f} to {interval[1]:+.3f}" if interval else ""
    print_stdout("This model minus the other, on the same images:")
    print_stdout(f"  VOC12 AP50 {comparison.map50_difference:+.3f} from {comparison.other_map50:.3f}{uncertainty}")
    print_stdout(f"  COCO AP50:95 {comparison.map50_95_difference:+.3f} from {comparison.other_map50_95:.3f}")
    for verb, changes in (("improved", comparison.improved), ("regressed", comparison.regressed)):
        print_stdout(f"  {len(changes):,} images {verb}")
        for change in changes[:_MAX_LISTED_IMAGES]:
            print_stdout(f"    {change.path or change.id}: from {change.other_errors} to {change.errors} errors")
    print_stdout("")
