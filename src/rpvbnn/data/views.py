"""Views of a table: ways to make its measurements comparable, which compete for weight.

A view treats each row on its own, with what it learnt from the training rows. To add one, write
its class, and list its name here and in `ViewName`. `x` is always (rows, features), with NaN where
a value is missing.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from rpvbnn.arrays import Floats, Floats32, Mask, Reals, column_chunks

# Fewer features than this say too little about a sample as a whole.
MANY_FEATURES = 20
MOST_CODES = 20  # whole numbers of so few kinds are genotypes or grades, and no counts
_SKEW = 2.5
_STRAY_NEGATIVES = 1e-3
_KNOTS = 32
_SMOOTH = 0.1
_LEAST_GAPS = 3  # and as many values, for a feature's gaps to tell anything
_RANK_OF_A_GAP = -_KNOTS  # as far below the lowest rank as the median lies above it


@dataclass(frozen=True, eq=False)
class View:
    """The base of all views, which leaves the table as it is."""

    name: ClassVar[str] = "raw"
    needs: ClassVar[str] = ""
    distinct: ClassVar[bool] = False  # whether to try it even if it is nearly another view

    @classmethod
    def suits(cls, x: Reals) -> bool:
        """Say whether the view is worth trying on such values."""
        return True

    @classmethod
    def allows(cls, x: Reals) -> bool:
        """Say whether the view can be computed at all. `needs` gives the condition in words."""
        return True

    @classmethod
    def learn(cls, x: Reals) -> Self:
        return cls()

    def relearn(self, x: Reals) -> Self:
        """Learn the same kind of view from other rows."""
        return self.learn(x)

    def apply(self, x: Reals) -> Reals:
        return x

    def reads_gaps(self, features: int) -> Mask:
        """Mark the features in which a gap is a value."""
        return np.zeros(features, dtype=bool)


@dataclass(frozen=True, eq=False)
class Logarithms(View):
    """Scales samples to equal totals, adds a pseudocount, takes logarithms and centres them."""

    name = "log"
    needs = "values that are not negative"

    pseudocount: Floats  # ()
    totals: Floats  # (features,) or (0,): see `_equalise_totals`
    centre: Floats  # (features,) or (0,): the mean of each logarithm

    @classmethod
    def suits(cls, x: Reals) -> bool:
        """Say whether the positive values' mean is far above their median."""
        if not cls.allows(x):
            return False
        count = np.count_nonzero(positive := x > 0)
        mean = np.fmax(x, 0).sum(dtype=np.float64) / count
        return bool(2 * np.count_nonzero(positive & (x < mean / _SKEW)) > count)

    @classmethod
    def allows(cls, x: Reals) -> bool:
        return bool(np.count_nonzero(x < 0) <= _STRAY_NEGATIVES * x.size and (x > 0).any())

    @classmethod
    def learn(cls, x: Reals) -> Self:
        whole = x.shape[1] >= MANY_FEATURES
        totals = _totals(x) if whole else np.empty(0)
        scaled = _equalise_totals(x, totals)
        least = np.where(scaled > 0, scaled, np.inf).min(1, initial=np.inf)
        least = least[np.isfinite(least)]
        view = cls(np.array(np.median(least) if len(least) else 1.0), totals, np.empty(0))
        return cls(view.pseudocount, totals, _means(view.apply(x))) if whole else view

    def apply(self, x: Reals) -> Reals:
        logs = np.maximum(_equalise_totals(x, self.totals), 0, dtype=np.float64)
        logs += self.pseudocount
        np.log(logs, out=logs)
        if len(self.centre):  # about the features' means, so that missing ones shift nothing
            logs -= _means((logs - self.centre).T)[:, None]
        return logs


@dataclass(frozen=True, eq=False)
class FeatureRanks(View):
    """Replaces each value by its mid-rank among its feature's quantiles, which resists outliers."""

    name = "rank"

    knots: Floats32  # (quantiles, features)
    totals: Floats  # (features,) or (0,): see `_equalise_totals`

    @classmethod
    def learn(cls, x: Reals) -> Self:
        counts = x.shape[1] >= MANY_FEATURES and Logarithms.suits(x)
        totals = _totals(x) if counts else np.empty(0)
        scaled = _equalise_totals(x, totals)
        shares = (np.arange(_KNOTS) + 0.5) / _KNOTS
        knots = np.empty((_KNOTS, x.shape[1]), dtype=np.float32)
        for chunk in column_chunks(x):
            ordered = np.sort(scaled[:, chunk].T.astype(np.float32, order="C"))
            places = (shares * (~np.isnan(ordered)).sum(1, keepdims=True)).astype(np.intp)
            knots[:, chunk] = np.nan_to_num(np.take_along_axis(ordered, places, axis=1)).T
        return cls(knots, totals)

    def apply(self, x: Reals) -> Reals:
        values = _equalise_totals(x, self.totals).astype(np.float32)
        ranks = np.zeros(x.shape, dtype=np.uint8)
        for knot in self.knots:  # with so few, counting is faster than searching
            ranks += (values > knot).view(np.uint8)
            ranks += (values >= knot).view(np.uint8)
        return np.where(np.isnan(values), values, ranks)


