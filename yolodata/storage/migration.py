"""Upgrades a manifest of format version 1 in memory."""

import re
from dataclasses import replace

from yolodata.structures.edits import DroppedImage, DropReason, EditRecord
from yolodata.structures.manifest import Manifest

_RESERVED_SINCE_VERSION_2 = ("label_source", "source_hash", "objects_hash", "left_out", "source_id", "subpixel")
_RENAMED_CLASS = re.compile(r"Renamed '(.*)' to '(.*)'")
_DROPPED_CLASS = re.compile(r"Dropped (?:[\d,]+ boxes of )?class '(.*)'")
_DROPPED_TINY_BOXES = re.compile(r"Dropped [\d,]+ boxes with a side under (\S+) px")
_DROPPED_IMAGES = re.compile(r"Dropped ([\d,]+) images that (repeat another|cannot be read): (.*)")
_DROP_REASONS: dict[str, DropReason] = {"repeat another": "duplicate", "cannot be read": "unreadable"}


def migrate_version_1(manifest: Manifest) -> Manifest:
    """Rebuild the edit record from the problem log, and rename user columns whose names are now reserved."""
    names = [f"user_{name}" if name in _RESERVED_SINCE_VERSION_2 else name for name in manifest.images.column_names]
    return replace(manifest, images=manifest.images.rename_columns(names), edits=_parse_edit_messages(manifest))


def _parse_edit_messages(manifest: Manifest) -> EditRecord:
    edits = EditRecord()
    renames: dict[str, str | None] = {}
    for message in [*(problem.message for problem in manifest.problems if problem.code == "edited"), ""]:
        rename = _RENAMED_CLASS.fullmatch(message)
        # The renames of one command are simultaneous, as in a swap. A chain ends in a name that is not renamed again.
        is_chained = rename and rename[1] in renames.values() and rename[1] not in manifest.classes
        if not rename or is_chained or rename[1] in renames:
            edits, renames = edits.with_class_edits(renames), {}
        if rename:
            renames[rename[1]] = rename[2]
        elif match := _DROPPED_CLASS.fullmatch(message):
            edits = edits.with_class_edits({match[1]: None})
        elif match := _DROPPED_TINY_BOXES.fullmatch(message):
            edits = replace(edits, min_side=max(edits.min_side, float(match[1])))
        elif match := _DROPPED_IMAGES.fullmatch(message):
            reason, paths = _DROP_REASONS[match[2]], match[3].removesuffix(", ...").split(", ")
            if len(paths) == int(match[1].replace(",", "")) and reason == "duplicate":
                dropped_images = (DroppedImage("", path, None, None, None, None, reason) for path in paths)
                edits = replace(edits, dropped_images=(*edits.dropped_images, *dropped_images))
            else:
                edits = replace(edits, unlisted_drops=(*edits.unlisted_drops, reason))
    return edits
