"""The counts that the page's header and filters display."""

import numpy as np

from yolodata.core.arrays import Bools
from yolodata.core.text import escape_control_characters
from yolodata.structures.columns import FLAG_FIELDS, LABEL_SOURCES
from yolodata.viewer.query import SPLIT_NAMES
from yolodata.viewer.records import Record
from yolodata.viewer.workspace import Workspace
from yolodata.visualization.drawing import get_class_color


def get_status(workspace: Workspace) -> Record:
    return {"revision": workspace.revision, "undo": workspace.undo_description}


def get_summary(workspace: Workspace) -> Record:
    manifest, checks, dropped_mask = workspace.manifest, workspace.checks, workspace.dropped_mask
    boxes, row_mask = manifest.boxes, ~dropped_mask
    box_mask: Bools = row_mask.take(boxes.image) if dropped_mask.any() else np.ones(len(boxes), bool)
    class_counts = np.bincount(boxes.label[box_mask & ~boxes.crowd], minlength=len(manifest.classes)).tolist()
    split_counts = np.bincount(manifest.splits[row_mask] + 1, minlength=len(SPLIT_NAMES)).tolist()
    source_counts = {name: int((manifest.has_label_source(name) & row_mask).sum()) for name in LABEL_SOURCES}
    kind_counts = workspace.findings.count_by_kind(dropped_mask) if workspace.findings else {}
    path = workspace.editor.path
    return get_status(workspace) | {
        "name": escape_control_characters(path.resolve().parent.name if path.stem == "manifest" else path.stem),
        "path": escape_control_characters(str(path)),
        "aspect_ratio": float(np.median(np.divide(*manifest.sizes.T))) if len(manifest) else 1,
        "classes": [
            {"name": name, "count": count, "color": f"#{bytes(get_class_color(label)).hex()}"}
            for label, (name, count) in enumerate(zip(manifest.classes, class_counts, strict=True))
        ],
        "splits": _list_counts(dict(zip(SPLIT_NAMES, split_counts, strict=True))),
        "sources": _list_counts(source_counts),
        "flags": _list_counts({flag: int(np.count_nonzero(getattr(boxes, flag) & box_mask)) for flag in FLAG_FIELDS}),
        "problems": _list_counts(checks.count_images(dropped_mask) if checks.is_ready else {}),
        "is_checked": checks.is_ready,
        "predictions": workspace.predictions_path and escape_control_characters(str(workspace.predictions_path)),
        "confidence": workspace.default_confidence,
        "review": {
            "has_audit": workspace.findings is not None,
            "findings": sum(kind_counts.values()),
            "kinds": kind_counts,
            "predicted": source_counts["predicted"],
        },
    }


def _list_counts(counts: dict[str, int]) -> list[Record]:
    return [{"name": name, "count": count} for name, count in counts.items() if count]
