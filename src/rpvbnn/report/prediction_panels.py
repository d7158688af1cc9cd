"""The panels on predictions whose true classes are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import auc, roc_curve

from rpvbnn.report.canvas import BLUE, GREY, colour, label, new_figure, to_png
from rpvbnn.report.page import Cell, Grid, Panel

_DOUBTFUL_SHOWN = 10
_ROWS_A_BIN, _MOST_BINS = 12, 10


@dataclass(frozen=True, eq=False)
class Outcomes:
    probabilities: NDArray[np.float64]  # (rows, classes)
    classes: NDArray[Any]  # (classes,)
    labels: NDArray[Any]  # (rows,)
    samples: NDArray[Any]  # (rows,); a sample may have been predicted more than once
    kind: str  # such as "test rows"

    @property
    def predicted(self) -> NDArray[Any]:
        return self.classes[self.probabilities.argmax(1)]


def prediction_panels(outcomes: Outcomes) -> list[Panel]:
    return [draw(outcomes) for draw in (_roc, _reliability, _confusion, _least_certain)]


def reliability_bins(outcomes: Outcomes) -> NDArray[np.float64]:
    """The mean confidence, the accuracy and the size of equally large bins. Shape (3, bins)."""
    confidence, correct = outcomes.probabilities.max(1), outcomes.predicted == outcomes.labels
    count = int(np.clip(len(correct) // _ROWS_A_BIN, 1, _MOST_BINS))
    # By value, so that rows of equal confidence share a bin whatever their order.
    edges = np.quantile(confidence, np.arange(1, count) / count)
    bins = np.searchsorted(edges, confidence)
    groups = [bins == index for index in np.unique(bins)]
    return np.array([(confidence[g].mean(), correct[g].mean(), g.sum()) for g in groups]).T


def _roc(outcomes: Outcomes) -> Panel:
    figure, (axes,) = new_figure()
    axes.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    rows: list[list[Cell | str]] = []
    # With two classes, one curve is the other's mirror image.
    for index in range(len(outcomes.classes) == 2, len(outcomes.classes)):
        truth = outcomes.labels == outcomes.classes[index]
        if truth.any() and not truth.all():
            false, true, _ = roc_curve(truth, outcomes.probabilities[:, index])
            tint = colour(len(rows))
            axes.plot(false, true, color=tint, lw=1.6)
            rows.append(
                [Cell(str(outcomes.classes[index]), swatch=tint), f"{auc(false, true):.3f}"]
            )
    if not rows:
        return Panel("ROC", "These rows hold one class only, so there is no curve.")
    label(axes, "False positive rate", "True positive rate")
    sentence = (
        "How well a class's probability tells it from the rest. The diagonal is guessing "
        "(AUC 0.5), and the top left corner is perfect (AUC 1)."
    )
    return Panel("ROC", sentence, to_png(figure), Grid(["Class", "AUC"], rows), badge=outcomes.kind)


def _reliability(outcomes: Outcomes) -> Panel:
    confidence, accuracy, sizes = reliability_bins(outcomes)
    figure, (axes,) = new_figure()
    least = 1 / len(outcomes.classes)
    axes.plot([least, 1], [least, 1], "--", color=GREY, lw=1)
    axes.plot(confidence, accuracy, "o-", color=BLUE, lw=1.6)
    axes.set_ylim(-0.03, 1.03)
    label(axes, "Probability of the predicted class", "Share that was right")
    sentence = (
        "Points below the diagonal are overconfident. On average the model was "
        f"{np.average(confidence, weights=sizes):.0%} sure and "
        f"{np.average(accuracy, weights=sizes):.0%} right. "
        f"A point stands for about {sizes.mean():,.0f} predictions."
    )
    return Panel("Reliability", sentence, to_png(figure), badge=outcomes.kind)


def _confusion(outcomes: Outcomes) -> Panel:
    rows: list[list[Cell | str]] = []
    picks = outcomes.probabilities.argmax(1)
    for name in np.unique(outcomes.labels):
        counts = np.bincount(picks[outcomes.labels == name], minlength=len(outcomes.classes))
        rows.append([str(name), *(Cell(f"{n:,}", shade=n / counts.sum()) for n in counts)])
    wrong = (outcomes.predicted != outcomes.labels).sum()
    sentence = (
        "A row is a true class and a column a predicted one. "
        f"Wrong: {wrong:,} of {len(picks):,} predictions."
    )
    grid = Grid(["True class", *map(str, outcomes.classes)], rows)
    return Panel("Confusion", sentence, grid=grid, wide=_many(outcomes), badge=outcomes.kind)


def _least_certain(outcomes: Outcomes) -> Panel:
    by_sample = pd.DataFrame(outcomes.probabilities).groupby([outcomes.samples, outcomes.labels])
    means = by_sample.mean()
    doubtful = means.iloc[np.argsort(means.to_numpy().max(1), kind="stable")[:_DOUBTFUL_SHOWN]]
    rows = [
        [str(sample), str(truth), str(outcomes.classes[p.argmax()]), f"{p.max():.2f}"]
        for (sample, truth), p in zip(doubtful.index, doubtful.to_numpy(), strict=True)
    ]
    return Panel(
        "Least certain samples",
        "The samples whose likeliest class got the least probability; worth a second look.",
        grid=Grid(["Sample", "True class", "Predicted", "Probability"], rows),
        wide=_many(outcomes),
        badge=outcomes.kind,
    )


def _many(outcomes: Outcomes) -> bool:
    return len(outcomes.classes) > 6
