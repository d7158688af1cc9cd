"""Regresses each feature on the outcome, on its measured cells and within the study's design."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import fdtrc

from rpvbnn.arrays import Floats, Ints, Mask, numbered, slices
from rpvbnn.likelihoods.base import Targets
from rpvbnn.outcomes.adjustment import span
from rpvbnn.seeds import generator

_ZERO = 1e-9  # a sum of squares below this is rounding, as all columns have a size of about 1
# A variance from fewer degrees of freedom is too erratic to weigh against a better one.
_LEAST_FREEDOM = 3
_LEAST_EXCESS = 0.1  # see `_tail_factor`
# Even then a p-value below this may be too small, so it is checked against permutations.
_RECHECKED = 0.002
_PERMUTED_CELLS = 1 << 21


class Tests(NamedTuple):
    """The results for each feature, which are NaN if it cannot be tested. k counts regressands."""

    p_values: Floats  # (features,)
    slopes: Floats  # (features, k), fitted together
    errors: Floats  # (features, k): their standard errors
    correlations: Floats  # (features, k): partial ones, with each regressand alone
    differences: Floats  # (features, k): its slope, in residual standard deviations


@dataclass(frozen=True, eq=False)
class Design:
    """The rows of a group that have one outcome are replicates, and are averaged to a *unit*."""

    units: Ints  # (rows,), numbered from 0; -1 for a row that takes no part
    groups: Ints  # (units,)
    outcome: Floats  # (rows, k): the regressands
    adjusters: Floats  # (rows, columns)

    @classmethod
    def of(cls, targets: Targets, adjusters: Floats, seen: Mask | bool = True) -> Self:
        """A class that only one group has is left out, as its test would be that group's."""
        likelihood = targets.likelihood
        outcome = likelihood.regressands(targets.labels).astype(np.float64)
        used = likelihood.predictable(targets.labels, targets.groups) & seen
        keys = pd.DataFrame(np.c_[targets.groups, outcome][used])
        units = np.full(len(used), -1)
        units[used] = keys.groupby(list(keys), sort=False).ngroup()
        first = np.unique(units[used], return_index=True)[1]
        return cls(units, numbered(targets.groups[used][first]), outcome, adjusters)

    def adjusted_for(self, column: Floats) -> Self:
        return replace(self, adjusters=np.c_[self.adjusters, column])

    def test(self, x: Floats) -> Tests:
        """Test the columns of `x` (rows, features), in which NaN is not measured."""
        k = self.outcome.shape[1]
        found = Tests(np.full(x.shape[1], np.nan), *np.full((4, x.shape[1], k), np.nan))
        if not len(self.groups):
            return found
        values = _means(x, self.units)
        design = _means(np.c_[self.outcome, self.adjusters], self.units)
        measured = ~np.isnan(values)
        values -= _means(values, np.zeros(len(values), np.int64))
        values[~measured] = 0
        sizes = np.sqrt(np.square(values).mean(0))
        varied = sizes > 1e-12 * np.fmax(np.fmax.reduce(x), -np.fmin.reduce(x))
        values /= np.where(varied, sizes, 1)
        # Complete features share one design, and each of the others has its own.
        complete = np.flatnonzero(varied & measured.all(0))
        gapped = np.flatnonzero(varied & ~measured.all(0))
        sets = [complete[None]] if len(complete) else []
        sets += [gapped[some, None] for some in slices(len(gapped), design.size)]
        for columns in sets:
            own = values[:, columns].swapaxes(0, 1)
            results = _test(own, measured[:, columns[:, 0]].T, design, k, self.groups)
            for whole, part in zip(found, results, strict=True):
                whole[columns] = part
        scale = sizes[:, None]
        return found._replace(slopes=found.slopes * scale, errors=found.errors * scale)


def _means(x: Floats, labels: Ints) -> Floats:
    """Average the measured cells of the rows that share a label. Rows labelled -1 are skipped."""
    rows = np.flatnonzero(labels >= 0)
    shape = labels.max() + 1, len(labels)
    sums = scipy.sparse.csr_array((np.ones(len(rows)), (labels[rows], rows)), shape=shape)
    totals = sums @ x
    means = totals / np.bincount(labels[rows])[:, None]
    gapped = np.isnan(totals).any(0)
    with np.errstate(invalid="ignore"):
        means[:, gapped] = (sums @ np.nan_to_num(x[:, gapped])) / (sums @ ~np.isnan(x[:, gapped]))
    return means


