"""Results as aligned text."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from rpvbnn.report.page import Grid, Panel
from rpvbnn.report.summary import ALL_SCORE_TITLES, SCORE_TITLES, format_score, score_name

_WIDTH = 100


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set flush left, and the others flush right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows
    )


def score_line(scores: Mapping[str, Any]) -> str:
    names = SCORE_TITLES if "accuracy" in scores else [n for n in ALL_SCORE_TITLES if n in scores]
    return ", ".join(f"{score_name(name)} {format_score(name, scores.get(name))}" for name in names)


def grid_text(grid: Grid) -> str:
    return aligned([grid.header, *([str(cell) for cell in row] for row in grid.rows)])


def panel_text(panel: Panel) -> str:
    """A panel of a report, without any plot."""
    text = textwrap.fill(f"{panel.title}. {panel.sentence}", _WIDTH)
    return text if panel.grid is None else f"{text}\n{grid_text(panel.grid)}"


def with_notes(text: str, notes: Sequence[str]) -> str:
    return "\n".join([text, *(f"- {note}" for note in notes)])
