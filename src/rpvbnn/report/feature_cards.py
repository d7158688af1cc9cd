"""The report's cards on which features matter, and on how the samples lie in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from rpvbnn.arrays import Floats, Ints, Matrix, dense, row_chunks
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.preparation import Preparation, apply_view, condense
from rpvbnn.display import plots
from rpvbnn.display.page import Card, Cell, Grid
from rpvbnn.display.plots import BLUE, GREY, ORANGE, ColourKey, label, new_figure, plain, room_for
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.findings import PanelSearch
from rpvbnn.model.tables import feature_ranking
from rpvbnn.outcomes.scores import score_name
from rpvbnn.report.summary import view_title
from rpvbnn.seeds import generator

FEATURES_SHOWN = 20
_RIVALS_SHOWN = 5
_MOST_SAMPLES = 400
_MOST_CELLS = 2e7
_LEAST_SAMPLES = 40
_KEYS_SHOWN = 12
_REACH = 2.5  # of the heat map's colours, in standard deviations


def top_features(model: Ensemble, ranking: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the first rows of the ranking or, with a panel, those of the features it reads."""
    if model.panel is None:
        return ranking.head(np.clip((ranking.importance > 0).sum(), 1, count))
    return ranking[ranking.feature.isin(model.needed[0].schema.names)]


def feature_grid(top: pd.DataFrame) -> Grid:
    largest = max(top["importance"].max(), 1e-12)
    names = top["feature"]
    if "level" in top:  # a text column's direction is that of one level
        names = names.where(top["level"] == "", names + " = " + top["level"])
    columns: dict[str, list[Cell | str]] = {
        "Feature": list(names),
        "Importance": [Cell(f"{share:.2%}", bar=share / largest) for share in top["importance"]],
        "Stability": ["n/a" if np.isnan(share) else f"{share:.0%}" for share in top["stability"]],
    }
    if "block" in top:
        columns["Block"] = list(top["block"])
    if "direction" in top:
        columns["Direction"] = list(top["direction"])
        columns["Effect size"] = ["n/a" if np.isnan(d) else f"{d:+.2f}" for d in top["effect_size"]]
        columns["q-value"] = ["n/a" if np.isnan(q) else f"{q:.2g}" for q in top["q_value"]]
    if "chosen" in top:  # which tells a panel's stability better
        del columns["Stability"]
        pairs = zip(top["chosen"], top["in_panel"], strict=True)
        columns["Chosen"] = [f"{share:.0%}" if kept else "covariate" for share, kept in pairs]
    return Grid(list(columns), list(zip(*columns.values(), strict=True)))


def feature_card(model: Ensemble, ranking: pd.DataFrame | None = None) -> Card:
    ranking = feature_ranking(model) if ranking is None else ranking
    top = top_features(model, ranking, FEATURES_SHOWN)
    sentence = (
        "Importance is a feature's share in moving the predictions, a standard deviation at a "
        f"time; these {len(top)} of {len(model.schema.names):,} hold "
        f"{top['importance'].sum():.1%}. "
    )
    if "chosen" in top:
        sentence += "Chosen is the share of the folds whose own panel held it."
    elif top["stability"].isna().all():
        sentence += "Too few networks carry weight to tell how stable the ranking is."
    else:
        fits = "sets of networks" if model.held_out is None else "cross-validation fits"
        sentence += (
            f"Stability is the share of {fits} that also rank the feature near the top; they "
            "share rows, so a chance association can be stable too."
        )
    if "direction" in top:
        sentence += (
            " The direction is what a higher value does in the model. The effect size "
            f"({model.outcome.effect_size_name}) and the q-value (Benjamini-Hochberg, over "
            f"all features that vary) are of one feature's {top['scale'].iloc[0]}, in the cells "
            "that were measured. They allow for any groups, batches and covariates."
        )
    title = "Top features" if model.panel is None else "The panel"
    return Card(title, sentence, grid=feature_grid(top), wide=True, badge="training rows")


def panel_search_cards(model: Ensemble) -> list[Card]:
    """Show how the score grows with the panel's size, and how steadily the panel was chosen."""
    if (search := model.findings.panel) is None or model.panel is None:
        return []
    chosen = pd.Series(search.chosen, model.schema.names)
    return [
        _score_against_size(search, len(model.panel), model.outcome.headline),
        _times_chosen(chosen.sort_values(ascending=False, kind="stable"), model.panel),
    ]


def _score_against_size(search: PanelSearch, size: int, score: str) -> Card:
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
    return Card("Score against panel size", sentence, figure, badge="held-out rows")


def _times_chosen(chosen: pd.Series, panel: Sequence[str]) -> Card:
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
    return Card("How often each was chosen", sentence, figure)


