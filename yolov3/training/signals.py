"""Defers SIGINT and SIGTERM to the end of a training step, so that the saved state is consistent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class StopRequest:
    signal_number: int = 0
    """The deferred signal, or 0 if none has arrived."""

    @contextmanager
    def suppress_worker_errors(self) -> Iterator[None]:
        """Leave the `with` block without an error if it fails after SIGTERM, which also ends the loader workers."""
        try:
            yield
        except (RuntimeError, OSError, EOFError):
            if self.signal_number != signal.SIGTERM:
                raise


@contextmanager
def defer_stop_signals(*, allow_abort: bool) -> Iterator[StopRequest]:
    """Record SIGINT and SIGTERM in the yielded object instead of stopping. Has no effect outside the main thread.

    Args:
        allow_abort: Let a second SIGINT interrupt at once. Must be False under torchrun, which repeats the signal that
            its workers already got from the terminal.
    """
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return
    previous_handlers: dict[int, Any] = {}

    def record_signal(signal_number: int, _: object) -> None:
        request.signal_number = signal_number
        if signal_number == signal.SIGINT and allow_abort:
            signal.signal(signal.SIGINT, previous_handlers[signal.SIGINT])
        elif signal_number == signal.SIGTERM and hasattr(signal, "SIGCHLD"):
            # A SIGTERM to the process group also ends the loader workers, and torch's handler would raise mid-step.
            previous_handlers.setdefault(signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_DFL))

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        previous_handlers[signal_number] = signal.signal(signal_number, record_signal)
    try:
        yield request
    finally:
        for restored_signal, handler in previous_handlers.items():
            signal.signal(restored_signal, signal.SIG_DFL if handler is None else handler)
