"""Reads any detector's output against a manifest, and writes predictions in the format of `detect`."""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from yolodata.core import arrow
from yolodata.core.arrays import Bools, Floats, Ints, get_row_offsets
from yolodata.core.errors import UsageError, YoloError
from yolodata.formats.dataset_config import read_class_names
from yolodata.io.atomic import atomic_file
from yolodata.io.paths import get_relative_path
from yolodata.storage import predictions_readers as readers
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.storage.predictions_lookup import ImageIdScheme, resolve_classes, resolve_images
from yolodata.storage.predictions_readers import CLASS_LIST_NAMES, FORMATS_HINT, CocoTables, RawPredictions
from yolodata.structures.manifest import Manifest
from yolodata.structures.predictions import Predictions, PredictionSet

PredictionsLike = str | os.PathLike[str] | PredictionSet
_DIRECTORY_FILE_NAMES = tuple(
    stem + suffix for stem in ("predictions", "detections") for suffix in (".parquet", ".jsonl", ".json")
)
_MAX_VALUE = 1e9


def read_predictions(
    path: str | os.PathLike[str],
    manifest: ManifestLike,
    split: str | None = None,
    *,
    names: str | Path | None = None,
    image_ids: ImageIdScheme | None = None,
) -> PredictionSet:
    """Read detections, and express them in the rows, classes and pixels of `manifest`.

    Args:
        path: COCO results, JSON lines, parquet, a directory of YOLO text files, or the output directory of `detect`,
            `eval` or `audit`.
        split: Decides between images that share a name or id. Detections in other splits are still returned.
        names: What the detector's numbers mean: a list of class names, a data.yaml or a COCO annotation file.
        image_ids: What a COCO `image_id` means, where the results have no file names. By default it is inferred.
    """
    manifest, path = as_manifest(manifest), _find_predictions_file(Path(path))
    tables = _read_name_tables(Path(names) if names else _find_class_list(path))
    raw = _read_raw_predictions(path, tables)
    _require_valid_values(raw, path)
    preferred_mask = manifest.in_split(split) if split else None
    rows, unmatched_images, image_notes = resolve_images(raw.images, manifest, path, preferred_mask, image_ids)
    if raw.images and (rows < 0).all():
        name, cause = next(iter(unmatched_images.items()))
        raise YoloError(
            f"None of the {len(rows):,} images of {path} matches the manifest. For example, '{name}': {cause}. "
            "Give the manifest of the images that the detector processed."
        )
    labels, class_names, class_notes = resolve_classes(raw, manifest, tables.categories)
    unmatched_classes: Counter[str] = Counter()
    for name, label, count in zip(class_names, labels, np.bincount(raw.detections.label).tolist(), strict=True):
        if label < 0:
            unmatched_classes[name] += count

    detections = raw.detections[(rows[raw.detections.image] >= 0) & (labels[raw.detections.label] >= 0)]
    scales, scale_notes = _compute_scales(raw, rows, manifest)
    xyxy = (detections.xyxy * np.tile(scales, 2)[detections.image]).astype(np.float32)
    predictions = Predictions(rows[detections.image], xyxy, detections.score, labels[detections.label])
    return PredictionSet(
        Predictions.concatenate([predictions]),
        listed_mask=np.bincount(rows[rows >= 0], minlength=len(manifest)) > 0,
        is_exhaustive=bool(raw.images) and all(key.manifest_id for key in raw.images),
        unmatched_images=unmatched_images,
        unmatched_classes=dict(unmatched_classes),
        notes=(*image_notes, *class_notes, *scale_notes, *_check_box_format(predictions, manifest)),
    )


def as_prediction_set(
    predictions: PredictionsLike,
    manifest: Manifest,
    split: str | None = None,
    *,
    names: str | Path | None = None,
    image_ids: ImageIdScheme | None = None,
) -> PredictionSet:
    """Return `predictions` if it is a PredictionSet for `manifest`, and otherwise `read_predictions` of it."""
    if not isinstance(predictions, PredictionSet):
        return read_predictions(predictions, manifest, split, names=names, image_ids=image_ids)
    if len(predictions.listed_mask) != len(manifest):
        raise UsageError(
            f"`predictions` is for a manifest of {len(predictions.listed_mask):,} images, not {len(manifest):,}. "
            "Read it again with this manifest."
        )
    return predictions


def _find_predictions_file(path: Path) -> Path:
    if not path.exists():
        raise YoloError(f"{path} does not exist. {FORMATS_HINT}")
    return next((path / name for name in _DIRECTORY_FILE_NAMES if (path / name).is_file()), path)


def _find_class_list(path: Path) -> Path | None:
    """Return the class list inside a directory of YOLO text files, if it has one."""
    return next((path / name for name in CLASS_LIST_NAMES if (path / name).is_file()), None)


def _read_name_tables(path: Path | None) -> CocoTables:
    if path is None:
        return CocoTables()
    if path.suffix.lower() == ".json":
        tables = readers.read_coco_tables(path)
    else:
        tables = CocoTables(categories=dict(enumerate(read_class_names(path))))
    if not tables.categories:
        raise YoloError(f"{path} names no classes. Give a COCO annotation file, a data.yaml or one name per line.")
    return tables


