"""Scores with 95% intervals, in which a group is one observation.

A score's error comes from a jackknife over groups. A share gets Wilson's interval at the number
of rows that would give that error, which keeps it wide when a few rows happen to be all right.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from rpvbnn.data.dataset import numbered
from rpvbnn.evaluation.outcomes import HELD_OUT, Outcomes
from rpvbnn.likelihoods import Categorical

# Beyond so many, groups are left out several at a time.
_MOST_BLOCKS = 50
# Each fold's rows train the other folds' fits, so their errors go together, which a jackknife of
# the predictions cannot see. That can double the variance.
_CROSS_FITTED = 2
_ERRORS = ("log_loss", "rmse", "mae")

Scores = dict[str, float]


def scores(outcomes: Outcomes) -> Scores:
    """By their names; NaN where these rows leave one undefined."""
    if (splits := outcomes.splits) is not None and np.ptp(splits):
        parts = [scores(outcomes.take(splits == split)) for split in np.unique(splits)]
        return {name: _mean([part[name] for part in parts]) for name in parts[0]}
    if isinstance(outcomes.likelihood, Categorical):
        with np.errstate(invalid="ignore", divide="ignore"):
            return dict(_class_scores(outcomes))
    found = outcomes.likelihood.scores(outcomes.predictive, outcomes.labels)
    return {name: np.nan if value is None else value for name, value in found.items()}


def diagnostics(outcomes: Outcomes) -> pd.DataFrame:
    """A row for each score that these rows define, with the columns estimate, low and high."""
    estimate, variance, quantile = _jackknife(lambda rows: scores(outcomes.take(rows)), outcomes)
    counts, rows = _counts(outcomes), {}
    rows_a_group = len(set(outcomes.samples)) / counts["accuracy"]
    for name, value in estimate.dropna().to_dict().items():
        reach = quantile * np.sqrt(variance[name])
        if name == "r2":  # the share of the variance that is left is skewed, as all errors are
            ends = 1 - _about_the_log(1 - value, reach)[::-1]
        elif name in _ERRORS:
            ends = _about_the_log(value, reach)
        else:
            size = counts.get(name, counts["rarest"])
            if variance[name] > 1e-15 and 0 < value < 1:
                most = size * rows_a_group if name in counts else np.inf
                size = min(value * (1 - value) / variance[name], most)
            ends = _wilson(value, size, quantile)
        rows[name] = (value, *(ends if np.isfinite(quantile) else (np.nan, np.nan)))
    return pd.DataFrame.from_dict(rows, "index", columns=["estimate", "low", "high"])


def differences(ours: Outcomes, theirs: Outcomes) -> pd.DataFrame:
    """The same for our scores less theirs, on the same rows."""

    def gaps(rows: NDArray[np.bool_]) -> Scores:
        one, other = scores(ours.take(rows)), scores(theirs.take(rows))
        return {name: one[name] - other[name] for name in one}

    estimate, variance, quantile = _jackknife(gaps, ours)
    reach = quantile * np.sqrt(variance)
    table = pd.DataFrame({"estimate": estimate, "low": estimate - reach, "high": estimate + reach})
    return table.dropna(subset="estimate")


def _jackknife(
    of: Callable[[NDArray[np.bool_]], Scores], outcomes: Outcomes
) -> tuple["pd.Series[float]", "pd.Series[float]", float]:
    """The estimates, their variances, and the multiple of an error that gives 95%."""
    groups = numbered(outcomes.groups)
    blocks = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _MOST_BLOCKS
    count, estimate = blocks.max() + 1, pd.Series(of(blocks >= 0), dtype=float)
    if count < 2:
        return estimate, estimate * np.nan, np.nan
    without = pd.DataFrame([of(blocks != block) for block in range(count)], dtype=float)
    quantile = stdtrit(count - 1, 0.975) * np.sqrt(
        _CROSS_FITTED if outcomes.kind == HELD_OUT else 1
    )
    return estimate, (count - 1) * without.var(ddof=0), float(quantile)


def area_under_roc(truth: NDArray[np.bool_], values: NDArray[np.float64]) -> float:
    """NaN unless `truth` has both values."""
    ours, others = values[truth], np.sort(values[~truth])
    halves = sum(np.searchsorted(others, ours, side).sum() for side in ("left", "right"))
    return float(halves / (2 * pairs)) if (pairs := len(ours) * len(others)) else np.nan


def _class_scores(outcomes: Outcomes) -> Iterator[tuple[str, float]]:
    """By ranks and sums, since scikit-learn's checks would take seconds over a jackknife."""
    p, truth = outcomes.predictive, outcomes.labels[:, None] == outcomes.classes
    called, sizes = outcomes.picks[:, None] == np.arange(p.shape[1]), truth.sum(0)
    hits, positive = (truth & called).sum(0), outcomes.target_class
    yield "accuracy", hits.sum() / len(p)
    # Labels that the model does not know count as one more class, which it never predicts.
    yield "balanced_accuracy", _mean([*(hits / sizes), 0 if sizes.sum() < len(p) else np.nan])
    columns = range(p.shape[1]) if positive is None else [positive]
    yield "auc", _mean([area_under_roc(truth[:, c], p[:, c]) for c in columns])
    if positive is not None:
        real, call, own = truth[:, positive], called[:, positive], p[:, positive]
        yield "sensitivity", (real & call).sum() / real.sum()
        yield "specificity", (~real & ~call).sum() / (~real).sum()
        yield "ppv", (real & call).sum() / call.sum()
        yield "npv", (~real & ~call).sum() / (~call).sum()
        found, named = (np.searchsorted(np.sort(-v), -own[real], "right") for v in (own[real], own))
        yield "average_precision", np.nan if real.all() else _mean(found / named)
    errors = np.square(p - truth)
    yield "brier", errors.sum(1).mean() / 2 if positive is None else errors[:, positive].mean()
    yield "log_loss", -np.log((p * truth).sum(1).clip(1e-6)).mean()


def _mean(values: Any) -> float:
    """Of those that are defined."""
    return np.nansum(values) / count if (count := np.isfinite(values).sum()) else np.nan


def _counts(outcomes: Outcomes) -> dict[str, float]:
    """The groups that each share rests on. Other scores rest on at least the rarest stratum's."""

    def groups(rows: Any) -> float:
        return len(np.unique(outcomes.groups[rows]))

    everyone, strata = groups(slice(None)), outcomes.likelihood.strata(outcomes.labels)
    rarest = min(groups(strata == stratum) for stratum in np.unique(strata))
    counts = {"rarest": rarest, "accuracy": everyone}
    if (at := outcomes.target_class) is not None:
        real, call = outcomes.labels == outcomes.classes[at], outcomes.picks == at
        names, masks = ("sensitivity", "specificity", "ppv", "npv"), (real, ~real, call, ~call)
        counts |= {name: groups(m) for name, m in zip(names, masks, strict=True)}
    return counts


def _wilson(share: float, size: float, z: float) -> NDArray[np.float64]:
    reach = z * np.sqrt(share * (1 - share) / size + (z / size) ** 2 / 4)
    ends = (share + z**2 / (2 * size) + np.array([-reach, reach])) / (1 + z**2 / size)
    return np.array([min(max(ends[0], 0), share), max(min(ends[1], 1), share)])


def _about_the_log(value: float, reach: float) -> NDArray[np.float64]:
    return value * np.exp(np.array([-1, 1]) * min(reach / max(value, 1e-12), 20))
