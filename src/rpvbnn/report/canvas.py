"""The look that all plots share.

Users' text never enters a plot, where it could be read as mathematics or lack a glyph: it goes
into the table beside it.
"""

import io

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8793a1"
_COLOURS = (
    BLUE, ORANGE, "#2e9367", "#c23b4e", "#8559b5", "#1fa7bd", "#8a5a3c", "#d169b0", "#94991b",
    "#4d5866",
)  # fmt: skip
# In inches. Fixed margins halve the drawing time, as a layout engine draws everything twice.
_HEIGHT, _LEFT, _RIGHT, _BOTTOM, _TOP = 3.4, 0.85, 0.15, 0.55, 0.35


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def new_figure(panels: int = 1, width: float = 5.0) -> tuple[Figure, list[Axes]]:
    """Panels side by side, each `width` inches wide."""
    total = width * panels
    figure = Figure(figsize=(total, _HEIGHT), dpi=140, facecolor="white")
    row = []
    for index in range(panels):
        left, inner = (index * width + _LEFT) / total, (width - _LEFT - _RIGHT) / total
        axes = figure.add_axes((left, _BOTTOM / _HEIGHT, inner, 1 - (_BOTTOM + _TOP) / _HEIGHT))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize=9)
        axes.grid(axis="y", color="#e8ecf1")
        axes.set_axisbelow(True)
        row.append(axes)
    return figure, row


def label(axes: Axes, x: str, y: str, title: str = "") -> None:
    axes.set_xlabel(x)
    axes.set_ylabel(y)
    # A given height spares matplotlib the search for one.
    axes.set_title(title, loc="left", y=1.0, fontsize=11, fontweight="bold")


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, metadata={"Software": None})
    return buffer.getvalue()
