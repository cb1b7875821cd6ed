"""Label Studio JSON and JSON-MIN: a list of tasks, one per image, with regions in percent of the image size."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from urllib.parse import quote, unquote

from lxml import etree

from yolodata.core.errors import FileError
from yolodata.formats.annotation import (
    Annotation,
    Corners,
    clean_name,
    enclose_points,
    parse_number,
    parse_score,
    parse_size,
)
from yolodata.formats.json_document import JsonObject, as_array, as_object, as_text, parse_json
from yolodata.formats.protocol import (
    UNSPLIT,
    ExportDataset,
    ExportImage,
    LabelFile,
    LabelFormat,
    OutputFiles,
    ReadContext,
)
from yolodata.formats.shapes import (
    FLAG_NAMES,
    IGNORE_LABEL,
    add_shape,
    build_shape_error,
    enclose_ellipse,
    enclose_polygon,
    parse_numbers,
)
from yolodata.formats.xml_document import to_xml_text
from yolodata.io.image_types import IMAGE_SUFFIXES

_CONFIG_FILENAME = "label_config.xml"
_LOCAL_FILES_URL = "/data/local-files/?d="
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_REGION_KEY = re.compile(rb'"(rectanglelabels|polygonlabels|ellipselabels|original_width|was_cancelled)"\s*:')
_DATA_KEY = re.compile(rb'"data"\s*:\s*\{')
_ANNOTATIONS_KEY = re.compile(rb'"(annotations|completions|predictions)"\s*:\s*\[')
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "keypointlabels", "brushlabels", "labels")


class LabelStudioFormat(LabelFormat):
    name = "label-studio"
    title = "Label Studio JSON"
    suffixes = (".json",)
    is_per_image = False
    image_directory = "images"

    def detect(self, head: bytes, filename: str) -> bool:
        is_task_list = head.lstrip().startswith(b"[")
        has_task_keys = bool(_DATA_KEY.search(head) and _ANNOTATIONS_KEY.search(head))
        has_regions = _REGION_KEY.search(head) is not None
        if is_task_list:
            return has_task_keys or has_regions or b'"annotation_id"' in head
        return has_task_keys and has_regions

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        document = parse_json(data, file, context.encoding)
        tasks = list(map(as_object, document if isinstance(document, list) else [document]))
        annotations, notes = [], []
        for number, task in enumerate(tasks, 1):
            if url := _find_image_url(as_object(task.get("data", task))):
                annotations.append(_read_task(task, url))
            else:
                notes.append(("bad-syntax", f"task {number} names no image", len(_read_task(task, "").objects)))
        if tasks and not annotations:
            raise FileError(file, "other-format", "none of its Label Studio tasks names an image")
        return LabelFile(annotations, notes=notes)

    def write(self, dataset: ExportDataset) -> OutputFiles:
        tasks, has_ignore_region = [], False
        for image in dataset.images:
            tasks.append(json.dumps(_build_task(image)))
            has_ignore_region |= any(box.name is None for box in image.boxes)
        yield "tasks.json", ("[\n" + ",\n".join(tasks) + "\n]\n").encode()
        yield (
            _CONFIG_FILENAME,
            _build_config([*dataset.classes, IGNORE_LABEL] if has_ignore_region else dataset.classes),
        )


def _parse_image_url(url: str) -> str:
    """Return the file path in an upload, local-storage or cloud-storage URL."""
    _, is_local_file, local_path = url.partition("local-files/?d=")
    return unquote(local_path if is_local_file else url.partition("?")[0].rpartition("://")[2]).replace("\\", "/")


def _find_image_url(task_data: JsonObject) -> str:
    """Return the value of `image`, or else of the first field that names an image: projects choose the key."""
    urls = [value for value in task_data.values() if isinstance(value, str)]
    image_urls = (url for url in urls if _parse_image_url(url).lower().endswith(tuple(IMAGE_SUFFIXES)))
    return as_text(task_data.get("image")) or next(image_urls, "")


def _read_task(task: JsonObject, url: str) -> Annotation:
    task_data, path = as_object(task.get("data", task)), _parse_image_url(url)
    annotation = Annotation(
        size=parse_size(task_data.get("width"), task_data.get("height")),
        filename=path.lstrip("/"),
        is_normalized=True,
        split=as_text(task_data.get("split")),
    )
    if _UPLOAD_PREFIX.match(basename := path.rpartition("/")[2]):
        annotation.fallback_filename = _UPLOAD_PREFIX.sub("", basename)
    regions = _select_regions(task, annotation) if "data" in task else _get_minimal_regions(task, annotation)
    for region in regions:
        size = parse_size(region.get("original_width"), region.get("original_height"))
        annotation.size = size or annotation.size
        names = next((as_array(region[key]) for key in _LABEL_KEYS if key in region), [])
        flags = list(map(as_text, as_array(region.get("choices"))))
        score = parse_score(region.get("score")) if annotation.label_source == "predicted" else None
        for name in names or [""]:
            add_shape(annotation, clean_name(as_text(name)), partial(_parse_region, region, size), flags, score)
    return annotation


def _select_regions(task: JsonObject, annotation: Annotation) -> list[JsonObject]:
    """Return the regions of the task's authoritative annotation, or else of its last prediction."""
    submissions = [
        entry
        for entry in map(as_object, as_array(task.get("annotations", task.get("completions"))))
        if not (entry.get("was_cancelled") or entry.get("skipped")) and isinstance(entry.get("result"), list)
    ]
    predictions = [entry for entry in map(as_object, as_array(task.get("predictions"))) if "result" in entry]
    if submissions:
        selected = max(reversed(submissions), key=_rank_submission)
        if len(submissions) > 1:
            choice = "ground truth" if selected.get("ground_truth") else "latest"
            message = f"{annotation.filename} has {len(submissions)} annotations; the {choice} one was read"
            annotation.report("assumed-field", message)
    else:
        selected = predictions[-1] if predictions else {}
        annotation.label_source = "predicted" if predictions else "unlabeled"

    # Results with one id describe one region, such as a rectangle, its labels and its choices.
    regions: dict[object, JsonObject] = defaultdict(dict)
    for index, result in enumerate(map(as_object, as_array(selected.get("result")))):
        value = as_object(result.get("value"))
        key: object = as_text(result.get("id")) or index
        if any(label_key in value and label_key in regions.get(key, ()) for label_key in _LABEL_KEYS):
            key = index  # Scripts that generate tasks often repeat an id.
        regions[key] |= result | value
    return [region for region in regions.values() if _is_region(region)]


