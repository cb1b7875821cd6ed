"""`yolodata split`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from yolo_cli.app import (
    DEFAULT_MANIFEST,
    JsonOption,
    ManifestArgument,
    OutputOption,
    SeedOption,
    format_command,
    format_example,
    print_json,
    print_stderr,
    print_stdout,
)
from yolo_cli.data_commands.check import SchedulerOption
from yolo_cli.progress import progress_bar
from yolodata.core.errors import UsageError

if TYPE_CHECKING:
    from yolodata.transforms.split import SplitResult

_DEFAULT_FRACTION = 0.1
_GROUP_BY_HELP = "Keep these together too: dir, dir:LEVEL, name:REGEX or column:NAME. Applies until given as none."
_EXAMPLES = (
    "yolodata split --val 0.15 --test 0.15 --replace",
    "yolodata split --group-by 'name:^(patient[0-9]+)'",
    "yolodata split --folds 5",
)

app = typer.Typer()


@app.command(epilog=format_example(*_EXAMPLES))
def split(
    manifest_path: ManifestArgument = DEFAULT_MANIFEST,
    val: Annotated[float | None, Option(metavar="FRACTION", help="Of the images. [default: 0.1]")] = None,
    test: Annotated[float | None, Option(metavar="FRACTION", help="Of the images. [default: 0.1]")] = None,
    replace: Annotated[bool, Option("--replace", help="Also split the images that already have a split.")] = False,
    group_by: Annotated[str | None, Option(metavar="RULE", help=_GROUP_BY_HELP)] = None,
    folds: Annotated[int | None, Option(metavar="K", help="Write K folds to the fold column instead.")] = None,
    fix_leaks: Annotated[bool, Option("--fix-leaks", help="Only take the leaked images out of val and test.")] = False,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    output: OutputOption = None,
    as_json: JsonOption = False,
) -> None:
    """Split by class, with overlapping images on one side."""
    from yolodata.storage.locking import lock_manifest
    from yolodata.storage.manifest_file import read_manifest, write_manifest
    from yolodata.transforms.split import add_fold_column, compute_split, repair_leaks

    if sum([folds is not None, fix_leaks, replace or val is not None or test is not None]) > 1:
        raise UsageError(
            "`folds` and `fix_leaks` cannot be combined with each other, or with `val`, `test` or `replace`."
        )
    output_path = output or manifest_path
    with progress_bar() as progress, lock_manifest(output_path, progress):
        original = read_manifest(manifest_path)
        if folds is not None:
            result = add_fold_column(
                original, folds, seed=seed, group_by=group_by, scheduler=scheduler, progress=progress
            )
        elif fix_leaks:
            result = repair_leaks(original, group_by=group_by, scheduler=scheduler, progress=progress)
        else:
            val, test = (_DEFAULT_FRACTION if fraction is None else fraction for fraction in (val, test))
            result = compute_split(
                original,
                val,
                test,
                seed=seed,
                replace=replace,
                group_by=group_by,
                scheduler=scheduler,
                progress=progress,
            )
        write_manifest(result.manifest, output_path, description="split")
    if original.anchors and not result.manifest.anchors:
        print_stderr("Reset the anchors and targets, as the training boxes changed.")
    _print_result(result, has_folds=folds is not None, as_json=as_json)
    if not as_json:
        print_stdout(f"Next: {format_command('yolodata anchors', output_path)}")


def _print_result(result: "SplitResult", *, has_folds: bool, as_json: bool) -> None:
    from yolodata.analysis.leaks import mark_left_out
    from yolodata.analysis.statistics import build_class_table, build_split_table
    from yolodata.transforms.split import build_fold_table

    manifest = result.manifest
    tables = {"splits": build_split_table(manifest), "classes": build_class_table(manifest)}
    if has_folds:
        tables["folds"] = build_fold_table(manifest)
    if as_json:
        print_json(tables | {"left_out": int(mark_left_out(manifest).sum()), "notes": result.notes})
        return
    from yolo_cli.views.dataset import show_classes, show_folds

    if has_folds:
        show_folds(tables["folds"])
    else:
        show_classes(tables["classes"], tables["splits"])
    for note in result.notes:
        print_stdout(note)
