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
    if _POOL.get() is not None:
        return map_products(function, items)
    workers = min(torch.get_num_threads(), len(items))
    with _libraries("blas").limit(limits=1):
        if workers <= 1:
            return [function(item) for item in items]
        with _pool(workers) as pool:
            return list(pool.map(function, items))


def map_products(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` in parallel within `small_matrices`. Elsewhere a product has all threads."""
    pool = _POOL.get()
    return list(pool.map(function, items) if pool and len(items) > 1 else map(function, items))


@contextmanager
def small_matrices() -> Iterator[None]:
    """Leave the cores to the two functions above.

    After each small product, the threads of BLAS and of torch would spin, and so slow the others.
    """
    if (workers := torch.get_num_threads()) == 1:
        yield
        return
    blas, openmp = (_libraries(kind).limit(limits=1) for kind in ("blas", "openmp"))
    with blas, openmp, _pool(workers) as pool:
        token = _POOL.set(pool)
        try:
            yield
        finally:
            _POOL.reset(token)


def _pool(workers: int) -> ThreadPoolExecutor:
    """Make a pool in which torch starts no further threads. Each thread has its own such limit."""

    def limit() -> None:
        torch.get_num_threads()  # a thread's first call sets torch's default, so it goes first
        _libraries("openmp").limit(limits=1)

    return ThreadPoolExecutor(workers, initializer=limit)


@cache
def _libraries(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)