def _rank_submission(submission: JsonObject) -> tuple[bool, str]:
    timestamp = submission.get("updated_at") or submission.get("created_at")
    return bool(submission.get("ground_truth")), as_text(timestamp)


def _is_region(fields: JsonObject) -> bool:
    """Return False for the results that are not shapes: image-level choices, text and relations."""
    return fields.get("type") != "relation" and any(key in fields for key in ("x", "points", "rle", *_LABEL_KEYS))


def _get_minimal_regions(task: JsonObject, annotation: Annotation) -> list[JsonObject]:
    """Return the regions of a JSON-MIN task, which lists them under the name of each control tag."""
    entries = [as_object(entry) for value in task.values() for entry in as_array(value)]
    regions = [entry for entry in entries if any(key in entry for key in _LABEL_KEYS)]
    if not regions:
        regions = list(filter(_is_region, entries))
    if not regions and not task.get("annotation_id"):
        annotation.label_source = "unlabeled"
    return regions


def _parse_region(region: JsonObject, size: tuple[float, float] | None) -> tuple[Corners, str | None]:
    """Return the region's box as fractions of the image size."""
    if "rle" in region:
        raise build_shape_error("brush", has_area=True)
    if "points" in region:
        x1, y1, x2, y2 = enclose_polygon(as_array(region["points"]))
        return (x1 / 100, y1 / 100, x2 / 100, y2 / 100), "polygon"
    if "keypointlabels" in region or region.get("type") == "keypoint":
        raise build_shape_error("keypoint", has_area=False)

    radians = math.radians(parse_number(region.get("rotation") or 0) % 360)
    if radians and size is None:
        raise ValueError("a rotated region needs original_width and original_height")
    # Rotation is in pixel space, where a percent of the width is `aspect_ratio` times a percent of the height.
    aspect_ratio = size[0] / size[1] if size and radians else 1
    x, y = parse_numbers(region, "x", "y")
    shape_type: str | None
    if "radiusX" in region:  # x and y are the center.
        radius_x, radius_y = parse_numbers(region, "radiusX", "radiusY")
        offsets, shape_type = enclose_ellipse(0, 0, radius_x * aspect_ratio, radius_y, radians), "ellipse"
    else:  # x and y are the top-left corner, about which the rectangle rotates clockwise.
        width, height = parse_numbers(region, "width", "height")
        vertices = [(dx, dy) for dx in (0, width * aspect_ratio) for dy in (0, height)]
        cos, sin = math.cos(radians), math.sin(radians)
        xs, ys = [dx * cos - dy * sin for dx, dy in vertices], [dx * sin + dy * cos for dx, dy in vertices]
        offsets, shape_type = enclose_points(xs, ys), "rotated rectangle" if radians else None
    left, top, right, bottom = offsets
    x1, x2 = x + left / aspect_ratio, x + right / aspect_ratio
    return (x1 / 100, (y + top) / 100, x2 / 100, (y + bottom) / 100), shape_type


