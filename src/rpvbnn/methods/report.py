"""The report's cards on the members: their dimensions, ELBOs, weights and training curves."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rpvbnn.display.page import Card
from rpvbnn.display.plots import BLUE, GREY, ORANGE, bars, colour, fix_ticks, label, new_figure
from rpvbnn.model.ensemble import Ensemble

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ERROR_BAR_SES = 2
_WEIGHTS_SHOWN = 40
_CURVES_SHOWN = 40
_ELBOS_SHOWN = 2000
ERROR_BARS = f"Bars span {_ERROR_BAR_SES} Monte Carlo standard errors each way"


def dimension_card(
    model: Ensemble, draw: Callable[["Axes", Ensemble], None], best: str, reading: str
) -> Card:
    """The posterior over the dimension, beside the scores behind it, which `draw` plots."""
    findings = model.findings
    figure, (left, right) = new_figure(2)
    _draw_posterior(left, model)
    draw(right, model)
    low, high = findings.neighborhood
    band: dict[str, Any] = {"color": ORANGE, "alpha": 0.13, "lw": 0, "zorder": 0}
    # The bands end below the legends.
    name = f"{neighborhood_name(model)}: {format_span((low, high))}"
    left.axvspan(low - 0.3, high + 0.3, ymax=0.87, label=name, **band)
    left.legend(frameon=False, fontsize=9, ncols=2, loc="upper center", borderaxespad=0)
    top = 1 / (1 + _legend_room(right)) if right.get_legend() else 1
    right.axvspan(low - 0.3, high + 0.3, ymax=top, **band)
    sentence = f"Best dimension: {best}. The networks that predict have about {model.model_dim}."
    return Card("Dimension", f"{sentence} {reading}", figure, wide=True)


def neighborhood_name(model: Ensemble) -> str:
    return "neighbourhood" if model.settings.averaging.refit_at == "best" else "stage 2"


def elbo_reading(model: Ensemble) -> str:
    source = (
        "follow from the ELBO on the right, where a lead of a few nats takes nearly all; other "
        "draws of the projections would move them"
        if model.findings.dimension.has_knee is None
        else "are those of a knee, where the mean ELBO on the right stops climbing; they are "
        "flat if none can be sought"
    )
    return (
        f"The probabilities {source}. An ELBO is a lower bound on a network's log evidence, and "
        f"the dashed line is the evidence without features. {ERROR_BARS}, and may be smaller than "
        "the dots. The shaded band is where stage 2 draws its networks."
    )


def weights_card(model: Ensemble) -> Card:
    """The heaviest members of the last stage, coloured by family."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    members = model.findings.members
    last = members[members["stage"] == members["stage"].max()]
    heaviest = last.nlargest(_WEIGHTS_SHOWN, "weight").reset_index(drop=True)
    figure, (axes,) = new_figure()
    for family, rows in heaviest.groupby("family"):
        tint = family_colour(model, family)
        # One artist for all, as a bar each is slow to draw.
        axes.vlines(rows.index + 1, 0, rows["weight"], color=tint, lw=5, label=family)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlim(0.2, max(len(heaviest), 10) + 0.8)
    label(axes, "Networks, heaviest first", "Weight")
    _family_legend(axes, heaviest)
    sentence = (
        f"The networks were weighted {model.findings.weighted_by}. The model keeps "
        f"{len(model.components)} of the {len(members):,} trained, and their effective number "
        f"is {model.effective_members:.1f}."
    )
    return Card("Weights", sentence, figure)


def curves_card(model: Ensemble) -> Card:
    """An even sample of the members in grey, and the heaviest one in colour."""
    from matplotlib.collections import LineCollection

    members, curves = model.findings.members, model.findings.curves
    sound = np.flatnonzero(~members["diverged"])
    shown = curves[sound[:: 1 + len(sound) // _CURVES_SHOWN]]
    heaviest = curves[np.lexsort((members["weight"], members["stage"]))[-1]]
    figure, row = new_figure(2)
    for column, (axes, name) in enumerate(zip(row, ("Log-likelihood", "KL"), strict=True), 1):
        lines = list(shown[..., [0, column]])
        axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.6, alpha=0.4))
        axes.plot(*heaviest[:, [0, column]].T, ".-", color=BLUE, label="heaviest network")
        label(axes, "Epoch", f"{name} (nats)")
    row[0].legend(frameon=False, fontsize=9, loc="lower right")
    sentence = (
        "How well the networks fit their training rows, and how far their weights moved from the "
        "prior (KL). A log-likelihood that is still rising calls for more epochs."
    )
    return Card("Training curves", sentence, figure, wide=True, badge="training rows")


