"""Draws a plot's ticks quickly."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase


class Ticks(Artist):
    """Stands in for both axes of a plot, and draws their major ticks and their labels.

    Matplotlib builds five artists for each tick, which took a third of a report's time. This moves
    one tick from place to place, so all ticks of an axis have the style of its first.
    """

    zorder = 0.5  # below the data

    def __init__(self, axes: Axes) -> None:
        super().__init__()
        self._both = axes.xaxis, axes.yaxis
        for axis in self._both:
            axis.set_visible(False)

    def draw(self, renderer: RendererBase) -> None:
        for axis in self._both:
            (tick,) = axis.get_major_ticks(1)
            low, high = sorted(axis.get_view_interval())
            slack = 1e-9 * (high - low)
            places = list(axis.get_majorticklocs())
            texts = axis.get_major_formatter().format_ticks(places)
            for place, text in zip(places, texts, strict=True):
                if low - slack <= place <= high + slack:
                    tick.update_position(place)
                    tick.label1.set_text(text)
                    tick.draw(renderer)
            axis.label.draw(renderer)
