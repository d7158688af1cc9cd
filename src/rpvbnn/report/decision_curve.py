"""The decision curve (Vickers and Elkin, 2006): what acting on a prediction gains."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rpvbnn.arrays import Floats, Mask
from rpvbnn.display import plots
from rpvbnn.display.page import Card
from rpvbnn.outcomes.base import Event, Scored
from rpvbnn.outcomes.scores import intervals

THRESHOLDS = np.linspace(0.01, 0.9, 90)
_TINTS = (plots.ORANGE, "#2e9367")


def benefits(event: Event) -> Floats:
    """Return each row's share (thresholds, rows) in the net benefit of acting above a threshold."""
    thresholds = THRESHOLDS[:, None]
    gains = event.happened - event.spared * thresholds / (1 - thresholds)
    return (event.risks >= thresholds) * gains


def decided_event(scored: Scored) -> Event | None:
    """Return the outcome's event, if some of these rows have it and some do not."""
    event = scored.outcome.event(scored)
    return event if event is not None and event.happened.any() and event.spared.any() else None


def decision_cards(scored: Scored, rivals: Mapping[str, Scored]) -> list[Card]:
    """Plot the net benefit of the model and its rivals, if the outcome has an event."""
    if (event := decided_event(scored)) is None:
        return []
    # A batch whose follow-up ended too early has no weight.
    weights = event.happened + event.spared
    own = benefits(event)

    def net(rows: Mask) -> Floats:
        return own @ rows / (weights @ rows or np.nan)

    ours = intervals(scored, net).to_numpy().T
    figure, (axes,) = plots.new_figure()
    axes.fill_between(THRESHOLDS, *ours[1:], color=plots.BLUE, alpha=0.15, lw=0)
    axes.plot(THRESHOLDS, ours[0], color=plots.BLUE, lw=1.6, label="this model", zorder=3)
    highest = event.risks.max()
    for tint, (title, rival) in zip(_TINTS, rivals.items(), strict=False):
        if (theirs := rival.outcome.event(rival)) is not None:
            highest = max(highest, theirs.risks.max())
            curve = benefits(theirs).sum(1) / weights.sum()
            axes.plot(THRESHOLDS, curve, color=tint, lw=1.2, label=title.lower())
    everyone = benefits(replace(event, risks=np.ones(len(weights)))).sum(1) / weights.sum()
    axes.plot(THRESHOLDS, everyone, "--", color=plots.GREY, lw=1.2, label="treat all")
    axes.axhline(0, color="black", lw=1, label="treat none")
    most = event.happened.sum() / weights.sum()
    end = min(1.2 * max(highest, most), THRESHOLDS[-1])  # beyond which nobody is treated
    axes.set(xlim=(0, end), ylim=(-0.2 * most, 1.25 * np.nanmax([most, *ours[2]])))
    plots.label(axes, "Threshold probability", "Net benefit (true positives per sample)")
    axes.legend(loc="upper center", ncols=3, fontsize=8, frameon=False, columnspacing=1)
    sentence = (
        f"What is gained by treating everyone whose probability of {event.name} reaches a "
        "threshold: true positives, less false ones weighted by the threshold's odds. The model "
        "helps where it lies above the other lines. The band is a 95% interval."
    )
    if scored.batches is not None:
        sentence += " Batches are pooled, so telling them apart gains something too."
    return [Card("Decision curve", sentence, figure, badge=scored.kind)]
