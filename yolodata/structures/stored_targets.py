"""Access to the targets that a manifest stores."""

from yolodata.core.errors import YoloError
from yolodata.geometry.targets import Grids, Targets
from yolodata.structures.manifest import Manifest


def get_stored_targets(manifest: Manifest) -> tuple[Grids, Targets]:
    """Return the grids of the manifest's anchors and its targets, which are encoded if they are not stored."""
    if manifest.anchors is None:
        raise YoloError("The manifest has no anchors. Run `yolodata anchors` first.")
    grids = Grids(manifest.anchors)
    return grids, manifest.encode(grids) if manifest.targets is None else manifest.targets
