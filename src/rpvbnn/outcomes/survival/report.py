"""The report's cards on a predicted risk."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtrc

from rpvbnn.arrays import Array, Floats, Ints
from rpvbnn.display import plots
from rpvbnn.display.page import Card, Cell, Grid
from rpvbnn.outcomes import coefficients, scores
from rpvbnn.outcomes.base import Scored
from rpvbnn.outcomes.calibration_plot import calibration_plot
from rpvbnn.outcomes.survival.censoring import kaplan_meier, risk_by

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RISK_GROUPS = ("low", "middle", "high")
_COLOURS = (plots.BLUE, "#5d6975", plots.ORANGE)
_ROWS_A_BIN = 25
_MARKS_SHOWN = 100
_LINE = 0.17  # the height of a line of the numbers at risk, in inches


def risk_group_cards(scored: Scored, groups: Ints | None) -> list[Card]:
    """Plot and compare the model's risk `groups` or, without any, thirds of these rows."""
    cut = "The groups are the model's own, cut at the tertiles of its cross-validated risks."
    # The model's cuts would sort rows by their batch, and the curves would show its offset.
    if groups is None or scored.batches is not None:
        groups = scored.bins(scored.predictive[:, 0], len(RISK_GROUPS))
        whose = "these samples'" if scored.batches is None else "each batch's"
        cut = f"The groups are the thirds of {whose} predicted risks."
    first = np.unique(scored.groups, return_index=True)[1]
    cut += " Only each subject's first sample counts." * (len(first) < len(groups))
    scored, groups = scored.take(first), groups[first]
    sentence = f"Kaplan-Meier curves with 95% bands; a tick is a censored time. {cut}"
    curves = Card("Risk groups", sentence, _curves(scored, groups), badge=scored.kind)
    return [curves, _hazard_ratios(scored, groups, cut)]


def calibration_card(scored: Scored, time: float) -> Card:
    """Plot the observed against the predicted risk, at one of the rows' `times`."""
    assert scored.surviving is not None
    followed = [own & np.isfinite(risk_by(scored.labels[own], time)) for own in scored.parts]
    if not np.any(followed):
        return Card("Calibration", f"These rows were not followed up to time {time:g}.")
    predicted = 1 - scored.surviving[np.any(followed, axis=0), scored.times.index(time)]
    scored = scored.take(np.any(followed, axis=0))
    card = calibration_plot(
        scored,
        predicted,
        lambda rows: risk_by(scored.labels[rows], time),
        _ROWS_A_BIN,
        f"Predicted risk by time {time:g}{_unit(scored)}",
        "Observed risk (Kaplan-Meier)",
    )
    return replace(card, sentence=f"The risk of the event up to time {time:g}. {card.sentence}")


def median_time(times: Floats, shares: Floats) -> str:
    return f"{times[half][0]:.4g}" if (half := shares <= 0.5 + 1e-12).any() else "not reached"


def log_rank(scored: Scored, groups: Ints) -> float:
    """Return the p-value of the log-rank test, stratified by batch; NaN if there is none."""
    from statsmodels.duration.survfunc import survdiff

    labels, freedom = scored.labels, len(np.unique(groups)) - 1
    try:
        statistic = survdiff(labels["time"], labels["event"], groups, strata=scored.batches)[0]
    except (np.linalg.LinAlgError, ValueError):  # as without events, or with a single group
        return np.nan
    return float(chdtrc(freedom, statistic / scores.inflation(scored)))


def band(labels: Array, errors: float) -> Floats:
    """Return the steps (3, times) of a Kaplan-Meier band: the times, and its lower and upper ends.

    It reaches so many of Greenwood's standard `errors` each way, on the log-log scale.
    """
    from statsmodels.duration.survfunc import SurvfuncRight

    with np.errstate(all="ignore"):
        curve = SurvfuncRight(labels["time"], labels["event"])
        share = curve.surv_prob
        reach = errors * curve.surv_prob_se / (share * np.log(share))
        steps = np.vstack([curve.surv_times, share ** np.exp([-reach, reach])])
    steps = np.c_[[0, 1, 1], steps]
    return np.c_[steps, [labels["time"].max(), *steps[1:, -1]]]


