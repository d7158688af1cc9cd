"""CSV text in which no cell can become a formula."""

import csv
import io
import re

import pandas as pd

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def to_csv(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run gets an apostrophe in front. Numbers stay numbers."""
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
