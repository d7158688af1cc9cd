"""The panels on a predicted number."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from rpvbnn.evaluation.outcomes import HELD_OUT, Outcomes
from rpvbnn.likelihoods import Gaussian
from rpvbnn.report.canvas import BLUE, GREY, label, new_figure
from rpvbnn.report.page import Grid, Panel
from rpvbnn.report.predictions import Predicted

_DOTS_SHOWN, _ERRORS_SHOWN = 1500, 10
_ALPHAS = (0.5, 0.2, 0.1, 0.05)


def number_panels(outcomes: Outcomes, predicted: Predicted | None) -> list[Panel]:
    expected = cast(Gaussian, outcomes.likelihood).expected(outcomes.predictive)
    panels = [draw(outcomes, expected) for draw in (_agreement, _residuals, _largest_errors)]
    return panels if predicted is None else [*panels, coverage_panel(outcomes, predicted)]


def coverage_panel(outcomes: Outcomes, predicted: Predicted) -> Panel:
    rows = []
    for alpha in sorted({*_ALPHAS, predicted.alpha}, reverse=True):
        low, high = predicted.intervals(alpha).T
        covered = np.mean((low <= outcomes.labels) & (outcomes.labels <= high))
        width = f"{width:.4g}" if np.isfinite(width := np.median(high - low)) else "no ends"
        rows.append([f"{100 * (1 - alpha):g}%", f"{covered:.1%}", width])
    sentence = "How often the prediction interval held the observed value."
    sentence += " Its width was set on these very rows." * (outcomes.kind == HELD_OUT)
    grid = Grid(["Interval", "Covered", "Median width"], rows)
    return Panel("Coverage", sentence, grid=grid, badge=outcomes.kind)


def _agreement(outcomes: Outcomes, expected: NDArray[np.float64]) -> Panel:
    figure, (axes,) = new_figure()
    some = slice(None, None, 1 + len(expected) // _DOTS_SHOWN)
    ends = [outcomes.labels.min(), outcomes.labels.max()]
    axes.plot(ends, ends, "--", color=GREY, lw=1)
    axes.plot(outcomes.labels[some], expected[some], "o", color=BLUE, ms=4, alpha=0.6, mew=0)
    label(axes, "Observed", "Predicted")
    sentence = "A dot is a sample, and one on the diagonal was predicted exactly."
    return Panel("Predicted against observed", sentence, figure, badge=outcomes.kind)


def _residuals(outcomes: Outcomes, expected: NDArray[np.float64]) -> Panel:
    figure, (axes,) = new_figure()
    some, errors = slice(None, None, 1 + len(expected) // _DOTS_SHOWN), outcomes.labels - expected
    axes.axhline(0, ls="--", color=GREY, lw=1)
    axes.plot(expected[some], errors[some], "o", color=BLUE, ms=4, alpha=0.6, mew=0)
    label(axes, "Predicted", "Observed − predicted")
    sentence = (
        f"They should lie evenly about 0; their mean is {errors.mean():.3g}. A funnel suggests "
        "fitting the outcome's logarithm instead."
    )
    return Panel("Residuals", sentence, figure, badge=outcomes.kind)


def _largest_errors(outcomes: Outcomes, expected: NDArray[np.float64]) -> Panel:
    worst = np.argsort(-np.abs(outcomes.labels - expected), kind="stable")[:_ERRORS_SHOWN]
    rows = [
        [str(outcomes.samples[row]), f"{outcomes.labels[row]:.4g}", f"{expected[row]:.4g}"]
        for row in worst
    ]
    grid = Grid(["Sample", "Observed", "Predicted"], rows)
    sentence = "The samples that were predicted worst; worth a second look."
    return Panel("Largest errors", sentence, grid=grid, badge=outcomes.kind)
