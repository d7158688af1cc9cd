"""The view in which a panel is chosen and fitted, which needs no column but the panel's own.

A value is taken as given, or as a logarithm if its block is skewed. If the block follows the
sequencing depth or the dilution, the value is first divided by the sum of a few reference features.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from rpvbnn.arrays import Floats, Ints, Mask, Reals
from rpvbnn.data.views import MANY_FEATURES, MOST_CODES, Logarithms, View

_CLOSED = 0.05  # totals that vary by less than this share have been made equal already
# Standard deviations of a logarithm: of depths that matter, and of a reference that is good enough.
_VARIED_DEPTH = 0.2
_GOOD_REFERENCE = 0.1
_WORTH_A_PLACE = 0.8  # a further reference must bring that error down to this share
_MOST_CANDIDATES = 1000
_CLEARLY = 2  # a log likelihood ratio, by which a column ignores the depth rather than follows it
_COMMON = 0.9  # the share of the samples in which a feature must be found to measure their depth
_FAINT = 0.002  # a reference below this share of its mean is too faint to divide by


@dataclass(frozen=True, eq=False)
class PanelValues(View):
    """Maps x to x, to log2(x + pseudocount), or to log2(x / reference + pseudocount)."""

    name = "panel"

    pseudocounts: Floats  # (features,); 0 where no logarithm is taken
    owners: Ints  # (features,): the block whose reference divides each, or -1
    shares: Floats  # (features,): each one's usual share of that reference; 0 if it is no part
    floors: Floats  # (features,): the least that its reference is taken to be

    @classmethod
    def of(cls, x: Reals, block: int, *, logged: bool, references: int) -> Self:
        """Learn one block's values, with at most so many reference features."""
        count = x.shape[1]
        view = cls(np.zeros(count), np.full(count, -1), np.zeros(count), np.zeros(count))
        if references and len(chosen := _references(x, references)):
            means = x[:, chosen].mean(0, dtype=np.float64)
            view.owners[:] = block
            view.shares[chosen] = means / means.sum()
            view.floors[:] = _rounded(_FAINT * means.sum())
        if logged:
            view.pseudocounts[:] = _rounded(_usual_least(view.ratios(x)))
        return view

    @property
    def is_reference(self) -> Mask:
        return self.shares > 0

    def keeping(self, kept: Ints | Mask) -> Self:
        return replace(self, **{name: array[kept] for name, array in vars(self).items()})

    def relearn(self, x: Reals) -> Self:
        return self

    def ratios(self, x: Reals) -> Floats:
        """Divide by the references. If one is missing, the others stand for the whole sum."""
        values = x.astype(np.float64)
        for block in np.unique(self.owners[self.owners >= 0]):
            own = self.owners == block
            parts = values[:, own & self.is_reference].clip(0)
            present = ~np.isnan(parts) @ self.shares[own & self.is_reference]
            total = np.nansum(parts, axis=1) / np.where(present > 0, present, np.nan)
            values /= np.where(own, np.maximum(total, self.floors[own][0])[:, None], 1)
        return values

    def apply(self, x: Reals) -> Reals:
        values, logged = self.ratios(x), self.pseudocounts > 0
        return np.log2(values.clip(0) + self.pseudocounts, out=values, where=logged)

    def formula(self, feature: int) -> str:
        """Write one feature's transform, in which R is its reference."""
        if not (pseudocount := self.pseudocounts[feature]):
            return "x"
        return f"log2(max(x, 0){' / R' * bool(self.owners[feature] >= 0)} + {pseudocount:g})"


def are_counts(x: Reals) -> bool:
    """Say whether one block's values are counts of reads, which another run would multiply."""
    values = x[x > 0]
    if not _may_have_depth(x) or (values % 1 == 0).mean() < _COMMON:
        return False
    return len(np.unique(values)) > MOST_CODES and (Logarithms.suits(x) or _depth_varies(x))


def are_diluted(x: Reals) -> bool:
    """Say whether one block's values are intensities that rise and fall together in a sample."""
    totals = np.nansum(x, axis=1)
    is_open = totals.std() > _CLOSED * totals.mean()
    return bool(_may_have_depth(x) and is_open and Logarithms.suits(x) and _depth_varies(x))


def log_depths(x: Reals) -> Floats:
    """Return each row's median log ratio to the others or, in a sparse table, its log total."""
    common = (x > 0).mean(0) >= _COMMON
    if 2 * common.sum() < MANY_FEATURES:
        totals = np.nansum(x.clip(0), axis=1, dtype=np.float64)
        return np.log(totals + _FAINT * totals.mean() + 1e-300)
    logs = pd.DataFrame(np.log(np.where(x[:, common] > 0, x[:, common], np.nan)), dtype=float)
    return (logs - logs.mean()).median(axis=1).fillna(0).to_numpy()


def _may_have_depth(x: Reals) -> bool:
    return x.shape[1] >= MANY_FEATURES and len(x) > 1 and Logarithms.allows(x)


def _depth_varies(x: Reals) -> bool:
    return _depth_variances(x)[0] > _VARIED_DEPTH**2


def _depth_variances(x: Reals) -> tuple[float, float]:
    """Return the variance of the log depth, and that of the noise in measuring it.

    Two halves of the features have their own noise, so their covariance is the depth's.
    """
    halves = np.cov(log_depths(x[:, ::2]), log_depths(x[:, 1::2]))
    return float(halves[0, 1]), float(halves.trace() / 2 - halves[0, 1])


def _references(x: Reals, most: int) -> Ints:
    """Add features without gaps one at a time, so that their sum best follows the depth."""
    found = (x > 0).mean(0) * (np.ptp(x, axis=0) > 0)  # which is False for a feature with gaps
    candidates = np.lexsort((-np.nansum(x, axis=0), -found))[:_MOST_CANDIDATES]
    candidates = candidates[found[candidates] > 0]
    values = x[:, candidates].clip(0)
    levels = values / np.exp(log_depths(x))[:, None]
    depth, noise = _depth_variances(x)
    if depth > noise:  # a column such as age may be steadier than any gene, yet ignore the depth
        follows = _log_spread(levels) < _log_spread(values) * np.exp(_CLEARLY / len(x))
        candidates, levels = candidates[follows], levels[:, follows]
    chosen: list[int] = []
    error = np.inf
    while len(chosen) < min(most, len(candidates)) and error > _GOOD_REFERENCE:
        errors = _log_spread(levels + levels[:, chosen].sum(1, keepdims=True))
        errors[chosen] = np.inf
        if errors.min() > _WORTH_A_PLACE * error:
            break
        chosen.append(int(errors.argmin()))
        error = errors.min()
    return candidates[chosen]


def _log_spread(x: Reals) -> Floats:
    """Return the standard deviation of each column's logarithm. A zero counts as 1% of its mean."""
    return np.log(x / x.mean(0, dtype=np.float64) + 0.01).std(0)


def _usual_least(x: Floats) -> float:
    """Return the median of the rows' least positive values."""
    least = x.min(1, where=x > 0, initial=np.inf)
    return float(np.median(least[np.isfinite(least)])) if np.isfinite(least).any() else 1.0


def _rounded(value: float) -> float:
    """Keep two digits, so that a published formula is short and exact."""
    return float(f"{value:.2g}")
