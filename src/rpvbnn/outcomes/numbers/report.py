"""The report's cards on a predicted number."""

from collections.abc import Mapping

import numpy as np

from rpvbnn.arrays import Floats, Mask
from rpvbnn.display.page import Card, Grid
from rpvbnn.display.plots import BLUE, GREY, ORANGE, bars, diagonal_plot, label, new_figure, plain
from rpvbnn.outcomes import scores
from rpvbnn.outcomes.base import HELD_OUT, Request, Scored
from rpvbnn.outcomes.calibration_plot import binned

_DOTS_SHOWN = 1500
_BARS_SHOWN = 200
_ERRORS_SHOWN = 10
_ROWS_A_BIN = 15


def cards(scored: Scored, expected: Floats, ends: Floats | None, request: Request) -> list[Card]:
    """`ends` (rows, 2) are those of the requested prediction intervals, if there are any."""
    return [
        _agreement(scored, expected, ends, request),
        _residuals(scored, expected),
        _largest_errors(scored, expected),
    ]


def holds(ends: Floats, values: Floats) -> Mask:
    return (ends[:, 0] <= values) & (values <= ends[:, 1])


def coverage_card(scored: Scored, intervals: Mapping[str, Floats]) -> Card:
    """Show how often intervals held the truth. `intervals` has the ends (rows, 2) by level."""
    rows = []
    for level, ends in intervals.items():
        share = scores.share_interval(scored, holds(ends, scored.labels))
        width = np.median(ends[:, 1] - ends[:, 0])
        shown = f"{width:.4g}" if np.isfinite(width) else "no ends"
        rows.append([level, scores.format_interval(share, ".1%"), shown])
    sentence = "How often the prediction interval held the observed value."
    sentence += " Each fold's were calibrated on the other folds." * (scored.kind == HELD_OUT)
    grid = Grid(["Interval", "Covered (95% interval)", "Median width"], rows)
    return Card("Coverage", sentence, grid=grid, badge=scored.kind)


def _unit(scored: Scored) -> str:
    return plain(scored.outcome.name or "outcome")


def _agreement(scored: Scored, expected: Floats, ends: Floats | None, request: Request) -> Card:
    some = slice(None, None, 1 + len(expected) // _DOTS_SHOWN)
    span = [scored.labels.min(), scored.labels.max()]
    figure, axes = diagonal_plot(f"Observed {_unit(scored)}", f"Predicted {_unit(scored)}", span)
    sentence = "A dot is a sample, and one on the diagonal was predicted exactly."
    if ends is not None:
        few = slice(None, None, 1 + len(expected) // _BARS_SHOWN)
        bars(axes, scored.labels[few], ends[few], color=BLUE, alpha=0.2)
        sentence += f" The bars are {request.level} prediction intervals."
    axes.plot(scored.labels[some], expected[some], "o", color=BLUE, ms=4, alpha=0.6, mew=0)
    sentence += " Batches are pooled here, and not in R²." * (scored.batches is not None)
    return Card("Predicted against observed", sentence, figure, badge=scored.kind)


def _residuals(scored: Scored, expected: Floats) -> Card:
    figure, (axes,) = new_figure()
    some = slice(None, None, 1 + len(expected) // _DOTS_SHOWN)
    errors = scored.labels - expected
    axes.axhline(0, ls="--", color=GREY, lw=1)
    axes.plot(expected[some], errors[some], "o", color=BLUE, ms=4, alpha=0.4, mew=0)
    bins = binned(scored, expected, _ROWS_A_BIN)

    def mean_errors(rows: Mask) -> list[float]:
        return [errors[own].mean() if own.any() else np.nan for own in bins & rows]

    means = scores.intervals(scored, mean_errors).to_numpy()
    places = np.array([expected[own].mean() for own in bins])
    bars(axes, places, means[:, 1:], color=ORANGE)
    axes.plot(places, means[:, 0], "o-", color=ORANGE, ms=5, lw=1.6)
    label(axes, f"Predicted {_unit(scored)}", f"Observed − predicted {_unit(scored)}")
    sentence = (
        "A dot is a sample. The line joins the mean errors at each level of the prediction, with "
        "95% intervals, and lies at 0 if the predictions are calibrated."
    ) + " Each level holds the same share of every batch." * (scored.batches is not None)
    return Card("Residuals", sentence, figure, badge=scored.kind)


def _largest_errors(scored: Scored, expected: Floats) -> Card:
    worst = np.argsort(-np.abs(scored.labels - expected), kind="stable")[:_ERRORS_SHOWN]
    rows = [
        [str(scored.samples[row]), f"{scored.labels[row]:.4g}", f"{expected[row]:.4g}"]
        for row in worst
    ]
    grid = Grid(["Sample", "Observed", "Predicted"], rows)
    sentence = "The samples that were predicted worst; worth a second look."
    return Card("Largest errors", sentence, grid=grid, badge=scored.kind)
