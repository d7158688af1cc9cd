"""Keeps the sweep open from the sweeper to the callback, between which Hydra passes nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rpvbnn.sweep.sweep import Sweep

_scopes: list[ExitStack] = []
_sweeps: list["Sweep"] = []


@contextmanager
def scope() -> Iterator[None]:
    """A sweep begun inside the block is closed at its end, and sees any error."""
    with ExitStack() as stack:
        _scopes.append(stack)
        stack.callback(_scopes.pop)
        yield


def begin(sweep: "Sweep") -> "Sweep":
    _scopes[-1].enter_context(sweep.opened())
    _sweeps.append(sweep)
    _scopes[-1].callback(_sweeps.pop)
    return sweep


def current() -> "Sweep":
    return _sweeps[-1]
