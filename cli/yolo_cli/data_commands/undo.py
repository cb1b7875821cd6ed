"""`yolodata undo`."""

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
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(epilog=format_example("yolodata undo", "yolodata undo pets.parquet --redo"))
def undo(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    redo: Annotated[bool, Option("--redo", help="Revert the last undo.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Restore the manifest as it was before its last change."""
    from yolodata.storage.undo import undo_write

    with progress_bar() as progress:
        result = undo_write(manifest_path, redo=redo, progress=progress)
    image_count, box_count = len(result.manifest), len(result.manifest.boxes)
    if as_json:
        change = {"redone" if redo else "undone": result.description, "remaining_steps": result.remaining_steps}
        print_json(change | {"images": image_count, "boxes": box_count})
        return
    print_stdout(f"{'Redid' if redo else 'Undid'}: {result.description}. Steps remaining: {result.remaining_steps}.")
    print_stdout(f"{manifest_path} has {image_count:,} images and {box_count:,} boxes.")
    if not redo:
        print_stdout(f"To revert this, run: {format_command('yolodata undo', manifest_path)} --redo")
    print_stdout(f"Next: {format_command('yolodata stats', manifest_path)}")
