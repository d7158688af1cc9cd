"""The panels on predicted classes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.evaluation.diagnostics import area_under_roc
from rpvbnn.evaluation.outcomes import HELD_OUT, Outcomes
from rpvbnn.report.canvas import BLUE, GREY, ORANGE, colour, label, legend, new_figure, plain
from rpvbnn.report.page import Cell, Grid, Panel
from rpvbnn.report.predictions import Predicted
from rpvbnn.report.summary import shared_threshold_sentence

_DOUBTFUL_SHOWN, _LEGEND_LINES, _SHORT_NAME = 10, 10, 4
_ROWS_A_BIN, _MOST_BINS = 12, 10


def class_panels(outcomes: Outcomes, predicted: Predicted | None) -> list[Panel]:
    panels = [draw(outcomes) for draw in (_roc, _calibration, _least_certain, _confusion)]
    return panels if predicted is None else [*panels, coverage_panel(outcomes, predicted)]


def calibration_bins(outcomes: Outcomes) -> NDArray[np.float64]:
    """The mean probability, the share that came true and the size of equally large bins.

    They are of the positive class, or without one of each row's likeliest. Shape (3, bins).
    """
    p, positive = outcomes.predictive, outcomes.target_class
    chosen = p.argmax(1) if positive is None else np.full(len(p), positive)
    said, true = p[np.arange(len(p)), chosen], outcomes.classes[chosen] == outcomes.labels
    count = int(np.clip(len(p) // _ROWS_A_BIN, 1, _MOST_BINS))
    # By value, so that rows of equal probability share a bin whatever their order.
    bins = np.searchsorted(np.quantile(said, np.arange(1, count) / count), said)
    groups = [bins == index for index in np.unique(bins)]
    return np.array([(said[g].mean(), true[g].mean(), g.sum()) for g in groups]).T


def coverage_panel(outcomes: Outcomes, predicted: Predicted) -> Panel:
    sets, rows = predicted.sets(), []
    for name, kept in zip(outcomes.classes, sets.T, strict=True):
        if (own := outcomes.labels == name).any():
            size = sets[own].sum(1).mean()
            rows.append([str(name), f"{own.sum():,}", f"{kept[own].mean():.1%}", f"{size:.2f}"])
    sentences = [
        f"How often the {100 * (1 - predicted.alpha):g}% prediction set held the true class.",
        "The thresholds were set on these very rows." * (outcomes.kind == HELD_OUT),
        shared_threshold_sentence(predicted.model, predicted.alpha),
    ]
    grid = Grid(["True class", "Samples", "Covered", "Classes a set"], rows)
    sentence = " ".join(filter(None, sentences))
    return Panel("Coverage by class", sentence, grid=grid, badge=outcomes.kind)


def _roc(outcomes: Outcomes) -> Panel:
    figure, (axes,) = new_figure()
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    rows: list[list[Cell | str]] = []
    # With two classes, one curve is the other's mirror image.
    two = len(outcomes.classes) == 2
    for index in [outcomes.target_class or 0] if two else range(len(outcomes.classes)):
        name, p = outcomes.classes[index], outcomes.predictive[:, index]
        if (truth := outcomes.labels == name).any() and not truth.all():
            cuts, tint = np.r_[-np.inf, np.unique(p)], colour(len(rows))
            rates = [
                1 - np.searchsorted(np.sort(p[own]), cuts, "right") / own.sum()
                for own in (~truth, truth)
            ]
            axes.plot(*rates, color=tint, lw=1.6, label=plain(name))
            rows.append([Cell(str(name), swatch=tint), f"{area_under_roc(truth, p):.3f}"])
            if index == outcomes.target_class:
                point = [(outcomes.picks[own] == index).mean() for own in (~truth, truth)]
                axes.plot(*point, "o", color=ORANGE, label="as called")
    if not rows:
        return Panel("ROC", "These rows hold one class only, so there is no curve.")
    label(axes, "1 − specificity", "Sensitivity")
    if len(rows) <= _LEGEND_LINES:
        legend(axes, "lower right")
    sentence = (
        "How well a class's probability tells it from the rest. The diagonal is guessing "
        "(AUC 0.5), and the top left corner is perfect (AUC 1)."
    )
    return Panel("ROC", sentence, figure, Grid(["Class", "AUC"], rows), badge=outcomes.kind)


def _calibration(outcomes: Outcomes) -> Panel:
    said, true, sizes = calibration_bins(outcomes)
    positive = outcomes.target_class
    name = "the likeliest class" if positive is None else f"'{outcomes.classes[positive]}'"
    figure, (axes,) = new_figure()
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    axes.plot(said, true, "o-", color=BLUE, lw=1.6)
    label(axes, f"Probability of {plain(name)}", "Observed share")
    sentence = (
        f"Points on the diagonal are probabilities that hold. On average {name} was given "
        f"{np.average(said, weights=sizes):.0%}, and was true in "
        f"{np.average(true, weights=sizes):.0%}. "
        f"A point stands for about {sizes.mean():,.0f} predictions."
    )
    return Panel("Calibration", sentence, figure, badge=outcomes.kind)


def _confusion(outcomes: Outcomes) -> Panel:
    rows: list[list[Cell | str]] = []
    picks, names = outcomes.picks, [str(name) for name in outcomes.classes]
    # Long names of many classes would not fit above their columns.
    numbered = _many(outcomes) and max(map(len, names)) > _SHORT_NAME
    keys = {name: str(place) for place, name in enumerate(names, 1) if numbered}
    for name in np.unique(outcomes.labels):
        counts = np.bincount(picks[outcomes.labels == name], minlength=len(outcomes.classes))
        title = f"{keys[str(name)]}: {name}" if str(name) in keys else str(name)
        rows.append([title, *(Cell(f"{n:,}", shade=n / counts.sum()) for n in counts)])
    wrong = (outcomes.classes[picks] != outcomes.labels).sum()
    sentence = (
        "A row is a true class and a column a predicted one. "
        f"Wrong: {wrong:,} of {len(picks):,} predictions."
    )
    grid = Grid(["True class", *(keys.values() or names)], rows)
    return Panel("Confusion", sentence, grid=grid, wide=_many(outcomes), badge=outcomes.kind)


def _least_certain(outcomes: Outcomes) -> Panel:
    means = pd.DataFrame(outcomes.predictive).groupby([outcomes.samples, outcomes.labels]).mean()
    doubtful = means.iloc[np.argsort(means.to_numpy().max(1), kind="stable")[:_DOUBTFUL_SHOWN]]
    rows = [
        [str(sample), str(truth), str(outcomes.classes[p.argmax()]), f"{p.max():.2f}"]
        for (sample, truth), p in zip(doubtful.index, doubtful.to_numpy(), strict=True)
    ]
    return Panel(
        "Least certain samples",
        "The samples whose likeliest class got the least probability; worth a second look.",
        grid=Grid(["Sample", "True class", "Likeliest", "Probability"], rows),
        badge=outcomes.kind,
    )


def _many(outcomes: Outcomes) -> bool:
    return len(outcomes.classes) > 6
