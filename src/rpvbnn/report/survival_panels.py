"""The panels on a predicted risk."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from rpvbnn.ensemble.risk import RISK_GROUPS
from rpvbnn.evaluation.outcomes import Outcomes
from rpvbnn.likelihoods import Survival
from rpvbnn.report.canvas import BLUE, GREY, ORANGE, label, legend, new_figure
from rpvbnn.report.page import Cell, Grid, Panel
from rpvbnn.report.predictions import Predicted, horizon

_COLOURS = (BLUE, GREY, ORANGE)
_ROWS_A_BIN, _MOST_BINS, _MARKS_SHOWN = 20, 6, 100


def survival_panels(outcomes: Outcomes, predicted: Predicted | None) -> list[Panel]:
    likelihood, risks = cast(Survival, outcomes.likelihood), outcomes.predictive[:, 0]
    if predicted is None:
        time, groups = horizon(likelihood), None
        surviving = likelihood.survival(risks, time)[:, 0]
    else:
        (time, surviving), groups = (
            next(iter(predicted.survival().items())),
            predicted.risk_groups(),
        )
    return [_risk_groups(outcomes, groups), _calibration(outcomes, time, surviving)]


def kaplan_meier(labels: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """0 and each distinct time, and the share that is without an event just after it."""
    times, place, leaving = np.unique(labels["time"], return_inverse=True, return_counts=True)
    hazards = np.bincount(place, labels["event"]) / leaving[::-1].cumsum()[::-1]
    return np.r_[0, times], np.r_[1, np.cumprod(1 - hazards)]


def _risk_groups(outcomes: Outcomes, groups: NDArray[np.int64] | None) -> Panel:
    cut = "these rows" if groups is None else "the held-out training rows"
    if groups is None:
        groups = _equal_bins(outcomes.predictive[:, 0], len(RISK_GROUPS))
    figure, (axes,) = new_figure()
    rows: list[list[Cell | str]] = []
    for group in np.unique(groups):
        labels, name, tint = outcomes.labels[groups == group], RISK_GROUPS[group], _COLOURS[group]
        times, shares = kaplan_meier(labels)
        axes.step(times, shares, where="post", color=tint, lw=1.6, label=f"{name} risk")
        censored = np.unique(labels["time"][~labels["event"]])
        censored = censored[:: 1 + len(censored) // _MARKS_SHOWN]
        axes.plot(censored, shares[np.searchsorted(times, censored, "right") - 1], "|", color=tint)
        median = f"{times[half][0]:.4g}" if (half := shares <= 0.5 + 1e-12).any() else "not reached"
        counts = f"{len(labels):,}", f"{labels['event'].sum():,}"
        rows.append([Cell(name, swatch=tint), *counts, median])
    axes.set_ylim(-0.03, 1.03)
    label(axes, "Time", "Share without the event")
    legend(axes, "lower left")
    sentence = (
        f"Kaplan-Meier curves; a tick is a censored time. The cuts are where the risks of {cut} "
        "fall into thirds."
    )
    grid = Grid(["Risk", "Samples", "Events", "Median time"], rows)
    return Panel("Risk groups", sentence, figure, grid, badge=outcomes.kind)


def _calibration(outcomes: Outcomes, time: float, surviving: NDArray[np.float64]) -> Panel:
    bins = _equal_bins(surviving, int(np.clip(len(surviving) // _ROWS_A_BIN, 1, _MOST_BINS)))
    points = []
    for index in np.unique(bins):
        times, shares = kaplan_meier(outcomes.labels[bins == index])
        if time <= times[-1] or shares[-1] == 0:  # or else its follow-up ended before
            observed = shares[np.searchsorted(times, time, "right") - 1]
            points.append((surviving[bins == index].mean(), observed))
    if not points:
        return Panel("Calibration", f"These rows were not followed up to time {time:g}.")
    figure, (axes,) = new_figure()
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    axes.plot(*np.transpose(points), "o-", color=BLUE, lw=1.6)
    label(axes, f"Predicted survival at time {time:g}", "Observed (Kaplan-Meier)")
    sentence = (
        f"The share without the event up to time {time:g}. Points on the diagonal are predictions "
        f"that hold; each stands for about {len(bins) / len(np.unique(bins)):,.0f} samples."
    )
    return Panel("Calibration", sentence, figure, badge=outcomes.kind)


def _equal_bins(values: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
