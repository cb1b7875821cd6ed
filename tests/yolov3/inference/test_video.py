import io
import os
import signal
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import product
from pathlib import Path
from queue import Queue

import numpy as np
import pytest
from PIL import Image

from tests.yolov3.inference.helpers import parse_json_lines
from yolodata.core.errors import FileError
from yolov3.inference import live
from yolov3.inference.detector import Detector
from yolov3.inference.video import read_video_file

av = pytest.importorskip("av")


def write_video(path, image, frame_count, rotation=0, is_mirrored=False, sample_aspect=1):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10)
        context = stream.codec_context
        context.width, context.height, context.bit_rate = *image.size, 10**7
        context.sample_aspect_ratio = Fraction(sample_aspect)
        stream.set_display_rotation(rotation, hflip=is_mirrored)
        for frame in [*(av.VideoFrame.from_image(image) for _ in range(frame_count)), None]:
            container.mux(stream.encode(frame))


@contextmanager
def serve_mjpeg(image):
    """Serve a multipart JPEG stream on loopback. Yield its URL, and a queue of frame counts to send; None closes it."""
    image.save(jpeg := io.BytesIO(), "JPEG", quality=95)
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (jpeg.tell(), jpeg.getvalue())
    frame_counts = Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.send_header("Connection", "close")
            self.end_headers()
            with suppress(ConnectionError):
                for count in iter(frame_counts.get, None):
                    self.wfile.write(part * count)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.timeout = 20
        (thread := threading.Thread(target=server.handle_request)).start()
        try:
            yield f"http://user:secret@127.0.0.1:{server.server_port}/video.mjpg?token=secret", frame_counts
        finally:
            frame_counts.put(None)
            thread.join()


def test_every_frame_is_detected_and_saved(run_detect, image_paths):
    write_video("clip.mp4", Image.open(image_paths[0]), 20)
    Path("bad.mp4").write_text("no video")
    outcome = run_detect("clip.mp4", "bad.mp4", "--json", "--out", "out", "--save", "pictures,voc,yolo,crops")
    results = parse_json_lines(outcome.out)
    assert [result["frame"] for result in results] == list(range(20))
    assert all(result["detections"] for result in results)
    assert outcome.code == 1
    assert "bad.mp4" in outcome.err
    assert [path.name for path in Path("out").glob("*.mp4")] == ["clip.mp4"]
    with av.open("out/clip.mp4") as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(np.arange(20) / 10)
    for pattern in ("voc/Annotations/clip-*.xml", "voc/JPEGImages/clip-*.jpg", "yolo/clip-*.txt", "crops/*/*_0.jpg"):
        assert len(list(Path("out").glob(pattern))) == 20
    assert len(parse_json_lines(run_detect("clip.mp4", "--json", "--save", "none", "--max-frames", 3).out)) == 3


@pytest.mark.parametrize(("rotation", "is_mirrored"), list(product([0, 90, 180, 270], [False, True])))
def test_frames_are_oriented_as_a_player_shows_them(rotation, is_mirrored):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    write_video("clip.mp4", stored, 1, rotation, is_mirrored)
    expected = np.rot90(np.asarray(stored), rotation // 90)  # Counterclockwise, then mirrored.
    (frame,) = read_video_file("clip.mp4")
    assert frame.size == expected.shape[1::-1]
    assert np.array_equal(np.asarray(frame.to_image()) > 128, (expected[:, ::-1] if is_mirrored else expected) > 128)


@pytest.mark.parametrize("rotation", [0, 90])
def test_sample_aspect_ratio_reaches_the_model_and_the_output(run_detect, detector, image_paths, rotation):
    image = Image.open(image_paths[0])
    width, height = image.width // 4 * 2, image.height // 2 * 2
    stored = image.resize((width, height)).rotate(-rotation, expand=True)
    write_video("clip.mp4", stored, 1, rotation, sample_aspect=Fraction(1, 2) if rotation else 2)
    result = run_detect("clip.mp4", "--json", "--out", "out").json
    assert (result["width"], result["height"]) == (width, height)
    expected = detector(image).rescale(width, height).detections[0]
    boxes = np.array([detection["box"] for detection in result["detections"] if detection["label"] == expected.label])
    assert np.abs(boxes - expected.box).max(axis=1).min() < 6
    with av.open("out/clip.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == 2


def test_live_stream_skips_to_the_newest_frame(detector, image_paths):
    with serve_mjpeg(Image.open(image_paths[0])) as (url, frame_counts):
        frame_counts.put(40)
        other_threads, results = set(threading.enumerate()), detector.stream_live(url)
        first = next(results)
        (reader,) = set(threading.enumerate()) - other_threads
        frame_counts.put(60)
        frame_counts.put(None)
        reader.join()  # The consumer is busy until all frames have arrived.
        assert [result.frame for result in results] == [99]
    assert first.frame < 40
    assert first.detections
    assert first.path.endswith("/video.mjpg")
    assert "secret" not in first.path


def test_silent_stream_times_out(detector, image_paths, monkeypatch):
    monkeypatch.setattr(live, "TIMEOUT_SECONDS", 0.3)
    with serve_mjpeg(Image.open(image_paths[0])) as (url, _), pytest.raises(FileError, match="cannot be read") as error:
        list(detector.stream_live(url))
    assert "secret" not in str(error.value)


@pytest.fixture
def default_sigint_handler():
    """A shell starts background jobs with SIGINT ignored, and the test process would inherit that."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
def test_ctrl_c_completes_the_outputs_of_a_live_stream(run_detect, image_paths, monkeypatch):
    detect_frame = Detector.detect_frame

    def interrupt_and_detect(self, frame):
        signal.raise_signal(signal.SIGINT)
        return detect_frame(self, frame)

    monkeypatch.setattr(Detector, "detect_frame", interrupt_and_detect)
    with serve_mjpeg(Image.open(image_paths[0])) as (url, frame_counts):
        frame_counts.put(40)
        outcome = run_detect(url, "--save", "pictures,jsonl", "--out", "out")
    assert outcome.code == 0
    assert "secret" not in outcome.out + Path("out/detections.jsonl").read_text()
    assert len(list(read_video_file("out/video.mp4"))) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_camera_index_opens_the_platforms_device(run_detect, image_paths, monkeypatch):
    write_video("camera.mp4", Image.open(image_paths[0]), 1)
    open_container, devices = av.open, []

    def open_camera(device, **options):
        devices.append((options["format"], device))
        return open_container("camera.mp4" if device == "/dev/video2" else "missing.mp4")

    monkeypatch.setattr(av, "open", open_camera)
    monkeypatch.setattr(live, "sys", type("sys", (), {"platform": "linux"}))
    assert run_detect(2, "--json", "--save", "none").json["path"] == "camera 2"
    outcome = run_detect(3, "--save", "none")
    assert outcome.code == 1
    assert "camera 3: cannot be read" in outcome.err
    assert devices == [("v4l2", "/dev/video2"), ("v4l2", "/dev/video3")]
    os.mkdir("2")
    assert not live.is_live_source("2")
