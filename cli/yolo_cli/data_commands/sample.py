"""`yolodata sample`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from yolo_cli.app import (
    JsonOption,
    SeedOption,
    format_example,
    print_json,
    print_stdout,
    quote_path,
)
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(epilog=format_example("yolodata sample voc"))
def sample(
    output_directory: Annotated[Path, Argument(metavar="DIR", help="A new directory.")],
    images: Annotated[int, Option(min=1, metavar="N")] = 200,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Generate a small VOC dataset of shapes."""
    from yolodata.export.sample import make_sample

    with progress_bar() as progress:
        make_sample(output_directory, images, seed, progress)
    if as_json:
        print_json({"folder": str(output_directory), "images": images})
    else:
        print_stdout(f"Drew {images:,} labeled images of shapes in {output_directory}.")
        print_stdout(f"Next: yolodata convert {quote_path(output_directory)}")
