"""The names of the scores, and their 95% intervals, in which a group is one observation.

A score's standard error comes from a jackknife over groups. A share gets Wilson's interval at the
number of rows that would give that error, which keeps it wide when a few rows are all right.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from rpvbnn.arrays import Floats, Mask, numbered
from rpvbnn.outcomes.base import HELD_OUT, Scored

SCORE_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "log_loss": "Log-loss",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "ece": "Calibration error",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "concordance": "Concordance",
}
# Lower is better, and their intervals are on a log scale.
LOSSES = ("log_loss", "brier", "ece", "rmse", "mae")
_PERCENTAGES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "ppv", "npv")
_IN_UNITS = ("rmse", "mae")
_COLUMNS = ["estimate", "low", "high"]
# With more groups than this, the jackknife leaves out several at a time.
_MOST_JACKKNIFE_SETS = 50
# Each fold's rows train the other folds' fits, so their errors go together, which a jackknife of
# the predictions cannot see. That can double the variance.
_HELD_OUT_VARIANCE_FACTOR = 2


def score_title(name: str) -> str:
    """Return the score's title. That of a score at a time, such as `auc@12`, names the time."""
    score, _, time = name.partition("@")
    return SCORE_TITLES[score] + f" at time {time}" * bool(time)


def score_name(name: str) -> str:
    """Return the score's title as it is written within a sentence."""
    title = SCORE_TITLES[name]
    return title if title.isupper() or name == "brier" else title.lower()


def is_loss(name: str) -> bool:
    return name.partition("@")[0] in LOSSES


def format_score(name: str, value: float | None) -> str:
    if value is None or np.isnan(value):
        return "n/a"
    return f"{value:z{'.1%' if name in _PERCENTAGES else '.4g' if name in _IN_UNITS else '.3f'}}"


def format_interval(estimate: Any, spec: str) -> str:
    """Write an estimate and the two ends of its interval as "0.8 (0.7 to 0.9)"."""
    value, low, high = estimate
    if np.isnan(value):
        return "n/a"
    return f"{value:{spec}}" + f" ({low:{spec}} to {high:{spec}})" * bool(np.isfinite(high - low))


def format_quartiles(values: Floats) -> str:
    return format_interval(np.quantile(values, [0.5, 0.25, 0.75]), ".4g") if len(values) else "n/a"


def format_mean(name: str, mean: float | None, sd: float | None) -> str:
    """Write a score as "mean ± standard deviation", or as the mean where there is no deviation."""
    return format_score(name, mean) + ("" if pd.isna(sd) else f" ± {format_score(name, sd)}")


def score_intervals(scored: Scored) -> pd.DataFrame:
    """Tabulate each score that these rows define, with the columns estimate, low and high."""
    estimate, variance, quantile = _jackknife(lambda rows: scored.take(rows).scores(), scored)
    denominators = scored.outcome.denominators(scored)
    # Any other score between 0 and 1 rests on at least the groups of the rarest stratum.
    strata = scored.outcome.strata(scored.labels)
    rarest = min(count_groups(scored, strata == stratum) for stratum in np.unique(strata))
    table = {}
    for name, value in estimate.dropna().to_dict().items():
        reach = quantile * np.sqrt(variance[name])
        if name == "r2":  # 1 - R² is skewed, as all losses are
            ends = 1 - _on_log_scale(1 - value, reach)[::-1]
        elif is_loss(name):
            ends = _on_log_scale(value, reach)
        elif name in denominators:
            ends = _of_share(value, variance[name], quantile, scored, denominators[name])
        else:
            ends = _wilson(value, _effective_size(value, variance[name]) or rarest, quantile)
        table[name] = (value, *(ends if np.isfinite(quantile) else (np.nan, np.nan)))
    return pd.DataFrame.from_dict(table, "index", columns=_COLUMNS)


def share_intervals(scored: Scored, among: Mask, of: Callable[[Mask], float]) -> Floats:
    """Return the estimate, low and high (k, 3) of a share, in each of k sets of rows.

    `among` (k, rows) marks the sets, and `of` computes the share in the rows that it is given.
    """

    def shares(rows: Mask) -> list[float]:
        return [of(own) if own.any() else np.nan for own in among & rows]

    estimate, variance, quantile = _jackknife(shares, scored)
    found = zip(estimate, variance, among, strict=True)
    return np.array([(v, *_of_share(v, var, quantile, scored, own)) for v, var, own in found])


