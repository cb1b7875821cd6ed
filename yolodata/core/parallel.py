"""Runs one function over batches: in this process, on every core, or on a Dask cluster."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from yolodata.core.errors import YoloError, build_missing_extra_error

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MAX_WORKERS = 61
"""The most processes that Windows can wait on."""


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def choose_start_method() -> str:
    """Return `fork` on Linux unless the program selected `spawn`, and `spawn` elsewhere.

    Python's default, forkserver, imports everything again in each worker and runs an unguarded script once more.
    """
    from multiprocessing import get_start_method

    return "fork" if sys.platform == "linux" and get_start_method(allow_none=True) != "spawn" else "spawn"


@contextmanager
def map_batches[Batch, Result](
    function: Callable[[Batch], Result],
    batches: Sequence[Batch],
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Iterator[Result]]:
    """Start the work at once, and yield an iterator over the results in the order of `batches`.

    Leaving the context cancels the batches that have not started.

    Args:
        function: Picklable, and called with one batch.
        batches: Picklable arguments.
        workers: The maximum number of processes; None for one per core. With one, this process does the work lazily.
        scheduler: The address of a Dask scheduler to run on instead.
    """
    workers = min(workers or count_usable_cores(), len(batches))
    if scheduler:
        with _map_on_cluster(function, batches, scheduler) as results:
            yield results
    elif workers <= 1:
        yield map(function, batches)
    else:
        with start_process_pool(workers) as pool:
            yield pool.map(function, batches)


@contextmanager
def start_process_pool(workers: int) -> Iterator["Executor"]:
    """Yield a pool of up to `workers` processes. Leaving the context cancels the tasks that have not started."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    # Only the parent handles SIGINT. Each worker would otherwise print a traceback.
    context = get_context(choose_start_method())
    pool = ProcessPoolExecutor(min(workers, _MAX_WORKERS), context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield pool
    except BrokenProcessPool as error:
        raise YoloError(
            "A worker process died. Use fewer workers if memory ran out. On Windows and macOS, a script must "
            'make this call under `if __name__ == "__main__":`.'
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _map_on_cluster[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], scheduler: str
) -> Iterator[Iterator[Result]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise build_missing_extra_error("cluster", "`scheduler`") from error
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise YoloError(f"No Dask scheduler answers at {scheduler}. Start one with `dask scheduler`.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
            # Dask runs a dead worker's batches again elsewhere. Popping frees each result on the cluster.
            futures = client.map(function, batches, pure=False)[::-1]
            yield (futures.pop().result() for _ in batches)
        except TimeoutError as error:
            raise YoloError(f"{scheduler} has no workers. Start some with `dask worker {scheduler}`.") from error
        except KilledWorker as error:
            raise YoloError(f"Workers of {scheduler} keep dying on one batch. See their logs.") from error
