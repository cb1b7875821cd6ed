"""`yolodata encode`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    InputSizeOption,
    JsonOption,
    ManifestArgument,
    format_example,
    print_json,
    print_stderr,
    print_stdout,
    quote_path,
)
from yolo_cli.progress import progress_bar

app = typer.Typer()


@app.command(
    epilog=format_example("yolodata encode --dense targets/", "yolodata encode --anchors default --show 000007.jpg")
)
def encode(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    size: InputSizeOption = None,
    anchors: Annotated[
        str | None, Option(metavar="'W,H W,H ...'", help="Anchor sizes, or 'default' for YOLOv3's.")
    ] = None,
    dense: Annotated[Path | None, Option(metavar="DIR", help="Write the dense arrays into this new directory.")] = None,
    show: Annotated[str | None, Option(metavar="IMAGE", help="Draw this image's targets on the three grids.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Encode the targets again, draw them, or write them dense."""
    from yolodata.export.dense_targets import get_dense_size_bytes, write_dense
    from yolodata.io.atomic import require_unused
    from yolodata.storage.locking import lock_manifest
    from yolodata.storage.manifest_file import read_manifest, write_manifest
    from yolodata.structures.lookup import find_row
    from yolodata.transforms.encode import encode_manifest, summarize_targets
    from yolodata.visualization.targets import save_target_image

    if dense:
        require_unused(dense)
    with lock_manifest(manifest_path):
        manifest = read_manifest(manifest_path)
        row = None if show is None else find_row(manifest, show)
        manifest = encode_manifest(manifest, size, anchors)
        write_manifest(manifest, manifest_path, description="encode")
    summary = summarize_targets(manifest)
    image_path = None if row is None else save_target_image(manifest, row, Path())
    if dense:
        print_stderr(f"Writing {get_dense_size_bytes(manifest) / 1e6:,.1f} MB to {dense}.")
        with progress_bar() as progress:
            write_dense(manifest, dense, progress)
    if as_json:
        print_json(asdict(summary) | {"dense": dense and str(dense), "picture": image_path and str(image_path)})
        return
    print_stdout(
        "Positives: " + ", ".join(f"{count:,} on the {side}x{side} grid" for side, count in summary.positives.items())
    )
    print_stdout(
        f"{summary.moved:,} boxes moved to a second-choice anchor, and {summary.unplaced:,} have no free anchor."
    )
    if image_path:
        print_stdout(f"Drew {image_path}.")
    print_stdout(f"Next: yolov3 train {quote_path(manifest_path)}")
