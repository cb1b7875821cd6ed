"""Records which images a run uses, so that it can resume after unrelated changes to its manifest."""

import hashlib
import json
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolodata.core.errors import YoloError
from yolodata.io.atomic import write_text
from yolodata.structures.boxes import ANY_CLASS
from yolodata.structures.manifest import Manifest
from yolov3.checkpoint.runs import Run


class RunImages(NamedTuple):
    """The images of a run, with the run's classes."""

    training: Manifest
    validation: Manifest
    """Empty if the run does not validate."""
    is_held_out: bool
    """False if the model or an ancestor trains on the validation images."""


def compute_manifest_digest(manifest: Manifest) -> str:
    """Return settings.json's `data_digest`, which changes with any box, class, anchor or split of `manifest`."""
    return f"{manifest.compute_digest()}-{zlib.crc32(manifest.splits.tobytes()):08x}"


def write_run_images(run: Run, images: RunImages) -> None:
    """Write the ids of `images`, and a digest of their labels, to the run's images.json."""
    record = {
        "training": images.training.ids,
        "validation": images.validation.ids,
        "is_held_out": images.is_held_out,
        "classes": images.training.classes,
        "digests": [_compute_label_digest(images.training), _compute_label_digest(images.validation)],
    }
    write_text(run.images_file, json.dumps(record))


def read_run_images(run: Run, manifest: Manifest, manifest_name: str) -> RunImages:
    """Select the images of `run` from `manifest`.

    Other images, other classes and the anchors may have changed. Raise `YoloError` if one of the run's images was
    removed or relabeled, or has moved to a split that the run must not use.
    """
    try:
        record = json.loads(run.images_file.read_bytes())
    except ValueError as error:
        raise YoloError(f"{run.images_file} is damaged. Start a new run with `weights` {run.folder}.") from error
    is_test = manifest.in_split("test")
    subsets = []
    for role, forbidden_mask, digest in zip(
        ("training", "validation"), (is_test | manifest.in_split("val"), is_test), record["digests"], strict=True
    ):
        mask = manifest.has_id(record[role]) & manifest.has_image
        subset = _remap_classes(manifest.where(mask), tuple(record["classes"]))
        if removed_count := len(record[role]) - len(subset):
            change = f"{removed_count:,} of its {role} images were removed"
        elif moved_count := np.count_nonzero(mask & forbidden_mask):
            change = f"{moved_count:,} of its {role} images are now in a held-out split"
        elif _compute_label_digest(subset) != digest:
            change = f"the labels or the order of its {role} images differ"
        else:
            subsets.append(subset)
            continue
        raise build_changed_manifest_error(run, manifest_name, change)
    return RunImages(subsets[0], subsets[1], record["is_held_out"])


def build_changed_manifest_error(run: Run, manifest_name: str, change: str) -> YoloError:
    """Return the error for a `run` that cannot resume because of `change`."""
    return YoloError(
        f"{manifest_name} changed since {run.folder} began: {change}. Revert it with `yolodata undo`, or fine-tune "
        f"on the new data with `weights` {run.folder}."
    )


def _remap_classes(manifest: Manifest, classes: tuple[str, ...]) -> Manifest:
    """Return `manifest` with labels that index `classes`. Any other class gets the index len(classes)."""
    if manifest.classes == classes:
        return manifest
    indices = {name: index for index, name in enumerate(classes)}
    label_map = np.array([*(indices.get(name, len(classes)) for name in manifest.classes), ANY_CLASS], np.int32)
    boxes = replace(manifest.boxes, label=label_map[manifest.boxes.label])
    return replace(manifest, boxes=boxes, classes=classes, targets=None)


def _compute_label_digest(manifest: Manifest) -> str:
    digest = hashlib.sha256(json.dumps(manifest.ids).encode())
    digest.update(replace(manifest, anchors=None).compute_digest().encode())
    digest.update(manifest.boxes.difficult.tobytes() + manifest.is_labeled.tobytes())
    return digest.hexdigest()
