"""Groups a stream of images into batches of one shape, and restores their order afterwards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from yolov3.inference.engines.base import Engine, Outputs
from yolov3.inference.preprocessor import InputImage
from yolov3.inference.result import Result

_MAX_LAG_BATCHES = 16
"""An incomplete batch runs once its first image is this many batch sizes behind the newest image."""


@dataclass
class Batch:
    """Images of one input shape. No image is padded to match another, so no result depends on the rest of its batch."""

    images: Tensor
    """uint8 (capacity, height, width, 4)."""
    indices: list[int] = field(default_factory=list)
    """Each image's position in the stream."""
    paths: list[str | None] = field(default_factory=list)
    sizes: list[tuple[int, int]] = field(default_factory=list)

    @property
    def input_shape(self) -> tuple[int, int]:
        return self.images.shape[2], self.images.shape[1]


class BatchScheduler:
    """Keeps one batch running on `engine` while `postprocess` turns the outputs of the previous one into results."""

    def __init__(self, engine: Engine, batch_size: int, postprocess: Callable[[Batch, Outputs], list[Result]]) -> None:
        self._engine, self._batch_size, self._postprocess = engine, batch_size, postprocess
        self._open_batches: dict[tuple[int, ...], Batch] = {}
        self._running: tuple[Batch, Callable[[], Outputs]] | None = None
        self._results: dict[int, Result] = {}
        self._input_count = self._output_count = 0

    def add(self, image: InputImage) -> Iterator[Result]:
        """Copy `image` into a batch, and yield the results that are now next in order."""
        shape = image.pixels.shape
        if shape not in self._open_batches:
            self._open_batches[shape] = Batch(self._engine.allocate_batch((self._batch_size, *shape)))
        batch = self._open_batches[shape]
        batch.images.numpy()[len(batch.indices)] = image.pixels
        batch.indices.append(self._input_count)
        batch.paths.append(image.path)
        batch.sizes.append(image.size)
        self._input_count += 1

        oldest_shape, oldest_batch = next(iter(self._open_batches.items()))
        if len(batch.indices) == self._batch_size:
            yield from self._submit_batch(shape)
        elif self._input_count - oldest_batch.indices[0] >= _MAX_LAG_BATCHES * self._batch_size:
            yield from self._submit_batch(oldest_shape)

    def flush(self) -> Iterator[Result]:
        """Run the incomplete batches, and yield all remaining results."""
        for shape in list(self._open_batches):
            yield from self._submit_batch(shape)
        yield from self._replace_running_batch(None)

    def _submit_batch(self, shape: tuple[int, ...]) -> Iterator[Result]:
        batch = self._open_batches.pop(shape)
        with torch.inference_mode():
            get_outputs = self._engine.submit(batch.images[: len(batch.indices)])
        yield from self._replace_running_batch((batch, get_outputs))

    def _replace_running_batch(self, running: tuple[Batch, Callable[[], Outputs]] | None) -> Iterator[Result]:
        previous, self._running = self._running, running
        if previous:
            batch, get_outputs = previous
            self._results.update(zip(batch.indices, self._postprocess(batch, get_outputs()), strict=True))
        while self._output_count in self._results:
            self._output_count += 1
            yield self._results.pop(self._output_count - 1)