def _unit(scored: Scored) -> str:
    return f" ({plots.plain(scored.outcome.name)})" * bool(scored.outcome.name)


def _curves(scored: Scored, groups: Ints) -> "Figure":
    from matplotlib.ticker import MaxNLocator
    from matplotlib.transforms import offset_copy

    present = np.unique(groups)
    below = _LINE * (len(present) + 1.2)
    figure, (axes,) = plots.new_figure(height=3.2 + below, below=below)
    end = scored.labels["time"].max()
    ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, end))
    ticks = ticks[(ticks >= 0) & (ticks <= end)]

    def write(line: int, x: float, text: str, tint: str, heading: bool = False) -> None:
        """Write under the plot, at a time or, for a heading, in the margin."""
        along = axes.transAxes if heading else axes.get_xaxis_transform()
        place = offset_copy(along, figure, -0.78 * heading, -0.62 - _LINE * line)
        side = "left" if heading else "center"
        axes.text(x, 0, text, transform=place, color=tint, fontsize=8.5, ha=side)

    write(0, 0, "Number at risk", "black", heading=True)
    for line, group in enumerate(present, 1):
        labels, name, tint = scored.labels[groups == group], RISK_GROUPS[group], _COLOURS[group]
        times, shares = kaplan_meier(labels)
        steps, low, high = band(labels, scores.standard_errors(scored))
        axes.fill_between(steps, low, high, step="post", color=tint, alpha=0.12, lw=0)
        axes.step(times, shares, where="post", color=tint, lw=1.6, label=f"{name} risk")
        censored = np.unique(labels["time"][~labels["event"]])
        censored = censored[:: 1 + len(censored) // _MARKS_SHOWN]
        axes.plot(censored, shares[np.searchsorted(times, censored, "right") - 1], "|", color=tint)
        write(line, 0, name, tint, heading=True)
        for tick in ticks:
            write(line, tick, f"{(labels['time'] >= tick).sum():,}", tint)
    plots.fix_ticks(axes.xaxis, ticks)
    axes.set_ylim(-0.03, 1.03)
    plots.label(axes, f"Time{_unit(scored)}", "Share without the event")
    plots.legend(axes, "lower left")
    return figure


def _hazard_ratios(scored: Scored, groups: Ints, cut: str) -> Card:
    present = np.unique(groups)
    ratios = ["1 (reference)"]
    if len(present) > 1:
        logs = coefficients.cox(scored, 1.0 * (groups[:, None] == present[1:]))
        ratios += [scores.format_interval(ratio, ".2f") for ratio in np.exp(logs)]
    rows: list[list[Cell | str]] = []
    for group, ratio in zip(present, ratios, strict=True):
        labels = scored.labels[groups == group]
        counts = f"{len(labels):,}", f"{labels['event'].sum():,}"
        name = Cell(RISK_GROUPS[group], swatch=_COLOURS[group])
        rows.append([name, *counts, median_time(*kaplan_meier(labels)), ratio])
    p_value = log_rank(scored, groups)
    sentences = [
        cut,
        "Log-rank test: " + ("n/a." if np.isnan(p_value) else f"p = {p_value:.2g}."),
        "It and the hazard ratios are stratified by batch." * (scored.batches is not None),
        "Some group has too few events for a hazard ratio." * ("n/a" in ratios),
    ]
    grid = Grid(["Risk", "Samples", "Events", "Median time", "Hazard ratio (95% interval)"], rows)
    sentence = " ".join(filter(None, sentences))
    return Card("Hazard ratios", sentence, grid=grid, wide=True, badge=scored.kind, printed=True)
