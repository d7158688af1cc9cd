"""What single cells mean: a missing value, a number or a text."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from rpvbnn.io.names import fold

# In folded form. "None" is absent on purpose: it is a real level of treatment or grade.
MISSING = frozenset(
    {
        *("", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "\\n", "missing"),
        *("?", ".", "--", "\N{EM DASH}"),
        *("#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?"),
        # TCGA and the GDC
        *("[not available]", "[not evaluated]", "[not applicable]", "[not reported]", "[unknown]"),
        *("[discrepancy]", "[pending]", "'--"),
    }
)
TRUTHS = {"true": 1.0, "false": 0.0}
_DASHES = frozenset({"-", "\N{EN DASH}"})
# Missing among numbers, though they can be real levels among words.
MISSING_NUMBER = MISSING | _DASHES | {"none", "nd", "n.d."}


def cell_text(value: object) -> str:
    """A cell of any type as text: '' when it is empty, and '3' for 3.0."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value is pd.NA or value is pd.NaT or value is np.ma.masked:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        number = float(value)
        return str(int(number)) if number.is_integer() and abs(number) < 1e16 else str(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def _unify_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Map each text to the commonest of those that differ from it only in case and spaces."""
    counts = Counter(texts)
    commonest: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        commonest.setdefault(fold(text), " ".join(text.split()))
    return {text: commonest[fold(text)] for text in counts}


def clean_levels(
    texts: list[str], *, keep_dashes: bool = False, keep_case: bool = False
) -> list[str | None]:
    """Categories in one spelling each, with None for those that are missing.

    Features keep their case, which is all that tells the genotypes AA, Aa and aa apart.
    """
    spelling = {t: " ".join(t.split()) for t in texts} if keep_case else _unify_spellings(texts)
    # A dash is missing, unless it is the opposite of a plus.
    missing = MISSING if keep_dashes or "+" in spelling else MISSING | _DASHES
    return [None if fold(text) in missing else spelling[text] for text in texts]
