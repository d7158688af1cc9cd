"""The parts of a page, and their rendering as HTML. Every text is escaped here."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
from matplotlib.figure import Figure

from rpvbnn import __version__
from rpvbnn.report.canvas import to_file


@dataclass(frozen=True)
class Cell:
    text: str
    bar: float | None = None  # a bar behind the text, from 0 to 1
    shade: float | None = None  # the strength of the background, from 0 to 1
    swatch: str | None = None  # a colour that ties the row to a plot

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]


@dataclass(frozen=True)
class Panel:
    """A plot, a table or both, under a sentence that says how to read it."""

    title: str
    sentence: str
    plot: Figure | None = None
    grid: Grid | None = None
    wide: bool = False
    badge: str = ""


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    name: str
    value: str
    aside: str


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""
    panels: Sequence[Panel] = ()
    bullets: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    title: str
    alerts: Sequence[str]
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    verdict: str = ""  # good news, which heads the page

    def html(self) -> str:
        """One file that needs no other."""
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["address"] = _address
        source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        html = environment.from_string(source).render(**vars(self), version=__version__)
        # A file's name can hold bytes that are no text.
        return html.encode(errors="replace").decode()

    def plots(self, kind: str) -> dict[str, bytes]:
        """Each plot as a file, named after its title."""
        return {
            f"{re.sub(r'[^a-z]+', '-', panel.title.lower())}.{kind}": to_file(panel.plot, kind)
            for section in self.sections
            for panel in section.panels
            if panel.plot is not None
        }


def _address(plot: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(to_file(plot, 'svg')).decode()}"
