"""Checkpoints: safetensors files, which hold tensors and JSON and so cannot run code.

Format version 2 adds optional top-level metadata keys (the validation metrics and the record of training images),
model specification fields and Muon's state to version 1.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from yolodata.core.errors import YoloError
from yolodata.io.atomic import atomic_file
from yolov3.models.spec import DARKNET_MODELS, ModelSpec
from yolov3.models.yolo import YoloV3

FORMAT_VERSION = 2
_METADATA_KEY = "yolov3"
_TRAINING_PREFIX = "training/"


def save_checkpoint(
    path: Path,
    model: YoloV3,
    metadata: Mapping[str, Any] | None = None,
    training_tensors: Mapping[str, Tensor] | None = None,
) -> None:
    """Write `model` atomically to `path`.

    Args:
        path: The .safetensors file.
        model: Supplies the weights and the specification.
        metadata: More top-level JSON keys. The trainer's state goes under `training`.
        training_tensors: What resuming needs besides the weights. Detection never reads them.
    """
    metadata = {**(metadata or {}), "format_version": FORMAT_VERSION, "spec": model.spec.to_json()}
    tensors = model.state_dict() | {_TRAINING_PREFIX + name: value for name, value in (training_tensors or {}).items()}
    with atomic_file(path) as temporary_path:
        cpu_tensors = {name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}
        try:
            save_file(cpu_tensors, temporary_path, {_METADATA_KEY: json.dumps(metadata)})
        except SafetensorError as error:
            raise OSError(str(error)) from error


@contextmanager
def _open_checkpoint(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the open file and its metadata."""
    hint = "Give a run directory, a checkpoint that `yolov3 train` wrote, or a Darknet .weights file."
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()[_METADATA_KEY])
            if (version := metadata["format_version"]) > FORMAT_VERSION:
                raise YoloError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade yolodata.")
            yield file, metadata
    except (SafetensorError, OSError) as error:
        raise YoloError(f"{path} is damaged, or is not a checkpoint of this project ({error}). {hint}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise YoloError(f"{path} holds another program's tensors. {hint}") from error


def read_checkpoint_metadata(path: Path) -> dict[str, Any]:
    """Return the JSON metadata of the checkpoint at `path`, without reading its tensors."""
    with _open_checkpoint(path) as (_, metadata):
        return metadata


def _read_tensors(path: Path, *, training: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the metadata, and the model's or the training tensors. The tensors are memory-mapped."""
    with _open_checkpoint(path) as (file, metadata):
        names = [name for name in file.keys() if name.startswith(_TRAINING_PREFIX) == training]  # noqa: SIM118
        return metadata, {name.removeprefix(_TRAINING_PREFIX): file.get_tensor(name) for name in names}


def load_checkpoint(path: Path, *, memory_map: bool = True) -> YoloV3:
    """Return the model in the checkpoint at `path`, on the CPU and in evaluation mode.

    With `memory_map`, the weights stay mapped to the file, which is faster but stops Windows from replacing it.
    """
    metadata, tensors = _read_tensors(path, training=False)
    try:
        spec = ModelSpec.from_json(metadata["spec"])
        # Initializing 62 million random weights takes longer than reading the stored ones.
        with torch.device("meta" if spec.model in DARKNET_MODELS else "cpu"):
            model = YoloV3(spec)
        model.load_state_dict(
            tensors if memory_map else {name: tensor.clone() for name, tensor in tensors.items()}, assign=True
        )
    except (KeyError, TypeError, ValueError, RuntimeError, ZeroDivisionError, YoloError) as error:
        cause = str(error).splitlines()[0]
        raise YoloError(f"{path} is damaged: its tensors do not match its model specification ({cause}).") from error
    if not is_finite(model):
        raise YoloError(f"{path} is damaged: some of its weights are NaN or infinite. Use another checkpoint.")
    return model.eval()


def load_training_tensors(path: Path) -> dict[str, Tensor]:
    """Return the training tensors of the checkpoint at `path`. They are memory-mapped, so copy what must be kept."""
    return _read_tensors(path, training=True)[1]


def is_finite(model: torch.nn.Module) -> bool:
    """Return whether every parameter and buffer of `model` is finite."""
    return bool(torch.stack([tensor.sum().float() for tensor in model.state_dict().values()]).isfinite().all())
