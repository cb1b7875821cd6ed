"""`yolodata view`."""

import signal
import sys
from contextlib import suppress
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
    print_stderr,
    print_stdout,
)

app = typer.Typer()


@app.command(epilog=format_example("yolodata view", "yolodata view --predictions runs/audit-1"))
def view(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    predictions: Annotated[
        Path | None, Option(metavar="PATH", help="A predictions file, or the directory of detect, eval or audit.")
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="The port on 127.0.0.1. [default: 8765, or a free one]"),
    ] = None,
    open_browser: Annotated[bool, Option("--open", help="Open the URL in the default browser.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Browse, review and correct the dataset in a browser."""
    from yolodata.viewer.server import Viewer

    with Viewer(manifest_path, predictions, port) as viewer, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Saves and exits as Ctrl+C does.
        if as_json:
            print_json({"url": viewer.url, "port": viewer.port, "token": viewer.token})
        else:
            print_stdout(f"Open {viewer.url}")
            print_stdout("Corrections are saved as you make them. Press Ctrl+C to stop.")
        sys.stdout.flush()
        if open_browser:
            import webbrowser

            webbrowser.open(viewer.url)
        for note in viewer.workspace.notes:
            print_stderr(f"Note: {note}")
        viewer.wait()
    if not as_json and (edit_count := viewer.workspace.edit_count):
        print_stdout(f"Saved {edit_count:,} correction{'' if edit_count == 1 else 's'} in {manifest_path}.")
        print_stdout(f"Next: {format_command('yolodata diff', manifest_path)}")
