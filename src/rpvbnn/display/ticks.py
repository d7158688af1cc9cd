"""Draws a plot's ticks quickly."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase


class Ticks(Artist):
    """Stands in for both axes of a plot, and draws their major ticks and their labels.

    Matplotlib builds and draws five artists for each tick, which took a third of a report's time.
    Here the first tick of an axis draws all of them, so they have its style.
    """

    zorder = 0.5  # below the data

    def __init__(self, axes: Axes) -> None:
        super().__init__()
        self._both = axes.xaxis, axes.yaxis
        for axis in self._both:
            axis.set_visible(False)

    def draw(self, renderer: RendererBase) -> None:
        for axis, order in zip(self._both, (1, -1), strict=True):
            low, high = sorted(axis.get_view_interval())
            slack = 1e-9 * (high - low)
            places = np.asarray(axis.get_majorticklocs())
            texts = np.array(axis.get_major_formatter().format_ticks([*places]), dtype=object)
            shown = (low - slack <= places) & (places <= high + slack)
            (tick,) = axis.get_major_ticks(1)
            places = places[shown]
            across = np.tile([0, 1, np.nan], len(places))
            tick.gridline.set_data(*(places.repeat(3), across)[::order])
            tick.tick1line.set_data(*(places, np.zeros(len(places)))[::order])
            tick.gridline.draw(renderer)
            tick.tick1line.draw(renderer)
            for place, text in zip(places, texts[shown], strict=True):
                tick.label1.set_position((place, 0) if order > 0 else (0, place))
                tick.label1.set_text(text)
                tick.label1.draw(renderer)
            axis.label.draw(renderer)
