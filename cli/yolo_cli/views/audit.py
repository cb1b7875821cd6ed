"""The output of `yolodata audit` and `yolov3 audit`."""

from pathlib import Path

from rich.table import Table

from yolo_cli.app import format_command, print_json, print_stdout, quote_path
from yolo_cli.views.common import make_plain_text, make_table, print_renderables
from yolo_cli.views.evaluation import format_view_command, print_coverage
from yolodata.analysis.label_errors import CROPS_DIRECTORY_NAME, LIKELY_SCORE, PREDICTIONS_FILE_NAME, LabelAudit
from yolodata.storage.findings_file import FINDINGS_FILE_NAME
from yolodata.structures.findings import FINDING_KINDS

_MAX_CLASSES, _MAX_FINDINGS = 15, 10


def print_audit(audit: LabelAudit, directory: Path, manifest_path: Path, *, as_json: bool) -> None:
    """Print warnings to standard error, then the result, which was saved in `directory`."""
    print_coverage(audit.coverage)
    if as_json:
        paths = {"directory": str(directory), "predictions": str(directory / PREDICTIONS_FILE_NAME)}
        print_json(paths | audit.to_json())
        return
    image_count = int(audit.prediction_set.listed_mask.sum())
    print_stdout(f"Checked {audit.box_count:,} labels in {image_count:,} images (VOC12 AP50 {audit.map50:.3f}).")
    if audit.map50:
        print_stdout(f"Estimated label errors: {audit.estimated_errors:,.0f}, or {audit.error_rate:.1%} of the labels.")
    else:
        print_stdout("The error rate cannot be estimated, as no detection matches a label.")
    if audit.rejected_count:
        print_stdout(f"{audit.rejected_count:,} findings that were rejected before are omitted.")
    if not audit.findings:
        next_command = format_command("yolov3 train" if audit.map50 else "yolov3 audit", manifest_path)
        print_stdout(f"There are no findings. Next: {next_command}")
        return
    if counts := audit.count_findings():
        print_renderables("", _build_count_table(counts))
    print_stdout("")
    for rank, finding in enumerate(audit.findings[:_MAX_FINDINGS], 1):
        name = audit.manifest.get_name(audit.manifest.row_by_id[finding.id])
        print_stdout(f"{rank:3}. {finding.score:.2f}  {finding.describe()}  {name}")
    print_stdout("")
    crops_directory = directory / CROPS_DIRECTORY_NAME
    crops_clause = f", and crops of the first in {crops_directory}" if crops_directory.exists() else ""
    print_stdout(f"All {len(audit.findings):,} findings are in {directory / FINDINGS_FILE_NAME}{crops_clause}.")
    edit_command = f"{format_command('yolodata edit', manifest_path)} --findings {quote_path(directory)}"
    print_stdout(f"No label was changed. To apply findings by rank, add --accept 1,3-5 to `{edit_command}`.")
    print_stdout(f"Next: {format_view_command(directory, manifest_path)}")


def _build_count_table(counts: dict[str, dict[str, int]]) -> Table:
    count_table = make_table("class", *FINDING_KINDS, title=f"Findings with a score of {LIKELY_SCORE} or more")
    for name, kind_counts in list(counts.items())[:_MAX_CLASSES]:
        count_table.add_row(make_plain_text(name), *(f"{count:,}" for count in kind_counts.values()))
    totals = (f"{sum(kind_counts[kind] for kind_counts in counts.values()):,}" for kind in FINDING_KINDS)
    count_table.add_row("all" if len(counts) <= _MAX_CLASSES else f"all {len(counts)} classes", *totals, style="bold")
    return count_table