def _build_task(image: ExportImage) -> JsonObject:
    width, height = image.size
    results: list[JsonObject] = []
    for index, box in enumerate(image.boxes):
        region = {"id": f"box{index}", "to_name": "image", "original_width": width, "original_height": height}
        geometry = {
            "x": 100 * box.x1 / width,
            "y": 100 * box.y1 / height,
            "width": 100 * (box.x2 - box.x1) / width,
            "height": 100 * (box.y2 - box.y1) / height,
            "rotation": 0,
        }
        value = geometry | {"rectanglelabels": [IGNORE_LABEL if box.name is None else box.name]}
        score = {} if box.score is None else {"score": round(box.score, 6)}
        results.append(region | {"from_name": "label", "type": "rectanglelabels", "value": value} | score)
        if flags := [flag for flag in FLAG_NAMES if getattr(box, flag)]:
            results.append(region | {"from_name": "flags", "type": "choices", "value": geometry | {"choices": flags}})

    url = _LOCAL_FILES_URL + quote(image.path, errors="replace")
    task_data = {"image": url, "width": width, "height": height, "split": "" if image.split == UNSPLIT else image.split}
    task: JsonObject = {"data": task_data, "annotations": []}
    if image.label_source == "predicted":
        task["predictions"] = [{"model_version": "yolodata", "result": results}]
    elif image.label_source != "unlabeled":
        task["annotations"] = [{"result": results}]
    return task


def _build_config(labels: Sequence[str]) -> bytes:
    """Return the labeling interface that matches the exported tasks."""
    view = etree.Element("View")
    etree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    rectangle_labels = etree.SubElement(view, "RectangleLabels", name="label", toName="image", canRotate="false")
    for label in labels:
        etree.SubElement(rectangle_labels, "Label", value=to_xml_text(label))
    choices = etree.SubElement(view, "Choices", name="flags", toName="image", perRegion="true", choice="multiple")
    for flag in FLAG_NAMES:
        etree.SubElement(choices, "Choice", value=flag)
    return etree.tostring(view, encoding="utf-8", pretty_print=True)