def share_interval(scored: Scored, hits: Mask) -> Floats:
    """Return the estimate, low and high of the share of all rows that are `hits`."""
    return share_intervals(scored, np.ones_like(hits)[None], lambda rows: hits[rows].mean())[0]


def area_interval(scored: Scored, of: Callable[[Mask], float], rarer: Mask) -> Floats:
    """Return the estimate, low and high of an AUC, which rests on at least the `rarer` rows."""
    (value,), (variance,), quantile = _jackknife(lambda rows: [of(rows)], scored)
    size = _effective_size(value, variance) or count_groups(scored, rarer)
    return np.r_[value, _wilson(value, size, quantile)]


def intervals(scored: Scored, of: Callable[[Mask], Any]) -> pd.DataFrame:
    """As `score_intervals`, with symmetric ones, for whatever `of` computes from some rows."""
    estimate, variance, quantile = _jackknife(of, scored)
    reach = quantile * np.sqrt(variance)
    return pd.concat([estimate, estimate - reach, estimate + reach], axis=1, keys=_COLUMNS)


def count_groups(scored: Scored, rows: Any = slice(None)) -> int:
    return len(np.unique(scored.groups[rows]))


def inflation(scored: Scored) -> float:
    """Return the factor on every variance that is estimated from these rows."""
    return _HELD_OUT_VARIANCE_FACTOR if scored.kind == HELD_OUT else 1


def standard_errors(scored: Scored, units: int | None = None) -> float:
    """Return how many standard errors give 95%, if they rest on so many `units` or on a model."""
    quantile = ndtri(0.975) if units is None else stdtrit(units - 1, 0.975)
    return float(quantile * np.sqrt(inflation(scored)))


def beats_chance(scored: Scored, intervals: pd.DataFrame) -> bool:
    """Say whether the headline score's interval lies above what guessing would get."""
    return bool(intervals["low"].get(scored.outcome.headline, np.nan) > scored.outcome.chance)


def differences(ours: Scored, theirs: Scored) -> pd.DataFrame:
    """As `score_intervals`, for our scores minus theirs on the same rows."""

    def gaps(rows: Mask) -> dict[str, float]:
        one, other = ours.take(rows).scores(), theirs.take(rows).scores()
        return {name: one[name] - other[name] for name in one}

    return intervals(ours, gaps).dropna(subset="estimate")


def _jackknife(
    of: Callable[[Mask], Any], scored: Scored
) -> tuple["pd.Series[float]", "pd.Series[float]", float]:
    """Return the estimates, their variances, and the number of standard errors that gives 95%."""
    groups = numbered(scored.groups)
    sets = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _MOST_JACKKNIFE_SETS
    count = sets.max() + 1
    estimate = pd.Series(of(sets >= 0), dtype=float)
    if count < 2:
        return estimate, estimate * np.nan, np.nan
    without = pd.DataFrame([of(sets != left_out) for left_out in range(count)], dtype=float)
    return estimate, (count - 1) * without.var(ddof=0), standard_errors(scored, count)


def _of_share(share: float, variance: float, z: float, scored: Scored, among: Mask) -> Floats:
    """A share rests on no more samples than the rows `among` hold."""
    groups = count_groups(scored, among)
    most = groups * scored.sample_count / count_groups(scored)
    return _wilson(share, min(_effective_size(share, variance) or groups, most), z)


def _effective_size(share: float, variance: float) -> float | None:
    return share * (1 - share) / variance if variance > 1e-15 and 0 < share < 1 else None


def _wilson(share: float, size: float, z: float) -> Floats:
    reach = z * np.sqrt(share * (1 - share) / size + (z / size) ** 2 / 4)
    ends = (share + z**2 / (2 * size) + np.array([-reach, reach])) / (1 + z**2 / size)
    return np.array([min(max(ends[0], 0), share), max(min(ends[1], 1), share)])


def _on_log_scale(value: float, reach: float) -> Floats:
    return value * np.exp(np.array([-1, 1]) * min(reach / max(value, 1e-12), 20))
