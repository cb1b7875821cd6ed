"""The groups that the user declares: in the `group` column, or by a rule given to `split --group-by`."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from yolodata.core.errors import UsageError
from yolodata.core.splits import parse_split_name
from yolodata.structures.manifest import Manifest

AUTO_GROUP_PREFIX = "auto:"
"""Marks the values of the `group` column that `split` wrote. Any other value is the user's."""
_RULES = "dir, dir:LEVEL, name:REGEX, column:NAME or none"


def read_group_column(manifest: Manifest, *, automatic: bool = False) -> list[str | None]:
    """Return each row's `group` value if it is the user's (with `automatic`, if it is not), else None."""
    if "group" not in manifest.images.column_names:
        return [None] * len(manifest)
    values = _format_values(manifest.images["group"].to_pylist())
    return [value if value and value.startswith(AUTO_GROUP_PREFIX) == automatic else None for value in values]


def apply_group_rule(manifest: Manifest, group_by: str | None) -> list[str | None]:
    """Return each row's group key under the rule `group_by`, or None for a row that it does not apply to.

    The rules are:
        dir: The image's directory. With dir:2, the directory above that, and so on.
        name:REGEX: The part of the file name that the capture groups match, or else the whole expression.
        column:NAME, or NAME alone: The values of a manifest column.
    """
    if group_by is None:
        return [None] * len(manifest)
    kind, _, argument = group_by.partition(":")
    paths = (PurePosixPath(manifest.get_name(row)) for row in range(len(manifest)))
    if kind == "dir" and re.fullmatch(r"([1-9][0-9]?)?", argument):
        # A group that the dataset's own train and test directories divide is still one group.
        directories = (path.parts[: -int(argument or 1)] for path in paths)
        return ["/".join(part for part in parts if parse_split_name(part) < 0) or "." for parts in directories]
    if kind == "name" and argument:
        try:
            pattern = re.compile(argument)
        except re.error as error:
            raise UsageError(f"`group_by` has an invalid regular expression '{argument}': {error}.") from error
        matches = (pattern.search(path.name) for path in paths)
        return ["/".join(match.groups("") or [match[0]]) or None if match else None for match in matches]
    column = argument if kind == "column" else group_by
    if column in manifest.images.column_names:
        return _format_values(manifest.images[column].to_pylist())
    columns = ", ".join(manifest.images.column_names)
    raise UsageError(f"`group_by` must be {_RULES}; got '{group_by}'. The manifest's columns are {columns}.")


def apply_stored_group_rule(manifest: Manifest) -> list[str | None]:
    """Apply the rule that an earlier `split` stored. It groups nothing once its column has been removed."""
    try:
        return apply_group_rule(manifest, manifest.settings.get("group_by"))
    except UsageError:
        return [None] * len(manifest)


def _format_values(values: Iterable[object]) -> list[str | None]:
    # NaN, which pandas writes for a missing value, is the one value that differs from itself.
    return [None if value is None or value != value else str(value) or None for value in values]
