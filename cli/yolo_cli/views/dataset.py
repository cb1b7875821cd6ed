"""Terminal views of classes, folds, problems and statistics."""

from collections.abc import Sequence
from itertools import batched

from rich.columns import Columns
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from yolo_cli.app import print_stdout
from yolo_cli.views.common import make_bar, make_plain_text, make_table, print_renderables
from yolodata.analysis.statistics import HISTOGRAMS, Rows, Statistics
from yolodata.core.problems import PROBLEM_TYPES, Problem, group_by_code

_MAX_CLASS_ROWS, _RAREST_CLASS_ROWS = 24, 6
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "asked": "bold"}
_SHADES = " ·░▒▓█"
_PANEL_WIDTH, _WIDE_TERMINAL_COLUMNS, _CLASS_BAR_WIDTH = 37, 72, 20


def show_classes(classes: Rows, splits: Rows, *, all_classes: bool = False) -> None:
    """Print the boxes per class and split. Without `all_classes`, only the most frequent and the rarest classes."""
    split_names = [row["split"] for row in splits]
    if split_names == ["none"]:
        split_names = []
    class_table = make_table(
        "class", "images", *("no split" if name == "none" else name for name in split_names), "boxes"
    )
    if is_wide_terminal := Console().width >= _WIDE_TERMINAL_COLUMNS:
        class_table.add_column(max_width=_CLASS_BAR_WIDTH)
    max_count = max((row["boxes"] for row in classes), default=0) or 1
    hidden = range(0)
    if len(classes) > _MAX_CLASS_ROWS and not all_classes:
        hidden = range(_MAX_CLASS_ROWS - _RAREST_CLASS_ROWS, len(classes) - _RAREST_CLASS_ROWS)
    for index, row in enumerate(sorted(classes, key=lambda row: -row["boxes"])):
        if index not in hidden:
            counts = (Text(f"{row[key]:,}", "" if row[key] else "yellow") for key in ("images", *split_names, "boxes"))
            bars = [make_bar(row["boxes"] / max_count, _CLASS_BAR_WIDTH)] if is_wide_terminal else []
            class_table.add_row(make_plain_text(row["class"]), *counts, *bars)
        elif index == hidden.start:
            class_table.add_row(f"{len(hidden):,} more (stats --all)", style="dim")
    for key in ("boxes", "images"):
        total = f"{sum(row[key] for row in splits):,}"
        by_split = [f"{row[key]:,}" for row in splits if split_names]
        class_table.add_row(f"all {key}", total * (key == "images"), *by_split, total * (key == "boxes"), style="bold")
    print_renderables(class_table, "")


def show_folds(folds: Rows) -> None:
    """Print the images and boxes per fold, and the number of classes that have boxes in it."""
    fold_table = make_table("fold", "images", "boxes", "classes")
    for row in folds:
        class_count = sum(count > 0 for count in row["classes"].values())
        fold_table.add_row(str(row["fold"]), f"{row['images']:,}", f"{row['boxes']:,}", f"{class_count:,}")
    print_renderables(fold_table, "")


def show_problems(problems: Sequence[Problem], examples: int) -> None:
    """Print a heading per problem code, and up to `examples` of its problems."""
    for code, group in group_by_code(problems).items():
        problem_type, dropped_count = PROBLEM_TYPES[code], sum(problem.dropped for problem in group)
        count = f" × {len(group):,}" + (f", {dropped_count:,} boxes dropped" if dropped_count else "")
        title = (f"{problem_type.severity} {code}", _SEVERITY_STYLES[problem_type.severity])
        print_renderables(Text.assemble(title, f"{count}. {problem_type.outcome}"))
        for problem in group[:examples]:  # The terminal wraps these lines, so that a path can be copied whole.
            print_stdout(f"  {problem.file}: {problem.message}")
        print_stdout(f"  and {len(group) - examples:,} more (--json lists all)" if len(group) > examples else "")


def show_statistics(statistics: Statistics, all_classes: bool) -> None:
    """Print the totals, classes, histograms and findings."""
    totals, tables = statistics.totals, statistics.tables
    classes = "1 class" if totals["classes"] == 1 else f"{totals['classes']:,} classes"
    print_renderables(
        Text(f"{totals['images']:,} images, {totals['boxes']:,} boxes, {classes}", "bold"),
        f"{totals['background']:,} background images, {totals['difficult']:,} difficult boxes, "
        f"{totals['tiny']:,} tiny boxes at input size {totals['input_size']}\n",
    )
    show_classes(tables["classes"], tables["splits"], all_classes=all_classes)
    panels = [_build_histogram_panel(title, tables[name]) for name, title in HISTOGRAMS.items()]
    print_renderables(Columns([*panels, _build_center_panel(statistics.centres)], padding=(1, 3)), "")
    findings = Table.grid(padding=(0, 1))
    for finding in statistics.findings:
        findings.add_row("•", make_plain_text(finding))
    print_renderables(Text("Findings", "bold"), findings, "")


def _build_histogram_panel(title: str, rows: Rows) -> Group:
    grid = Table.grid(padding=(0, 1))
    for justify, width in (("right", 9), ("right", 9), ("right", 4), ("left", _PANEL_WIDTH - 25)):
        grid.add_column(justify=justify, width=width, no_wrap=True)  # type: ignore[arg-type]
    max_count = max((row["count"] for row in rows), default=0) or 1
    nonempty = [index for index, row in enumerate(rows) if row["count"]] or [0]
    for row in rows[nonempty[0] : nonempty[-1] + 1]:
        grid.add_row(
            row["bin"], f"{row['count']:,}", Text(f"{row['share']:.0%}", "dim"), make_bar(row["count"] / max_count, 12)
        )
    return Group(Text(title, "bold"), grid)


def _build_center_panel(counts: list[list[int]]) -> Group:
    # A character is twice as tall as wide, so two rows of the grid make one line.
    rows = [[sum(column) for column in zip(*row_pair, strict=True)] for row_pair in batched(counts, 2)]
    max_count = max(map(max, rows)) or 1
    lines = ["".join(_SHADES[-(-count * (len(_SHADES) - 1) // max_count)] * 2 for count in row) for row in rows]
    edge = "─" * len(lines[0])
    framed_lines = (Text.assemble("│", (line, "cyan"), "│") for line in lines)
    return Group(Text("Box centers", "bold"), f"┌{edge}┐", *framed_lines, f"└{edge}┘")
