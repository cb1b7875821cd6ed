"""Reads and writes video through PyAV."""

import struct
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, cast

from PIL import Image

from yolodata.core.errors import FileError, build_missing_extra_error
from yolodata.io.atomic import atomic_file
from yolov3.inference.result import Result

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_DEFAULT_FRAME_RATE = 25
_DISPLAY_TRANSPOSES = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
"""By the signs of a, b, c and d of the display matrix, which maps (x, y) to (a x + c y, b x + d y)."""


@dataclass(frozen=True)
class VideoInfo:
    name: str
    """The path, or the URL without its credentials."""
    transpose: Image.Transpose | None
    pixel_aspect: Fraction
    """The displayed width of a pixel over its height, after `transpose`."""
    time_base: Fraction
    frame_rate: Fraction


@dataclass(frozen=True)
class Frame:
    """A decoded frame, which is converted to RGB only when needed."""

    info: VideoInfo
    index: int
    timestamp: int
    """In units of `info.time_base`."""
    data: "VideoFrame"

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.data.width, self.data.height
        return (height, width) if _swaps_axes(self.info.transpose) else (width, height)

    def to_image(self) -> Image.Image:
        """Return the frame rotated and mirrored as a player shows it."""
        image = Image.fromarray(self.data.to_ndarray(format="rgb24"))
        return image if self.info.transpose is None else image.transpose(self.info.transpose)

    def to_model_image(self) -> Image.Image:
        """Return `to_image()` with square pixels, so that objects have their true proportions."""
        image = self.to_image()
        if self.info.pixel_aspect == 1:
            return image
        return image.resize((round(image.width * self.info.pixel_aspect), image.height), Image.Resampling.BILINEAR)

    def map_result(self, result: Result) -> Result:
        """Map a result for `to_model_image()` to the pixels of `to_image()`, and name its video and frame."""
        return replace(result.rescale(*self.size), path=self.info.name, frame=self.index)


def require_video_extra(name: str) -> None:
    if find_spec("av") is None:
        raise build_missing_extra_error("video", f"Reading {name}")


def read_video_file(path: str) -> Generator[Frame]:
    """Yield every frame of the file at `path`. A damaged file raises `FileError`."""
    require_video_extra(path)
    import av

    try:
        # A playlist with a video's suffix must not make FFmpeg access the network.
        with av.open(str(Path(path).resolve()), options={"protocol_whitelist": "file"}) as container:
            yield from decode_frames(container, path, thread_type="AUTO")
    except av.FFmpegError as error:
        raise FileError(path, "unreadable-file", f"cannot be decoded: {error.strerror}") from error


def decode_frames(container: "InputContainer", name: str, thread_type: str) -> Iterator[Frame]:
    """Yield the frames of the first video stream in `container`."""
    if not container.streams.video:
        raise FileError(name, "unreadable-file", "has no video stream")
    stream = container.streams.video[0]
    stream.codec_context.thread_type = thread_type
    info, next_timestamp = None, 0
    for index, data in enumerate(container.decode(stream)):
        info = info or _read_video_info(name, stream, data)
        timestamp = next_timestamp if data.pts is None else data.pts
        next_timestamp = timestamp + data.duration
        yield Frame(info, index, timestamp, data)


def _swaps_axes(transpose: Image.Transpose | None) -> bool:
    return any(a == 0 and value == transpose for (a, *_), value in _DISPLAY_TRANSPOSES.items())


def _read_video_info(name: str, stream: "VideoStream", first_frame: "VideoFrame") -> VideoInfo:
    transpose = None
    if (matrix := first_frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        entries = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)  # The nearest multiple of 90 degrees.
        signs = cast(tuple[int, int, int, int], tuple((entry > 0) - (entry < 0) for entry in entries))
        transpose = _DISPLAY_TRANSPOSES.get(signs)
    sample_aspect, time_base, frame_rate = (
        Fraction(value.numerator, value.denominator) if value else Fraction(default)
        for value, default in (
            (stream.sample_aspect_ratio, 1),
            (stream.time_base, Fraction(1, _DEFAULT_FRAME_RATE)),
            (stream.guessed_rate, _DEFAULT_FRAME_RATE),
        )
    )
    if not 1 / 8 <= sample_aspect <= 8:  # A damaged header.
        sample_aspect = Fraction(1)
    return VideoInfo(
        name, transpose, 1 / sample_aspect if _swaps_axes(transpose) else sample_aspect, time_base, frame_rate
    )


class VideoWriter(ExitStack):
    """Encodes an MP4 without sound, of the geometry of `first_frame`. The file appears when the context exits."""

    def __init__(self, path: Path, first_frame: Frame) -> None:
        import av

        super().__init__()
        self._info, self._last_timestamp = first_frame.info, -1
        temporary_path = self.enter_context(atomic_file(path))
        self._container = self.enter_context(av.open(str(temporary_path), "w", "mp4"))
        codec = "libx264" if "libx264" in av.codecs_available else "mpeg4"
        stream = self._container.add_stream(codec, self._info.frame_rate, {"preset": "veryfast"})
        self._stream = cast("VideoStream", stream)
        context = self._stream.codec_context
        self._stream.time_base = context.time_base = self._info.time_base
        context.sample_aspect_ratio = self._info.pixel_aspect
        context.width, context.height = (side + side % 2 for side in first_frame.size)  # 4:2:0 needs even sides.
        self.callback(lambda: self._container.mux(self._stream.encode(None)))

    def write(self, image: Image.Image, timestamp: int) -> None:
        import av

        data = av.VideoFrame.from_image(image)
        self._last_timestamp = max(self._last_timestamp + 1, timestamp)
        data.pts, data.time_base = self._last_timestamp, self._info.time_base
        self._container.mux(self._stream.encode(data))
