"""Results as aligned text."""

from collections.abc import Mapping, Sequence
from typing import Any

from rpvbnn.report.summary import SCORE_TITLES, format_score


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column is set flush left, and the others flush right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in rows
    )


def score_line(scores: Mapping[str, Any]) -> str:
    titles = {
        name: title if title.isupper() else title.lower() for name, title in SCORE_TITLES.items()
    }
    return ", ".join(
        f"{title} {format_score(name, scores[name])}" for name, title in titles.items()
    )


def with_notes(text: str, notes: Sequence[str]) -> str:
    return "\n".join([text, *(f"- {note}" for note in notes)])