@dataclass(frozen=True, eq=False)
class GapsLowest(FeatureRanks):
    """Ranks a gap below all of its feature's values, as if that were too faint to measure."""

    name = "gaps"
    needs = "a feature with gaps"
    distinct = True  # one feature's gaps may be the marker

    gapped: Mask  # (features,); in the others, a gap says nothing

    @classmethod
    def suits(cls, x: Reals) -> bool:
        return bool(has_gaps(x).any())

    allows = suits

    @classmethod
    def learn(cls, x: Reals) -> Self:
        ranks = FeatureRanks.learn(x)
        return cls(ranks.knots, ranks.totals, has_gaps(x))

    def apply(self, x: Reals) -> Reals:
        return np.where(np.isnan(x) & self.gapped, np.float32(_RANK_OF_A_GAP), super().apply(x))

    def reads_gaps(self, features: int) -> Mask:
        return self.gapped


@dataclass(frozen=True, eq=False)
class SampleRanks(View):
    """Replaces each value by its rank within its sample, which ignores that sample's scale."""

    name = "sample_rank"
    needs = "at least two features"

    @classmethod
    def suits(cls, x: Reals) -> bool:
        return x.shape[1] >= MANY_FEATURES

    @classmethod
    def allows(cls, x: Reals) -> bool:
        return x.shape[1] > 1

    def apply(self, x: Reals) -> Reals:
        # Several times as fast as SciPy's rankdata, which sorts stably.
        missing = np.isnan(x)
        ranks = np.empty(x.shape, dtype=np.float32)
        for row, absent, own in zip(x, missing, ranks, strict=True):
            values = np.where(absent, np.inf, row)
            order = values.argsort()
            ordered = values[order]
            edges = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1], True])
            present = max(len(row) - int(np.count_nonzero(absent)), 1)
            own[order] = ((edges[:-1] + edges[1:]) / (2 * present)).repeat(edges[1:] - edges[:-1])
        ranks[missing] = np.nan
        return ranks


@dataclass(frozen=True, eq=False)
class Slopes(View):
    """Takes differences between neighbouring features, which removes a spectrum's baseline."""

    name = "slope"
    needs = "at least two features"

    @classmethod
    def suits(cls, x: Reals) -> bool:
        """Say whether neighbouring features are far more alike than distant ones."""
        if x.shape[1] < MANY_FEATURES:
            return False
        centred = np.nan_to_num(x - _means(x))
        near, far = (
            np.square(centred[:, k:] - centred[:, :-k]).mean() for k in (1, x.shape[1] // 3)
        )
        return bool(near < _SMOOTH * far)

    @classmethod
    def allows(cls, x: Reals) -> bool:
        return x.shape[1] > 1

    def apply(self, x: Reals) -> Reals:
        return np.gradient(x.astype(np.float64), axis=1)


VIEWS = {v.name: v for v in (View, Logarithms, FeatureRanks, GapsLowest, SampleRanks, Slopes)}


def has_gaps(x: Reals) -> Mask:
    """Mark the features that have enough gaps, and enough values, to compare the two."""
    gaps = np.isnan(x).sum(0)
    return np.minimum(gaps, len(x) - gaps) >= _LEAST_GAPS


def natural_view(x: Reals) -> type[View]:
    """Choose the view in which a practitioner would plot the values: logged if they are skewed."""
    return Logarithms if Logarithms.suits(x) else View


def _means(x: Reals) -> Floats:
    """Return each column's mean over the values that are present, or 0 if it has none."""
    if not (absent := np.isnan(x)).any():
        return x.sum(0, dtype=np.float64) / max(len(x), 1)
    totals = np.where(absent, 0, x).sum(0, dtype=np.float64)
    return totals / np.maximum(len(x) - absent.sum(0), 1)


def _totals(x: Reals) -> Floats:
    """Return each feature's usual part of a sample's total, or nothing if values are missing."""
    # Totals mean little where faint values go missing, as in proteomics.
    return np.empty(0) if np.isnan(x).any() else _means(x).clip(0)


def _equalise_totals(x: Reals, totals: Floats) -> Reals:
    """Scale each row so that its present values sum to their entries of `totals`, if any."""
    if not len(totals):
        return x
    own = np.fmax(x, 0).sum(1, dtype=np.float64)
    usual = np.full_like(own, totals.sum())
    gapped = ~(x.min(1) >= 0)
    usual[gapped] = np.where(x[gapped] >= 0, totals, 0).sum(1)
    return x * np.divide(usual, own, out=np.ones_like(own), where=own > 0)[:, None]
