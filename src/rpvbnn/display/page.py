"""The parts of a page, and their rendering as HTML, text or CSV, with users' text escaped."""

import base64
import csv
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING

import pandas as pd

from rpvbnn.display.plots import to_file
from rpvbnn.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEXT_WIDTH = 100
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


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

    def text(self) -> str:
        """Render the table for a terminal: the first column flush left, the others flush right."""
        rows = [[str(cell) for cell in row] for row in (self.header, *self.rows)]
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "   ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip()
            for row in rows
        )


@dataclass(frozen=True)
class Card:
    """A plot, a table or both, under a sentence that says how to read it."""

    title: str
    sentence: str
    plot: "Figure | None" = None
    grid: Grid | None = None
    wide: bool = False
    badge: str = ""  # which rows it is about
    printed: bool = False  # whether a command shows it too

    def text(self) -> str:
        """Render the card for a terminal: its title, its table, and then how to read that."""
        table = "" if self.grid is None else self.grid.text()
        return "\n".join(filter(None, [self.title, table, wrapped(self.sentence)]))


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    name: str
    value: str
    aside: str


@dataclass(frozen=True)
class Section:
    title: str
    lead: str = ""  # with a blank line between paragraphs
    cards: Sequence[Card] = ()
    bullets: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    title: str
    alerts: Sequence[str]
    tiles: Sequence[Tile]
    sections: Sequence[Section]
    verdict: str = ""  # good news, which heads the page

    def html(self) -> str:
        """Render the page as one self-contained file."""
        import jinja2

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["address"] = _address
        source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        html = environment.from_string(source).render(**vars(self), version=__version__)
        # A file's name can hold bytes that are no text.
        return html.encode(errors="replace").decode()

    def plots(self, kind: str) -> dict[str, bytes]:
        """Render each plot as a file, named after its title."""
        return {
            f"{re.sub(r'[^a-z]+', '-', card.title.lower())}.{kind}": to_file(card.plot, kind)
            for section in self.sections
            for card in section.cards
            if card.plot is not None
        }


def wrapped(text: str) -> str:
    """Break a paragraph into lines for a terminal."""
    return textwrap.fill(text, _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)


def listed(words: Iterable[str]) -> str:
    """Join words as in "a, b and c"."""
    *first, last = words
    return " and ".join(filter(None, [", ".join(first), last]))


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 network" or "1,200 networks"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _address(plot: "Figure") -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(to_file(plot, 'svg')).decode()}"


def to_csv(table: pd.DataFrame) -> str:
    """Render a table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    lines = []
    for row in [tuple(table.columns), *table.itertuples(index=False, name=None)]:
        # The writer quotes a cell's carriage returns only if its own line ending has one.
        line = io.StringIO()
        csv.writer(line).writerow(map(_cell, row))
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.10g}"
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
