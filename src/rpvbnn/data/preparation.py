"""Turns an encoded table into what a projection takes: a view, imputation and scaling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from rpvbnn import arrays
from rpvbnn.arrays import Floats, Floats32, Ints, Mask, Matrix, Reals
from rpvbnn.data.blockwise import Blockwise
from rpvbnn.data.inputs import Inputs
from rpvbnn.data.outliers import are_outliers
from rpvbnn.data.views import View, natural_view
from rpvbnn.errors import InputError
from rpvbnn.settings import PreprocessSettings
from rpvbnn.threads import map_in_threads

LEAST_BATCH = 10  # fewer rows give no reliable mean and scale for their batch
VIEW_ROWS = 512
_CELLS_IN_CACHE = 1 << 18
CLIP = 4.0
CONDENSING = PreprocessSettings(clip=CLIP, wild=3.0)
_CONDENSED_FEATURES = 1000


@dataclass(frozen=True, eq=False)
class Scaler:
    """Centres, scales and clips the kept columns. Missing values and constant features become 0."""

    columns: Ints  # (kept,)
    mean: Floats  # (kept,)
    deviation: Floats  # (kept,), before scaling
    factor: Floats  # (kept,)
    limit: Floats  # (kept,): how far from 0 a scaled value may lie

    @classmethod
    def learn(cls, x: Matrix, settings: PreprocessSettings) -> Self:
        chunks = list(arrays.column_chunks(x))
        moments = map_in_threads(lambda c: _moments(arrays.dense(x[:, c]), settings.wild), chunks)
        mean, deviation = np.concatenate(moments, axis=1)
        if not np.isfinite(mean + deviation).all():
            column = np.flatnonzero(~np.isfinite(mean + deviation))[0] + 1
            raise InputError(f"Feature {column} has infinite or huge values; mark them as missing.")
        if settings.scaling == "standard":
            scale = deviation
        else:
            scale = np.full_like(deviation, np.sqrt(np.mean(deviation**2)))
        factor = np.divide(1, scale, out=np.zeros_like(scale), where=deviation > 0)
        limit = np.full_like(factor, settings.clip or np.inf)
        return cls(np.arange(x.shape[1]), mean, deviation, factor, limit)

    def keeping(self, kept: Ints) -> Self:
        """Return a scaler that gives only these of its outputs, in this order."""
        return type(self)(**{name: array[kept] for name, array in vars(self).items()})

    def apply(self, x: Reals, dtype: DTypeLike, out: Reals | None = None) -> Reals:
        out = np.empty((len(x), len(self.columns)), dtype=dtype) if out is None else out
        everything = np.array_equal(self.columns, np.arange(x.shape[1]))
        for chunk in arrays.row_chunks(out, 1 << 16):  # few enough to stay in the cache
            scaled = (x[chunk] if everything else x[chunk].take(self.columns, axis=1)) - self.mean
            scaled *= self.factor
            scaled[np.isnan(scaled)] = 0
            np.minimum(np.maximum(scaled, -self.limit, out=scaled), self.limit, out=out[chunk])
        return out


def _moments(chunk: Reals, limit: float | None) -> Floats:
    """Return each column's mean and standard deviation, without missing values and outliers."""
    absent = np.isnan(chunk)
    if limit is not None:
        absent |= are_outliers(chunk, limit)
    count = np.maximum(len(chunk) - np.count_nonzero(absent, axis=0), 1)
    values = chunk.astype(np.float64, order="C")
    with np.errstate(over="ignore", invalid="ignore"):
        values[absent] = 0
        mean = values.sum(0) / count
        values -= mean
        values[absent] = 0
        deviation = np.sqrt(np.square(values, out=values).sum(0) / count)
    # A constant's mean is off by rounding, which scaling would blow up.
    deviation[np.isfinite(mean) & (deviation <= 1e-12 * np.abs(mean))] = 0
    return np.stack([mean, deviation])


