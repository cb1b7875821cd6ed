"""Parses JSON label files within limits, and accesses values whose types are not guaranteed."""

import json
from typing import Any

from yolodata.core.errors import FileError
from yolodata.formats.annotation import decode_text
from yolodata.formats.shapes import check_document_size

MAX_JSON_DEPTH = 64

JsonObject = dict[str, Any]


def parse_json(data: bytes, file: str, encoding: str | None) -> Any:
    """Return the document in `data`, the content of `file`, or raise FileError."""
    check_document_size(data, file)
    return parse_json_text(decode_text(data, file, encoding), file)


def parse_json_text(text: str, file: str) -> Any:
    """Return the value in `text`, which is part of `file`, or raise FileError."""
    depth_error = FileError(file, "too-large", f"it nests over {MAX_JSON_DEPTH} levels deep")
    try:
        document = json.loads(text)
    except RecursionError as error:
        raise depth_error from error
    except ValueError as error:
        raise FileError(file, "bad-syntax", f"it is truncated or is not JSON ({error})") from error

    containers: list[JsonObject | list[Any]] = [[document]]
    for _ in range(MAX_JSON_DEPTH + 1):
        children = (container.values() if isinstance(container, dict) else container for container in containers)
        containers = [value for values in children for value in values if isinstance(value, (dict, list))]
        if not containers:
            return document
    raise depth_error


def as_object(value: object) -> JsonObject:
    """Return `value` if it is a JSON object, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def as_array(value: object) -> list[Any]:
    """Return `value` if it is a JSON array, and otherwise an empty one."""
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    """Return a JSON string or integer as text, and any other value as an empty string."""
    return str(value) if type(value) in (str, int) else ""