def _read_raw_predictions(path: Path, tables: CocoTables) -> RawPredictions:
    if path.is_dir():
        text_paths = [
            text_path
            for text_path in sorted(path.rglob("*.txt", case_sensitive=False))
            if text_path.name not in CLASS_LIST_NAMES and not text_path.name.startswith(".")
        ]
        if not text_paths:
            raise YoloError(f"{path} contains no predictions. {FORMATS_HINT} `yolov3 detect` needs --save jsonl.")
        return readers.read_yolo_text(text_paths, path.parent)
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return readers.read_json_lines(path)
        case ".parquet":
            return readers.read_parquet(path)
        case ".json":
            return readers.read_coco_results(path, tables)
        case ".txt":
            return readers.read_yolo_text([path], path.parent)
    raise YoloError(f"{path} has an unsupported extension. {FORMATS_HINT}")


def _require_valid_values(raw: RawPredictions, path: Path) -> None:
    xyxy, score = raw.detections.xyxy, raw.detections.score
    is_valid = (abs(xyxy) < _MAX_VALUE).all(1) & (abs(score) < _MAX_VALUE) & (xyxy[:, 2:] >= xyxy[:, :2]).all(1)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise YoloError(
            f"{path}: {np.count_nonzero(~is_valid):,} detections have a negative size or a value that is not finite, "
            f"such as corners {xyxy[index].round(2).tolist()} with score {score[index]:g} in "
            f"'{raw.images[raw.detections.image[index]]}'. Check the box format that the detector writes."
        )


def _compute_scales(raw: RawPredictions, rows: Ints, manifest: Manifest) -> tuple[Floats, list[str]]:
    """Return the factors (keys, 2) from the source's coordinates to the manifest's pixels, and notes."""
    sizes = manifest.sizes[rows].astype(np.float64)
    if raw.format == "yolo":
        return sizes, []
    source_sizes = np.array([key.size or size for key, size in zip(raw.images, sizes, strict=True)]).reshape(-1, 2)
    resized_count = np.count_nonzero((sizes != source_sizes).any(1) & (rows >= 0))
    note = f"{resized_count:,} images have another resolution in the predictions, so their boxes were rescaled."
    return sizes / source_sizes.clip(1), [note] if resized_count else []


def _check_box_format(predictions: Predictions, manifest: Manifest) -> list[str]:
    """Return a note if the coordinates suggest that the detector used another box format or resolution."""
    if len(predictions.score) == 0:
        return []
    if predictions.xyxy.max() <= 2:
        return ["No coordinate exceeds 2. Boxes must be in pixels, not in fractions of the image."]
    outside_fraction = (predictions.xyxy[:, 2:] > 1.2 * manifest.sizes[predictions.image]).any(1).mean()
    note = f"{outside_fraction:.0%} of the boxes extend far beyond their image. Check the box format and resolution."
    return [note] if outside_fraction > 0.2 else []


def write_predictions(
    path: Path, predictions: Predictions, manifest: Manifest, listed_mask: Bools | None = None
) -> None:
    """Write `predictions` as parquet or JSON lines, by the suffix of `path`, with one record per image.

    `listed_mask` (images,) selects the rows of `manifest` that the detector processed, by default all. Each record
    has the image's `id`, and its `path` from the working directory.
    """
    if listed_mask is not None:
        predictions, manifest = predictions.select_images(listed_mask), manifest.where(listed_mask)
    paths = [name and get_relative_path(manifest.root / name, os.curdir) for name in manifest.paths]
    offsets = get_row_offsets(predictions.image, len(manifest))
    with atomic_file(path) as temporary_path:
        if path.suffix == ".parquet":
            pq.write_table(_build_table(predictions, manifest, paths, offsets), temporary_path)
            return
        with temporary_path.open("w", encoding="utf-8") as file:
            for row, (width, height) in enumerate(manifest.sizes.tolist()):
                rows = predictions[offsets[row] : offsets[row + 1]]
                scores, boxes = rows.score.astype(float).round(6).tolist(), rows.xyxy.astype(float).round(2).tolist()
                detections = [
                    {"label": manifest.classes[label], "score": score, "box": box}
                    for label, score, box in zip(rows.label.tolist(), scores, boxes, strict=True)
                ]
                record = {"id": manifest.ids[row], "path": paths[row], "width": width, "height": height}
                print(json.dumps(record | {"detections": detections}), file=file)


def _build_table(predictions: Predictions, manifest: Manifest, paths: list[str | None], offsets: Ints) -> pa.Table:
    box_offsets = arrow.from_numpy(np.arange(0, predictions.xyxy.size + 1, 4, dtype=np.int32))
    fields = {
        "label": arrow.from_codes(predictions.label, manifest.classes),
        "score": arrow.from_numpy(predictions.score),
        "box": pa.ListArray.from_arrays(box_offsets, arrow.from_numpy(predictions.xyxy.ravel())),
    }
    entries = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    table = manifest.images.select(["id", "width", "height"]).add_column(1, "path", arrow.from_strings(paths))
    return table.append_column(
        "detections", pa.ListArray.from_arrays(arrow.from_numpy(offsets.astype(np.int32)), entries)
    )
