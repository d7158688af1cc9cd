"""Labels and groups as clean series, and advice on where to find them."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from rpvbnn.errors import InputError
from rpvbnn.io.cells import clean_levels
from rpvbnn.io.dialects.dialect import Dialect, fitting
from rpvbnn.io.grid import WORD, Block
from rpvbnn.io.names import examples, fold
from rpvbnn.io.notes import Notes
from rpvbnn.io.vocabulary import is_label_name

_WHOLE = re.compile(r"([-+]?[0-9]{1,18})(?:\.0+)?")
_DECIMAL = re.compile(r"[-+]?[0-9.]+(?:e[-+]?[0-9]+)?")
_PLACEHOLDER = re.compile(r"(?i)-9+|-666|unknown|not[ _](available|applicable|reported|evaluated)")
_MANY_CLASSES = 10


def without_unknown(texts: list[str], dialect: Dialect, notes: Notes) -> list[str]:
    """Blank the labels by which a tool or an archive says that it has none."""
    unknown = dict.fromkeys(texts[at] for at in fitting(dialect.unknown, texts))
    if unknown:
        notes.append(f"These labels mean that there is none: {examples(unknown)} (--dialect).")
    return ["" if text in unknown else text for text in texts]


def clean_labels(texts: list[str], name: str, notes: Notes) -> pd.Series:
    """Integers if all labels are whole numbers, and otherwise texts in one spelling each."""
    levels = clean_levels(texts)
    for level in sorted(filter(_PLACEHOLDER.fullmatch, set(filter(None, levels)))):
        notes.warn(f"{level!r} is a class. If it stands for no label, pass --missing={level!r}.")
    whole = {level: _WHOLE.fullmatch(level) for level in set(levels) if level}
    integers = {level: int(found[1]) for level, found in whole.items() if found}
    if len(integers) == len(whole):
        values = [integers.get(level or "") for level in levels]
        return pd.Series(values, name=name, dtype="Int64" if None in values else "int64")
    if len(whole) > _MANY_CLASSES and all(_DECIMAL.fullmatch(level) for level in whole):
        raise InputError(
            f"{name!r} holds measurements, such as {examples(sorted(whole), 2)}, and not classes. "
            "Add --task regression to predict them, or name a column of classes with --label."
        )
    changes = {text: level for text, level in zip(texts, levels, strict=True) if level}
    if merged := [f"{text} as {level}" for text, level in changes.items() if text != level]:
        notes.append(f"Labels that differ only in case or spaces were merged: {examples(merged)}.")
    lone = [level for level, count in Counter(levels).items() if level and count == 1]
    if 0 < len(lone) < len(whole):
        notes.append(f"Classes with one sample, which may be typing errors: {examples(lone)}.")
    return pd.Series(levels, name=name, dtype=object)


def clean_numbers(texts: list[str], name: str, notes: Notes) -> pd.Series:
    """A numeric outcome, or times."""
    levels = pd.Series(clean_levels(texts), name=name, dtype=object)
    numbers = pd.to_numeric(levels, errors="coerce").astype(float)
    if len(words := levels[levels.notna() & ~np.isfinite(numbers)].unique()):
        raise InputError(
            f"{name!r} must hold numbers, but has {examples(words)}. If one stands for no value, "
            "pass it to --missing; if they are classes, leave --task out."
        )
    for level in filter(_PLACEHOLDER.fullmatch, levels[numbers <= -99].unique()):
        notes.warn(
            f"{level} is a value of {name!r}. If it stands for none, pass --missing={level}."
        )
    return numbers


def clean_covariate(levels: list[str | None], name: str) -> np.ndarray | pd.Categorical:
    """Numbers or categories, from a column that is not in the table of features."""
    texts = pd.Series(levels, dtype=object)
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    if not len(words := texts[texts.notna() & numbers.isna()].unique()):
        return numbers.to_numpy()
    if numbers.nunique() > _MANY_CLASSES:
        raise InputError(
            f"The covariate {name!r} has {examples(words)} among its numbers. Correct that, or "
            "pass it to --missing."
        )
    return pd.Categorical(texts)


def clean_events(levels: pd.Series, value: str | None, notes: Notes) -> pd.Series:
    """1 for the event, 0 for a censored time, and NaN. Which is which is never guessed."""
    keys = levels.map(_event_key, na_action="ignore")
    present, shown = set(keys.dropna()), examples(sorted(levels.dropna().unique()))
    if len(present) > 2:
        raise InputError(
            f"--event {levels.name!r} must hold two values, for the event and for censoring, but "
            f"has {len(present)}: {shown}. Recode it, or pass a spelling of none to --missing."
        )
    if value is None and not present <= {"0", "1"}:
        raise InputError(
            f"--event {levels.name!r} holds {shown}, not 0 and 1. Say which of them is the event "
            "with --event-value."
        )
    if value is not None and len(present) == 2 and _event_key(value) not in present:
        raise InputError(f"--event-value {value!r} is none of {shown} in {levels.name!r}.")
    events = (keys == _event_key(value or "1")).astype(float).where(keys.notna())
    notes.append(
        f"{levels.name!r} = {value or 1} is the event, in {events.sum():,.0f} samples; "
        f"{(events == 0).sum():,} are censored (--event-value)."
    )
    return events


def _event_key(text: str) -> str:
    key = {"true": "1", "false": "0"}.get(fold(text), fold(text))
    return str(int(whole[1])) if (whole := _WHOLE.fullmatch(key)) else key


def label_advice(block: Block) -> str:
    """A sentence on the columns that could hold the labels."""
    height, width = block.body.shape
    names = block.names or [str(at + 1) for at in range(width)]
    texts = np.flatnonzero((block.body.kinds == WORD).any(axis=0))[:50].tolist()
    named = [at for at, name in enumerate(names) if is_label_name(name)]
    columns = [*block.annotations.items()] + [
        (names[at], block.values(at))
        for at in dict.fromkeys([*named, *texts, 0, 1 % width, width - 1])
    ]
    counts = {name: len(set(values) - {""}) for name, values in columns}
    most = max(2, min(height // 2, 50))
    likely = [name for name in counts if is_label_name(name) or 2 <= counts[name] <= most]
    likely.sort(key=lambda name: (not is_label_name(name), counts[name]))
    return f"These could hold the labels: {examples(likely, 10)}." if likely else ""
