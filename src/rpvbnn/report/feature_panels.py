"""The panels on which features matter."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import NullLocator, PercentFormatter

from rpvbnn.ensemble.findings import PanelSearch
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.report.canvas import BLUE, GREY, ORANGE, label, new_figure, plain, room_for
from rpvbnn.report.page import Cell, Grid, Panel
from rpvbnn.report.ranking import feature_ranking
from rpvbnn.report.summary import format_stability, score_name

FEATURES_SHOWN = 20
_RIVALS_SHOWN = 5
_EFFECT_SIZES = {
    "classification": "Cohen's d, for that class against the rest",
    "regression": "its correlation with the outcome",
    "survival": "its correlation with the martingale residuals",
}


def top_features(model: Ensemble, ranking: pd.DataFrame, count: int) -> pd.DataFrame:
    """The first rows of the ranking; with a panel, all that the model reads and no other."""
    if model.panel is None:
        return ranking.head(np.clip((ranking.importance > 0).sum(), 1, count))
    return ranking[ranking.feature.isin(model.needed[0].schema.names)]


def feature_grid(top: pd.DataFrame) -> Grid:
    largest = max(top["importance"].max(), 1e-12)
    names = top["feature"]
    if "level" in top:  # of a text column, which the direction is of
        names = names.where(top["level"] == "", names + " = " + top["level"])
    columns: dict[str, list[Cell | str]] = {
        "Feature": list(names),
        "Importance": [Cell(f"{share:.2%}", bar=share / largest) for share in top["importance"]],
        "Stability": [format_stability(share) for share in top["stability"]],
    }
    if "direction" in top:
        columns["Direction"] = list(top["direction"])
        columns["Effect size"] = [f"{size:+.2f}" for size in top["effect_size"]]
        columns["q-value"] = [f"{q:.2g}" for q in top["q_value"]]
    if "chosen" in top:  # which tells a panel's stability better
        del columns["Stability"]
        pairs = zip(top["chosen"], top["in_panel"], strict=True)
        columns["Chosen"] = [f"{share:.0%}" if kept else "covariate" for share, kept in pairs]
    return Grid(list(columns), list(zip(*columns.values(), strict=True)))


def feature_panel(model: Ensemble, ranking: pd.DataFrame | None = None) -> Panel:
    top = top_features(
        model, feature_ranking(model) if ranking is None else ranking, FEATURES_SHOWN
    )
    sentence = (
        "Importance is a feature's share in moving the predictions, a standard deviation at a "
        f"time; these {len(top)} of {len(model.schema.names):,} hold "
        f"{top['importance'].sum():.1%}. "
    )
    if "chosen" in top:
        sentence += "Chosen is the share of the folds whose own panel held it."
    elif top["stability"].isna().all():
        sentence += "Too few members carry weight to tell how stable the ranking is."
    else:
        fits = "groups of members" if model.findings.held_out is None else "cross-validation fits"
        sentence += (
            f"Stability is the share of {fits} that also rank the feature near the top; they "
            "share rows, so a chance association can be stable too."
        )
    if "direction" in top:
        sentence += (
            " The direction is what a higher value does in the model. The effect size "
            f"({_EFFECT_SIZES[model.likelihood.task]}) and the q-value (Benjamini-Hochberg, over "
            "all features) are of the feature alone, with no regard to batches or covariates."
        )
    title = "Top features" if model.panel is None else "The panel"
    return Panel(title, sentence, grid=feature_grid(top), wide=True, badge="training rows")


def panel_search_panels(model: Ensemble) -> list[Panel]:
    """How the score grows with the panel, and how steadily it was chosen; none without a panel."""
    if (search := model.findings.panel) is None or model.panel is None:
        return []
    chosen = pd.Series(search.chosen, model.schema.names)
    return [
        _score_against_size(search, len(model.panel), model.likelihood.headline),
        _times_chosen(chosen.sort_values(ascending=False, kind="stable"), model.panel),
    ]


def _score_against_size(search: PanelSearch, size: int, score: str) -> Panel:
    figure, (axes,) = new_figure()
    axes.plot(search.sizes, search.scores, "o-", color=BLUE, lw=1.6)
    axes.axvline(size, color=ORANGE, lw=1.3, zorder=1)
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(search.sizes, [str(count) for count in search.sizes])
    label(axes, "Features in the panel", f"Held-out {score_name(score)}")
    sentence = (
        "The score of a quick ridge model on panels that each fold chose for itself; the line "
        "marks this panel. Taking the size where it peaks would flatter the estimate a little."
    )
    return Panel("Score against panel size", sentence, figure, badge="held-out rows")


def _times_chosen(chosen: pd.Series, panel: Sequence[str]) -> Panel:
    kept = chosen.index.isin(panel)
    rivals = chosen[~kept & (chosen > 0)].head(_RIVALS_SHOWN)
    ours = chosen[kept].head(2 * FEATURES_SHOWN)
    names = [plain(name) for name in (*ours.index, *rivals.index)]
    figure, (axes,) = new_figure(height=max(2.0, 1 + 0.17 * len(names)), left=room_for(names))
    tints = [BLUE] * len(ours) + [GREY] * len(rivals)
    axes.hlines(range(len(names)), 0, [*ours, *rivals], colors=tints, lw=8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1.05), ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False)
    label(axes, "Folds that chose it", "")
    sentence = (
        "The share of the folds whose own panel held each feature; grey ones are not in this "
        "panel. One that few chose could be swapped for another."
    )
    return Panel("How often each was chosen", sentence, figure)
