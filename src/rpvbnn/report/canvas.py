"""The look that all plots share, and their files."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, Literal

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8793a1"
_COLOURS = (
    BLUE, ORANGE, "#2e9367", "#c23b4e", "#8559b5", "#1fa7bd", "#8a5a3c", "#d169b0", "#94991b",
    "#4d5866", "#e3b505", "#7fb2e5", "#7ccb8f", "#111111",
)  # fmt: skip
# In inches. Fixed margins halve the drawing time, as a layout engine draws everything twice.
_HEIGHT, _LEFT, _RIGHT, _BOTTOM, _TOP = 3.4, 0.85, 0.15, 0.55, 0.35
_LONGEST_TEXT = 24
# Text stays text, for an editor to change. Without a date or a random id, a file can be repeated.
_FILE_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "rpvbnn", "pdf.fonttype": 42}
_METADATA = {"png": {"Software": None}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def new_figure(
    panels: int = 1, width: float = 5.0, *, height: float = _HEIGHT, left: float = _LEFT
) -> tuple[Figure, list[Axes]]:
    """Panels side by side, each `width` inches wide with its margin on the `left`."""
    total = width * panels
    figure = Figure(figsize=(total, height), dpi=140, facecolor="white")
    row = []
    for index in range(panels):
        start, inner = (index * width + left) / total, (width - left - _RIGHT) / total
        axes = figure.add_axes((start, _BOTTOM / height, inner, 1 - (_BOTTOM + _TOP) / height))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        # Ticks take most of the time, and a label with a given place spares a pass over them.
        axes.locator_params(nbins=6)
        axes.xaxis.set_label_coords(0.5, -0.3 / (height - _BOTTOM - _TOP))
        axes.yaxis.set_label_coords((0.2 - left) / (inner * total), 0.5)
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


def legend(axes: Axes, place: Literal["lower left", "lower right"]) -> None:
    axes.legend(loc=place, fontsize=8, edgecolor="none", handlelength=1.4)


def plain(name: object) -> str:
    """A user's text, short, and such that it is neither mathematics nor hidden from a legend."""
    text = "".join(letter if letter.isprintable() else "?" for letter in str(name))
    half = _LONGEST_TEXT // 2
    text = text if len(text) <= _LONGEST_TEXT else f"{text[: half - 1]}…{text[-half:]}"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def room_for(names: Sequence[str]) -> float:
    """The left margin that such tick labels need."""
    return 0.25 + 0.085 * max(map(len, names))


def to_file(figure: Figure, kind: str) -> bytes:
    """`kind` is png, svg or pdf."""
    buffer = io.BytesIO()
    with rc_context(_FILE_SETTINGS), warnings.catch_warnings():
        if kind == "svg":  # whose text the viewer sets, in its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=kind, metadata=_METADATA[kind])
    return buffer.getvalue()


def to_png(figure: Figure) -> bytes:
    return to_file(figure, "png")
