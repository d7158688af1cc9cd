"""Spreads small, independent numerical jobs over the cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import scipy.linalg  # noqa: F401 (loads the BLAS that the controller must find)
import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to the items in as many threads as torch has, each with one BLAS thread.

    That suits small matrices, and makes the rounding independent of the number of cores.
    """
    if (shared := _POOL.get()) is not None:
        return list(shared.map(function, items) if len(items) > 1 else map(function, items))
    workers = min(torch.get_num_threads(), len(items))
    with _libraries("blas").limit(limits=1):
        if workers <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(function, items))


@contextmanager
def small_matrices() -> Iterator[None]:
    """Leave the cores to `map_in_threads` alone.

    After each small product, the threads of BLAS and of torch would spin, and so slow the others.
    """
    if (workers := torch.get_num_threads()) == 1:
        yield
        return
    blas, openmp = (_libraries(kind).limit(limits=1) for kind in ("blas", "openmp"))
    with blas, openmp, ThreadPoolExecutor(workers) as pool:
        token = _POOL.set(pool)
        try:
            yield
        finally:
            _POOL.reset(token)


@cache
def _libraries(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)
