"""The report's cards on predicted classes. `truth` (rows, classes) marks each row's own class."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rpvbnn.arrays import Array, Floats, Mask, Predictive
from rpvbnn.display.page import Card, Cell, Grid
from rpvbnn.display.plots import ORANGE, colour, diagonal_plot, legend, plain
from rpvbnn.outcomes import scores
from rpvbnn.outcomes.base import HELD_OUT, Request, Scored, defined_mean
from rpvbnn.outcomes.calibration_plot import calibration_plot
from rpvbnn.seeds import generator

_DOUBTFUL_SHOWN = 10
_LEGEND_LINES = 10
_MANY_CLASSES = 6
_SHORT_NAME = 4
_ROWS_A_BIN = 12
_CURVE_POINTS = 201
_RESAMPLES = 200


def cards(scored: Scored, classes: Array, truth: Mask, positive: int | None) -> list[Card]:
    return [
        _roc(scored, classes, truth, positive),
        _calibration(scored, classes, truth, positive),
        _least_certain(scored, classes),
        _confusion(scored, classes, truth),
    ]


def coverage_card(
    scored: Scored, classes: Array, truth: Mask, sets: Mask, request: Request, note: str
) -> Card:
    present = truth.any(0)
    held = np.any(sets & truth, axis=1)
    shares = scores.share_intervals(scored, truth.T[present], lambda rows: held[rows].mean())
    rows = [
        [
            str(name),
            f"{own.sum():,}",
            scores.format_interval(share, ".1%"),
            f"{sets[own].sum(1).mean():.2f}",
        ]
        for name, own, share in zip(classes[present], truth.T[present], shares, strict=True)
    ]
    sentences = [
        f"How often the {request.level} prediction set held the true class. A set of one class is "
        "a confident call.",
        "Each fold's sets were calibrated on the other folds." * (scored.kind == HELD_OUT),
        note,
    ]
    grid = Grid(["True class", "Samples", "Covered (95% interval)", "Mean size of a set"], rows)
    return Card(
        "Coverage by class", " ".join(filter(None, sentences)), None, grid, badge=scored.kind
    )


def area_under_roc(truth: Mask, values: Floats) -> float:
    """Compute the AUC, which is NaN unless `truth` holds both values."""
    ours = values[truth]
    others = np.sort(values[~truth])
    halves = sum(np.searchsorted(others, ours, side).sum() for side in ("left", "right"))
    return float(halves / (2 * pairs)) if (pairs := len(ours) * len(others)) else np.nan


def judged(p: Predictive, truth: Mask, positive: int | None) -> tuple[Floats, Mask]:
    """Return the probability of the positive class, or else the likeliest, and if it was true."""
    cells = np.arange(len(p)), p.argmax(1) if positive is None else np.full(len(p), positive)
    return p[cells], truth[cells]


def _roc(scored: Scored, classes: Array, truth: Mask, positive: int | None) -> Card:
    figure, axes = diagonal_plot("1 − specificity", "Sensitivity")
    drawn: dict[int, str] = {}
    # With two classes, one curve is the other's mirror image.
    for index in [positive or 0] if len(classes) == 2 else range(len(classes)):
        p, real = scored.predictive[:, index], truth[:, index]
        if mixed := _mixed_batches(scored, real):
            tint = drawn[index] = colour(len(drawn))
            curves = [_roc_curve(real[own], p[own]) for own, _ in mixed]
            curve = _mean_curve(curves, [weight for _, weight in mixed])
            axes.plot(*curve, color=tint, lw=1.6, label=plain(classes[index]))
    if not drawn:
        return Card(
            "ROC", "These rows, or each batch of them, hold one class only, so there is no curve."
        )
    sentence = (
        "How well a class's probability tells it from the rest. The diagonal is guessing, and the "
        "top left corner is perfect."
    ) + " This is the mean of the batches' curves." * (scored.batches is not None)
    if positive in drawn:
        assert positive is not None
        band = _roc_band(scored, truth[:, positive], scored.predictive[:, positive])
        axes.fill_between(*band, color=drawn[positive], alpha=0.15, lw=0)
        found = scored.scores()
        point = 1 - found["specificity"], found["sensitivity"]
        axes.plot(*point, "o", color=ORANGE, label="as called")
        sentence += " The band is a 95% interval."
    if len(drawn) <= _LEGEND_LINES:
        legend(axes, "lower right")
    grid = _class_areas(scored, classes, truth, drawn) if len(classes) > 2 else None
    return Card("ROC", sentence, figure, grid, badge=scored.kind)


def _mixed_batches(scored: Scored, real: Mask) -> list[tuple[Mask, float]]:
    """List the rows and the weight of each batch that has both the class and others."""
    mixed = [own for own in scored.parts if real[own].any() and not real[own].all()]
    return [(own, scored.outcome.information(scored.labels[own])) for own in mixed]


def _class_areas(scored: Scored, classes: Array, truth: Mask, tints: dict[int, str]) -> Grid:
    def interval(real: Mask, p: Floats) -> str:
        batches, weights = zip(*_mixed_batches(scored, real), strict=True)

        def area(rows: Mask) -> float:
            areas = [area_under_roc(real[rows & own], p[rows & own]) for own in batches]
            return defined_mean(areas, weights)

        found = scores.area_interval(scored, area, min(real, ~real, key=np.sum))
        return scores.format_interval(found, ".3f")

    rows: list[list[Cell | str]] = [
        [Cell(str(classes[c]), swatch=tint), interval(truth[:, c], scored.predictive[:, c])]
        for c, tint in tints.items()
    ]
    return Grid(["Class", "AUC (95% interval)"], rows)


def _roc_band(scored: Scored, real: Mask, p: Floats) -> Floats:
    """Return false positive rates, and the ends of the sensitivity's interval at each (3, points).

    The jackknife fails for a curve's steps, so the groups get a Bayesian bootstrap.
    """
    grid = np.linspace(0, 1, _CURVE_POINTS)
    draws = generator("roc").exponential(size=(_RESAMPLES, scored.groups.max() + 1))
    heights = []
    batches, weights = zip(*_mixed_batches(scored, real), strict=True)
    for own in batches:
        order = np.flatnonzero(own)[np.argsort(-p[own], kind="stable")]
        last = np.r_[np.diff(p[order]) != 0, True]  # of each run of ties
        counts = draws[:, scored.groups[order]]
        sums = [(counts * kind[order]).cumsum(1)[:, last] for kind in (~real, real)]
        rates = [np.pad(total / total[:, -1:], ((0, 0), (1, 0))) for total in sums]
        heights.append([np.interp(grid, *curve) for curve in zip(*rates, strict=True)])
    low, middle, high = np.quantile(np.average(heights, 0, weights), [0.025, 0.5, 0.975], axis=0)
    ends = middle + np.sqrt(scores.inflation(scored)) * ([low, high] - middle)
    return np.vstack([grid, ends.clip(0, 1)])


def _roc_curve(real: Mask, p: Floats) -> Floats:
    """Return the false and the true positive rates (2, cuts), which fall from 1 to 0."""
    cuts = np.r_[-np.inf, np.unique(p)]
    below = [np.searchsorted(np.sort(p[own]), cuts, "right") / own.sum() for own in (~real, real)]
    return 1 - np.array(below)


def _mean_curve(curves: list[Floats], weights: list[float]) -> Floats:
    """Average the curves' sensitivities at each specificity."""
    if len(curves) == 1:
        return curves[0]
    grid = np.linspace(1, 0, _CURVE_POINTS)
    heights = [np.interp(grid, *curve[:, ::-1]) for curve in curves]
    return np.c_[[grid, np.average(heights, axis=0, weights=weights)], [0, 0]]


