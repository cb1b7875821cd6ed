"""Decodes image files concurrently, and yields them in order."""

import gc
import math
import mmap
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import batched, chain, islice
from multiprocessing import current_process, get_context, parent_process
from typing import NamedTuple

import numpy as np
import torch

from yolodata.core.errors import FileError, YoloError
from yolodata.core.parallel import choose_start_method, count_usable_cores
from yolov3.data.preprocess import Pixels
from yolov3.inference.preprocessor import DeferredFile, FilePath, InputImage, PrefetchResult, Preprocessor

_MAX_THREADS, _MAX_PROCESSES = 16, 24
_MIN_FILES_FOR_PROCESSES = 512
_WINDOW_BYTES = 100_000_000
_MAX_CPU_WINDOW, _MAX_GPU_WINDOW = 24, 128
_CHUNK_BYTES = 6_000_000
_MAX_CHUNK_SIZE = 16
_CHUNKS_PER_WORKER = 3


def prefetch_files(
    paths: Iterable[FilePath], preprocessor: Preprocessor, device: torch.device, *, allow_processes: bool
) -> Iterator[PrefetchResult]:
    """Yield `preprocessor.prefetch(path)` for each path. An image's pixels are valid until the next is requested."""
    num_cores = count_usable_cores()
    if device.type == "cpu":  # Decoding while the model runs would stall its threads, so the two alternate.
        with ThreadPoolExecutor(min(num_cores, _MAX_THREADS)) as pool:
            for window in batched(paths, _get_window_size(preprocessor, _MAX_CPU_WINDOW)):
                yield from list(pool.map(preprocessor.prefetch, window))
        return
    remaining = iter(paths)
    first_paths = list(islice(remaining, _MIN_FILES_FOR_PROCESSES))
    can_fork = allow_processes and choose_start_method() == "fork" and not current_process().daemon
    if can_fork and num_cores > 2 and len(first_paths) == _MIN_FILES_FOR_PROCESSES:
        yield from prefetch_in_processes(
            chain(first_paths, remaining), preprocessor, min(num_cores - 1, _MAX_PROCESSES)
        )
    else:
        yield from prefetch_in_threads(chain(first_paths, remaining), preprocessor, min(num_cores, _MAX_THREADS))


def prefetch_in_threads(
    paths: Iterable[FilePath], preprocessor: Preprocessor, num_threads: int
) -> Iterator[PrefetchResult]:
    """Decode ahead of the consumer. The interpreter lock limits the rate to that of two or three cores."""
    pending: deque[Future[PrefetchResult]] = deque()
    with ThreadPoolExecutor(num_threads) as pool:
        for path in paths:
            pending.append(pool.submit(preprocessor.prefetch, path))
            if len(pending) == _get_window_size(preprocessor, _MAX_GPU_WINDOW):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _get_window_size(preprocessor: Preprocessor, max_size: int) -> int:
    return min(max(_WINDOW_BYTES // preprocessor.max_input_bytes, 2), max_size)


class _SharedImage(NamedTuple):
    """An `InputImage` whose pixels are in the shared buffer."""

    path: str | None
    size: tuple[int, int]
    shape: tuple[int, ...]


_ChunkResult = list[_SharedImage | DeferredFile | FileError]
_worker_state: tuple[Preprocessor, Pixels]


def prefetch_in_processes(
    paths: Iterable[FilePath], preprocessor: Preprocessor, num_workers: int
) -> Iterator[PrefetchResult]:
    """Decode in forked workers, which write the pixels into a ring buffer with one entry per pending chunk of files."""
    image_bytes = preprocessor.max_input_bytes
    chunk_size = min(max(1, _CHUNK_BYTES // image_bytes), _MAX_CHUNK_SIZE)
    ring_size = num_workers * (_CHUNKS_PER_WORKER if image_bytes <= _CHUNK_BYTES else 1) + 1
    # An anonymous mapping is not subject to the size limit of /dev/shm, and leaves no file behind.
    memory = mmap.mmap(-1, ring_size * chunk_size * image_bytes)
    ring = np.frombuffer(memory, np.uint8).reshape(ring_size, chunk_size, image_bytes)
    pending: deque[tuple[int, Future[_ChunkResult]]] = deque()

    def read_oldest_chunk() -> Iterator[PrefetchResult]:
        ring_index, future = pending.popleft()
        for buffer, item in zip(ring[ring_index], future.result(), strict=False):
            if isinstance(item, _SharedImage):
                yield InputImage(item.path, item.size, buffer[: math.prod(item.shape)].reshape(item.shape))
            else:
                yield item

    pool = ProcessPoolExecutor(num_workers, get_context("fork"), _initialize_worker, (preprocessor, ring))
    try:
        for chunk_index, chunk in enumerate(batched((os.fspath(path) for path in paths), chunk_size)):
            ring_index = chunk_index % ring_size
            pending.append((ring_index, pool.submit(_decode_chunk, chunk, ring_index)))
            if len(pending) == ring_size:
                yield from read_oldest_chunk()
        while pending:
            yield from read_oldest_chunk()
    except BrokenProcessPool as error:
        raise YoloError("An image decoding process died, probably for lack of memory. Use a smaller `size`.") from error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _initialize_worker(preprocessor: Preprocessor, ring: Pixels) -> None:
    global _worker_state
    _worker_state = (preprocessor, ring)
    gc.freeze()  # Collecting the parent's CUDA tensors would crash a forked process.
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphaned worker would keep the parent's GPU memory allocated."""
    parent = parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _decode_chunk(paths: tuple[str, ...], ring_index: int) -> _ChunkResult:
    preprocessor, ring = _worker_state
    results: _ChunkResult = []
    for buffer, item in zip(ring[ring_index], map(preprocessor.prefetch, paths), strict=False):
        if isinstance(item, InputImage):
            buffer[: item.pixels.size] = item.pixels.reshape(-1)
            results.append(_SharedImage(item.path, item.size, item.pixels.shape))
        else:
            results.append(item)
    return results
