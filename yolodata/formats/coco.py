"""COCO detection JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from yolodata.formats.protocol import ExportDataset, ExportImage, LabelFile, LabelFormat, OutputFiles, ReadContext

_COCO_KEYS = re.compile(rb'"(?:file_name|coco_url|category_id|supercategory|iscrowd)"\s*:')
_TOP_LEVEL_KEYS = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*[\[{]')
_DOCUMENT_TEMPLATE = b'{"info":{},"licenses":[],"categories":%b,"images":[%b],"annotations":[%b]}'
_BOXLESS_TASKS = ("captions_", "panoptic_")
_SECONDARY_TASKS = ("image_info_", "stuff_", "person_keypoints_")


class CocoFormat(LabelFormat):
    name = "coco"
    title = "COCO JSON"
    suffixes = (".json",)
    is_per_image = False
    image_directory = "images"

    def detect(self, head: bytes, filename: str) -> bool:
        sections = set(_TOP_LEVEL_KEYS.findall(head))
        if not (sections and head.lstrip().startswith(b"{")):
            return False
        return _COCO_KEYS.search(head) is not None or {b"categories", b"licenses"} <= sections

    def is_auxiliary(self, filename: str, sibling_filenames: Sequence[str]) -> bool:
        if filename.startswith(_SECONDARY_TASKS):
            return any(name.startswith("instances_") for name in sibling_filenames)
        return filename.startswith(_BOXLESS_TASKS)

    def read(self, data: bytes, file: str, context: ReadContext) -> LabelFile:
        from yolodata.formats.coco_reader import read_coco  # Other formats do not pay for importing msgspec.

        return read_coco(data, file, context.encoding)

    def write(self, dataset: ExportDataset) -> OutputFiles:
        from msgspec.json import encode

        category_ids = {name: dataset.category_ids.get(name, index) for index, name in enumerate(dataset.classes, 1)}
        categories = encode([{"id": category_id, "name": name} for name, category_id in category_ids.items()])
        # Each image's entries are serialized at once, which takes a fraction of the memory of their dictionaries.
        images_by_split: dict[str, list[bytes]] = defaultdict(list)
        annotations_by_split: dict[str, list[bytes]] = defaultdict(list)
        annotation_ids: dict[str, Iterator[int]] = defaultdict(lambda: count(1))  # pycocotools takes 0 for no match.
        for image in dataset.images:
            if image.label_source == "unlabeled":  # Other readers would take a listed image as background.
                continue
            images_by_split[image.split].append(encode(_build_image_entry(image)))
            if entries := _build_annotation_entries(image, category_ids, annotation_ids[image.split]):
                annotations_by_split[image.split].append(encode(entries)[1:-1])
        for split, images in images_by_split.items():
            sections = categories, b",".join(images), b",".join(annotations_by_split[split])
            yield f"annotations/instances_{split}.json", _DOCUMENT_TEMPLATE % sections


def to_coco_box(x1: float, y1: float, x2: float, y2: float) -> list[float]:
    """Return x, y, width and height in pixels, with four decimals."""
    # Rounding to an integer is several times faster than rounding to decimals.
    return [round(value * 1e4) / 1e4 for value in (x1, y1, x2 - x1, y2 - y1)]


def _build_image_entry(image: ExportImage) -> dict[str, Any]:
    entry = {"id": image.image_id, "file_name": image.filename, "width": image.size[0], "height": image.size[1]}
    return entry | {"predicted": True} if image.label_source == "predicted" else entry


def _build_annotation_entries(
    image: ExportImage, category_ids: Mapping[str, int], annotation_ids: Iterator[int]
) -> list[dict[str, Any]]:
    entries = []
    for name, x1, y1, x2, y2, difficult, truncated, crowd, score in image.boxes:
        bbox = to_coco_box(x1, y1, x2, y2)
        attributes = {"difficult": difficult, "truncated": truncated}
        if name is None:
            attributes["ignore_region"] = True
        # A crowd region applies to one category, so an ignore region is written once for each.
        for category_id in category_ids.values() if name is None else (category_ids[name],):
            entry = {
                "id": next(annotation_ids),
                "image_id": image.image_id,
                "category_id": category_id,
                "bbox": bbox,
                "area": round(bbox[2] * bbox[3] * 1e4) / 1e4,
                "iscrowd": int(crowd),
                "attributes": attributes,
            }
            entries.append(entry if score is None else entry | {"score": round(score, 6)})
    return entries
