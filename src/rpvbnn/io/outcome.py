"""Turn the columns of labels and events into an outcome: classes, numbers or survival times.

This is the only part of the reader that knows these kinds of outcome, which are called tasks.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rpvbnn.errors import InputError
from rpvbnn.io.cells import cell_text, check_negated, clean_levels, parse_levels
from rpvbnn.io.grid import Column
from rpvbnn.io.names import examples, fold
from rpvbnn.io.notes import Notes

DEFAULT_TASK = "classification"
MOST_CLASSES = 10  # a column with more distinct numbers is taken to hold measurements
FEWEST_ROWS = 8  # fewer rows are too few to suspect a feature of being the label or an id
FIRST_ROWS = 32  # these rows rule out most features, so that few are examined in full

_TASKS = ("classification", "regression", "survival")
_WHOLE = re.compile(r"([-+]?[0-9]{1,18})(?:\.0+)?")
_DECIMAL = re.compile(r"[-+]?[0-9.]+(?:e[-+]?[0-9]+)?")
_PLACEHOLDER = re.compile(r"(?i)-9+|-666|unknown|not[ _](available|applicable|reported|evaluated)")
_DURATION = re.compile(r"-?\d+ days?(?: \+?\d\d:\d\d:[\d.]+)?")  # as pandas and R write one
_TIME_UNIT = re.compile(r"(?i)day|week|month|year|time")
_FOLLOW_UP = re.compile(r"(?i)follow.?up|last.?(contact|known.?alive|seen|fu)")
# The names of flags that are 1 if a time is censored, and of those that are coded either way.
_CENSORED = re.compile(r"(?i).*cnsr.*|(?!.*(un|no[nt]?.?|event.*|death.*)censored).*censored")
_CENSORING = re.compile(r"(?i:(?<!un)censor)|(?<![A-Za-z])(?i:cens)(?![a-z])")


def settle_task(
    task: str | None, label: str | None, time: str | None, event: str | None
) -> str | None:
    """Check that the options agree on one task, and return it. --time implies survival."""
    if task not in (None, *_TASKS):
        raise InputError(f"--task must be one of {', '.join(_TASKS)}, not {task!r}.")
    if task != "survival" and time is None and event is None:
        return task
    if None in (time, event) or task not in (None, "survival"):
        raise InputError("Survival takes both --time and --event, and no other --task.")
    if label not in (None, time):
        raise InputError("--time and --event are the outcome, so leave --label out.")
    return "survival"


def clean_labels(name: str, texts: list[str], task: str, notes: Notes) -> pd.Series:
    """Convert the texts of the labels to classes, or else to a numeric outcome or times."""
    clean = _classes if task == "classification" else _numbers
    return clean(name, texts, notes)


def count_classes(labels: pd.Series | None, task: str) -> dict[str, int]:
    """Count the samples of each class. Other kinds of outcome have no classes."""
    if labels is None or task != "classification":
        return {}
    return {str(name): int(count) for name, count in labels.value_counts().sort_index().items()}


def _classes(name: str, texts: list[str], notes: Notes) -> pd.Series:
    """Return integers if all labels are whole numbers, and otherwise texts in one spelling each."""
    levels = clean_levels(texts)
    for level in sorted(filter(_PLACEHOLDER.fullmatch, set(filter(None, levels)))):
        notes.warn(f"{level!r} is a class. If it stands for no label, pass --missing={level!r}.")
    whole = {level: _WHOLE.fullmatch(level) for level in set(levels) if level}
    integers = {level: int(found[1]) for level, found in whole.items() if found}
    if len(integers) == len(whole):
        values = [integers.get(level or "") for level in levels]
        return pd.Series(values, name=name, dtype="Int64" if None in values else "int64")
    if len(whole) > MOST_CLASSES and all(_DECIMAL.fullmatch(level) for level in whole):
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


def _numbers(name: str, texts: list[str], notes: Notes) -> pd.Series:
    if any(map(_DURATION.fullmatch, texts)):
        texts = [cell_text(pd.Timedelta(t)) if _DURATION.fullmatch(t) else t for t in texts]
        notes.append(f"The durations in {name!r} were read as days.")
    levels = pd.Series(clean_levels(texts), name=name, dtype=object)
    values, kinds = parse_levels(levels.tolist())
    check_negated(values[:, None], kinds[:, None], lambda _: texts, [name], notes)
    numbers = pd.Series(values, name=name)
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


def follow_up_names(time: str, names: Sequence[str]) -> list[str]:
    """Return the columns that hold the times of the living, if `time` is one to death."""
    unit = _TIME_UNIT.search(time)
    if unit is None or "death" not in time.lower():
        return []
    in_unit = [
        name for name in names if unit[0].lower() in name.lower() and "death" not in name.lower()
    ]
    return [name for name in in_unit if _FOLLOW_UP.search(name)]


def with_follow_up(
    times: Column, events: Column, follow_ups: list[Column], value: str | None, notes: Notes
) -> Column:
    """Give a censored sample without a time its last follow-up. Warn if many still have none."""
    levels = pd.Series(clean_levels(events.texts), name=events.name, dtype=object)
    is_event = _code_events(levels, value)[0]
    texts = pd.Series(clean_levels(times.texts), dtype=object)
    if follow_ups:
        last = pd.DataFrame([parse_levels(column.texts)[0] for column in follow_ups]).max()
        is_filled = texts.isna() & (is_event == 0) & last.notna()
        texts[is_filled] = last[is_filled].map(cell_text)
        notes.append(
            f"Samples without {times.name!r} ({is_filled.sum():,}) are censored at their last "
            f"follow-up, which is no feature: {examples(column.name for column in follow_ups)}."
        )
    for code, which in enumerate(["censored samples", "samples with the event"]):
        lacks = texts[is_event == code].isna()
        problem = f"{lacks.sum():,} of the {len(lacks):,} {which} have no {times.name!r}"
        cure = "--time must hold the time of the event, or else that of the last follow-up."
        if lacks.sum() > 1 and lacks.all() and texts.notna().any():
            raise InputError(f"{problem}, and a fit without them would mislead. {cure}")
        if lacks.sum() > 1 and lacks.mean() > 0.5:
            notes.warn(f"{problem}, which biases the survival of the rest. {cure}")
    return Column(times.name, texts.fillna("").tolist())


def check_times(times: pd.Series) -> None:
    """Refuse negative times, and name their samples."""
    if len(negative := times[times < 0]):
        raise InputError(
            f"Times must be 0 or more, but {times.name!r} is negative for "
            f"{examples(negative.index)}. Correct that, pass --missing={negative.iloc[0]:g} if it "
            "is a code, or leave the sample out with --drop."
        )


def clean_events(levels: pd.Series, value: str | None, notes: Notes) -> pd.Series:
    """Code the event as 1 and a censored time as 0. Gaps stay NaN."""
    events, value = _code_events(levels, value)
    notes.append(
        f"{levels.name!r} = {value} is the event, in {events.sum():,.0f} samples; "
        f"{(events == 0).sum():,} are censored (--event-value)."
    )
    return events


def _code_events(levels: pd.Series, value: str | None) -> tuple[pd.Series, str]:
    """Return the events, and the value that means one: `value`, or what the name implies."""
    keys = levels.map(_event_key, na_action="ignore")
    name = str(levels.name)
    if "cnsr" in name.lower() and value in (None, "0"):  # CDISC numbers the reasons for censoring
        keys = keys.replace(list("23456789"), "1")
    present = set(keys.dropna())
    shown = examples(sorted(levels.dropna().unique()))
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
    if value is None and _CENSORING.search(name) and not _CENSORED.fullmatch(name):
        raise InputError(
            f"In --event {name!r}, 1 could mean censored or the event. Pass --event-value 0 if 1 "
            "means censored, and --event-value 1 if it means the event."
        )
    value = value or ("0" if _CENSORED.fullmatch(name) else "1")
    return (keys == _event_key(value)).astype(float).where(keys.notna()), value


def _event_key(text: str) -> str:
    key = {"true": "1", "false": "0"}.get(fold(text), fold(text))
    return str(int(whole[1])) if (whole := _WHOLE.fullmatch(key)) else key
