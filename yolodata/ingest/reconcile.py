"""Builds the updated manifest from the previous one, a fresh conversion, and the decision for each row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count

import numpy as np
import pyarrow as pa

from yolodata.core import arrow
from yolodata.core.arrays import Bools, Ints
from yolodata.core.errors import YoloError
from yolodata.core.splits import SPLITS
from yolodata.ingest.row_decisions import RowDecisions
from yolodata.structures.box_hash import mix_hashes
from yolodata.structures.boxes import Boxes
from yolodata.structures.columns import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, SPLIT_COLUMNS
from yolodata.structures.edits import DroppedImage
from yolodata.structures.manifest import Manifest


def with_source_hash(fresh: Manifest) -> Manifest:
    """Store a hash of each row's boxes, size and label source as its files supply them, unless it has one."""
    hashes = fresh.hash_boxes().astype(np.uint64)
    for values in (*fresh.sizes.T, fresh.has_ground_truth + 2 * fresh.is_labeled):
        mix_hashes(hashes, values)
    stored_hashes = fresh.get_numbers("source_hash")
    source_hashes = np.where(stored_hashes >= 0, stored_hashes, hashes.astype(np.uint32)).astype(np.uint32)
    return fresh.with_column("source_hash", arrow.from_numpy(source_hashes))


def get_user_columns(manifest: Manifest) -> list[str]:
    return [name for name in manifest.images.column_names if name not in REQUIRED_COLUMNS | OPTIONAL_COLUMNS]


def get_listed_splits(manifest: Manifest) -> Ints:
    """Return (images,) the index into SPLITS that each row's source listed, or -1."""
    if "listed_split" not in manifest.images.column_names:
        return np.full(len(manifest), -1, np.int8)
    codes, names = arrow.to_codes(manifest.images["listed_split"])
    return np.array([SPLITS.index(name) if name in SPLITS else -1 for name in names], np.int8)[codes]


def has_user_splits(manifest: Manifest) -> bool:
    """Return whether any split differs from the one that the source listed."""
    return not np.array_equal(get_listed_splits(manifest), manifest.splits)


def combine_rows(
    previous: Manifest, fresh: Manifest, decisions: RowDecisions, previous_rows: Ints, fresh_rows: Ints
) -> Manifest:
    """Build one row from each pair of `previous_rows` and `fresh_rows` (n,), where -1 means that side has none.

    Both manifests have the same classes. Ids, splits and user columns come from the previous row if there is one.
    """
    try:
        images = pa.concat_tables([previous.images, fresh.images], promote_options="permissive")
        boxes = Boxes.concatenate([previous.boxes, replace(fresh.boxes, image=fresh.boxes.image + len(previous))])
    except pa.ArrowException as error:
        raise YoloError(f"A column has different types in the two manifests ({error}). Rename one of them.") from error
    pool = replace(previous, images=images, boxes=boxes, targets=None)

    def select_rows(use_fresh: Bools) -> Ints:
        return np.where((fresh_rows >= 0) & use_fresh[fresh_rows], fresh_rows + len(previous), previous_rows)

    file_rows = arrow.from_numpy(select_rows(decisions.uses_fresh_files))
    user_rows = arrow.from_numpy(select_rows(decisions.is_added))
    combined = pool.take(select_rows(decisions.uses_fresh_labels))
    user_columns = {"id", "split", *SPLIT_COLUMNS, *get_user_columns(previous)}
    for name in images.column_names:
        if name != "label_source":
            combined = combined.with_column(name, images[name].take(user_rows if name in user_columns else file_rows))
    return combined


def assign_added_rows(
    previous: Manifest, fresh: Manifest, decisions: RowDecisions, dropped_images: Sequence[DroppedImage]
) -> Manifest:
    """Give each added row of `fresh` an unused id. A row that returns gets back its earlier id and split."""
    added_rows = np.flatnonzero(decisions.is_added).tolist()
    if not added_rows:
        return fresh
    ids, splits = list(fresh.ids), fresh.splits.copy()
    used_ids = {*previous.ids, *(image.id for image in dropped_images)}
    for row in added_rows:
        if (index := decisions.dropped_index[row]) >= 0 and (image := dropped_images[index]).id:
            ids[row] = image.id
            splits[row] = SPLITS.index(image.split) if image.split else splits[row]
            continue
        # Prefix the id with more and more of its directories, and finally with a number.
        directories = [part for part in fresh.get_name(row).split("/")[:-1] if part not in ("", "..")]
        prefixes = chain([""], (f"{name}/" for name in directories), (f"{number}//" for number in count(2)))
        ids[row] = next(prefix + ids[row] for prefix in prefixes if prefix + ids[row] not in used_ids)
        used_ids.add(ids[row])
    return fresh.with_column("id", arrow.from_strings(ids)).with_splits(splits)
