"""From an encoded table to the scaled matrix that a member's projection takes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rpvbnn.data.blocks import Matrix, dense, row_blocks, some_rows
from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.views import View
from rpvbnn.settings import PreprocessSettings
from rpvbnn.threads import map_in_threads

LEAST_BATCH = 10  # fewer rows cannot tell their batch from themselves
VIEW_ROWS = 512
_CELLS_IN_CACHE = 1 << 18


@dataclass(frozen=True, eq=False)
class Preparation:
    view: View
    measured: NDArray[np.bool_]  # (columns,): the view's, which are no category or covariate
    scaler: Preprocessor  # any covariates are the last of its outputs

    @classmethod
    def learn(
        cls, x: Matrix, kind: type[View], measured: NDArray[np.bool_], settings: PreprocessSettings
    ) -> tuple[Self, NDArray[np.float32]]:
        """From the training rows, which it also returns prepared."""
        out = np.empty(x.shape, dtype=np.float32)
        view, viewed, blocks = View(), x, list(row_blocks(x, _CELLS_IN_CACHE))
        if kind is not View:
            view, viewed = kind.learn(only(some_rows(x, VIEW_ROWS), measured)), out
            map_in_threads(
                lambda rows: np.copyto(out[rows], _through(view, measured, dense(x[rows]))), blocks
            )
        scaler = Preprocessor.learn(viewed, settings)
        map_in_threads(
            lambda rows: scaler.apply(dense(viewed[rows]), np.float32, out[rows]), blocks
        )
        return cls(view, measured, scaler), out

    def apply(
        self, x: Matrix, dtype: DTypeLike, room: NDArray[np.floating] | None = None
    ) -> NDArray[np.floating]:
        """The result lies at the start of `room`, if that is given."""
        out: NDArray[np.floating] = np.ndarray((x.shape[0], len(self.scaler.columns)), dtype, room)

        def fill(block: slice) -> None:
            viewed = _through(self.view, self.measured, dense(x[block]))
            self.scaler.apply(viewed, dtype, out[block])

        map_in_threads(fill, list(row_blocks(x, _CELLS_IN_CACHE)))
        return out

    def keeping(self, kept: NDArray[np.int64]) -> Self:
        return replace(self, scaler=self.scaler.keeping(kept))

    def aligned(self, batch: Matrix, settings: PreprocessSettings) -> Self:
        """With the measurements' view and scale learnt anew, from one batch's own rows."""
        own = self.learn(batch, type(self.view), self.measured, settings)[0]
        new, old = own.scaler.keeping(self.scaler.columns), self.scaler
        # What never varied in training has no weight that was learnt.
        renewed = self.measured[old.columns] & (old.deviation > 0)
        arrays = {k: np.where(renewed, getattr(new, k), kept) for k, kept in vars(old).items()}
        return replace(own, scaler=Preprocessor(**arrays))


def only(x: NDArray[np.floating], columns: NDArray[np.bool_]) -> NDArray[np.floating]:
    return x if columns.all() else x[:, columns]


def large_batches(batches: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """The rows of each batch that can be aligned."""
    large = np.flatnonzero(np.bincount(batches) >= LEAST_BATCH)
    return [np.flatnonzero(batches == batch) for batch in large]


def _through(
    view: View, measured: NDArray[np.bool_], x: NDArray[np.floating]
) -> NDArray[np.floating]:
    if measured.all() or type(view) is View:
        return view.apply(x)
    out = x.astype(np.float64)
    out[:, measured] = view.apply(x[:, measured])
    return out
