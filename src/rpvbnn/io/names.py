"""Names: making them unique, undoing Excel's dates, and finding the one that an option gives."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from rpvbnn.errors import InputError

_MONTHS = {
    "feb": 2, "mar": 3, "marc": 3, "march": 3, "mrz": 3, "mär": 3, "mars": 3, "apr": 4,
    "sep": 9, "sept": 9, "oct": 10, "okt": 10, "nov": 11, "dec": 12, "dez": 12, "déc": 12,
}  # fmt: skip
# For each month, the gene family that Excel mistakes for it and that family's last member.
_FAMILIES = {
    2: ("FEB", 11), 3: ("MARCH", 11), 4: ("APR", 3), 9: ("SEPT", 15),
    10: ("OCT", 11), 11: ("NOV", 2), 12: ("DEC", 2),
}  # fmt: skip
_DATES = [
    re.compile(r"(?P<day>\d\d?)[-./ ] ?(?P<month>[^\W\d]{3,5})\.?(?:[-/ ]\d\d(?:\d\d)?)?"),
    re.compile(r"(?P<month>[^\W\d]{3,5})[-/ ](?P<day>\d\d)"),
    re.compile(r"\d{4}-(?P<month>\d\d)-(?P<day>\d\d)(?:[ T]00:00:00)?"),
]
_MAY_BE_DATE = re.compile(r"\d\d?[-./ ]|\d{4}-|\w{3,5}[-/ ]\d\d$")


def numbered(count: int) -> list[str]:
    """The names of features that have none."""
    return [f"x{number}" for number in range(1, count + 1)]


def examples(names: Iterable[object], limit: int = 4) -> str:
    """The first few names, quoted for a message."""
    texts = [str(name) for name in names]
    shown = [repr(text if len(text) <= 40 else text[:37] + "...") for text in texts[:limit]]
    return ", ".join(shown + [f"and {len(texts) - limit:,} more"] * (len(texts) > limit))


def fold(name: str) -> str:
    """A text without its letter case and stray spaces."""
    if name.isascii() and " " not in name and name.isprintable():
        return name.lower()
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def make_unique(names: Sequence[str]) -> list[str]:
    """Rename repeats to `name.1`, `name.2`, ..., as pandas and R do."""
    taken = set(names)
    if len(taken) == len(names):
        return list(names)
    copies: dict[str, int] = {}
    unique = []
    for name in names:
        if name not in copies:
            copies[name] = 0
            unique.append(name)
            continue
        copies[name] += 1
        while f"{name}.{copies[name]}" in taken:
            copies[name] += 1
        unique.append(f"{name}.{copies[name]}")
        taken.add(unique[-1])
    return unique


def _gene_for_date(name: str) -> str | None:
    for pattern in _DATES:
        if found := pattern.fullmatch(name):
            word, day = found["month"].casefold(), int(found["day"])
            month = int(word) if word.isdecimal() else _MONTHS.get(word, 0)
            family, last = _FAMILIES.get(month, ("", 0))
            if 1 <= day <= last:
                return "SEP15" if (month, day) == (9, 15) else f"{family}{day}"
    return None


def restore_gene_names(names: Sequence[str]) -> dict[int, str]:
    """The gene symbols, by position, of the names that Excel turned into dates."""
    dated = ((at, name) for at, name in enumerate(names) if _MAY_BE_DATE.match(name))
    genes = {at: gene for at, name in dated if (gene := _gene_for_date(name))}
    if genes:
        dates = sum(any(pattern.fullmatch(name) for pattern in _DATES[::2]) for name in names)
        if dates > 2 * len(genes) or dates > max(5, 0.7 * len(names)):  # a series of real dates
            return {}
    counts = Counter(genes.values())
    for at, gene in genes.items():
        # MARC1 and MARCH1 become the same date, and gene lists have MARC1 first.
        if gene in ("MARCH1", "MARCH2") and counts.pop(gene, 0) == 2:
            genes[at] = gene.replace("MARCH", "MARC")
    return genes


def find_name(wanted: str, names: Sequence[str], flag: str) -> int | None:
    """The position of the name that an option gives, in any case and spacing."""
    hits = [at for at, name in enumerate(names) if name == wanted]
    if not hits:
        key = fold(wanted)
        hits = [at for at, name in enumerate(names) if fold(name) == key]
    if len(hits) > 1:
        raise InputError(
            f"{flag} {wanted!r} fits {len(hits)} names: {examples(names[at] for at in hits)}. "
            "Rename all but one of them in the file."
        )
    return hits[0] if hits else None


def find_column(wanted: str, names: Sequence[str], flag: str) -> int | None:
    """As `find_name`, but a number counted from 1, or "last", will do as well."""
    at = find_name(wanted, names, flag)
    if at is None and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    return len(names) - 1 if at is None and wanted == "last" else at


def unknown_name(wanted: str, names: Sequence[str], flag: str) -> InputError:
    """The error for an option that names nothing in the file."""
    close = get_close_matches(wanted, names, n=3)
    advice = f"Did you mean {examples(close)}?" if close else f"It has {examples(names, 6)}."
    return InputError(f"{flag} {wanted!r} is not in the file. {advice}")
