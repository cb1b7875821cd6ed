"""`yolov3 detect` as a function: runs a detector on images, videos and live streams, and saves the results."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from itertools import groupby, islice
from pathlib import Path

from PIL import Image

from yolodata.core.errors import FileError
from yolov3.inference.detector import Detector
from yolov3.inference.live import is_live_source, read_newest_frames
from yolov3.inference.result import Result
from yolov3.inference.sinks import ResultWriter
from yolov3.inference.sources import Inputs, is_video
from yolov3.inference.video import Frame, read_video_file


def detect_and_save(
    detector: Detector,
    inputs: Inputs,
    output_directory: Path,
    kinds: Collection[str],
    on_error: Callable[[FileError], None],
    *,
    max_frames: int | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Result]:
    """Yield each result after saving it.

    Args:
        detector: The model and its thresholds.
        inputs: What to run it on.
        output_directory: Created if `kinds` is not empty.
        kinds: A subset of `OUTPUT_KINDS`.
        on_error: Receives the error of each unreadable source, which is then skipped.
        max_frames: The number of frames to process per video or live stream. None is all.
        should_stop: Called after each result. True ends the job and completes the output files.
    """
    with ResultWriter(output_directory, kinds, detector.classes, inputs) as writer:
        for result, frame in _detect_in_sources(detector, inputs.sources, writer, on_error, max_frames):
            try:
                writer.add(result, frame)
            except FileError as error:  # The file changed after it was decoded.
                on_error(error)
                continue
            yield result
            if should_stop():
                break
        writer.check_directory()


def _detect_in_sources(
    detector: Detector,
    sources: list[str],
    writer: ResultWriter,
    on_error: Callable[[FileError], None],
    max_frames: int | None,
) -> Iterator[tuple[Result, Frame | None]]:
    for has_frames, group in groupby(sources, lambda source: is_video(source) or is_live_source(source)):
        if not has_frames:
            yield from ((result, None) for result in detector.stream(group, on_error))
            continue
        for source in group:
            is_live = is_live_source(source)
            try:
                with closing(read_newest_frames(source) if is_live else read_video_file(source)) as all_frames:
                    frames = islice(all_frames, max_frames)
                    if is_live:
                        yield from ((detector.detect_frame(frame), frame) for frame in frames)
                    else:
                        yield from _detect_in_batches(detector, frames)
            except FileError as error:
                on_error(error)
            writer.finish_video()


def _detect_in_batches(detector: Detector, frames: Iterator[Frame]) -> Iterator[tuple[Result, Frame]]:
    pending_frames: deque[Frame] = deque()

    def convert_frames() -> Iterator[Image.Image]:
        for frame in frames:
            pending_frames.append(frame)
            yield frame.to_model_image()

    for result in detector.stream(convert_frames()):
        frame = pending_frames.popleft()
        yield frame.map_result(result), frame
