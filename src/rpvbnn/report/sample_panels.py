"""The panels on the samples themselves: a map of them, and their values of the top features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray

from rpvbnn.data.blocks import Matrix, dense, row_blocks
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.preparation import Preparation
from rpvbnn.data.sketch import sketch
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.report.canvas import colour, label, new_figure, plain, room_for
from rpvbnn.report.page import Panel
from rpvbnn.report.summary import VIEW_TITLES
from rpvbnn.seeds import generator

_MOST_SAMPLES, _MOST_CELLS, _LEAST_SAMPLES = 400, 2e7, 40
_RANGES, _KEYS_SHOWN = 4, 12
_REACH = 2.5  # of the heat map's colours, in standard deviations


@dataclass(frozen=True, eq=False)
class Key:
    """Sorts samples into a few kinds, each with a name and a colour."""

    codes: NDArray[np.int64]  # (rows,)
    names: Sequence[str]
    colours: NDArray[np.float64]  # (kinds, 4)

    @classmethod
    def of_names(cls, values: NDArray[Any]) -> Self:
        names, codes = np.unique(values, return_inverse=True)
        tints = to_rgba_array([colour(index) for index in range(len(names))])
        return cls(codes, [plain(name) for name in names], tints)

    @classmethod
    def of_numbers(cls, values: NDArray[np.float64], prefix: str = "") -> Self:
        """Ranges of equally many rows."""
        cuts = np.quantile(values, np.arange(1, _RANGES) / _RANGES)
        codes = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
        ends = pd.Series(values).groupby(codes).agg(["min", "max"]).to_numpy()
        names = [f"{prefix}{low:.4g} to {high:.4g}" for low, high in ends]
        return cls(codes, names, colormaps["viridis"](np.linspace(0, 0.9, len(names))))

    @classmethod
    def of_outcome(cls, labels: NDArray[Any], task: str) -> Self:
        if task != "survival":
            return cls.of_names(labels) if task == "classification" else cls.of_numbers(labels)
        event, grey = labels["event"], to_rgba_array("#c5ccd4")
        if not event.any():
            return cls(np.zeros(len(labels), np.int64), ["censored"], grey)
        timed = cls.of_numbers(labels["time"][event], "event: ")
        codes = np.full(len(labels), len(timed.names))
        codes[event] = timed.codes
        return cls(codes, [*timed.names, "censored"], np.vstack([timed.colours, grey]))


@dataclass(frozen=True, eq=False)
class Samples:
    """Some rows of a table, encoded as the model reads them."""

    model: Ensemble
    x: Matrix
    outcome: Key
    batches: Key | None
    preparation: Preparation  # gives their sketch
    kind: str
    total: int

    @classmethod
    def of(cls, model: Ensemble, data: Dataset, kind: str) -> Self:
        most = np.clip(_MOST_CELLS // data.features.shape[1], _LEAST_SAMPLES, _MOST_SAMPLES)
        some = data
        if len(data) > most:
            some = data.take(np.sort(generator("report").permutation(len(data))[: int(most)]))
        x = model.rows(some.features).x
        preparation = model.reference.preparation or sketch(x, model.needed[0].measured)[0]
        batches = None if some.batches is None else Key.of_names(some.batches.astype(str))
        outcome = Key.of_outcome(some.labels, model.likelihood.task)
        return cls(model, x, outcome, batches, preparation, kind, len(data))

    @property
    def remark(self) -> str:
        count = self.x.shape[0]
        return f" A random {count:,} of the {self.total:,} are shown." * (count < self.total)


def sample_panels(samples: Samples) -> list[Panel]:
    """None if the samples have no two directions to differ in."""
    z = samples.preparation.apply(samples.x, np.float64)
    z -= z.mean(0)
    variances, vectors = np.linalg.eigh(z @ z.T)
    if min(z.shape) < 2 or variances[-1] < 1e-9:
        return []
    variances, vectors = variances[::-1].clip(0), vectors[:, ::-1]
    points, shares = vectors[:, :2] * np.sqrt(variances[:2]), variances / variances.sum()
    keys = {"outcome": samples.outcome, "batch": samples.batches}
    shown = {
        name: key for name, key in keys.items() if key and (name == "outcome" or len(key.names) > 1)
    }
    figure, row = new_figure(len(shown), height=3.9)
    for axes, key in zip(row, shown.values(), strict=True):
        for code, (name, tint) in enumerate(zip(key.names, key.colours, strict=True)):
            own = points[key.codes == code].T
            axes.plot(*own, "o", color=tint, ms=4.5, alpha=0.85, mew=0, label=name)
        axes.grid(False)
        label(axes, *(f"Component {i + 1} ({shares[i]:.0%})" for i in range(2)))
        _legend_above(axes, key, 3)
    if samples.model.panel is None:
        features = (
            "the features" if z.shape[1] == samples.x.shape[1] else "the most varied features"
        )
        reading = "The outcome had no part in it, so a weak signal need not show."
    else:
        features = "the panel"
        reading = "The panel was chosen to separate the training rows, so it flatters those."
    sentence = (
        f"The first two principal components of {features} "
        f"({VIEW_TITLES[samples.preparation.view.name]}), coloured by {' and by '.join(shown)}. "
        f"{reading}{samples.remark}"
    )
    return [Panel("The samples", sentence, figure, wide=len(shown) > 1, badge=samples.kind)]


def heat_map_panel(samples: Samples, top: pd.DataFrame) -> Panel:
    """`top` holds rows of the ranking."""
    schema, key = samples.model.needed[0].schema, samples.outcome
    top = top.sort_values("effect_size", ascending=False) if "effect_size" in top else top
    places = pd.Index(schema.names).get_indexer(top["feature"])
    offsets = [
        schema.levels[name].index(level) if level else 0
        for name, level in zip(top["feature"], top.get("level", [""] * len(top)), strict=True)
    ]
    columns = np.searchsorted(schema.sources, places) + offsets
    values, order = pd.DataFrame(_viewed(samples, columns)), np.argsort(key.codes, kind="stable")
    z = ((values - values.mean()) / values.std().clip(lower=1e-12)).to_numpy()[order].T
    names = [plain(schema.encoded_names[column]) for column in columns]
    figure, (axes,) = new_figure(width=10, height=1.6 + 0.19 * len(top), left=room_for(names))
    common: dict[str, Any] = {"aspect": "auto", "interpolation": "none"}
    shades = colormaps["RdBu_r"].with_extremes(bad="#9aa3ad")
    image = axes.imshow(z, cmap=shades, vmin=-_REACH, vmax=_REACH, **common)
    strip = (-0.5, len(order) - 0.5, -0.8, -1.8)
    axes.imshow(key.colours[key.codes[order]][None], extent=strip, **common)
    for name, tint in zip(key.names, key.colours, strict=True):
        axes.plot([], [], "s", color=tint, label=name)
    axes.set(ylim=(len(top) - 0.5, -1.8), xticks=[], xlabel="Samples, by outcome")
    axes.set_yticks(range(len(top)), names)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    _legend_above(axes, key, 6)
    box = axes.get_position()
    scale = figure.add_axes((box.x1 - 0.15, 0.55 * box.y0, 0.15, 0.2 * box.y0))
    figure.colorbar(image, scale, orientation="horizontal", ticks=[-2, 0, 2])
    scale.tick_params(labelsize=8)
    sentence = (
        f"The top features ({VIEW_TITLES[samples.preparation.view.name]}), in standard deviations "
        "from their means: red is high, blue low and grey missing. They were ranked on the "
        f"training rows, where the pattern looks stronger than it is.{samples.remark}"
    )
    return Panel("Heat map", sentence, figure, wide=True, badge=samples.kind)


def _viewed(samples: Samples, columns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Those encoded columns in the sketch's view, which may need whole rows."""
    view, measured, parts = samples.preparation.view, samples.preparation.measured, []
    for block in row_blocks(samples.x):
        rows = dense(samples.x[block]).astype(np.float64)
        if measured.any():
            rows[:, measured] = view.apply(rows[:, measured])
        parts.append(rows[:, columns])
    return np.vstack(parts)


def _legend_above(axes: Axes, key: Key, columns: int) -> None:
    """The axes give way to as many lines as it needs."""
    if len(key.names) > _KEYS_SHOWN:
        return
    columns -= columns // 3 * (max(map(len, key.names)) > 18)
    box, lines = axes.get_position(), -(-len(key.names) // columns)
    inches = axes.figure.bbox.height / axes.figure.dpi
    axes.set_position((box.x0, box.y0, box.width, box.height - 0.17 * (lines - 1) / inches))
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1}
    tight: dict[str, Any] = {"columnspacing": 0.8, "handletextpad": 0.2, "handlelength": 1.2}
    axes.legend(ncols=columns, fontsize=8, frameon=False, **place, **tight)