@dataclass(frozen=True, eq=False)
class Preparation:
    """A view and a scaler, which are learnt from the training rows and applied to any rows."""

    view: View
    measured: Mask  # (columns,): those that get the view, so no category or covariate
    scaler: Scaler  # any covariates are the last of its outputs

    @classmethod
    def learn(
        cls, x: Matrix, kind: Callable[[Reals], View], measured: Mask, settings: PreprocessSettings
    ) -> tuple[Self, Floats32]:
        """Learn from the training rows `x`. Returns the preparation and the prepared rows.

        `kind` learns the view from the measurements.
        """
        out = np.empty(x.shape, dtype=np.float32)
        view = kind(only(arrays.some_rows(x, VIEW_ROWS), measured))
        viewed = x
        chunks = list(arrays.row_chunks(x, _CELLS_IN_CACHE))

        def transform(rows: slice) -> None:
            out[rows] = apply_view(view, measured, arrays.dense(x[rows]))

        if type(view) is not View:
            map_in_threads(transform, chunks)
            viewed = out
        scaler = Scaler.learn(viewed, settings)
        map_in_threads(lambda r: scaler.apply(arrays.dense(viewed[r]), np.float32, out[r]), chunks)
        return cls(view, measured, scaler), out

    def apply(self, x: Matrix, dtype: DTypeLike, buffer: Reals | None = None) -> Reals:
        """Prepare rows. If a `buffer` is given, the result is written at its start."""
        out: Reals = np.ndarray((x.shape[0], len(self.scaler.columns)), dtype, buffer)

        def fill(chunk: slice) -> None:
            viewed = apply_view(self.view, self.measured, arrays.dense(x[chunk]))
            self.scaler.apply(viewed, dtype, out[chunk])

        map_in_threads(fill, list(arrays.row_chunks(x, _CELLS_IN_CACHE)))
        return out

    def keeping(self, kept: Ints) -> Self:
        return replace(self, scaler=self.scaler.keeping(kept))

    def without(self, absent: Mask) -> Self:
        """Give these columns their mean, whatever the view makes of a gap."""
        factor = np.where(absent[self.scaler.columns], 0, self.scaler.factor)
        return replace(self, scaler=replace(self.scaler, factor=factor))

    @property
    def reads_gaps(self) -> Mask:
        """Mark the columns in which a gap is a value to this view."""
        read = np.zeros_like(self.measured)
        read[self.measured] = self.view.reads_gaps(self.measured.sum())
        return read

    def aligned(self, batch: Matrix, settings: PreprocessSettings) -> Self:
        """Learn the measurements' view and scale again, from the rows of one batch."""
        own = self.learn(batch, self.view.relearn, self.measured, settings)[0]
        new = own.scaler.keeping(self.scaler.columns)
        old = self.scaler
        # A feature that was constant in training stays 0, as its weights were never trained.
        renewed = self.measured[old.columns] & (old.deviation > 0)
        fields = {k: np.where(renewed, getattr(new, k), kept) for k, kept in vars(old).items()}
        return replace(own, scaler=Scaler(**fields))


def only(x: Reals, columns: Mask) -> Reals:
    return x if columns.all() else x[:, columns]


def large_batches(batches: Ints) -> list[Ints]:
    """List the rows of each batch that is large enough to be aligned."""
    large = np.flatnonzero(np.bincount(batches) >= LEAST_BATCH)
    return [np.flatnonzero(batches == batch) for batch in large]


def apply_view(view: View, measured: Mask, x: Reals) -> Reals:
    """Apply the view to the `measured` columns, and leave the others as they are."""
    if measured.all() or type(view) is View:
        return view.apply(x)
    out = x.astype(np.float64)
    out[:, measured] = view.apply(x[:, measured])
    return out


def per_block(kinds: Sequence[type[View]], owners: Ints) -> Callable[[Reals], View]:
    """Make the function that learns each block's view, given the block of each measurement."""
    return kinds[0].learn if len(kinds) == 1 else partial(Blockwise.of, kinds=kinds, owners=owners)


def measured_blocks(x: Reals, inputs: Inputs) -> list[Reals]:
    """Cut out each block's measurements, in the rows that have it. A plain table is one block."""
    if not inputs.blocks:
        return [only(x, inputs.measured)]
    present = inputs.present(x).T
    return [x[has][:, inputs.measured & (inputs.block_of == i)] for i, has in enumerate(present)]


def natural_kind(x: Matrix, inputs: Inputs) -> Callable[[Reals], View]:
    """Make the function that learns each block's natural view: its logarithms, if it is skewed."""
    blocks = measured_blocks(arrays.some_rows(x, VIEW_ROWS), inputs)
    kinds = [natural_view(own) if own.size else View for own in blocks]
    return per_block(kinds, inputs.block_of[inputs.measured])


def condense(x: Matrix, inputs: Inputs, view: View | None = None) -> tuple[Preparation, Reals]:
    """Reduce a table to its most varied features, scaled, for comparing whole rows cheaply.

    Returns the preparation that gives it, and the condensed table (rows, at most 1,000). The
    `view` is by default each block's natural one.
    """
    rows = arrays.some_rows(x, VIEW_ROWS)
    kind = view.relearn if view else natural_kind(rows, inputs)
    preparation, scaled = Preparation.learn(rows, kind, inputs.measured, CONDENSING)
    # A feature that only a few rows have would set those rows apart.
    spread = np.abs(scaled).mean(0) ** 2 * preparation.scaler.deviation
    kept = np.sort(np.argsort(-spread, kind="stable")[:_CONDENSED_FEATURES])
    preparation = preparation.keeping(kept)
    whole = len(rows) == x.shape[0]
    return preparation, scaled[:, kept] if whole else preparation.apply(x, np.float32)