def draw_elbos(axes: "Axes", model: Ensemble, decisive: bool = True) -> None:
    """Each ELBO of stage 1. If they are `decisive`, also what the dimension was read from."""
    members = searched(model)
    best = members.nlargest(1, "elbo")
    shown = members.iloc[:: 1 + len(members) // _ELBOS_SHOWN]
    dims, elbos, errors = shown[["dim", "elbo", "elbo_se"]].to_numpy(float).T
    bars(axes, dims, elbos[:, None] + _ERROR_BAR_SES * np.outer(errors, [-1, 1]), color=GREY)
    for family in np.unique(shown["family"]):
        own = (shown["family"] == family).to_numpy()
        tint = family_colour(model, family)
        axes.plot(dims[own], elbos[own], "o", color=tint, ms=3, alpha=0.8, label=family)
    if decisive and model.findings.dimension.has_knee is None:
        axes.plot(best["dim"], best["elbo"], "o", color=ORANGE, ms=8)
    elif decisive:
        axes.plot(members.groupby("dim")["elbo"].mean(), color="black", lw=1, label="mean")
    if decisive and (null := model.findings.null_elbo) is not None:
        axes.axhline(null, color=GREY, ls="--", lw=1.3, label="no features")
    dimension_axis(axes, model, "ELBO (nats)", "Evidence: higher is better" if decisive else "")
    legend_above_data(axes)


def searched(model: Ensemble) -> pd.DataFrame:
    """The rows of the table of members that belong to the first stage and did not diverge."""
    members = model.findings.members
    return members[(members["stage"] == members["stage"].min()) & ~members["diverged"]]


def dimension_axis(axes: "Axes", model: Ensemble, y: str, title: str) -> None:
    dimension_scale(axes, searched(model)["dim"].unique(), model.findings.neighborhood)
    label(axes, "Projected dimension", y, title)


def dimension_scale(axes: "Axes", dims: Any, neighborhood: tuple[int, int]) -> None:
    """Logarithmic when the dimensions tried crowd at the low end."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    if np.median(dims) < dims.max() / 4:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlim(dims.min() / 1.5, dims.max() * 1.3)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
        low, high = neighborhood
        margin = 1 + np.ptp(dims) / 50
        axes.set_xlim(min(low, dims.min()) - margin, max(high, dims.max()) + margin)


def family_colour(model: Ensemble, family: object) -> str:
    families = [*model.settings.projection.families, *model.findings.members["family"].unique()]
    return colour(families.index(family))


def legend_above_data(axes: "Axes", columns: int = 3) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + (high - low) * _legend_room(axes, columns))
    axes.legend(
        frameon=False,
        fontsize=8,
        ncols=columns,
        loc="upper center",
        borderaxespad=0,
        columnspacing=1,
    )


def format_span(span: tuple[int, int]) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]} to {span[1]}"


def _draw_posterior(axes: "Axes", model: Ensemble) -> None:
    posterior, best = model.findings.dimension.posterior, model.findings.dimension.best
    dims, mass = np.array(list(posterior.items())).T
    axes.vlines(dims, 0, mass, color=BLUE, lw=2)
    axes.scatter(dims, mass, s=np.where(mass > 0.005, 26, 4), color=BLUE, zorder=3, clip_on=False)
    if model.findings.dimension.has_knee is not False:
        axes.plot(best, posterior[best], "o", color=ORANGE, ms=8, zorder=4, label=f"best: {best}")
    # The space above the tallest stem is the legend's.
    axes.set_ylim(0, 1.25 * mass.max())
    fix_ticks(axes.yaxis, [tick for tick in axes.get_yticks() if tick <= 1.001])
    dimension_axis(axes, model, "Posterior probability", "Posterior over the dimension")


def _family_legend(axes: "Axes", members: pd.DataFrame) -> None:
    if members["family"].nunique() > 1:
        legend_above_data(axes)


def _legend_room(axes: "Axes", columns: int = 3) -> float:
    """As a share of the data's height."""
    return 0.1 * -(-len(axes.get_legend_handles_labels()[0]) // columns)
