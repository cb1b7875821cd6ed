"""The findings file: a JSON object whose `findings` list is sorted by descending score."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yolodata.core.errors import YoloError
from yolodata.io.atomic import write_text
from yolodata.structures.findings import FINDING_KINDS, Box, Finding

FINDINGS_FILE_NAME = "findings.json"
_HINT = "Give a directory that `audit` wrote, or its findings.json."


def write_findings(path: Path, document: Mapping[str, Any]) -> None:
    """Write `document`, with each entry of its `findings` list on one line, after the other keys."""
    members = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in document.items() if key != "findings"]
    lines = ",\n".join(map(json.dumps, document["findings"]))
    write_text(path, "{" + ",\n".join([*members, f'"findings": [\n{lines}\n]']) + "}\n")


def read_findings(path: str | Path) -> list[Finding]:
    """Read an audit directory, its findings.json or the output of `audit --json`.

    A finding's number, as the terminal and the crops show it, is its index in the result plus 1.
    """
    path = Path(path, FINDINGS_FILE_NAME) if Path(path).is_dir() else Path(path)
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise YoloError(f"{path} cannot be read ({error.strerror}). {_HINT}") from error
    except (ValueError, RecursionError) as error:
        raise YoloError(f"{path} is not valid JSON ({error}). {_HINT}") from error
    entries = document.get("findings") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise YoloError(f"{path} has no 'findings' list. {_HINT}")
    findings = []
    for number, entry in enumerate(entries, 1):
        try:
            findings.append(parse_finding(entry))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
            raise YoloError(f"{path}: finding {number} is invalid: {cause}. Correct or remove it.") from error
    return findings


def parse_finding(entry: Mapping[str, Any]) -> Finding:
    """Invert `Finding.to_json`. Raises KeyError, TypeError or ValueError if `entry` is invalid."""
    kind = entry["kind"]
    if kind not in FINDING_KINDS:
        raise ValueError(f"kind must be one of {', '.join(FINDING_KINDS)}; got {kind!r}")
    label = None if kind == "missing" else _parse_name(entry["label"])
    suggested_box = None if kind == "spurious" else _parse_box(entry["suggested_box"])
    suggested_label = None if kind == "spurious" else _parse_name(entry["suggested_label"])
    score, box, reason = float(entry["score"]), _parse_box(entry["box"]), str(entry.get("reason", ""))
    return Finding(_parse_name(entry["id"]), kind, score, box, label, suggested_box, suggested_label, reason)


def _parse_name(value: Any) -> str:
    if not (isinstance(value, str) and value):
        raise TypeError(f"an id or class name must be a non-empty string; got {value!r}")
    return value


def _parse_box(values: Any) -> Box:
    x1, y1, x2, y2 = map(float, values)
    if not (math.isfinite(x1 + y1 + x2 + y2) and x1 < x2 and y1 < y2):
        raise ValueError(f"a box must be finite with x1 < x2 and y1 < y2; got {values}")
    return x1, y1, x2, y2
