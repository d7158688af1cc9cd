"""SIGTERM and Ctrl-C only set a flag, so that training stops where its state is whole."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Shells and schedulers often deliver one signal twice in a row.
_ECHO_SECONDS = 1.0

_received: list[tuple[int, float]] = []
_listeners: list[Callable[[], None]] = []


class Stopped(BaseException):
    """Not an `Exception`, which Hydra would take for the failure of one job."""

    def __init__(self, number: int = signal.SIGTERM) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.number = number


@contextmanager
def listening(on_signal: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Blocks may nest. A second Ctrl-C stops at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, _note) for n in _SIGNALS} if in_main_thread else {}
    _listeners.append(on_signal)
    try:
        yield
    finally:
        _listeners.pop()
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if not _listeners:
            _received.clear()


def is_listening() -> bool:
    return bool(_listeners)


def stop_if_signalled() -> None:
    if _received:
        raise Stopped(_received[0][0])


def _note(number: int, frame: object) -> None:
    _received.append((number, time.monotonic()))
    if number == signal.SIGINT and _received[-1][1] > _received[0][1] + _ECHO_SECONDS:
        raise KeyboardInterrupt
    for listener in _listeners:
        listener()
