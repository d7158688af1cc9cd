"""The style that all plots share, and their export as files.

Matplotlib is imported only when a plot is made, so that predicting does not wait for it.
"""

import io
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from rpvbnn.arrays import Array, Floats, Ints
from rpvbnn.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

BLUE = "#2563a8"
ORANGE = "#d9730d"
GREY = "#8793a1"
_COLOURS = (
    BLUE, ORANGE, "#2e9367", "#c23b4e", "#8559b5", "#1fa7bd", "#8a5a3c", "#d169b0", "#94991b",
    "#4d5866", "#e3b505", "#7fb2e5", "#7ccb8f", "#111111",
)  # fmt: skip
# In inches. Fixed margins halve the drawing time, as a layout engine draws everything twice.
_HEIGHT = 3.4
_LEFT = 0.85
_RIGHT = 0.15
_BOTTOM = 0.55
_TOP = 0.35
_LONGEST_LINE = 30  # of a user's text, in letters
_MOST_LINES = 8
_LONGEST_LABEL = 42  # of an axis, in letters; a longer one is set smaller
_LETTERS_AN_INCH = 5.5  # of a plot's width, which leaves half of it to the data
# Text stays text, for an editor to change. Without a date or a random id, a file can be repeated.
_FILE_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "rpvbnn", "pdf.fonttype": 42}
_MARK = f"Written by rpvbnn {__version__}"  # by which a command knows that it may replace the file
_METADATA: dict[str, dict[str, Any]] = {
    "png": {"Software": _MARK},
    "svg": {"Creator": _MARK, "Date": None},
    "pdf": {"Creator": _MARK, "CreationDate": None},
}


@dataclass(frozen=True, eq=False)
class ColourKey:
    """Sorts samples into a few kinds, each with a name and a colour."""

    codes: Ints  # (rows,)
    names: Sequence[str]
    colours: Floats  # (kinds, 4)

    @classmethod
    def of_names(cls, values: Array) -> Self:
        from matplotlib.colors import to_rgba_array

        names, codes = np.unique(values, return_inverse=True)
        tints = to_rgba_array([colour(index) for index in range(len(names))])
        return cls(codes, [plain(name) for name in names], tints)

    @classmethod
    def of_numbers(cls, values: Floats, prefix: str = "") -> Self:
        """Give each quartile of the values a colour."""
        from matplotlib import colormaps

        codes = np.unique(quantile_bins(values, 4), return_inverse=True)[1]
        ends = pd.Series(values).groupby(codes).agg(["min", "max"]).to_numpy()
        names = [f"{prefix}{low:.4g} to {high:.4g}" for low, high in ends]
        return cls(codes, names, colormaps["viridis"](np.linspace(0, 0.9, len(names))))


def quantile_bins(values: Floats, count: int) -> Ints:
    """Assign each value to one of `count` bins of equal size. Equal values share a bin."""
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


def diagonal_plot(x: str, y: str, ends: Sequence[float] = (0, 1)) -> tuple["Figure", "Axes"]:
    """Make an empty plot with these axis labels and a dashed line where x equals y."""
    figure, (axes,) = new_figure()
    axes.plot(ends, ends, "--", color=GREY, lw=1)
    label(axes, x, y)
    return figure, axes


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def new_figure(
    count: int = 1,
    width: float = 5.0,
    *,
    height: float = _HEIGHT,
    left: float = _LEFT,
    below: float = 0.0,
) -> tuple["Figure", list["Axes"]]:
    """Make `count` plots side by side, each `width` inches wide with its `left` margin.

    Of the `height`, the inches `below` the label of the x axis stay free.
    """
    from matplotlib.figure import Figure

    from rpvbnn.display.ticks import Ticks

    total = width * count
    tall = height - _BOTTOM - _TOP - below
    figure = Figure(figsize=(total, height), dpi=140, facecolor="white")
    row = []
    for index in range(count):
        start = (index * width + left) / total
        inner = (width - left - _RIGHT) / total
        axes = figure.add_axes((start, (_BOTTOM + below) / height, inner, tall / height))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.locator_params(nbins=6)
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.xaxis.set_label_coords(0.5, -0.3 / tall)
        axes.yaxis.set_label_coords((0.2 - left) / (inner * total), 0.5)
        axes.tick_params(color=GREY, labelsize=9)
        axes.grid(axis="y", color="#e8ecf1")
        axes.add_artist(Ticks(axes))
        row.append(axes)
    return figure, row


def named_rows(
    names: Sequence[object], width: float = 5.0, margins: float = 1.0
) -> tuple["Figure", "Axes"]:
    """Make a plot with a row for each of these whole names, from 0 at the top.

    It is taller than its rows by `margins`, in inches.
    """
    texts = [plain(name, int(_LETTERS_AN_INCH * width)) for name in names]
    height = max(2.0, margins + (0.04 + 0.15 * most_lines(texts)) * len(texts))
    figure, (axes,) = new_figure(width=width, height=height, left=room_for(texts))
    fix_ticks(axes.yaxis, range(len(texts)), texts)
    axes.set_ylim(len(texts) - 0.5, -0.5)
    axes.grid(False)
    return figure, axes


def fix_ticks(axis: "Axis", places: Iterable[float], names: Sequence[str] | None = None) -> None:
    """As `axis.set_ticks`, without building a tick for each place."""
    from matplotlib.ticker import FixedFormatter, FixedLocator

    axis.set_major_locator(FixedLocator([*places]))
    if names is not None:
        axis.set_major_formatter(FixedFormatter(names))


def bars(axes: "Axes", x: Array, ends: Floats, **style: Any) -> None:
    """Draw error bars between `ends` (bars, 2), as one broken line: an artist for each is slow."""
    axes.plot(x.repeat(3), np.c_[ends, np.full(len(x), np.nan)].ravel(), lw=1, **style)


def label(axes: "Axes", x: str, y: str, title: str = "") -> None:
    for axis, text in ((axes.xaxis, x), (axes.yaxis, y)):
        axis.set_label_text(text, fontsize=10 if len(text) <= _LONGEST_LABEL else 7)
    # A given height spares matplotlib the search for one.
    axes.set_title(title, loc="left", y=1.0, fontsize=11, fontweight="bold")


def legend(axes: "Axes", place: Literal["lower left", "lower right"]) -> None:
    axes.legend(loc=place, fontsize=8, edgecolor="none", handlelength=1.4)


def plain(name: object, width: int = _LONGEST_LINE) -> str:
    """Break a user's text into lines, and keep Matplotlib from hiding it or reading mathematics."""
    text = "".join(letter if letter.isprintable() else "?" for letter in str(name))
    text = textwrap.fill(text, width, max_lines=_MOST_LINES, placeholder="…")
    return " " * text.startswith("_") + text.replace("$", r"\$")


def longest_line(names: Sequence[str]) -> int:
    return max(len(line) for name in names for line in name.split("\n"))


def most_lines(names: Sequence[str]) -> int:
    return 1 + max(name.count("\n") for name in names)


def room_for(names: Sequence[str]) -> float:
    """Return the left margin, in inches, that these tick labels need."""
    return 0.25 + 0.08 * longest_line(names)


def to_file(figure: "Figure", kind: str) -> bytes:
    """Return the content of an image file. `kind` is png, svg or pdf."""
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context(_FILE_SETTINGS), warnings.catch_warnings():
        if kind == "svg":  # whose text the viewer sets, in its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=kind, metadata=_METADATA[kind])
    return buffer.getvalue()
