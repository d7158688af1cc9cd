"""SIGTERM and Ctrl-C are only noted, so that training stops where its state is whole."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Shells and schedulers often deliver one signal twice in a row.
_ECHO_SECONDS = 1.0


class Stopped(BaseException):
    """Not an `Exception`, which Hydra would take for the failure of one job."""

    def __init__(self, number: int = signal.SIGTERM) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.number = number


class Signals:
    """The handler of both signals. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []
        self._first: tuple[int, float] | None = None

    def __call__(self, number: int, frame: object) -> None:
        self._first = self._first or (number, time.monotonic())
        if number == signal.SIGINT and time.monotonic() > self._first[1] + _ECHO_SECONDS:
            raise KeyboardInterrupt
        for listener in self.listeners:
            listener()

    def stop_if_signalled(self) -> None:
        if self._first is not None:
            raise Stopped(self._first[0])


@contextmanager
def listening(on_signal: Callable[[], None] = lambda: None) -> Iterator[Signals]:
    """A block inside another shares its handler."""
    installed = signal.getsignal(signal.SIGTERM)
    signals = installed if isinstance(installed, Signals) else Signals()
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, signals) for n in _SIGNALS} if in_main_thread else {}
    signals.listeners.append(on_signal)
    try:
        yield signals
    finally:
        signals.listeners.remove(on_signal)
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def is_listening() -> bool:
    return isinstance(signal.getsignal(signal.SIGTERM), Signals)
