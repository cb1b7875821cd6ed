"""Turns an edit request from the page into a correction of the manifest."""

from collections.abc import Callable, Mapping
from typing import Any

from yolodata.core.errors import UsageError
from yolodata.core.text import escape_control_characters
from yolodata.structures.columns import COORDINATE_FIELDS
from yolodata.structures.correction import Correction, ObjectRecord
from yolodata.structures.findings import Finding
from yolodata.transforms import corrections
from yolodata.transforms.editor import StaleManifestError
from yolodata.viewer.records import Record, describe_image_details
from yolodata.viewer.summary import get_status
from yolodata.viewer.workspace import Workspace

type _Edit = Mapping[str, Any]
type _Action = Callable[[Workspace, int, _Edit], tuple[Correction, str]]
"""Takes the row and the request, and returns the correction with its description."""

_MAX_CLASS_NAME_LENGTH = 200
_MAX_COORDINATE = 1e9


def apply_edit(workspace: Workspace, edit: object) -> Record:
    """Apply `edit` durably, and return the new status with the edited image.

    `edit` has `revision`, `action`, the image's `id` and the action's arguments. Raises StaleManifestError, and
    writes nothing, unless `revision` is the current one.
    """
    if not isinstance(edit, dict):
        raise UsageError("An edit must be a JSON object.")
    action = _get_argument(edit, "action", str)
    if action != "undo" and action not in _ACTIONS:
        raise UsageError(f"`action` must be undo or one of {', '.join(_ACTIONS)}; got '{action}'.")
    with workspace.lock:
        workspace.refresh()
        if _get_argument(edit, "revision", str) != workspace.revision:
            raise StaleManifestError("Another command or tab changed the manifest. Check the new version, then retry.")
        image = None
        if action == "undo":
            message = f"Undone: {workspace.undo()}"
        else:
            row = workspace.find_row(_get_argument(edit, "id", str))
            correction, message = _ACTIONS[action](workspace, row, edit)
            workspace.apply(correction, message)
            image = None if correction.dropped else describe_image_details(workspace, row)
        class_count = len(workspace.manifest.classes)
        return get_status(workspace) | {"message": message, "image": image, "class_count": class_count}


def _add_box(workspace: Workspace, row: int, edit: _Edit) -> tuple[Correction, str]:
    record = {"label": _parse_class_name(workspace, edit), "crowd": False} | _parse_coordinates(edit)
    records = [*corrections.get_object_records(workspace.manifest, row), record]
    return corrections.replace_objects(workspace.manifest, row, records), f"Added {_name_box(record)}"


def _update_box(workspace: Workspace, row: int, edit: _Edit) -> tuple[Correction, str]:
    """Change the coordinates or the class. The box's flags and user fields stay."""
    records = corrections.get_object_records(workspace.manifest, row)
    record = records[_parse_index(edit, "index", len(records))]
    old_name = _name_box(record)
    if "class_name" in edit:
        record["label"] = _parse_class_name(workspace, edit)
        description = f"Changed {old_name} to {_name_box(record)}"
    else:
        record |= _parse_coordinates(edit)
        description = f"Adjusted {old_name}"
    return corrections.replace_objects(workspace.manifest, row, records), description


def _delete_box(workspace: Workspace, row: int, edit: _Edit) -> tuple[Correction, str]:
    records = corrections.get_object_records(workspace.manifest, row)
    record = records.pop(_parse_index(edit, "index", len(records)))
    return corrections.replace_objects(workspace.manifest, row, records), f"Deleted {_name_box(record)}"


def _drop_image(workspace: Workspace, row: int, _: _Edit) -> tuple[Correction, str]:
    file_name = workspace.manifest.get_name(row).rpartition("/")[2]
    return corrections.drop_image(workspace.manifest, row), f"Dropped {file_name}"


def _accept_labels(workspace: Workspace, row: int, _: _Edit) -> tuple[Correction, str]:
    if not workspace.manifest.has_label_source("predicted")[row]:
        raise UsageError(f"The labels of '{workspace.manifest.ids[row]}' are not predicted.")
    return corrections.accept_predicted(workspace.manifest, row), "Accepted the predicted labels"


def _reject_labels(workspace: Workspace, row: int, _: _Edit) -> tuple[Correction, str]:
    return corrections.reject_predicted(workspace.manifest, row), "Rejected the predicted labels"


def _accept_finding(workspace: Workspace, row: int, edit: _Edit) -> tuple[Correction, str]:
    finding = _parse_finding(workspace, row, edit)
    correction = corrections.accept_finding(workspace.manifest, row, finding.to_json())
    return correction, f"Accepted the {finding.kind} finding for {finding.class_name}"


def _reject_finding(workspace: Workspace, row: int, edit: _Edit) -> tuple[Correction, str]:
    finding = _parse_finding(workspace, row, edit)
    correction = corrections.reject_finding(workspace.manifest, row, finding.to_json())
    return correction, f"Rejected the {finding.kind} finding for {finding.class_name}"


_ACTIONS: dict[str, _Action] = {
    "add-box": _add_box,
    "update-box": _update_box,
    "delete-box": _delete_box,
    "drop-image": _drop_image,
    "accept-labels": _accept_labels,
    "reject-labels": _reject_labels,
    "accept-finding": _accept_finding,
    "reject-finding": _reject_finding,
}


def _name_box(record: ObjectRecord) -> str:
    return str(record["label"] or "an ignore region")


def _get_argument[T](edit: _Edit, name: str, expected_type: type[T]) -> T:
    value = edit.get(name)
    if type(value) is not expected_type:
        raise UsageError(f"`{name}` must be of type {expected_type.__name__}; got {value!r}.")
    return value


def _parse_index(edit: _Edit, name: str, count: int) -> int:
    index = _get_argument(edit, name, int)
    if not 0 <= index < count:
        raise UsageError(f"`{name}` must be at least 0 and less than {count}; got {index}.")
    return index


def _parse_class_name(workspace: Workspace, edit: _Edit) -> str:
    name = _get_argument(edit, "class_name", str)
    is_valid = 0 < len(name) <= _MAX_CLASS_NAME_LENGTH and name == escape_control_characters(name).strip()
    if name not in workspace.manifest.classes and not is_valid:
        raise UsageError(f"A new class name must have 1 to {_MAX_CLASS_NAME_LENGTH} printable characters.")
    return name


def _parse_coordinates(edit: _Edit) -> dict[str, float]:
    xyxy = _get_argument(edit, "xyxy", list)
    are_numbers = all(type(value) in (int, float) and abs(value) < _MAX_COORDINATE for value in xyxy)
    if len(xyxy) != len(COORDINATE_FIELDS) or not are_numbers:
        raise UsageError(f"`xyxy` must be four numbers, in pixels; got {xyxy}.")
    return dict(zip(COORDINATE_FIELDS, map(float, xyxy), strict=True))


def _parse_finding(workspace: Workspace, row: int, edit: _Edit) -> Finding:
    findings = workspace.findings.findings if workspace.findings else ()
    finding = findings[_parse_index(edit, "finding", len(findings))]
    if finding.id != workspace.manifest.ids[row]:
        raise UsageError(f"The finding is for the image '{finding.id}', not for '{workspace.manifest.ids[row]}'.")
    return finding
