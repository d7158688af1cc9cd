"""The panels on which features matter."""

import numpy as np
import pandas as pd
from matplotlib.ticker import NullLocator

from rpvbnn.ensemble.model import Ensemble
from rpvbnn.report.canvas import BLUE, ORANGE, label, legend, new_figure
from rpvbnn.report.page import Cell, Grid, Panel
from rpvbnn.report.ranking import feature_ranking
from rpvbnn.report.summary import ALL_SCORE_TITLES, format_stability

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
        return ranking.head(count)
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
    figure, (axes,) = new_figure()
    axes.plot(search.sizes, search.scores, "o-", color=BLUE, lw=1.6)
    axes.axvline(len(model.panel), color=ORANGE, lw=1.3, label="this panel")
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(search.sizes, [str(size) for size in search.sizes])
    label(axes, "Features in the panel", f"Held-out {ALL_SCORE_TITLES[model.likelihood.headline]}")
    legend(axes, "lower right")
    curve = (
        "The score of a quick ridge model on panels that each fold chose for itself. Taking the "
        "size where it peaks would flatter the estimate a little."
    )
    chosen = pd.Series(search.chosen, model.schema.names).sort_values(
        ascending=False, kind="stable"
    )
    kept = chosen.index.isin(model.panel)
    shown = chosen[kept | ((chosen > 0) & (np.cumsum(~kept) <= _RIVALS_SHOWN))]
    rows = [
        [name, "yes" if name in model.panel else "no", Cell(f"{share:.0%}", bar=share)]
        for name, share in shown.to_dict().items()
    ]
    steadiness = (
        "The share of the folds whose own panel held each feature. One that few chose could be "
        "swapped for another."
    )
    return [
        Panel("Score against panel size", curve, figure, badge="held-out rows"),
        Panel(
            "How often each was chosen",
            steadiness,
            grid=Grid(["Feature", "In the panel", "Chosen"], rows),
        ),
    ]
