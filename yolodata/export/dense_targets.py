"""Dense target arrays for other trainers."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np

from yolodata.core.arrays import get_row_offsets
from yolodata.core.errors import YoloError
from yolodata.core.progress import Progress, ignore_progress
from yolodata.geometry.targets import dense_targets
from yolodata.io.atomic import atomic_directory
from yolodata.storage.manifest_file import ManifestLike, as_manifest
from yolodata.structures.manifest import Manifest
from yolodata.structures.stored_targets import get_stored_targets


def get_dense_size_bytes(manifest: Manifest) -> int:
    return len(manifest) * get_stored_targets(manifest)[0].num_anchors * (5 + len(manifest.classes)) * 4


def write_dense(manifest: ManifestLike, output_directory: str | Path, progress: Progress = ignore_progress) -> None:
    """Write `index.json` and one float32 (images, grid, grid, anchors, 5 + classes) `gridN.npy` per head."""
    manifest = as_manifest(manifest)
    grids, targets = get_stored_targets(manifest)
    offsets, num_classes = get_row_offsets(targets.image, len(manifest)), len(manifest.classes)
    with atomic_directory(Path(output_directory)) as temporary_directory, ExitStack() as stack:
        if (required_bytes := get_dense_size_bytes(manifest)) > (
            free_bytes := shutil.disk_usage(temporary_directory).free
        ):
            raise YoloError(
                f"{output_directory} needs {required_bytes / 1e9:,.1f} GB and the disk has {free_bytes / 1e9:,.1f} GB. "
                "Use another disk, or read the sparse targets in the manifest."
            )
        files = [
            stack.enter_context((temporary_directory / f"grid{side}.npy").open("wb")) for side in grids.shapes[:, 0]
        ]
        for file, side in zip(files, grids.shapes[:, 0].tolist(), strict=True):
            shape = (len(manifest), side, side, grids.anchors_per_cell, 5 + num_classes)
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for row in range(len(manifest)):
            arrays = dense_targets(grids, targets[offsets[row] : offsets[row + 1]], num_classes)
            for file, array in zip(files, arrays, strict=True):
                file.write(array.data)
            progress("Writing dense targets", row + 1, len(manifest))
        assert manifest.anchors is not None
        index = {"classes": manifest.classes, **asdict(manifest.anchors), "ids": manifest.ids}
        index |= {"anchors": index.pop("sizes"), "splits": manifest.images["split"].to_pylist()}
        (temporary_directory / "index.json").write_text(json.dumps(index))