@dataclass(frozen=True, eq=False)
class Samples:
    """Some rows of a table, encoded as the model reads them."""

    model: Ensemble
    x: Matrix
    outcome: ColourKey
    batches: ColourKey | None
    preparation: Preparation  # condenses them
    kind: str
    total: int

    @classmethod
    def of(cls, model: Ensemble, data: Dataset, kind: str) -> Self:
        most = np.clip(_MOST_CELLS // data.features.shape[1], _LEAST_SAMPLES, _MOST_SAMPLES)
        some = data
        if len(data) > most:
            some = data.take(np.sort(generator("report").permutation(len(data))[: int(most)]))
        x = model.rows(some.features).x
        preparation = model.reference.preparation or condense(x, model.needed[0])[0]
        batches = None if some.batches is None else ColourKey.of_names(some.batches.astype(str))
        outcome = model.outcome.colour_key(some.labels)
        return cls(model, x, outcome, batches, preparation, kind, len(data))

    @property
    def remark(self) -> str:
        count = self.x.shape[0]
        return f" A random {count:,} of the {self.total:,} are shown." * (count < self.total)


def sample_cards(samples: Samples) -> list[Card]:
    """Plot the samples' first two principal components, unless there are not two."""
    z = samples.preparation.apply(samples.x, np.float64)
    z -= z.mean(0)
    variances, vectors = np.linalg.eigh(z @ z.T)
    if min(z.shape) < 2 or variances[-1] < 1e-9:
        return []
    variances = variances[::-1].clip(0)
    vectors = vectors[:, ::-1]
    points = vectors[:, :2] * np.sqrt(variances[:2])
    shares = variances / variances.sum()
    shown = {"outcome": samples.outcome}
    if samples.batches and len(samples.batches.names) > 1:
        shown["batch"] = samples.batches
    figure, row = new_figure(len(shown), height=3.9)
    for axes, key in zip(row, shown.values(), strict=True):
        for code, (name, tint) in enumerate(zip(key.names, key.colours, strict=True)):
            own = points[key.codes == code].T
            axes.plot(*own, "o", color=tint, ms=4.5, alpha=0.85, mew=0, label=name)
        axes.grid(False)
        label(axes, *(f"Component {i + 1} ({shares[i]:.0%} of the variance)" for i in range(2)))
        _legend_above(axes, key)
    if samples.model.panel is None:
        whole = z.shape[1] == samples.x.shape[1]
        features = "the features" if whole else "the most varied features"
        reading = "The outcome had no part in it, so a weak signal need not show."
    else:
        features = "the panel"
        reading = "The panel was chosen to separate the training rows, so it flatters those."
    sentence = (
        f"The first two principal components of {features} "
        f"({view_title(samples.preparation.view.name)}), coloured by {' and by '.join(shown)}. "
        f"{reading}{samples.remark}"
    )
    return [Card("The samples", sentence, figure, wide=len(shown) > 1, badge=samples.kind)]


def heat_map_card(samples: Samples, top: pd.DataFrame) -> Card:
    """Draw the samples' values for the features in `top`, which holds rows of the ranking."""
    schema, key = samples.model.needed[0].schema, samples.outcome
    top = top.sort_values("effect_size", ascending=False) if "effect_size" in top else top
    places = pd.Index(schema.names).get_indexer(top["feature"])
    offsets = [
        schema.levels[name].index(level) if level else 0
        for name, level in zip(top["feature"], top.get("level", [""] * len(top)), strict=True)
    ]
    columns = np.searchsorted(schema.sources, places) + offsets
    values = pd.DataFrame(_viewed(samples, columns))
    order = np.argsort(key.codes, kind="stable")
    z = ((values - values.mean()) / values.std().clip(lower=1e-12)).to_numpy()[order].T
    names = [schema.encoded_names[column] for column in columns]
    figure, axes = plots.named_rows(names, width=10, margins=1.6)
    common: dict[str, Any] = {"aspect": "auto", "interpolation": "none"}
    shades = colormaps["RdBu_r"].with_extremes(bad="#9aa3ad")
    image = axes.imshow(z, cmap=shades, vmin=-_REACH, vmax=_REACH, **common)
    strip = (-0.5, len(order) - 0.5, -0.8, -1.8)
    axes.imshow(key.colours[key.codes[order]][None], extent=strip, **common)
    for name, tint in zip(key.names, key.colours, strict=True):
        axes.plot([], [], "s", color=tint, label=name)
    axes.set(ylim=(len(top) - 0.5, -1.8), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    _legend_above(axes, key)
    box = axes.get_position()
    figure.text(box.x0, 0.55 * box.y0, "Samples, by outcome")
    scale = figure.add_axes((box.x1 - 0.15, 0.55 * box.y0, 0.15, 0.2 * box.y0))
    figure.colorbar(image, scale, orientation="horizontal", ticks=[-2, 0, 2])
    scale.tick_params(labelsize=8)
    figure.text(box.x1 - 0.16, 0.55 * box.y0, "Standard deviations", ha="right", fontsize=8)
    sentence = (
        f"The top features ({view_title(samples.preparation.view.name)}), in standard deviations "
        "from their means: red is high, blue low and grey missing. They were ranked on the "
        f"training rows, where the pattern looks stronger than it is.{samples.remark}"
    )
    return Card("Heat map", sentence, figure, wide=True, badge=samples.kind)


def _viewed(samples: Samples, columns: Ints) -> Floats:
    """Return these encoded columns in the plots' view, which is computed from whole rows."""
    view, measured = samples.preparation.view, samples.preparation.measured
    chunks = (dense(samples.x[rows]).astype(np.float64) for rows in row_chunks(samples.x))
    return np.vstack([apply_view(view, measured, chunk)[:, columns] for chunk in chunks])


def _legend_above(axes: Axes, key: ColourKey) -> None:
    """Put a legend above the axes, and shrink those to make room for its lines."""
    if len(key.names) > _KEYS_SHOWN:
        return
    box = axes.get_position()
    width, inches = np.array(axes.figure.bbox.size) / axes.figure.dpi
    columns = max(int(box.width * width / (0.25 + 0.065 * plots.longest_line(key.names))), 1)
    lines = -(-len(key.names) // columns) * plots.most_lines(key.names)
    lines = min(lines, int(box.height * inches / 0.3))
    axes.set_position((box.x0, box.y0, box.width, box.height - 0.17 * (lines - 1) / inches))
    axes.xaxis.set_label_coords(0.5, -0.3 / (axes.get_position().height * inches))
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1}
    tight: dict[str, Any] = {"columnspacing": 0.8, "handletextpad": 0.2, "handlelength": 1.2}
    axes.legend(ncols=columns, fontsize=8, frameon=False, **place, **tight)