def _test(x: Floats, measured: Mask, design: Floats, k: int, groups: Ints) -> Tests:
    """Test x (designs, units, features), of which `measured` (designs, units) marks the cells.

    With several units in a group, the differences within groups and those between them have
    variances of their own. Each gives a score and its information, and those add. For pairs this
    is the paired t test, and where groups have one outcome each, the t test of their means.
    """
    table = np.concatenate([x, measured[..., None] * design], axis=2)
    features = x.shape[2]
    plain = _Fit.of(table, measured.sum(1), features, k)
    fits = [plain]
    if groups.max() + 1 < len(groups):
        hidden = np.where(measured[..., None], table, np.nan).swapaxes(0, 1)
        means = _means(hidden.reshape(len(groups), -1), groups).reshape(-1, *hidden.shape[1:])
        seen = (~np.isnan(means[..., 0])).sum(0)
        strata = (hidden - means[groups], measured.sum(1) - seen), (means, seen)
        fits = [_Fit.of(np.nan_to_num(t).swapaxes(0, 1), n, features, k) for t, n in strata]

    enough = np.max([fit.freedom * (fit.rank > 0) for fit in fits], axis=0).clip(1, _LEAST_FREEDOM)
    precisions = [fit.precision() * (fit.freedom >= enough)[:, None] for fit in fits]
    pairs = list(zip(precisions, fits, strict=True))
    informations = np.array([w[..., None, None] * fit.yy[:, None] for w, fit in pairs])
    score = np.sum([w[..., None] * fit.xy for w, fit in pairs], axis=0)
    traces = np.trace(informations, axis1=-2, axis2=-1)
    total = np.where(traces.sum(0) > 0, traces.sum(0), np.inf)
    if len(fits) > 1:
        inverse, rank = _inverse(informations.sum(0) / total[..., None, None])
    else:  # in which all features have one shape of information, which spares an inverse for each
        size = np.trace(plain.yy, axis1=-2, axis2=-1)[:, None, None]
        inverse, rank = (plain.inverse * size)[:, None], plain.rank[:, None] * np.isfinite(total)
    covariance = inverse / total[..., None, None]
    slopes = (covariance @ score[..., None])[..., 0]
    with np.errstate(all="ignore"):
        freedoms = np.array([fit.freedom.clip(1)[:, None] for fit in fits])
        freedom = 1 / ((traces / total) ** 2 / freedoms).sum(0)  # Satterthwaite's
        factor = _tail_factor(plain)
        p_values = fdtrc(factor * rank, factor * freedom, (slopes * score).sum(-1).clip(0) / rank)
        squares = np.diagonal(plain.yy, axis1=1, axis2=2)[:, None]
        squares = np.where(squares > _ZERO, squares, np.nan)
        left = (plain.xx[..., None] - plain.xy**2 / squares).clip(_ZERO)
        deviation = np.sqrt(left / (plain.freedom + plain.rank - 1)[:, None, None])
        correlations = plain.xy / np.sqrt(plain.xx[..., None] * squares)
    for at in np.flatnonzero((doubted := (factor < 1) & (p_values < _RECHECKED)).any(1)):
        own = plain.x[at][measured[at]][:, doubted[at]], plain.y[at][measured[at]]
        p_values[at, doubted[at]] = np.maximum(p_values[at, doubted[at]], _permuted(*own))
    errors = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1).clip(0))
    found = slopes, errors, correlations, plain.xy / squares / deviation
    return Tests(p_values, *(np.where(rank[..., None] > 0, part, np.nan) for part in found))


@dataclass(frozen=True, eq=False)
class _Fit:
    """Features and regressands less their regressions on the adjusters, and their products."""

    x: Floats  # (designs, units, features)
    y: Floats  # (designs, units, k)
    count: Ints  # (designs,): of the units that are independent
    xx: Floats  # (designs, features)
    xy: Floats  # (designs, features, k)
    yy: Floats  # (designs, k, k)
    inverse: Floats  # of yy
    rank: Ints  # (designs,): of yy
    freedom: Ints  # (designs,): of the residuals

    @classmethod
    def of(cls, table: Floats, count: Ints, features: int, k: int) -> Self:
        """`table` (designs, units, columns) has the features, k regressands, and the adjusters."""
        both, adjusters = np.split(table, [features + k], axis=2)
        inverse, used = _inverse(adjusters.mT @ adjusters)
        x, y = np.split(both - adjusters @ (inverse @ (adjusters.mT @ both)), [features], axis=2)
        inverse, rank = _inverse(yy := y.mT @ y)
        return cls(x, y, count, (x * x).sum(1), x.mT @ y, yy, inverse, rank, count - used - rank)

    def precision(self) -> Floats:
        """Return 1 / residual variance (designs, features), or 0 if there is nothing to test."""
        left = self.xx - (self.xy @ self.inverse * self.xy).sum(-1)
        testable = (self.xx > _ZERO) & (self.rank > 0)[:, None]
        return testable * self.freedom.clip(0)[:, None] / left.clip(_ZERO)


def _tail_factor(fit: _Fit) -> Floats:
    """Return the factor (designs, features) on both degrees of freedom (Box and Watson, 1962).

    If a feature and the outcome both rest on a few rows, as a rare taxon and a rare class do,
    chance gives a large F far more often than it does for normal values.
    """
    count = fit.count[:, None]
    rank = fit.rank[:, None]
    leverages = (fit.y @ fit.inverse * fit.y).sum(-1)
    of_outcome = count * np.square(leverages).sum(1, keepdims=True) - rank * (rank + 2)
    of_feature = count * np.square(np.square(fit.x)).sum(1) / fit.xx**2 - 3
    excess = of_feature.clip(0) * of_outcome.clip(0) / (2 * rank * count)
    return 1 / (1 + np.where(excess > _LEAST_EXCESS, excess, 0))


def _permuted(x: Floats, y: Floats) -> Floats:
    """Return the share of shuffles in which y (units, k) explains as much of each feature."""
    basis = span(y).astype(np.float32)
    orders = (
        generator("permutations").random((1 + _PERMUTED_CELLS // basis.size, len(y))).argsort(1)
    )
    shuffled = basis[orders].mT  # (shuffles, rank, units)
    shares = []
    for chunk in slices(x.shape[1], shuffled.size // len(y)):
        own = x[:, chunk].astype(np.float32)
        explained = np.square(np.tensordot(shuffled, own, 1)).sum(1)
        shares.append((explained > 0.999 * np.square(basis.T @ own).sum(0)).mean(0))
    return np.concatenate(shares)


def _inverse(squares: Floats) -> tuple[Floats, Ints]:
    """Return the pseudo-inverses and ranks of symmetric matrices (..., k, k)."""
    values, vectors = np.linalg.eigh(squares)
    kept = values > _ZERO * np.maximum(values[..., -1:], 1)
    scaled = vectors * (kept / np.where(kept, values, 1))[..., None, :]
    return scaled @ vectors.mT, kept.sum(-1)
