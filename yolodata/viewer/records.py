"""Images, boxes and predictions as the JSON records that the page draws."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from yolodata.core.arrays import Floats
from yolodata.core.splits import SPLITS
from yolodata.core.text import escape_control_characters
from yolodata.structures.boxes import Boxes
from yolodata.structures.columns import FLAG_FIELDS, LABEL_SOURCES, OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from yolodata.structures.manifest import Manifest
from yolodata.viewer.outcomes import OUTCOME_NAMES, PredictionOutcomes
from yolodata.viewer.similar import MAX_DISPLAYED_IMAGES
from yolodata.viewer.targets import describe_targets
from yolodata.viewer.workspace import Workspace

type Record = dict[str, Any]

_HIDDEN_COLUMNS = {*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS} - {"path", "label_path", "group", "fold"}
_MAX_FIELD_LENGTH = 300


def compute_image_key(manifest: Manifest, row: int) -> str:
    """Return a string that identifies the image in `row`, for the browser's cache."""
    identity = (manifest.ids[row], manifest.paths[row], manifest.sizes[row].tolist())
    return f"{zlib.crc32(repr(identity).encode()):08x}"


def describe_image(workspace: Workspace, row: int) -> Record:
    """Return what is needed to display the pixels and the name of `row`."""
    manifest = workspace.manifest
    width, height = manifest.sizes[row].tolist()
    has_source = "label_source" in manifest.images.column_names
    return {
        "row": row,
        "id": manifest.ids[row],
        "key": compute_image_key(manifest, row),
        "name": escape_control_characters(manifest.get_name(row).rpartition("/")[2]),
        "width": width,
        "height": height,
        "split": SPLITS[manifest.splits[row]] if manifest.splits[row] >= 0 else None,
        "source": (manifest.images["label_source"][row].as_py() if has_source else None) or LABEL_SOURCES[0],
        "has_file": manifest.paths[row] is not None,
        "is_scored": workspace.outcomes is not None and bool(workspace.outcomes.scored_mask[row]),
    }


def describe_labeled_image(workspace: Workspace, row: int, confidence: float = math.inf) -> Record:
    """Return `describe_image` with the labels, the problems, and the predictions that score at least `confidence`."""
    box_slice, outcomes = workspace.manifest.get_box_slice(row), workspace.outcomes
    boxes = describe_boxes(workspace.manifest.boxes.get_range(box_slice.start, box_slice.stop))
    predictions = []
    if outcomes is not None:
        for box, score in zip(boxes, _to_optional_floats(outcomes.get_match_scores(row)), strict=True):
            box["match_score"] = score
        prediction_slice = outcomes.get_slice(row)
        indices = prediction_slice.start + np.flatnonzero(outcomes.predictions.score[prediction_slice] >= confidence)
        predictions = [describe_prediction(outcomes, index) for index in indices.tolist()]
    problems = workspace.checks.list_problems(row, workspace.dropped_mask) if workspace.checks.is_ready else []
    return describe_image(workspace, row) | {"boxes": boxes, "predictions": predictions, "problems": problems}


def describe_image_details(workspace: Workspace, row: int) -> Record:
    """Return `describe_labeled_image` with all predictions, the user's fields, the targets and the similar images."""
    manifest, checks = workspace.manifest, workspace.checks
    record = describe_labeled_image(workspace, row, -math.inf)
    user_fields = {name: values.to_pylist() for name, values in manifest.get_boxes(row).extra.items()}
    for index, box in enumerate(record["boxes"]):
        box["fields"] = _format_fields({name: values[index] for name, values in user_fields.items()})
    columns = (name for name in manifest.images.column_names if name not in _HIDDEN_COLUMNS)
    related = checks.similar.list_related(row, workspace.dropped_mask) if checks.is_ready else {}
    return record | {
        "fields": _format_fields({name: manifest.images[name][row].as_py() for name in columns}),
        "targets": describe_targets(manifest, row),
        "related": [
            describe_image(workspace, other_row) | {"relation": relation}
            for other_row, relation in list(related.items())[:MAX_DISPLAYED_IMAGES]
        ],
    }


def describe_boxes(boxes: Boxes) -> list[Record]:
    columns = zip(_round_coordinates(boxes.xyxy), boxes.label.tolist(), _to_optional_floats(boxes.score), strict=True)
    records = [{"xyxy": xyxy, "label": label, "score": score} for xyxy, label, score in columns]
    for flag in FLAG_FIELDS:
        for index in np.flatnonzero(getattr(boxes, flag)).tolist():
            records[index][flag] = True
    return records


def describe_prediction(outcomes: PredictionOutcomes, index: int) -> Record:
    predictions = outcomes.predictions
    return {
        "xyxy": _round_coordinates(predictions.xyxy[index]),
        "label": int(predictions.label[index]),
        "score": _to_optional_floats(predictions.score[index : index + 1])[0],
        "outcome": OUTCOME_NAMES[int(outcomes.outcome[index])],
    }


def _round_coordinates(xyxy: Floats) -> list[Any]:
    coordinates: list[Any] = xyxy.astype(np.float64).round(2).tolist()
    return coordinates


def _to_optional_floats(scores: Floats) -> list[float | None]:
    """Rounding restores decimals such as 0.35, so that the page and the float32 filters agree at a threshold."""
    return [round(score, 6) if math.isfinite(score) else None for score in scores.tolist()]


def _format_fields(fields: Mapping[str, object]) -> dict[str, str]:
    texts = {name: str(value)[:_MAX_FIELD_LENGTH] for name, value in fields.items() if value is not None}
    return {name: escape_control_characters(text) for name, text in texts.items()}
