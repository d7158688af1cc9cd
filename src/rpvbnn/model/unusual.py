"""Detects samples, and whole files, that are unlike the training rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rpvbnn.arrays import Array, Floats, Floats32, Ints, Matrix, Reals, dense, row_chunks, slices
from rpvbnn.data.panel_values import PanelValues
from rpvbnn.data.preparation import CLIP, CONDENSING, Preparation, only
from rpvbnn.threads import map_in_threads

EMPTY = "empty"
MISSING = "mostly missing"
LACKING = "lacks the main features"
SCALE = "another scale or unit"
UNLIKE = "unlike any training sample"

# The columns of a row's statistics: four from `_raw_statistics`, and two from `_distances`.
_MISSING, _BLANK, _SIZE, _PEAKS, _SPREAD, _RESIDUAL = range(6)
_ROWS = 512
_COMPONENTS = 16
_LEAST_ROWS = 10
# With fewer features, an ordinary row may well lie near zero or near the mean.
_MANY = 10
# A row is unusual when a statistic lies outside the training rows' central 95% by this many widths
# of that range, and by at least the margin.
_WIDTHS = 0.6
_LEAST_MARGIN = 0.35
# A file of at least so many rows is unusual when a median has shifted by more than all of these.
_FILE_ROWS = 5
_FILE_ERRORS = 5.0  # standard errors
_FILE_DEVIATIONS = 1.25  # standard deviations of the training rows
_FILE_SHIFT = 0.1


@dataclass(frozen=True, eq=False)
class Reference:
    """Describes ordinary rows. An empty reference flags only rows that are mostly missing."""

    preparation: Preparation | None = None  # condenses a row
    sizes: Floats | None = None  # (measured,): each feature's mean absolute value
    components: Floats32 | None = None  # (count, condensed): the principal components
    usual: Floats | None = None  # (rows, statistics): of held-out training rows
    medians: Floats | None = None  # (strata, statistics): of those of each class or range

    @classmethod
    def learn(
        cls, x: Matrix, condensed: tuple[Preparation, Reals], folds: Ints, strata: Ints
    ) -> Self:
        some = np.unique(np.linspace(0, x.shape[0] - 1, _ROWS).astype(int))
        preparation, z, folds = condensed[0], condensed[1][some], folds[some]
        if len(some) < _LEAST_ROWS or not np.ptp(folds):
            return cls(preparation)
        chunks = [some[chunk] for chunk in slices(len(some), x.shape[1])]
        totals = [np.nansum(abs(_measurements(preparation, dense(x[c]))), 0, float) for c in chunks]
        sizes = np.sum(totals, axis=0) / len(some)
        raw = np.vstack(
            [_raw_statistics(_measurements(preparation, dense(x[c])), sizes) for c in chunks]
        )
        distances = np.empty((len(z), 2))

        def measure(fold: int) -> None:
            seen = z[folds != fold]
            deviation = np.where(seen.std(0) > 1e-6, seen.std(0), np.inf)
            own = ((z - seen.mean(0)) / deviation).clip(-CLIP, CLIP)
            held = folds == fold
            distances[held] = _distances(own[held], _principal_components(own[~held]))

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a table that is constant
            map_in_threads(measure, np.unique(folds).tolist())
            # Only for its single-threaded BLAS, whose rounding does not depend on the cores.
            [components] = map_in_threads(_principal_components, [z])
        usual, strata = np.hstack([raw, distances]), strata[some]
        common = np.flatnonzero(np.bincount(strata) >= _FILE_ROWS)
        medians = [np.median(own, 0) for own in (usual, *(usual[strata == s] for s in common))]
        return cls(preparation, sizes, components, usual, np.array(medians))

    @property
    def missing_share(self) -> float:
        """The share of the training rows' cells that were missing."""
        return 0.0 if self.usual is None else float(self.usual[:, _MISSING].mean())

    def reasons(self, x: Matrix, aligned: Sequence[Ints] = ()) -> Array:
        """Say why each row is unusual, or "". An aligned row is compared with its own batch."""
        found = self._statistics(x)
        tests = {EMPTY: found[:, _MISSING] == 1, MISSING: found[:, _MISSING] > 0.5}
        if (usual := self.usual) is not None and self.sizes is not None:
            for rows in aligned:
                own = self._statistics(x[rows], aligned=True)[:, _SIZE:]
                found[rows, _SIZE:] = own - np.median(own, 0) + np.median(usual[:, _SIZE:], 0)
            low, high = np.quantile(usual, [0.025, 0.975], axis=0)
            margin = np.maximum(_WIDTHS * (high - low), _LEAST_MARGIN)
            many = len(self.sizes) >= _MANY
            if not many:  # such a statistic is far from normal, and its low end says nothing
                margin = np.maximum(margin, 3 * _LEAST_MARGIN)
            low[_RESIDUAL] = -np.inf  # the training rows themselves have almost no residual
            outside = (found > high + margin) | (many & (found < low - margin))
            tests[EMPTY] |= (found[:, _BLANK] > 0) & (usual[:, _BLANK].mean() < 0.01)
            tests[MISSING] &= found[:, _MISSING] > high[_MISSING] + (1 - high[_MISSING]) / 4
            tests |= {SCALE: outside[:, _SIZE], UNLIKE: outside[:, _SPREAD:].any(1)}
        return np.select(list(tests.values()), list(tests), "").astype(object)

    def mismatch(self, x: Matrix) -> str | None:
        """Return a warning if these rows, taken together, differ from the training rows."""
        if self.usual is None or x.shape[0] < _FILE_ROWS:
            return None
        found = self._statistics(x)
        found, usual = found[found[:, _BLANK] == 0], self.usual
        if len(found) < _FILE_ROWS:
            return None
        shift = np.median(found, 0) - np.median(usual, 0)
        deviation = np.subtract(*np.quantile(usual, [0.84, 0.16], axis=0)) / 2
        error = 1.25 * deviation * np.sqrt(1 / len(found) + 1 / len(usual))  # of two medians
        least = np.maximum(_FILE_ERRORS * error, _FILE_DEVIATIONS * deviation).clip(_FILE_SHIFT)
        least[_SPREAD:] = np.maximum(least, 3 * deviation + _LEAST_MARGIN)[_SPREAD:]
        # A file of one class, such as cases only, may lie where that class does.
        offsets = 0 * usual[:1] if self.medians is None else self.medians - np.median(usual, 0)
        moved = np.abs(shift - shift.clip(offsets.min(0), offsets.max(0))) > least
        moved[_RESIDUAL] &= shift[_RESIDUAL] > 0
        if not moved[_SIZE:].any():
            return None
        if moved[_PEAKS] and shift[_PEAKS] > 0 and shift[_SIZE] > 0:
            cause = "They look like counts or intensities, given to a model of logarithms"
        elif moved[_PEAKS] and shift[_PEAKS] < 0:
            cause = "They look like logarithms, given to a model of unlogged values"
        elif moved[_SIZE]:
            cause = f"Their values are {np.exp(shift[_SIZE]):.3g} times as large, in another unit"
        else:
            cause = "They may be from another batch, platform or tissue"
        return (
            f"These samples as a whole lie outside the training range. {cause}. "
            "Prepare them as the training data were, or name their batch to have it aligned; "
            "otherwise the predictions may mean nothing."
        )

    def _statistics(self, x: Matrix, aligned: bool = False) -> Floats:
        preparation = self.preparation
        parts = []
        if preparation is None or self.sizes is None or self.components is None:
            return np.concatenate([np.isnan(dense(x[c])).mean(1) for c in row_chunks(x)])[:, None]
        if aligned:
            preparation = preparation.aligned(x, CONDENSING)
        for chunk in row_chunks(x):
            rows = dense(x[chunk])
            z = preparation.apply(rows, np.float64)
            raw = _raw_statistics(_measurements(preparation, rows), self.sizes)
            parts.append(np.hstack([raw, _distances(z, self.components)]))
        return np.vstack(parts)


