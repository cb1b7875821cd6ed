"""`yolodata check`."""

from typing import Annotated

import typer

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    JsonOption,
    ManifestArgument,
    StrictOption,
    format_command,
    format_example,
    print_json,
    print_stdout,
)
from yolo_cli.progress import progress_bar
from yolodata.core.problems import PROBLEM_TYPES, has_warnings_or_errors, problems_to_json

SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Compare images on this Dask cluster.")]

app = typer.Typer()


@app.command(epilog=format_example("yolodata check --json > problems.json"))
def check(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    strict: StrictOption = False,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find damaged files, duplicates, overlaps and leaks. Errors exit 1."""
    from yolodata.analysis.checks import check_manifest
    from yolodata.storage.manifest_file import read_manifest

    manifest = read_manifest(manifest_path)
    with progress_bar() as progress:
        result = check_manifest(manifest, progress, scheduler=scheduler)
    if as_json:
        row_groups = {
            "duplicates": result.duplicates,
            "overlaps": result.overlaps,
            "leak_pairs": [list(pair) for pair in result.leak_pairs],
        }
        paths = {key: [list(map(manifest.get_name, rows)) for rows in groups] for key, groups in row_groups.items()}
        train_overlap = {
            name: counts._asdict() | {"share": counts.fraction} for name, counts in result.train_overlap.items()
        }
        print_json({"problems": problems_to_json(result.problems), **paths, "train_overlap": train_overlap})
    else:
        from yolo_cli.views.dataset import show_problems

        show_problems(result.problems, examples=5)
        error_count = sum(PROBLEM_TYPES[problem.code].severity == "error" for problem in result.problems)
        print_stdout(
            f"Checked {len(manifest):,} images: {error_count:,} errors, {len(result.duplicates):,} groups of "
            f"duplicates, {len(result.overlaps):,} groups of overlapping images."
        )
        for split, counts in result.train_overlap.items():
            print_stdout(counts.describe(split))
        print_stdout(
            f"Next: {format_command('yolodata report' if result.problems else 'yolodata anchors', manifest_path)}"
        )
    raise typer.Exit(int(result.has_errors or (strict and has_warnings_or_errors(result.problems))))
