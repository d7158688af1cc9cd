"""The parts of a page, and their rendering as HTML. Every text is escaped here."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2

from rpvbnn import __version__


@dataclass(frozen=True)
class Cell:
    text: str
    bar: float | None = None  # a bar behind the text, from 0 to 1
    shade: float | None = None  # the strength of the background, from 0 to 1
    swatch: str | None = None  # a colour that ties the row to a plot


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]


@dataclass(frozen=True)
class Panel:
    """A plot, a table or both, under a sentence that says how to read it."""

    title: str
    sentence: str
    png: bytes | None = None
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


def render_page(
    title: str, *, alerts: Sequence[str], tiles: Sequence[Tile], sections: Sequence[Section]
) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda png: base64.b64encode(png).decode()
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    html = environment.from_string(source).render(
        title=title, alerts=alerts, tiles=tiles, sections=sections, version=__version__
    )
    # A file's name can hold bytes that are no text.
    return html.encode(errors="replace").decode()