def _calibration(scored: Scored, classes: Array, truth: Mask, positive: int | None) -> Card:
    said, true = judged(scored.predictive, truth, positive)
    name = "the likeliest class" if positive is None else f"'{classes[positive]}'"
    titles = f"Predicted probability of {plain(name)}", "Observed share"
    card = calibration_plot(scored, said, lambda rows: true[rows].mean(), _ROWS_A_BIN, *titles)
    means = f"On average {name} was given {said.mean():.0%}, and was true in {true.mean():.0%}."
    return replace(card, sentence=f"{means} {card.sentence}")


def _confusion(scored: Scored, classes: Array, truth: Mask) -> Card:
    rows: list[list[Cell | str]] = []
    names = [str(name) for name in classes]
    many = len(classes) > _MANY_CLASSES
    # Long names of many classes would not fit above their columns.
    abbreviated = many and max(map(len, names)) > _SHORT_NAME
    keys = {name: str(place) for place, name in enumerate(names, 1) if abbreviated}
    for name in np.unique(scored.labels):
        counts = np.bincount(scored.picks[scored.labels == name], minlength=len(classes))
        title = f"{keys[str(name)]}: {name}" if str(name) in keys else str(name)
        rows.append([title, *(Cell(f"{n:,}", shade=n / counts.sum()) for n in counts)])
    wrong = (~truth[np.arange(len(truth)), scored.picks]).sum()
    sentence = (
        "A row is a true class and a column a predicted one. "
        f"Wrong: {wrong:,} of {len(truth):,} predictions."
    )
    if scored.batches is not None:
        sentence += " These counts pool the batches, which the scores average."
    grid = Grid(["True class", *(keys.values() or names)], rows)
    return Card("Confusion", sentence, grid=grid, wide=many, badge=scored.kind)


def _least_certain(scored: Scored, classes: Array) -> Card:
    means = pd.DataFrame(scored.predictive).groupby([scored.samples, scored.labels]).mean()
    doubtful = means.iloc[np.argsort(means.to_numpy().max(1), kind="stable")[:_DOUBTFUL_SHOWN]]
    rows = [
        [str(sample), str(truth), str(classes[p.argmax()]), f"{p.max():.2f}"]
        for (sample, truth), p in zip(doubtful.index, doubtful.to_numpy(), strict=True)
    ]
    return Card(
        "Least certain samples",
        "The samples whose likeliest class got the least probability; worth a second look.",
        grid=Grid(["Sample", "True class", "Likeliest", "Probability"], rows),
        badge=scored.kind,
    )
