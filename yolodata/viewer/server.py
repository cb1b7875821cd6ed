"""Runs the viewer on a loopback port, in background threads."""

import logging
import os
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from yolodata.core.errors import UsageError, YoloError
from yolodata.storage.manifest_file import DEFAULT_PATH
from yolodata.viewer.workspace import Workspace

HOST = "127.0.0.1"
DEFAULT_PORT = 8765
_FLUSH_POLL_SECONDS = 0.5
_EARLY_ERROR_TIMEOUT_SECONDS = 0.05
_SHUTDOWN_TIMEOUT_SECONDS = 2

_logger = logging.getLogger(__name__)


class Viewer:
    """A running viewer. Use it as a context manager, or call `close`."""

    def __init__(self, manifest_path: Path, predictions_path: Path | None, port: int | None) -> None:
        """Start serving, so that a browser can load the page while a large manifest is still being read."""
        executor = ThreadPoolExecutor(1)
        self._loading = executor.submit(Workspace, manifest_path, predictions_path)
        executor.shutdown(wait=False)
        # Imported here, while parquet decoding has released the GIL.
        import uvicorn

        from yolodata.viewer.routes import build_app

        with suppress(TimeoutError):  # Most invalid inputs are thus reported before there is a URL.
            self._loading.result(_EARLY_ERROR_TIMEOUT_SECONDS)
        listener = _listen(port)
        # Accepted sockets inherit this. Without it, a body waits up to 40 ms for the headers' acknowledgment.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.token = secrets.token_urlsafe(24)
        self.port: int = listener.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}/?token={self.token}"
        """The address to open. Whoever has it can read and edit the dataset."""
        config = uvicorn.Config(
            build_app(self._loading.result, self.token),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=self._server.run, args=([listener],), name="viewer-server", daemon=True),
            threading.Thread(target=self._flush_when_idle, name="viewer-flush", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    @property
    def workspace(self) -> Workspace:
        """Waits until the inputs are loaded, and raises YoloError if they are invalid."""
        return self._loading.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the viewer is closed or the calling thread is interrupted."""
        while self._threads[0].is_alive():  # On Windows, Ctrl+C does not interrupt a wait that has no timeout.
            self._closed.wait(_FLUSH_POLL_SECONDS)

    def close(self) -> None:
        """Stop the server, and move the journal of corrections into the parquet file."""
        self._server.should_exit = True
        self._closed.set()
        for thread in self._threads:
            thread.join()
        if self._loading.exception() is None:
            self.workspace.flush()

    def _flush_when_idle(self) -> None:
        while self._loading.exception() is None and not self._closed.wait(_FLUSH_POLL_SECONDS):
            if self.workspace.is_flush_due():
                try:
                    self.workspace.flush()
                except (YoloError, OSError) as error:
                    _logger.warning("The corrections stay in the journal for now: %s", error)


def start_viewer(
    manifest_path: str | os.PathLike[str] = DEFAULT_PATH,
    predictions: str | os.PathLike[str] | None = None,
    *,
    port: int | None = None,
) -> Viewer:
    """Serve a manifest on 127.0.0.1, and return once it is loaded.

    Args:
        manifest_path: The manifest file, which also receives the corrections.
        predictions: A predictions file, or the output directory of `detect`, `eval` or `audit`.
        port: The TCP port, or 0 for any free one. By default 8765, or any free port if that is in use.
    """
    if not isinstance(manifest_path, str | os.PathLike):
        raise UsageError("`manifest_path` must be a path, as corrections are saved there. Call write_manifest first.")
    with ExitStack() as stack:
        viewer = Viewer(Path(manifest_path), None if predictions is None else Path(predictions), port)
        stack.enter_context(viewer)
        for note in viewer.workspace.notes:
            _logger.warning("%s", note)
        stack.pop_all()
    return viewer


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((HOST, DEFAULT_PORT))
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise YoloError(f"Cannot listen on {HOST}:{port} ({cause}). Choose another `port`.") from error
