"""Runs a plan on the workers, reusing cached results.

numpy and pyarrow are imported after the workers have started, so that loading them overlaps with the reading.
"""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from yolodata.core.parallel import count_usable_cores, map_batches
from yolodata.core.progress import Progress
from yolodata.ingest.fingerprints import NO_FINGERPRINT
from yolodata.ingest.options import ConvertOptions
from yolodata.ingest.plan import BATCH_SIZE
from yolodata.ingest.worker import Batch, fingerprint_batch, read_batch

if TYPE_CHECKING:
    from yolodata.core.arrays import Bools, Ints
    from yolodata.ingest.results import ItemResults


def read_items(
    batches: list[Batch], options: ConvertOptions, progress: Progress, cache_path: Path | None
) -> "ItemResults":
    """Return the result of every item of `batches`, and update the cache at `cache_path`."""
    if cache_path and cache_path.is_file():
        results, is_cache_current = _read_changed_items(batches, options, progress, cache_path)
    else:
        results, is_cache_current = _run_batches(batches, options, progress), False
    if cache_path and not is_cache_current:
        from yolodata.ingest.cache import save_results

        save_results(results, cache_path)

    is_undecided = results.get_field("is_exif_undecided") > 0
    if is_undecided.any() and results.get_field("exif_frame_vote").sum() > 0:
        batches = [replace(batch, prefer_stored_frame=True) for batch in batches]
        results = _replace_items(results.take(_get_indices(~is_undecided)), is_undecided, batches, options, progress)
    return results


def _import_later_stages() -> None:
    """Import what assembling and writing need, while the main process would otherwise wait for the workers."""
    for name in ("yolodata.ingest.assemble", "yolodata.ingest.cache", "pyarrow.parquet"):
        import_module(name)


def _count_workers(batches: list[Batch], options: ConvertOptions) -> int:
    """Return a process count that gives each at least BATCH_SIZE items, because starting one costs as much."""
    return min(options.workers or count_usable_cores(), max(sum(map(len, batches)) // BATCH_SIZE, 1))


def _run_batches(batches: list[Batch], options: ConvertOptions, progress: Progress) -> "ItemResults":
    num_items, num_done, shards = sum(map(len, batches)), 0, []
    with map_batches(read_batch, batches, _count_workers(batches, options), options.scheduler) as batch_results:
        _import_later_stages()
        from yolodata.ingest.results import ItemResults

        for batch_result in batch_results:
            shards.append(ItemResults.from_batch(batch_result))
            num_done += len(shards[-1])
            progress("Reading labels", num_done, num_items)
    return ItemResults.concatenate(shards)


def _read_changed_items(
    batches: list[Batch], options: ConvertOptions, progress: Progress, cache_path: Path
) -> tuple["ItemResults", bool]:
    """Return the results, and whether the cache contains exactly those."""
    progress("Looking for changed files", 0, 0)
    with map_batches(
        fingerprint_batch, batches, _count_workers(batches, options), options.scheduler
    ) as batch_fingerprints:
        import numpy as np

        _import_later_stages()
        from yolodata.ingest.cache import load_results

        cached = load_results(cache_path)
        fingerprints = np.frombuffer(b"".join(batch_fingerprints), np.int64)
    if not cached:
        return _run_batches(batches, options, progress), False

    cached_fingerprints = cached.get_field("fingerprint")
    order = np.argsort(cached_fingerprints)
    cached_indices = order.take(np.searchsorted(cached_fingerprints[order], fingerprints), mode="clip")
    is_changed = (cached_fingerprints[cached_indices] != fingerprints) | (fingerprints == NO_FINGERPRINT)
    unchanged = cached.take(cached_indices[~is_changed])
    if not is_changed.any():
        return unchanged, unchanged is cached
    del cached
    return _replace_items(unchanged, is_changed, batches, options, progress), False


def _get_indices(mask: "Bools") -> "Ints":
    return mask.nonzero()[0]


def _replace_items(
    other_results: "ItemResults", read_mask: "Bools", batches: list[Batch], options: ConvertOptions, progress: Progress
) -> "ItemResults":
    """Read the items where `read_mask` (items,) is True, and interleave them with the `other_results` of the rest."""
    selected_batches, start = [], 0
    for batch in batches:
        if indices := _get_indices(read_mask[start : start + len(batch)]).tolist():
            selected_batches.append(batch.select_items(indices))
        start += len(batch)
    results = type(other_results).concatenate([other_results, _run_batches(selected_batches, options, progress)])
    return results.take(read_mask.argsort(stable=True).argsort())
