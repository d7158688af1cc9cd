"""Views of a table: ways to make its measurements comparable, which compete for weight.

A view treats each row on its own, with what it learnt from the training rows. To add one, write
its class, and list its name here and in `ViewName`.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from rpvbnn.data.blocks import column_blocks

Values = NDArray[np.floating]  # (rows, features), with NaN where one is missing

# Fewer features than this say too little about a sample as a whole.
MANY_FEATURES = 20
_SKEW, _STRAY_NEGATIVES = 2.5, 1e-3
_KNOTS = 32
_SMOOTH = 0.1


@dataclass(frozen=True, eq=False)
class View:
    """The table as given."""

    name: ClassVar[str] = "raw"
    needs: ClassVar[str] = ""

    @classmethod
    def suits(cls, x: Values) -> bool:
        """Whether the values call for it."""
        return True

    @classmethod
    def allows(cls, x: Values) -> bool:
        """Whether it can be computed at all; `needs` says when."""
        return True

    @classmethod
    def learn(cls, x: Values, *, by_feature: bool = False) -> Self:
        """With `by_feature`, no feature's result depends on another's value, where that can be."""
        return cls()

    def apply(self, x: Values) -> Values:
        return x


@dataclass(frozen=True, eq=False)
class Logarithms(View):
    """Samples at equal totals, logged after a pseudocount, and then centred."""

    name = "log"
    needs = "values that are not negative"

    pseudocount: NDArray[np.float64]  # ()
    totals: NDArray[np.float64]  # (features,) or (0,): see `_levelled`
    centre: NDArray[np.float64]  # (features,) or (0,): the mean of each logarithm

    @classmethod
    def suits(cls, x: Values) -> bool:
        positive = x[x > 0]
        return cls.allows(x) and bool(positive.mean() > _SKEW * np.median(positive))

    @classmethod
    def allows(cls, x: Values) -> bool:
        return bool((x < 0).mean() <= _STRAY_NEGATIVES and (x > 0).any())

    @classmethod
    def learn(cls, x: Values, *, by_feature: bool = False) -> Self:
        whole = not by_feature and x.shape[1] >= MANY_FEATURES
        totals = _totals(x) if whole else np.empty(0)
        levelled = _levelled(x, totals)
        least = levelled.min(1, where=levelled > 0, initial=np.inf)
        least = least[np.isfinite(least)]
        view = cls(np.array(np.median(least) if len(least) else 1.0), totals, np.empty(0))
        return cls(view.pseudocount, totals, _means(view.apply(x))) if whole else view

    def apply(self, x: Values) -> Values:
        logs = np.maximum(_levelled(x, self.totals), 0, dtype=np.float64)
        logs += self.pseudocount
        np.log(logs, out=logs)
        if len(self.centre):  # about the features' means, so that missing ones shift nothing
            logs -= _means((logs - self.centre).T)[:, None]
        return logs


@dataclass(frozen=True, eq=False)
class FeatureRanks(View):
    """Each value's mid-rank among the training rows' quantiles, which no wild cell can move."""

    name = "rank"

    knots: NDArray[np.float32]  # (quantiles, features)
    totals: NDArray[np.float64]  # (features,) or (0,): see `_levelled`

    @classmethod
    def learn(cls, x: Values, *, by_feature: bool = False) -> Self:
        counts = not by_feature and x.shape[1] >= MANY_FEATURES and Logarithms.suits(x)
        totals = _totals(x) if counts else np.empty(0)
        levelled, shares = _levelled(x, totals), (np.arange(_KNOTS) + 0.5) / _KNOTS
        knots = np.empty((_KNOTS, x.shape[1]), dtype=np.float32)
        for block in column_blocks(x):
            ordered = np.sort(levelled[:, block].T.astype(np.float32, order="C"))
            places = (shares * (~np.isnan(ordered)).sum(1, keepdims=True)).astype(np.intp)
            knots[:, block] = np.nan_to_num(np.take_along_axis(ordered, places, axis=1)).T
        return cls(knots, totals)

    def apply(self, x: Values) -> Values:
        values = _levelled(x, self.totals).astype(np.float32)
        ranks = np.zeros(x.shape, dtype=np.uint8)
        for knot in self.knots:  # with so few, counting is faster than searching
            ranks += (values > knot).view(np.uint8)
            ranks += (values >= knot).view(np.uint8)
        return np.where(np.isnan(values), values, ranks)


@dataclass(frozen=True, eq=False)
class SampleRanks(View):
    """Each value's rank within its own sample, which no change of that sample's scale can move."""

    name = "sample_rank"
    needs = "at least two features"

    @classmethod
    def suits(cls, x: Values) -> bool:
        return x.shape[1] >= MANY_FEATURES

    @classmethod
    def allows(cls, x: Values) -> bool:
        return x.shape[1] > 1

    def apply(self, x: Values) -> Values:
        # Several times as fast as SciPy's rankdata, which sorts stably.
        missing, ranks = np.isnan(x), np.empty(x.shape, dtype=np.float32)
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
    """The difference between each feature's neighbours, which takes a spectrum's baseline away."""

    name = "slope"
    needs = "at least two features"

    @classmethod
    def suits(cls, x: Values) -> bool:
        """Whether neighbouring features are far more alike than distant ones."""
        if x.shape[1] < MANY_FEATURES:
            return False
        centred = np.nan_to_num(x - _means(x))
        near, far = (
            np.square(centred[:, k:] - centred[:, :-k]).mean() for k in (1, x.shape[1] // 3)
        )
        return bool(near < _SMOOTH * far)

    @classmethod
    def allows(cls, x: Values) -> bool:
        return x.shape[1] > 1

    def apply(self, x: Values) -> Values:
        return np.gradient(x.astype(np.float64), axis=1)


VIEWS = {view.name: view for view in (View, Logarithms, FeatureRanks, SampleRanks, Slopes)}


def natural_view(x: Values) -> type[View]:
    """What a practitioner would look at."""
    return Logarithms if Logarithms.suits(x) else View


def _means(x: Values) -> NDArray[np.float64]:
    """Of each column's present values, or 0."""
    present = ~np.isnan(x)
    return x.sum(0, where=present, dtype=np.float64) / np.maximum(present.sum(0), 1)


def _totals(x: Values) -> NDArray[np.float64]:
    """Totals mean little where values go missing, as the faint ones do in proteomics."""
    return np.empty(0) if np.isnan(x).any() else _means(x).clip(0)


def _levelled(x: Values, totals: NDArray[np.float64]) -> Values:
    """Each row scaled so that its present values sum to their entries of `totals`, if any."""
    if not len(totals):
        return x
    present = x >= 0
    own = x.sum(1, where=present, dtype=np.float64)
    usual = np.broadcast_to(totals, x.shape).sum(1, where=present)
    return x * np.divide(usual, own, out=np.ones_like(own), where=own > 0)[:, None]
