"""Features that give the answer away: the label under another name, or an id."""

import re

import numpy as np
import pandas as pd

from rpvbnn.io.names import examples
from rpvbnn.io.notes import Notes

_FIRST_LOOK = 32  # rows, after which few columns are left to look at in full
_FEWEST_ROWS = 8
_ID_NAME = re.compile(r".*(?<!AC)ID|.*(?i:barcode|accession|(subj|pat|rand|lab)(id|no|num)|subj)")


def warn_of_leaks(
    features: pd.DataFrame, labels: pd.Series | None, notes: Notes, are_classes: bool = True
) -> None:
    if len(features) < _FEWEST_ROWS:
        return
    numeric = features.select_dtypes("number")
    numbers, texts = numeric.to_numpy(), features.select_dtypes(exclude="number")
    if len(ids := _ids(numbers, numeric.columns)):
        notes.warn(
            f"These features look like ids, not measurements: {examples(numeric.columns[ids], 8)}. "
            "Leave one out with --drop, or name it with --id-column or --group."
        )
    if labels is None:
        return
    classes = pd.factorize(labels)[0]
    found = _copies(numbers, classes) if are_classes else _in_step(numbers, labels.to_numpy(float))
    copies = list(numeric.columns[found])
    if are_classes and texts.shape[1]:
        codes = np.column_stack([pd.factorize(column)[0] for _, column in texts.items()])
        copies += list(texts.columns[_copies(np.where(codes < 0, np.nan, codes), classes)])
    if copies:
        notes.warn(
            f"These features look like the label {labels.name!r} under another name: "
            f"{examples(copies, 8)}. If one is, the model learns nothing else: pass --drop for it."
        )


def _copies(numbers: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The columns of few values in which rows of one value are nearly always of one class."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(classes >= 0))
    by_chance = 1 - ((np.bincount(classes[rows]) / max(len(rows), 1)) ** 2).sum()
    if len(rows) < _FEWEST_ROWS or not by_chance:
        return np.array([], dtype=np.intp)
    look = rows[:_FIRST_LOOK]
    ordered = np.sort(numbers[look].T)
    few = np.flatnonzero(4 * (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1) >= len(look))
    pairs, mixed = _neighbours(numbers[look][:, few], classes[look])
    columns = few[mixed <= 0.5 * by_chance * pairs]
    pairs, mixed = _neighbours(numbers[np.ix_(rows, columns)], classes[rows])
    values = (~np.isnan(numbers[np.ix_(rows, columns)])).sum(axis=0) - pairs
    most = np.clip(len(rows) // 4, classes.max() + 2, 3 * (classes.max() + 1))
    is_copy = (2 * pairs > len(rows)) & (values <= most) & (mixed <= 0.2 * by_chance * pairs)
    if not is_copy.any():
        return columns[is_copy]
    from scipy.special import bdtr

    # Among thousands of genotypes and a dozen samples, some agree with the label by luck.
    return columns[is_copy & (bdtr(mixed, pairs, by_chance) * len(few) < 0.02)]


def _in_step(numbers: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """The columns that only rise, or only fall, with a numeric outcome: it in another unit."""
    order = np.argsort(outcome)[: np.isfinite(outcome).sum()]
    steps = np.sign(np.diff(numbers[order], axis=0))[np.diff(outcome[order]) > 0]
    if len(steps) < 2 * _FEWEST_ROWS:
        return np.array([], dtype=np.intp)
    return np.flatnonzero(np.abs(np.nansum(steps, axis=0)) > 0.95 * len(steps))


def _neighbours(numbers: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sorted column, the equal neighbours, and those of them that differ in class."""
    order = np.argsort(numbers.T, kind="stable")
    ordered = np.take_along_axis(numbers.T, order, axis=1)
    equal = ordered[:, 1:] == ordered[:, :-1]
    return equal.sum(axis=1), (equal & (np.diff(classes[order]) != 0)).sum(axis=1)


def _ids(numbers: np.ndarray, names: pd.Index) -> np.ndarray:
    """Whole numbers that count the rows, or that are too long or too well named to be counts."""
    look = numbers[:_FIRST_LOOK]
    is_whole = (look == np.floor(look)).all(axis=0)
    if not is_whole.any():
        return np.flatnonzero(is_whole)
    low, high = numbers.min(axis=0), numbers.max(axis=0)
    digits = np.floor(np.log10(np.maximum([low, high], 1))) + 1
    has_one_length = digits[0] == digits[1]
    is_rare = is_whole.mean() < 0.5  # or else the table is one of counts
    is_long = has_one_length & (digits[0] >= 6)
    is_outsized = is_long & (low > 10 * np.sort(np.nan_to_num(high))[-min(4, len(high))])
    is_counter = (high - low == len(numbers) - 1) & (low >= 0)
    could_be_named = np.flatnonzero(is_whole & (is_rare | (has_one_length & (digits[0] >= 5))))
    is_named = np.zeros(len(names), dtype=bool)
    is_named[could_be_named] = [bool(_ID_NAME.fullmatch(name)) for name in names[could_be_named]]
    columns = np.flatnonzero(is_whole & (is_long | is_counter | is_named))
    distinct = 1 + (np.diff(np.sort(numbers[:, columns].T)) != 0).sum(axis=1)
    is_paired = is_long[columns] & (distinct <= 0.6 * len(numbers))  # a patient's, in each sample
    is_varied = (4 * distinct > len(numbers)) & (distinct > 3)
    counts = is_counter[columns] & (distinct == len(numbers)) & (is_rare or len(numbers) >= 20)
    return columns[counts | (is_varied & ((is_outsized | is_named)[columns] | is_paired))]
