"""`yolodata stats`."""

from typing import Annotated

import typer
from typer import Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    InputSizeOption,
    JsonOption,
    ManifestArgument,
    format_command,
    format_example,
    print_json,
    print_stdout,
)

app = typer.Typer()


@app.command(epilog=format_example("yolodata stats --size 608"))
def stats(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    size: InputSizeOption = None,
    all_classes: Annotated[bool, Option("--all", help="List every class, however many.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show class, split, size and shape statistics."""
    from yolodata.analysis.statistics import compute_statistics

    statistics = compute_statistics(manifest_path, size)
    if as_json:
        print_json(
            statistics.totals
            | {"tables": statistics.tables, "centres": statistics.centres, "findings": statistics.findings}
        )
        return
    from yolo_cli.views.dataset import show_statistics

    show_statistics(statistics, all_classes)
    print_stdout(f"Next: {format_command('yolodata check', manifest_path)}")
