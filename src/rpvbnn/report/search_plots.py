"""Plots of the search: the dimension, the members' scores and weights, and their training."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from rpvbnn.ensemble.model import Ensemble
from rpvbnn.likelihoods import Categorical
from rpvbnn.report.canvas import BLUE, GREY, ORANGE, colour, label, new_figure, to_png
from rpvbnn.report.summary import format_span

ERROR_BAR_SES = 2
WEIGHTS_SHOWN = 40
_CURVES_SHOWN = 40
_ELBOS_SHOWN = 2000


def dimension_png(model: Ensemble) -> bytes:
    return to_png(dimension_plot(model))


def dimension_plot(model: Ensemble) -> Figure:
    """The posterior over the dimension, beside the scores that it comes from."""
    figure, (left, right) = new_figure(2)
    _draw_posterior(left, model)
    if model.findings.held_out is None:
        _draw_elbos(right, model)
    else:
        _draw_held_out_losses(right, model)
    for axes in (left, right):
        low, high = model.findings.neighborhood
        reach = f"neighbourhood: {format_span((low, high))}" if axes is left else None
        band: dict[str, Any] = {
            "color": ORANGE,
            "alpha": 0.13,
            "lw": 0,
            "zorder": 0,
            "label": reach,
        }
        # It ends below the legend, where there is one.
        top = 0.87 if axes is left else 1 / (1 + _legend_room(axes)) if axes.get_legend() else 1
        axes.axvspan(low - 0.3, high + 0.3, ymax=top, **band)
    left.legend(frameon=False, fontsize=9, ncols=2, loc="upper center", borderaxespad=0)
    return figure


def elbo_plot(model: Ensemble) -> Figure:
    figure, (axes,) = new_figure()
    _draw_elbos(axes, model)
    return figure


def weights_plot(model: Ensemble) -> Figure:
    """The heaviest members of the last stage, coloured by family."""
    members = model.findings.members
    last = members[members["stage"] == members["stage"].max()]
    heaviest = last.nlargest(WEIGHTS_SHOWN, "weight").reset_index(drop=True)
    figure, (axes,) = new_figure()
    for family, rows in heaviest.groupby("family"):
        tint = _family_colour(model, family)
        # One artist for all, as a bar each is slow to draw.
        axes.vlines(rows.index + 1, 0, rows["weight"], color=tint, lw=5, label=family)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlim(0.2, max(len(heaviest), 10) + 0.8)
    label(axes, "Members, heaviest first", "Weight")
    _family_legend(axes, heaviest)
    return figure


def curves_plot(model: Ensemble) -> Figure:
    """An even sample of the members in grey, and the heaviest one in colour."""
    members, curves = model.findings.members, model.findings.curves
    sound = np.flatnonzero(~members["diverged"])
    shown = curves[sound[:: 1 + len(sound) // _CURVES_SHOWN]]
    heaviest = curves[np.lexsort((members["weight"], members["stage"]))[-1]]
    figure, row = new_figure(2)
    for column, (axes, name) in enumerate(zip(row, ("Log-likelihood", "KL"), strict=True), 1):
        lines = list(shown[..., [0, column]])
        axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.6, alpha=0.4))
        axes.plot(*heaviest[:, [0, column]].T, ".-", color=BLUE, label="heaviest member")
        label(axes, "Epoch", f"{name} (nats)")
    row[0].legend(frameon=False, fontsize=9, loc="lower right")
    return figure


def _draw_posterior(axes: Axes, model: Ensemble) -> None:
    posterior, best = model.findings.posterior, model.findings.best_dim
    dims, mass = np.array(list(posterior.items())).T
    axes.vlines(dims, 0, mass, color=BLUE, lw=2)
    axes.scatter(dims, mass, s=np.where(mass > 0.005, 26, 4), color=BLUE, zorder=3, clip_on=False)
    axes.plot(best, posterior[best], "o", color=ORANGE, ms=8, zorder=4, label=f"best: {best}")
    # The space above the tallest stem is the legend's.
    axes.set_ylim(0, 1.25 * mass.max())
    axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(1.001, 1.25 * mass.max())])
    _dimension_axis(axes, model, "Posterior probability", "Posterior over the dimension")


def _draw_elbos(axes: Axes, model: Ensemble) -> None:
    searched = _searched(model)
    best = searched.nlargest(1, "elbo")
    shown = searched.iloc[:: 1 + len(searched) // _ELBOS_SHOWN]
    dims, elbos, errors = shown[["dim", "elbo", "elbo_se"]].to_numpy(float).T
    # As one broken line, since an artist for each is slow to draw.
    ends = elbos[:, None] + ERROR_BAR_SES * errors[:, None] * [-1, 1, np.nan]
    axes.plot(dims.repeat(3), ends.ravel(), color=GREY, lw=1)
    for family in np.unique(shown["family"]):
        own, tint = (shown["family"] == family).to_numpy(), _family_colour(model, family)
        axes.plot(dims[own], elbos[own], "o", color=tint, ms=3, alpha=0.8, label=family)
    decisive = model.findings.held_out is None
    if decisive:
        axes.plot(best["dim"], best["elbo"], "o", color=ORANGE, ms=8)
    _dimension_axis(axes, model, "ELBO (nats)", "Evidence: higher is better" if decisive else "")
    _family_legend(axes, searched)


def _draw_held_out_losses(axes: Axes, model: Ensemble) -> None:
    searched = _searched(model).dropna(subset="held_out_loss")
    for family, rows in searched.groupby("family"):
        by_view = rows.groupby(["dim", *rows.columns.intersection(["view"])])["held_out_loss"]
        losses = by_view.mean().groupby("dim").min()
        tint = _family_colour(model, family)
        axes.plot(losses.index, losses, "o-", color=tint, ms=3, lw=1.3, label=family)
    if isinstance(model.likelihood, Categorical):
        guessing = float(-np.exp(model.likelihood.log_prior) @ model.likelihood.log_prior)
        axes.axhline(guessing, color=GREY, ls="--", lw=1, label="guessing")
    _dimension_axis(axes, model, "Held-out log-loss", "Held-out loss: lower is better")
    _legend_above_data(axes)


def _searched(model: Ensemble) -> pd.DataFrame:
    members = model.findings.members
    return members[(members["stage"] == members["stage"].min()) & ~members["diverged"]]


def _dimension_axis(axes: Axes, model: Ensemble, y: str, title: str) -> None:
    """Logarithmic when the dimensions tried crowd at the low end."""
    dims = np.array(list(model.findings.posterior))
    if np.median(dims) < dims.max() / 4:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlim(dims.min() / 1.5, dims.max() * 1.3)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        low, high = model.findings.neighborhood
        margin = 1 + np.ptp(dims) / 50
        axes.set_xlim(min(low, dims.min()) - margin, max(high, dims.max()) + margin)
    label(axes, "Projected dimension", y, title)


def _family_colour(model: Ensemble, family: object) -> str:
    families = [*model.settings.projection.families, *model.findings.members["family"].unique()]
    return colour(families.index(family))


def _family_legend(axes: Axes, members: pd.DataFrame) -> None:
    if members["family"].nunique() > 1:
        _legend_above_data(axes)


def _legend_room(axes: Axes) -> float:
    """As a share of the data's height."""
    return 0.1 * -(-len(axes.get_legend_handles_labels()[0]) // 3)


def _legend_above_data(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + (high - low) * _legend_room(axes))
    axes.legend(
        frameon=False, fontsize=8, ncols=3, loc="upper center", borderaxespad=0, columnspacing=1
    )
