"""A dataset in memory: one row per image, with its boxes as flat columns."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yolodata.core import arrow
from yolodata.core.arrays import Bools, Floats, Ints, get_row_offsets
from yolodata.core.errors import UsageError, YoloError
from yolodata.core.problems import Problem
from yolodata.core.splits import SPLITS
from yolodata.geometry.anchors import Anchors
from yolodata.geometry.box_ops import get_box_sizes
from yolodata.geometry.letterbox import Letterbox
from yolodata.geometry.targets import MIN_SIDE, Grids, Targets, encode_boxes
from yolodata.io.paths import get_relative_path
from yolodata.structures.box_hash import hash_boxes
from yolodata.structures.boxes import ANY_CLASS, Boxes
from yolodata.structures.columns import LABEL_SOURCES, PATH_COLUMNS, REQUIRED_COLUMNS
from yolodata.structures.edits import DroppedImage, DropReason, EditRecord

if TYPE_CHECKING:
    import pandas as pd


_ENCODE_CHUNK_IMAGES = 8192


@dataclass(frozen=True, repr=False)
class Manifest:
    """Immutable: every change returns a new manifest, and only `write_manifest` touches the disk."""

    images: pa.Table
    """Every column of the file but `objects` and `targets`, user columns included."""
    boxes: Boxes
    classes: tuple[str, ...]
    root: Path
    """The directory that the stored paths are relative to."""
    problems: tuple[Problem, ...] = ()
    anchors: Anchors | None = None
    targets: Targets | None = None
    edits: EditRecord = field(default_factory=EditRecord)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that commands keep across updates, such as the rule of `split --group-by`."""
    category_ids: Mapping[str, int] = field(default_factory=dict)
    """The COCO category id that the source gave each class, if any."""

    def __len__(self) -> int:
        return int(self.images.num_rows)

    def __repr__(self) -> str:
        return f"Manifest({len(self)} images, {len(self.boxes)} boxes, {len(self.classes)} classes)"

    def _repr_html_(self) -> str:
        """Return the summary that Jupyter displays: counts, classes and sample images."""
        from yolodata.structures.summary_html import render_summary_html

        return render_summary_html(self)

    @cached_property
    def sizes(self) -> Ints:
        """(images, 2) width and height in pixels, EXIF-oriented."""
        return np.stack([arrow.to_numpy(self.images[side], np.int32) for side in ("width", "height")], axis=1)

    @cached_property
    def splits(self) -> Ints:
        """Each image's index into SPLITS, or -1 for none."""
        codes, names = arrow.to_codes(self.images["split"])
        return np.array([SPLITS.index(name) if name else -1 for name in names], np.int8)[codes]

    @cached_property
    def paths(self) -> list[str | None]:
        paths: list[str | None] = self.images["path"].to_pylist()
        return paths

    @cached_property
    def ids(self) -> list[str]:
        ids: list[str] = self.images["id"].to_pylist()
        return ids

    @cached_property
    def row_by_id(self) -> dict[str, int]:
        return {image_id: row for row, image_id in enumerate(self.ids)}

    @cached_property
    def has_image(self) -> Bools:
        return arrow.get_valid_mask(self.images["path"])

    @cached_property
    def box_offsets(self) -> Ints:
        return get_row_offsets(self.boxes.image, len(self))

    def get_box_slice(self, image: int) -> slice:
        return slice(self.box_offsets[image], self.box_offsets[image + 1])

    def get_boxes(self, image: int) -> Boxes:
        """Return the boxes of row `image`."""
        return self.boxes.take(np.arange(self.box_offsets[image], self.box_offsets[image + 1]))

    def get_name(self, image: int) -> str:
        """Return the path of row `image`, or its id if it has no image file. For messages."""
        return self.paths[image] or self.ids[image]

    def image_file(self, image: int) -> Path:
        """Return the image path of row `image`. Raises YoloError for a row without one; see `has_image`."""
        if (path := self.paths[image]) is None:
            raise YoloError(
                f"Row '{self.ids[image]}' has labels but no image file. Convert again with the image directory."
            )
        return self.root / path

    def get_values(self, column: str) -> list[Any]:
        """Return the values of a per-image `column`, all None if it does not exist."""
        return self.images[column].to_pylist() if column in self.images.column_names else [None] * len(self)

    def has_same_column(self, other: "Manifest", column: str) -> bool:
        """Return whether both manifests have the per-image `column`, with equal values in the same order."""
        is_present = column in self.images.column_names and column in other.images.column_names
        return is_present and self.images[column].equals(other.images[column])

    def get_numbers(self, column: str) -> Ints:
        """Return a non-negative integer or boolean `column` as (images,) int64, with -1 for null or no column."""
        if column not in self.images.column_names:
            return np.full(len(self), -1)
        values = self.images[column]
        return np.where(arrow.get_valid_mask(values), arrow.to_numpy(values, np.int64), -1)

    def in_split(self, split: str) -> Bools:
        """Return a mask (images,) of the rows in `split`, or of all rows for `all`.

        Rows with no split count as train only if no row is in train. Val and test never include predicted labels.
        """
        if split == "all":
            return np.ones(len(self), bool)
        if split not in SPLITS:
            raise UsageError(f"The split must be train, val, test or all; got '{split}'.")
        mask: Bools = self.splits == SPLITS.index(split)
        if split != "train":
            return mask & self.has_ground_truth
        if not mask.any():
            mask = (self.splits < 0) & (self.get_numbers("left_out") <= 0)
            if (self.splits > 0).any():  # A predicted row may lack a split because its group is held out.
                mask &= self.has_ground_truth
        return mask

    def has_label_source(self, *sources: str) -> Bools:
        """Return a mask (images,) of the rows whose `label_source` is one of `sources`, from LABEL_SOURCES."""
        if "label_source" not in self.images.column_names:
            return np.full(len(self), LABEL_SOURCES[0] in sources)
        codes, names = arrow.to_codes(self.images["label_source"])
        mask: Bools = np.array([(name or LABEL_SOURCES[0]) in sources for name in names], bool)[codes]
        return mask

    @cached_property
    def has_ground_truth(self) -> Bools:
        """Mask (images,) of the rows whose labels a person made or accepted. Only these may be in val or test."""
        return self.has_label_source("file", "edited")

    @cached_property
    def is_labeled(self) -> Bools:
        """Mask (images,) of the rows that may be trained on: an unlabeled image is not background."""
        return ~self.has_label_source("unlabeled")

    @cached_property
    def awaits_split(self) -> Bools:
        """Mask (images,) of the labeled rows that have no split and were not left out on purpose."""
        return (self.splits < 0) & self.is_labeled & (self.get_numbers("left_out") <= 0)

    def with_column(self, name: str, values: pa.Array | pa.ChunkedArray) -> Self:
        """Return a manifest in which the per-image column `name` is added or replaced."""
        if name not in self.images.column_names:
            return replace(self, images=self.images.append_column(name, values))
        return replace(self, images=self.images.set_column(self.images.column_names.index(name), name, values))

    def with_label_source(self, mask: Bools, label_source: str) -> Self:
        """Set `label_source`, one of LABEL_SOURCES, on the rows in `mask` (images,)."""
        codes = np.zeros(len(self), np.int32)
        names: list[str | None] = [None]
        if "label_source" in self.images.column_names:
            codes, names = arrow.to_codes(self.images["label_source"])
        names = [*(name or LABEL_SOURCES[0] for name in names), label_source]
        return self.with_column("label_source", arrow.from_codes(np.where(mask, len(names) - 1, codes), names))

    def hash_boxes(self) -> NDArray[np.uint32]:
        """Return a hash (images,) of each row's boxes."""
        return hash_boxes(self.boxes, self.classes, self.box_offsets)

    def with_objects_hash(self) -> Self:
        """Store the hash of the current boxes, so that `mark_modified_rows` reports only later changes."""
        return self.with_column("objects_hash", arrow.from_numpy(self.hash_boxes()))

    def mark_modified_rows(self) -> Self:
        """Set `label_source` to `edited` where the boxes were changed outside the toolkit, as in pandas.

        Predicted labels stay predicted: filtering them by score does not make them ground truth.
        """
        if "objects_hash" not in self.images.column_names:
            return self
        stored_hashes = self.get_numbers("objects_hash")
        modified_mask = (stored_hashes >= 0) & (stored_hashes != self.hash_boxes())
        if not modified_mask.any():
            return self
        edited_mask = modified_mask & ~self.has_label_source("predicted")
        return self.with_label_source(edited_mask, "edited").with_objects_hash()

    def has_id(self, ids: Iterable[str]) -> Bools:
        """Return a mask (images,) of the rows whose id is in `ids`."""
        if not (id_set := set(ids)):
            return np.zeros(len(self), bool)
        return np.array([image_id in id_set for image_id in self.ids], bool)

    def get_input_box_sizes(self, input_size: int) -> Floats:
        """Return (boxes, 2) width and height in pixels, after letterboxing each image to `input_size`."""
        scale = Letterbox.fit(self.sizes, input_size).scale.astype(np.float32)
        sizes: Floats = get_box_sizes(self.boxes.xyxy) * scale.take(self.boxes.image, 0)
        return sizes.clip(MIN_SIDE)

    def compute_digest(self) -> str:
        """Return a digest of everything that the targets depend on."""
        digest = hashlib.sha256(repr((self.classes, self.anchors)).encode())
        for column in (self.sizes, self.boxes.image, self.boxes.label):
            digest.update(np.ascontiguousarray(column, "<i4").data)
        digest.update(np.ascontiguousarray(self.boxes.xyxy, "<f4").data)
        digest.update(np.flatnonzero(self.boxes.crowd).astype("<i4").data)  # Empty in format version 1.
        return digest.hexdigest()

    def encode(self, grids: Grids) -> Targets:
        """Return the target of every box but crowd boxes, with each image letterboxed to `grids.input_size`."""
        boxes = self.boxes.where(~self.boxes.crowd)
        input_xyxy = Letterbox.fit(self.sizes, grids.input_size).transform_boxes(boxes.xyxy, boxes.image)
        # Images are independent, and chunks that fit the CPU cache encode faster than the whole array.
        starts = get_row_offsets(boxes.image, len(self))[: max(len(self), 1) : _ENCODE_CHUNK_IMAGES]
        chunks = map(slice, starts, [*starts[1:], len(boxes)])
        parts = [encode_boxes(grids, input_xyxy[rows], boxes.label[rows], boxes.image[rows]) for rows in chunks]
        return Targets.concatenate(parts)

    def with_anchors(self, anchors: Anchors) -> Self:
        """Store `anchors`, and the targets encoded with them."""
        return replace(self, anchors=anchors, targets=self.encode(Grids(anchors)))

    def with_splits(self, splits: Ints) -> Self:
        """Store `splits` (images,): indices into SPLITS, or -1 for none."""
        return self.with_column("split", arrow.from_codes(splits + 1, (None, *SPLITS)))

    def without_fitted_anchors(self) -> Self:
        """Discard fitted anchors after the training boxes changed. User-specified anchors are encoded again."""
        if self.anchors is None or self.anchors.fitted:
            return replace(self, anchors=None, targets=None)
        return self.with_anchors(self.anchors)

    def where(self, keep: Bools) -> Self:
        """Return the rows in the mask `keep` (images,), with their boxes and targets."""
        new_rows = np.cumsum(keep, dtype=np.int32) - 1
        boxes = self.boxes.where(keep[self.boxes.image])
        targets = None
        if self.targets is not None:
            targets = self.targets[keep[self.targets.image]]
            targets = replace(targets, image=new_rows[targets.image])
        images = self.images.filter(arrow.from_numpy(keep))
        return replace(self, images=images, boxes=replace(boxes, image=new_rows[boxes.image]), targets=targets)

    def take(self, rows: Ints) -> Self:
        """Return `rows` (n,) in that order, with their boxes and without targets."""
        if np.array_equal(rows, np.arange(len(self))):
            return replace(self, targets=None)
        box_counts = np.diff(self.box_offsets)[rows]
        image = np.repeat(np.arange(len(rows), dtype=np.int32), box_counts)
        shifts = self.box_offsets[rows] - (np.cumsum(box_counts) - box_counts)
        boxes = replace(self.boxes.take(np.arange(len(image)) + shifts[image]), image=image)
        return replace(self, images=self.images.take(arrow.from_numpy(rows)), boxes=boxes, targets=None)

    def with_classes(self, classes: Sequence[str], class_map: Mapping[str, str | None] | None = None) -> Self:
        """Index the boxes into `classes`, after renaming by `class_map`. Boxes of any other class are removed."""
        class_map = class_map or {}
        index_by_name: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
        removed = ANY_CLASS - 1
        indices = [index_by_name.get(class_map.get(name, name), removed) for name in self.classes]
        labels = np.array([*indices, ANY_CLASS], np.int32)[self.boxes.label]
        boxes = replace(self.boxes, label=labels).where(labels != removed)
        # Of merged classes, the one that keeps its name also keeps its category id.
        renamed_first = sorted(self.category_ids, key=lambda name: class_map.get(name, name) == name)
        mapped_ids = {class_map.get(name, name): self.category_ids[name] for name in renamed_first}
        category_ids = {name: mapped_ids[name] for name in classes if name in mapped_ids}
        return replace(self, boxes=boxes, classes=tuple(classes), targets=None, category_ids=category_ids)

    def describe_dropped(self, reason: DropReason) -> list[DroppedImage]:
        """Return every row as a DroppedImage."""
        columns = [self.get_values(name) for name in DroppedImage._fields[:-1]]
        return [DroppedImage._make((*values, reason)) for values in zip(*columns, strict=True)]

    def drop_images(self, drop_mask: Bools, reason: DropReason = "user") -> Self:
        """Remove the rows in `drop_mask` (images,), and record them so that an update does not add them again."""
        if not drop_mask.any():
            return self
        dropped_images = (*self.edits.dropped_images, *self.where(drop_mask).describe_dropped(reason))
        return replace(self.where(~drop_mask), edits=replace(self.edits, dropped_images=dropped_images))

    def with_root(self, root: Path) -> Self:
        """Make every stored path relative to the absolute directory `root`."""
        if root == self.root:
            return self
        return replace(self.map_paths(lambda path: get_relative_path(os.path.join(self.root, path), root)), root=root)

    def map_paths(self, convert_path: Callable[[str], str]) -> Self:
        """Apply `convert_path` to every stored path."""
        manifest = replace(self, edits=self.edits.map_paths(convert_path))
        for name in set(PATH_COLUMNS).intersection(self.images.column_names):
            paths = [path and convert_path(path) for path in self.get_values(name)]
            manifest = manifest.with_column(name, arrow.from_strings(paths))
        return manifest

    def to_pandas(self) -> "pd.DataFrame":
        """Return one row per box, with its image's id, path, size and split."""
        boxes = self.boxes
        images = self.images.select(list(REQUIRED_COLUMNS)).take(arrow.from_numpy(boxes.image))
        frame: pd.DataFrame = images.to_pandas()
        corners = dict(zip(("x1", "y1", "x2", "y2"), boxes.xyxy.T, strict=True))
        labels = np.array((*self.classes, None), object)[boxes.label]
        flags = {"difficult": boxes.difficult, "truncated": boxes.truncated, "crowd": boxes.crowd}
        return frame.assign(label=labels, **corners, **flags, score=boxes.score)
