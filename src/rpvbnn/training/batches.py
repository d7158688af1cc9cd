"""Rows as batches for Lightning."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from rpvbnn.fused.schedule import Schedule

Batch: TypeAlias = Sequence[Tensor]  # x (..., rows, features), y (rows,), and perhaps row weights

_ROWS_AT_ONCE = 4096


class Rows(Dataset[Batch]):
    """Tensors that are indexed a batch at a time."""

    def __init__(self, x: Tensor, y: Tensor, weights: Tensor | None = None) -> None:
        self.x, self._rest = (
            x,
            [y] if weights is None or bool((weights == 1).all()) else [y, weights],
        )

    def __len__(self) -> int:
        return len(self._rest[0])

    def __getitem__(self, rows: Any) -> Batch:
        return [self.x[..., rows, :], *(tensor[rows] for tensor in self._rest)]

    def blocks(self, size: int | None = None) -> list[Batch]:
        """All rows in order, as views."""
        size = size or _ROWS_AT_ONCE
        return [self[start : start + size] for start in range(0, len(self), size)]

    def loader(self, schedule: Schedule, first_epoch: int = 0) -> DataLoader[Batch]:
        """The batches that the fused engines would take."""
        return DataLoader(self, batch_size=None, sampler=_Scheduled(schedule, first_epoch))


class _Scheduled(Sampler[Any]):
    def __init__(self, schedule: Schedule, first_epoch: int) -> None:
        self._schedule, self._first, self._epoch = schedule, first_epoch, first_epoch

    def set_epoch(self, epoch: int) -> None:
        self._epoch = self._first + epoch

    def __len__(self) -> int:
        return self._schedule.batches

    def __iter__(self) -> Iterator[Tensor | slice]:
        if len(self) == 1:
            yield slice(None)
            return
        order = torch.from_numpy(self._schedule.orders(range(self._epoch, self._epoch + 1))[0])
        yield from (order[start:stop] for start, stop in pairwise(self._schedule.edges))
