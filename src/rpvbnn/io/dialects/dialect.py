"""What there is to know about a tool's tables, and the table of all tools."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.resources import files
from typing import Any, Self


@dataclass(frozen=True)
class Dialect:
    """An entry of dialects.toml. Texts are patterns, except where they are said to be names.

    Attributes:
        signs: Ways to recognise the tool. In one sign, all must hold: `corner` fits the header's
            first cell, each of `header` one of its cells and `lacks` none, `above` the line
            above it, `below` the first cell under it, and `marks` the name of a feature.
        orientation: What the rows are.
        ids: The column that names the rows, best first.
        suffix: The column whose text ends each feature's name.
        values: The columns of each quantity, best first, by their names or a margin. A group
            captures another name of the sample.
        details: Columns that are not measurements.
        last_detail: The column after which the measurements start.
        tallies: The column that is followed by a count for each class.
        not_features: Counters, decoys and the like among the features.
        first_feature: Whatever comes before the first such feature describes the samples.
        flags: Rows or columns to leave out, by their text in a column or a margin.
        skip: The first cells of rows that hold no data.
        margins: The starts of rows that describe the columns. A group captures the margin's name.
        spans: Whether a margin's text also stands for the blank cells after it.
        names: The name of the margin that names the columns whose header is blank.
        long: With a row for each sample and feature, the column of the features, best first.
            Such a dialect needs no signs: it is known by `ids`, `long` and `values`.
        label: The name of the usual column, row or margin of the classes.
        missing: Spellings of a missing value, as for --missing.
        unknown: Spellings of a missing label.
        alleles: Whether a feature's name ends with the allele that it counts.
        note: A sentence for whoever reads such a table.
        empty: The error for a table with no rows.
    """

    name: str = ""
    signs: list[dict[str, Any]] = field(default_factory=list)
    orientation: str = ""
    ids: list[str] = field(default_factory=list)
    suffix: str = ""
    values: dict[str, str] = field(default_factory=dict)
    details: list[str] = field(default_factory=list)
    last_detail: str = ""
    tallies: str = ""
    not_features: list[str] = field(default_factory=list)
    first_feature: str = ""
    flags: dict[str, str] = field(default_factory=dict)
    skip: list[str] = field(default_factory=list)
    margins: list[str] = field(default_factory=list)
    spans: bool = False
    names: str = ""
    long: list[str] = field(default_factory=list)
    label: str = ""
    missing: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    alleles: bool = False
    note: str = ""
    empty: str = ""

    def __add__(self, other: Self) -> Self:
        """Both at once, as when Perseus has saved MaxQuant's columns. The first prevails."""
        merged: dict[str, Any] = {}
        for key in (item.name for item in fields(self)):
            ours, theirs = getattr(self, key), getattr(other, key)
            if isinstance(ours, dict):
                merged[key] = ours | theirs | ours
            else:
                merged[key] = ours + theirs if isinstance(ours, list) else ours or theirs
        merged["name"] = f"{self.name}+{other.name}".strip("+")
        return type(self)(**merged)


@cache
def all_dialects() -> dict[str, Dialect]:
    text = files("rpvbnn.io.dialects").joinpath("dialects.toml").read_text(encoding="utf-8")
    return {name: Dialect(name, **entry) for name, entry in tomllib.loads(text).items()}


@cache
def compiled(*patterns: str) -> re.Pattern[str]:
    """Any of the patterns."""
    either = "|".join(f"(?:{pattern})" for pattern in patterns if pattern) or "(?!)"
    return re.compile(either.replace(" ", "[ ._]"), re.IGNORECASE)


def fitting(patterns: Iterable[str], texts: Iterable[str]) -> list[int]:
    """The positions of the texts that fit any of the patterns."""
    if not any(patterns := tuple(patterns)):
        return []
    fits = compiled(*patterns).fullmatch
    return [at for at, text in enumerate(texts) if fits(text)]


def best_fit(patterns: Iterable[str], texts: Sequence[str]) -> int | None:
    """The position of the first text that fits the earliest pattern."""
    return next((at for pattern in patterns for at in fitting([pattern], texts)), None)
