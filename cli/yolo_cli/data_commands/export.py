"""`yolodata export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    JsonOption,
    ManifestArgument,
    format_command,
    format_example,
    parse_name_list,
    print_json,
    print_stderr,
    print_stdout,
    quote_path,
)
from yolo_cli.progress import progress_bar
from yolodata.core.errors import UsageError

if TYPE_CHECKING:
    from yolodata.export.dataset import ExportResult

app = typer.Typer()

_EXAMPLES = (
    "yolodata export --to coco -o coco/",
    "yolodata export --to cvat --split val --containing cat",
    "yolodata export --to yolo --tile 640",
)
_CORRECTION_STEPS = {
    "cvat": "Zip the directory's contents, and import the archive into a CVAT project as 'CVAT 1.1'.\n"
    "Correct the labels, export them as 'CVAT for images 1.1', and replace annotations.xml.",
    "label-studio": "In Label Studio, use label_config.xml as the labeling interface, add images/ as local storage, "
    "and import tasks.json.\nCorrect the labels, export them as JSON, and replace tasks.json.",
    "csv": "To correct labels, edit annotations.csv.",
}


@app.command(epilog=format_example(*_EXAMPLES))
def export(
    to: Annotated[str, Option(metavar="FORMAT", help="voc, coco, yolo, cvat, label-studio or csv.")],
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    output: Annotated[
        Path | None, Option("--output", "--out", "-o", help="A new directory. [default: export-FORMAT]")
    ] = None,
    split: Annotated[list[str] | None, Option(metavar="A,B", help="Only these splits. [default: all]")] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="A,B", help="Only these classes' boxes, and the images that have any.")
    ] = None,
    containing: Annotated[
        list[str] | None, Option(metavar="A,B", help="Only images that have one of these classes, with all boxes.")
    ] = None,
    ids: Annotated[list[str] | None, Option(metavar="A,B", help="Only these images, by id, path or name.")] = None,
    ids_file: Annotated[
        Path | None, Option(exists=True, dir_okay=False, metavar="FILE", help="The same, one image per line.")
    ] = None,
    tile: Annotated[int | None, Option(metavar="PIXELS", help="Cut the images into tiles of this size.")] = None,
    tile_overlap: Annotated[
        float | None, Option(metavar="FRACTION", help="Minimum overlap of adjacent tiles. [default: 0.2]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the labels and images for another trainer or a labeling tool."""
    from yolodata.export.dataset import export_manifest
    from yolodata.export.tiles import DEFAULT_TILE_OVERLAP

    if tile_overlap is not None and tile is None:
        raise UsageError("--tile-overlap requires --tile.")
    output_directory = output or Path(f"export-{to}")
    with progress_bar() as progress:
        result = export_manifest(
            manifest_path,
            to,
            output_directory,
            progress,
            split=parse_name_list(split) or "all",
            classes=parse_name_list(classes),
            containing=parse_name_list(containing),
            ids=parse_name_list(ids) if ids_file is None else [*(parse_name_list(ids) or ()), *_read_ids(ids_file)],
            tile=tile,
            tile_overlap=DEFAULT_TILE_OVERLAP if tile_overlap is None else tile_overlap,
        )
    for warning in _get_warnings(result, to, tile is not None, manifest_path):
        print_stderr(warning)

    image_count, box_count = len(result.manifest), len(result.manifest.boxes)
    if to == "yolo":
        box_count -= int(result.manifest.boxes.crowd.sum())
    if as_json:
        counts = {"images": image_count, "boxes": box_count, "source_images": result.source_image_count}
        print_json({"folder": str(output_directory), **counts, "cut_objects": result.cut_object_count})
        return
    images = "images" if tile is None else f"tiles of {result.source_image_count:,} images"
    print_stdout(f"Wrote {image_count:,} {images} and {box_count:,} boxes to {output_directory}.")
    source = quote_path(output_directory)
    # Merging tiles would add overlapping images, and merging some classes would delete the others' boxes.
    if to in _CORRECTION_STEPS and tile is None and classes is None:
        into = "" if manifest_path == DEFAULT_MANIFEST else f" --into {quote_path(manifest_path)}"
        for step in _CORRECTION_STEPS[to].splitlines():
            print_stdout(step)
        print_stdout(f"Next: yolodata merge {source} --replace-labels{into}")
    else:
        print_stdout(f"Next: yolodata convert {source} -o {quote_path(output_directory / DEFAULT_MANIFEST)}")


def _read_ids(path: Path) -> list[str]:
    from yolodata.formats.annotation import decode_text
    from yolodata.io.label_files import read_label_bytes

    lines = decode_text(read_label_bytes(str(path)), str(path), None).splitlines()
    return [line.strip() for line in lines if line.strip()]


def _get_warnings(result: "ExportResult", to: str, is_tiled: bool, manifest_path: Path) -> Iterator[str]:
    manifest, boxes = result.manifest, result.manifest.boxes
    split_command = format_command("yolodata split", manifest_path)
    if count := int((~manifest.has_image).sum()):
        yield f"{count:,} rows have no image file, so only their labels were written."
    if result.cut_object_count:
        yield f"{result.cut_object_count:,} objects are whole in no tile. A larger --tile or --tile-overlap cuts fewer."
    if is_tiled and (count := int((manifest.splits < 0).sum())):
        yield (
            f"{count:,} tiles have no split. Tiles of one image overlap, so do not split them afterwards: "
            f"run `{split_command}` and export again."
        )
    if to != "yolo":
        return
    if count := int((boxes.difficult & ~boxes.crowd).sum()):
        yield f"YOLO text has no `difficult` flag: {count:,} such boxes were written as ordinary ones."
    if count := int(boxes.crowd.sum()):
        yield f"YOLO text has no crowd or ignore regions: {count:,} were omitted, so trainers see them as background."
    for name in ("train", "val"):
        if not manifest.in_split(name).any():
            yield f"The export has no {name} split, which Ultralytics needs. Check --split, or run `{split_command}`."
