"""The paged results of each view, from a request's query parameters."""

import numpy as np
from starlette.datastructures import QueryParams

from yolodata.core.arrays import Ints
from yolodata.structures.boxes import Boxes
from yolodata.structures.findings import FINDING_KINDS
from yolodata.transforms.corrections import find_box_index, get_object_records
from yolodata.viewer.parameters import parse_choice, parse_page
from yolodata.viewer.query import IMAGE_SORT_ORDERS, OBJECT_SORT_ORDERS, Query, select_images, select_objects
from yolodata.viewer.records import (
    Record,
    describe_boxes,
    describe_image,
    describe_image_details,
    describe_labeled_image,
    describe_prediction,
)
from yolodata.viewer.similar import MAX_DISPLAYED_IMAGES, RELATIONS
from yolodata.viewer.workspace import Workspace


def list_images(workspace: Workspace, parameters: QueryParams) -> Record:
    query, rows = _get_image_rows(workspace, parameters)
    items = [describe_labeled_image(workspace, row, query.confidence) for row in rows[parse_page(parameters)].tolist()]
    return {"total": len(rows), "sections": [{"count": len(rows)}], "items": items}


def get_neighbors(workspace: Workspace, parameters: QueryParams) -> Record:
    """Locate the image `id` among the matching images. `position` is null if it does not match."""
    _, rows = _get_image_rows(workspace, parameters)
    positions = np.flatnonzero(rows == workspace.find_row(parameters.get("id", "")))
    if len(positions) == 0:
        return {"position": None}
    position, ids = int(positions[0]), workspace.manifest.ids
    previous_id = ids[rows[position - 1]] if position > 0 else None
    next_id = ids[rows[position + 1]] if position + 1 < len(rows) else None
    return {"position": position, "total": len(rows), "previous": previous_id, "next": next_id}


def get_image(workspace: Workspace, parameters: QueryParams) -> Record:
    return {"image": describe_image_details(workspace, workspace.find_row(parameters.get("id", "")))}


def list_objects(workspace: Workspace, parameters: QueryParams) -> Record:
    query = Query.parse(parameters, OBJECT_SORT_ORDERS, workspace.default_confidence)
    table, indices = workspace.get_cached(("objects", query), lambda: select_objects(workspace, query))
    class_counts = workspace.get_cached(("classes", query), lambda: np.bincount(table.label.take(indices) + 1))
    items = []
    for index in indices[parse_page(parameters)].tolist():
        row = int(table.image[index])
        item: Record = {"image": describe_image(workspace, row), "index": None}
        if isinstance(table, Boxes):
            item["index"] = index - int(workspace.manifest.box_offsets[row])
            item["box"] = describe_boxes(table.get_range(index, index + 1))[0] | {"is_missed": query.outcome == "miss"}
        elif workspace.outcomes is not None:
            item["box"] = describe_prediction(workspace.outcomes, index)
        items.append(item)
    sections = [{"label": label, "count": count} for label, count in enumerate(class_counts.tolist(), -1) if count]
    return {"total": len(indices), "sections": sections, "items": items}


def list_review_items(workspace: Workspace, parameters: QueryParams) -> Record:
    manifest, queue, page = workspace.manifest, workspace.findings, parse_page(parameters)
    if parse_choice(parameters, "queue", ("findings", "predicted")) == "predicted":
        rows = np.flatnonzero(manifest.has_label_source("predicted") & ~workspace.dropped_mask)
        items = [{"image": describe_labeled_image(workspace, row)} for row in rows[page].tolist()]
        return {"total": len(rows), "items": items}
    if queue is None:
        return {"total": 0, "items": []}
    indices = queue.list_pending(
        manifest, workspace.dropped_mask, parse_choice(parameters, "kind", FINDING_KINDS), page
    )
    items = []
    for index in indices[page].tolist():
        row, finding = int(queue.rows[index]), queue.findings[index].to_json()
        is_missing = finding["kind"] == "missing"
        box_index = None if is_missing else find_box_index(get_object_records(manifest, row), finding)
        finding |= {"index": index, "box_index": box_index}
        items.append({"image": describe_labeled_image(workspace, row), "finding": finding})
    return {"total": len(indices), "items": items}


def list_similar_groups(workspace: Workspace, parameters: QueryParams) -> Record:
    similar = workspace.checks.similar
    if not similar.is_searched or parameters.get("reload"):  # `yolodata check` does not change the manifest.
        workspace.reload_similar_images()
    relation, leaks_only = parse_choice(parameters, "relation", RELATIONS), bool(parameters.get("leaks"))
    groups = [
        group
        for group in similar.list_groups(workspace.dropped_mask)
        if relation in (None, group.relation) and (group.is_leak or not leaks_only)
    ]
    items = [
        {
            "relation": group.relation,
            "splits": group.splits,
            "image_count": len(group.rows),
            "images": [
                describe_labeled_image(workspace, row) | {"is_scored": False, "problems": []}
                for row in group.rows[:MAX_DISPLAYED_IMAGES]
            ],
        }
        for group in groups[parse_page(parameters)]
    ]
    return {
        "total": len(groups),
        "items": items,
        "is_searched": similar.is_searched,
        "is_complete": similar.is_complete,
    }


def _get_image_rows(workspace: Workspace, parameters: QueryParams) -> tuple[Query, Ints]:
    query = Query.parse(parameters, IMAGE_SORT_ORDERS, workspace.default_confidence)
    return query, workspace.get_cached(("images", query), lambda: select_images(workspace, query))
