"""Kaplan-Meier curves, and scores at a time by inverse probabilities of censoring.

A jackknife computes these many times, so they are plain NumPy. The tests compare them with
scikit-survival, whose licence keeps it an extra.
"""

import numpy as np

from rpvbnn.arrays import Array, Floats


def kaplan_meier(labels: Array) -> tuple[Floats, Floats]:
    """Return the Kaplan-Meier curve: 0 and each distinct time, and the survival just after it."""
    times, events, _, at_risk = _counts(labels)
    return np.r_[0, times], np.r_[1, np.cumprod(1 - events / at_risk)]


def follow_up(labels: Array) -> tuple[Floats, Floats]:
    """The same for staying under observation. At a tie, events come before censoring."""
    times, events, censored, at_risk = _counts(labels)
    return np.r_[0, times], np.r_[1, np.cumprod(1 - censored / (at_risk - events).clip(1))]


def weights_at(labels: Array, time: float) -> tuple[Floats, Floats]:
    """Weigh the rows that had the event by this time, and those known not to have had it.

    The weights have a mean of 1 together, or are all 0 if the follow-up ended too early.
    """
    times, observed = follow_up(labels)
    happened = labels["event"] & (labels["time"] <= time)
    spared = ~happened & (labels["time"] >= time)
    before = np.searchsorted(times[1:], np.minimum(labels["time"], time))
    weights = (happened | spared) / observed[before]
    weights *= np.isclose(weights.mean(), 1)
    return weights * happened, weights * spared


def risk_by(labels: Array, time: float) -> float:
    """Return the Kaplan-Meier risk of the event by this time; NaN if the follow-up ended before."""
    happened, spared = weights_at(labels, time)
    return min(float(happened.mean()), 1) if (happened + spared).any() else np.nan


def area(risks: Floats, happened: Floats, spared: Floats) -> float:
    """Compute the cumulative/dynamic AUC (Uno et al., 2007)."""
    others = np.sort(risks[spared > 0])  # whose weights are equal
    if not (len(others) and happened.any()):
        return np.nan
    halves = np.searchsorted(others, risks, "left") + np.searchsorted(others, risks, "right")
    return float(np.average(halves, weights=happened) / (2 * len(others)))


def brier(surviving: Floats, happened: Floats, spared: Floats) -> float:
    """Compute the Brier score of predicted survival (Graf et al., 1999)."""
    errors = happened * surviving**2 + spared * (1 - surviving) ** 2
    return float(errors.mean()) if (happened + spared).any() else np.nan


def _counts(labels: Array) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the distinct times, and at each the rows with an event, censored, and at risk."""
    times, place, leaving = np.unique(labels["time"], return_inverse=True, return_counts=True)
    events = np.bincount(place, labels["event"]).astype(np.float64)
    return times, events, leaving - events, leaving[::-1].cumsum()[::-1].astype(np.float64)
