"""`yolodata report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    JsonOption,
    ManifestArgument,
    format_command,
    format_example,
    print_json,
    print_stdout,
)
from yolo_cli.data_commands.check import SchedulerOption
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(epilog=format_example("yolodata report -o report.html"))
def report(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the statistics and findings as one HTML page."""
    from yolodata.report.page import write_report
    from yolodata.storage.manifest_file import read_manifest

    with progress_bar() as progress:
        write_report(read_manifest(manifest_path), output, progress, scheduler=scheduler)
    if as_json:
        print_json({"report": str(output)})
    else:
        print_stdout(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB). Open it in a browser.")
        print_stdout(f"Next: {format_command('yolodata anchors', manifest_path)}")
