"""Makes every choice of a new or resumed run, and records it in the run directory. Runs on rank 0 only."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from yolodata.core.errors import UsageError
from yolodata.io.atomic import remove_partial_files, require_unused, write_text
from yolodata.io.paths import get_relative_path
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest
from yolov3.checkpoint.native import load_checkpoint
from yolov3.checkpoint.provenance import TrainingRecord
from yolov3.checkpoint.runs import Run
from yolov3.config import TrainSettings
from yolov3.distributed import DistributedContext
from yolov3.models.yolo import YoloV3
from yolov3.training.ancestry import extend_record, read_ancestry, read_resumed_record
from yolov3.training.defaults import resolve_crop_size, resolve_defaults, subsample_validation_set
from yolov3.training.events import Observer
from yolov3.training.model_setup import build_model
from yolov3.training.run_images import (
    RunImages,
    build_changed_manifest_error,
    compute_manifest_digest,
    read_run_images,
    write_run_images,
)
from yolov3.training.splits import (
    RunSplits,
    choose_splits,
    exclude_training_images,
    find_existing_images,
    find_usable_images,
    get_object_mask,
)


@dataclass(frozen=True)
class RunPlan:
    """What every rank needs to start training."""

    run: Run
    settings: TrainSettings
    """With `batch` and `workers` resolved."""
    images: RunImages
    model: YoloV3
    pretrained: bool
    initial_device_type: str
    """The type of device on which the run began, which decides the layers that stay frozen."""
    training_record: TrainingRecord
    """The images of this run and of its ancestors, for every checkpoint."""


def plan_new_run(
    source: ManifestLike,
    settings: TrainSettings,
    directory: Path | None,
    distributed: DistributedContext,
    observer: Observer,
    *,
    validate: bool,
) -> RunPlan:
    """Choose the images and the model of a run on the manifest `source`, and create its `directory`."""
    if directory is not None:
        require_unused(directory)
    manifest, device = as_manifest(source), distributed.device
    train_mask, val_mask = find_usable_images(manifest, _get_manifest_name(source), observer)
    ancestry = read_ancestry(settings.weights)
    if validate:
        splits = choose_splits(manifest, train_mask, val_mask, ancestry, settings, observer)
    else:
        splits = RunSplits.without_validation(train_mask)
    training, validation = manifest.where(splits.training), manifest.where(splits.validation)
    settings = resolve_defaults(settings, len(training), distributed)
    model, pretrained = build_model(training, settings, device, observer)
    settings = resolve_crop_size(settings, training, model.spec.input_size, device.type, observer)
    validation = subsample_validation_set(validation, model.spec.input_size, settings, device.type, observer)
    training_record = extend_record(ancestry.record if ancestry else None, training, settings, observer)
    is_held_out = splits.is_held_out
    if is_held_out and len(validation):
        validation, is_held_out = exclude_training_images(validation, training_record, observer)
    images = RunImages(training, validation, is_held_out)

    run = Run.create(directory)
    write_run_images(run, images)
    record = {
        "settings": asdict(settings),
        "manifest": _get_stored_path(source, run),
        "data_digest": compute_manifest_digest(manifest),
        "model": model.spec.to_json(),
        "pretrained": pretrained,
        "device_type": device.type,
        "held_out": splits.held_out_ids,
        "left_out": splits.left_out_ids,
    }
    _write_record(run, record)
    validation_clause = f" and validating on {len(validation):,}" if validate else ""
    observer.note(f"Training on {len(training):,} images{validation_clause}, in {run.folder}.")
    return RunPlan(run, settings, images, model, pretrained, device.type, training_record)


def plan_resumed_run(
    run: Run, source: ManifestLike | None, distributed: DistributedContext, observer: Observer
) -> RunPlan:
    """Reload the images and the model of the unfinished `run`, from the manifest `source` or else the recorded one."""
    record, device = run.record(), distributed.device
    settings = TrainSettings.from_json(record["settings"])
    if source is None and (source := run.manifest_file()) is None:
        raise UsageError(f"{run.folder} was trained on a Manifest object. Pass it, or a file of it, as `manifest`.")
    manifest, manifest_name = as_manifest(source), _get_manifest_name(source)
    if run.images_file.exists():
        images = read_run_images(run, manifest, manifest_name)
        find_existing_images(images.training, images.training.has_image, manifest_name, Observer())
    else:
        images = _select_version_1_images(run, manifest, manifest_name, device.type, observer)
        write_run_images(run, images)

    if run.last.exists():
        model = load_checkpoint(run.last, memory_map=False)
        observer.note(f"Input size: {model.spec.input_size} px, as the run began with it.")
    else:
        model, pretrained = build_model(images.training, settings, device, observer)
        record |= {"model": model.spec.to_json(), "pretrained": pretrained, "device_type": device.type}
    training_record = extend_record(read_resumed_record(run, settings), images.training, settings, observer)
    remove_partial_files(run.folder)
    record.setdefault("device_type", device.type)
    _write_record(run, record | {"manifest": _get_stored_path(source, run)})  # Also makes it the newest run.
    return RunPlan(run, settings, images, model, record["pretrained"], record["device_type"], training_record)


def _select_version_1_images(
    run: Run, manifest: Manifest, manifest_name: str, device_type: str, observer: Observer
) -> RunImages:
    """A run of format version 1 recorded only its held-out ids and a digest of the whole manifest."""
    record = run.record()
    if record["data_digest"] != compute_manifest_digest(manifest):
        raise build_changed_manifest_error(run, manifest_name, "its labels, anchors or splits differ")
    train_mask, val_mask = find_usable_images(manifest, manifest_name, observer)
    held_out = manifest.has_id(record["held_out"]) & train_mask
    training, validation = manifest.where(train_mask & ~held_out), manifest.where(val_mask | held_out)
    is_held_out = bool(get_object_mask(validation).any())
    input_size, settings = record["model"]["anchors"]["input_size"], TrainSettings.from_json(record["settings"])
    sample = subsample_validation_set(
        validation if is_held_out else training, input_size, settings, device_type, observer
    )
    return RunImages(training, sample, is_held_out)


def _get_manifest_name(source: ManifestLike) -> str:
    return "The manifest" if isinstance(source, Manifest) else str(source)


def _get_stored_path(source: ManifestLike, run: Run) -> str | None:
    return None if isinstance(source, Manifest) else get_relative_path(Path(source).resolve(), run.folder.resolve())


def _write_record(run: Run, record: dict[str, Any]) -> None:
    write_text(run.settings_file, json.dumps(record, indent=1))
