"""Cameras and network streams. A thread decodes every frame, and the consumer receives only the newest."""

import errno
import os
import re
import sys
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from queue import Empty, Queue
from typing import TYPE_CHECKING

from yolodata.core.errors import FileError, UsageError
from yolov3.inference.video import Frame, decode_frames, require_video_extra

if TYPE_CHECKING:
    from av.container import InputContainer

TIMEOUT_SECONDS = 10.0
_SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "srt", "tcp", "udp", "rtp")
_STREAM_OPTIONS = {
    "protocol_whitelist": ",".join([*_SCHEMES, "tls", "crypto", "httpproxy"]),  # A playlist must not open local files.
    "analyzeduration": "500000",  # Microseconds. The default delays the first frame by 5 s.
}
_MILLISECOND = Fraction(1, 1000)


def is_live_source(source: str) -> bool:
    """Return whether `source` is a stream URL, or a camera index that is not also the name of a file."""
    if source.isascii() and source.isdecimal():
        return not os.path.lexists(source)
    scheme, separator, _ = source.partition("://")
    return bool(separator) and scheme.lower() in _SCHEMES


def get_display_name(source: int | str) -> str:
    """Return a name for results and messages: a URL loses its user name, password and query."""
    if str(source).isdecimal():
        return f"camera {source}"
    return re.sub(r"[?#].*", "", re.sub(r"(?<=://).*@", "", str(source)))


def read_newest_frames(source: int | str) -> Generator[Frame]:
    """Yield the newest frame of a camera index or stream URL each time the next is requested, and none twice.

    Timestamps are arrival times. A source that fails, or is silent for `TIMEOUT_SECONDS`, raises `FileError`.
    """
    name = get_display_name(source)
    if not (str(source).isdecimal() or is_live_source(str(source))):
        raise UsageError(f"`source` must be a camera index, or a URL with one of {', '.join(_SCHEMES)}; got '{name}'.")
    require_video_extra(name)
    newest: Queue[Frame | None] = Queue(maxsize=2)
    errors: list[FileError] = []
    is_stopped = threading.Event()
    reader = threading.Thread(target=_read_source, args=(source, newest, errors, is_stopped), daemon=True)
    reader.start()
    try:
        yield from iter(newest.get, None)
    finally:
        is_stopped.set()
        reader.join(timeout=1)
    if errors:
        raise errors[0]


def _read_source(
    source: int | str, newest: "Queue[Frame | None]", errors: list[FileError], is_stopped: threading.Event
) -> None:
    """Keep the last decoded frame in `newest`, and append None at the end."""
    import av

    name, start_time = get_display_name(source), None
    try:
        with _open_source(source) as container:
            for frame in decode_frames(container, name, thread_type="SLICE"):  # Frame threading adds latency.
                if is_stopped.is_set():
                    break
                start_time = start_time or time.monotonic()
                milliseconds = round(1000 * (time.monotonic() - start_time))
                with suppress(Empty):
                    newest.get_nowait()
                newest.put(replace(frame, info=replace(frame.info, time_base=_MILLISECOND), timestamp=milliseconds))
    except av.FFmpegError as error:
        if start_time and error.errno == errno.EIO and not str(source).isdecimal():  # The server closed the stream.
            return
        cause = f"no data for {TIMEOUT_SECONDS:g} s" if isinstance(error, av.ExitError) else error.strerror
        remedy = "Check that it is connected, and that the index or address is right"
        errors.append(FileError(name, "unreadable-file", f"cannot be read ({cause}). {remedy}."))
    except FileError as error:
        errors.append(error)
    finally:
        newest.put(None)


def _open_source(source: int | str) -> "InputContainer":
    import av

    if not str(source).isdecimal():
        return av.open(str(source), options=_STREAM_OPTIONS, timeout=TIMEOUT_SECONDS)
    device_format, device, options = _get_camera_arguments(int(source))
    return av.open(device, format=device_format, options=options, timeout=TIMEOUT_SECONDS)


def _get_camera_arguments(index: int) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's input format, device name and options for camera `index` on this platform."""
    platform_name: str = sys.platform
    if platform_name == "darwin":
        return "avfoundation", f"{index}:none", {"framerate": "30"}  # Cameras reject the default of 29.97.
    if platform_name != "win32":
        return "v4l2", f"/dev/video{index}", {}
    from av.device import enumerate_input_devices

    cameras = [device for device in enumerate_input_devices("dshow") if "video" in device.media_types]
    if index >= len(cameras):
        raise FileError(
            get_display_name(index), "unreadable-file", f"does not exist; there are {len(cameras)} cameras."
        )
    return "dshow", f"video={cameras[index].name}", {}