def _measurements(preparation: Preparation, x: Reals) -> Reals:
    """Keep the measurements, if there are any. A panel's are relative to any reference."""
    if not preparation.measured.any():
        return x
    values = only(x, preparation.measured)
    return preparation.view.ratios(values) if isinstance(preparation.view, PanelValues) else values


def _raw_statistics(x: Reals, sizes: Floats) -> Floats:
    """Return each row's missing share, whether it is all 0, its log size and log peakedness."""
    present = ~np.isnan(x)
    size = np.abs(x, dtype=np.float64)
    size[~present] = 0
    total = size.sum(1)
    tiny = 1e-300
    usual = np.broadcast_to(sizes, x.shape).sum(1, where=present)
    with np.errstate(over="ignore"):
        peaks = np.square(size / (total[:, None] + tiny)).sum(1) * present.sum(1)
    logs = np.log([total + tiny, usual + tiny, np.maximum(peaks, 1)])
    return np.stack(
        [1 - present.mean(1), total == 0, (logs[0] - logs[1]).clip(-30), logs[2] / 2], 1
    )


def _distances(z: Reals, components: Floats32) -> Floats:
    """Return the logs of each row's mean square, and of its residual from the components."""
    whole = np.square(z).mean(1)
    left = whole - np.square(z @ components.T).sum(1) / z.shape[1]
    return np.log(np.stack([whole + 1e-4, left.clip(0) + 0.01 * whole + 1e-4], axis=1))


def _principal_components(z: Reals) -> Floats32:
    from sklearn.utils.extmath import randomized_svd

    if (count := min(_COMPONENTS, len(z) // 4, z.shape[1] // 4)) == 0:
        return np.empty((0, z.shape[1]), dtype=np.float32)
    return randomized_svd(z, count, n_iter=2, random_state=0)[2].astype(np.float32)
