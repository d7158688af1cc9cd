"""Convert the cells of the features to a data frame of numbers and categories, and check them."""

import re
from collections import Counter
from itertools import compress

import numpy as np
import pandas as pd

from rpvbnn.errors import InputError
from rpvbnn.io.cells import (
    ABOVE,
    AMBIGUOUS,
    BELOW,
    CYCLES,
    HIGH,
    KIND_BITS,
    LOW,
    MEASUREMENT,
    NUMBER,
    PERCENT,
    TRUTHS,
    WORD,
    Texts,
    check_negated,
    clean_levels,
    limit_of,
    parse_levels,
)
from rpvbnn.io.grid import RawTable
from rpvbnn.io.matching import match_names
from rpvbnn.io.names import examples, fold, make_unique, numbered, restore_gene_names, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import Clues, ReadOptions
from rpvbnn.io.outcome import FEWEST_ROWS, FIRST_ROWS, MOST_CLASSES

_ID_NAME = re.compile(r".*(?<!AC)ID|.*(?i:barcode|accession|(subj|pat|rand|lab)(id|no|num)|subj)")


def build_features(
    raw: RawTable, index: pd.Index, options: ReadOptions, clues: Clues, notes: Notes
) -> pd.DataFrame:
    """Build the data frame of a table that has samples in rows and no columns but features.

    Its cells that are beyond a limit hold BELOW or ABOVE.
    """
    known = clues.features
    body = raw.body
    names = _feature_names(raw, clues, notes)
    needed = np.ones(len(names), dtype=bool)
    if known is not None:
        # Whatever is in the columns that the model does not use cannot matter.
        needed = np.isin(np.arange(len(names)), match_names(known, names).found)
    declared = match_names([*options.categorical, *raw.categorical], names, loose=False).found
    for name, at in zip(options.categorical, declared, strict=False):
        if at < 0:
            raise unknown_name(name, names, "--categorical")

    is_text = _are_levels(body.kinds, body.column_texts, names, clues)
    for at in np.setdiff1d(np.flatnonzero(is_text & needed), declared).tolist():
        _check_text_column(raw, at, names[at], index, lenient=known is not None)
    is_text[declared[declared >= 0]] = True

    numeric = np.flatnonzero(~is_text)
    numbers = body.select(columns=numeric).numbers()
    if (infinite := np.isinf(numbers) & needed[numeric]).any():
        row, at = np.unravel_index(infinite.argmax(), infinite.shape)
        raise InputError(
            f"{_describe(raw, int(row), numeric[at], names[numeric[at]], index)}, which is "
            "infinite. Correct it, or pass --missing=inf --missing=-inf to impute such cells."
        )
    columns = pd.Index(names)
    kinds = body.select(columns=numeric).fine_kinds()
    _finish_numbers(
        numbers,
        kinds,
        lambda at: body.column_texts(numeric[at]),
        columns[numeric].where(needed[numeric], ""),
        notes,
    )
    frame = pd.DataFrame(numbers, index=index, columns=columns[numeric], copy=False)
    if len(empty := numeric[np.isnan(numbers).all(axis=0) & needed[numeric]]):
        notes.append(f"Features with no values at all: {examples(columns[empty])}.")
    if not is_text.any():
        return frame

    texts = np.flatnonzero(is_text)
    if (is_text & needed).any():
        notes.append(
            f"Text features, to be one-hot encoded: {examples(columns[is_text & needed], 8)} "
            "(--drop leaves one out)."
        )
    levels: dict[str, np.ndarray | pd.Categorical] = {}
    for at in texts.tolist():
        cells = clean_levels(
            raw.body.column_values(at), keep_dashes=known is not None, keep_case=True
        )
        worded = known is None and any(cell and fold(cell) not in TRUTHS for cell in cells)
        # Only a categorical type keeps the rows of a split from passing for numbers later.
        categorical = at in declared or worded
        levels[names[at]] = pd.Categorical(cells) if categorical else np.array(cells, object)
    frame = pd.concat([frame, pd.DataFrame(levels, index=index)], axis=1)
    return frame.take(np.argsort(np.concatenate([numeric, texts])), axis=1)


def without_limits(features: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Replace BELOW and ABOVE with NaN. Also returns how many of them each numeric column had."""
    numeric = features.select_dtypes("number")
    is_limit = (numeric == BELOW) | (numeric == ABOVE)
    if (counts := is_limit.sum()).any():
        features = features.mask(is_limit.reindex(columns=features.columns, fill_value=False))
    return features, counts


def _are_levels(kinds: np.ndarray, texts: Texts, names: list[str], clues: Clues) -> np.ndarray:
    """Tell which columns hold levels, and not numbers."""
    is_text = (kinds == WORD).any(axis=0)
    has_no_number = ~(kinds == NUMBER).any(axis=0)
    if clues.features is not None:  # "None" may be one of the model's levels
        is_text |= has_no_number & (kinds == AMBIGUOUS).any(axis=0)
        found = match_names(clues.text_features, names).found
        is_text[found[found >= 0]] = True
        return is_text
    # Bounds on either side with no number between them, as in <50 and >=50, are bands.
    has_both = (kinds == LOW).any(axis=0) & (kinds == HIGH).any(axis=0)
    for at in np.flatnonzero(has_no_number & has_both & ~is_text).tolist():
        is_text[at] = any(map(str.isdigit, "".join(texts(at))))
    return is_text


def _finish_numbers(
    numbers: np.ndarray, kinds: np.ndarray, texts: Texts, names: pd.Index, notes: Notes
) -> None:
    """Mark the limits in place, and check the signs. A column named '' is not needed."""
    check_negated(numbers, kinds, texts, names.tolist(), notes)
    is_low = kinds == LOW
    numbers[is_low] = BELOW
    numbers[kinds == HIGH] = ABOVE
    for at in np.flatnonzero(is_low.any(axis=0)).tolist():
        if CYCLES.search(names[at]):
            cells = np.array(texts(at))[is_low[:, at]]
            numbers[is_low[:, at], at] = [limit_of(text, names[at]) or BELOW for text in cells]
    shares = np.flatnonzero((kinds == PERCENT).any(axis=0) & (names != ""))
    for row, at in np.argwhere((kinds[:, shares] == NUMBER) & (numbers[:, shares] != 0))[:1]:
        raise InputError(
            f"{names[shares[at]]!r} has {texts(shares[at])[row]!r} among percentages, where it "
            "could be a percentage or a fraction. Give every number the sign %, or none."
        )
    if len(shares):
        notes.append(f"Percentages were read as fractions, 35% as 0.35: {examples(names[shares])}.")


def _feature_names(raw: RawTable, clues: Clues, notes: Notes) -> list[str]:
    """Give every feature a name of its own, and restore those that Excel turned into dates."""
    count = raw.body.width
    known = clues.features
    if raw.names is None:
        if known is not None and count != len(known):
            raise InputError(
                f"The file has {count} unnamed features, but the model has {len(known)}. Take "
                "other columns out with --label, --id-column or --drop, or set --header-row."
            )
        return numbered(count)
    names = [name or f"x{at + 1}" for at, name in enumerate(raw.names)]
    if blanks := raw.names.count(""):
        first = names[raw.names.index("")]
        notes.append(f"Features without a name ({blanks}) are named by position, as in {first!r}.")
    if genes := restore_gene_names(names):
        changes = examples(f"{names[at]} to {gene}" for at, gene in genes.items())
        notes.append(f"Gene names that Excel had turned into dates were changed back: {changes}.")
        names = [genes.get(at, name) for at, name in enumerate(names)]
    unique = make_unique(names)
    if unique != names:
        repeated = [name for name, copies in Counter(names).items() if copies > 1]
        notes.warn(
            f"Repeated feature names got the endings .1, .2, ...: {examples(repeated)}. Only their "
            "order tells them apart, so it must be the same in every table (--id-column)."
        )
    return unique


def _check_text_column(raw: RawTable, at: int, name: str, index: pd.Index, lenient: bool) -> None:
    """Refuse a column of measurements that has words in it.

    When `lenient`, whole numbers among words pass: the model knows whether they are levels.
    """
    kinds = raw.body.kinds[:, at]
    if WORD not in kinds:
        return
    first = int((kinds == WORD).argmax())
    # Among words, a percentage is a level like any other, as in 0%, 1-49% and 50%.
    is_plain = raw.body.select(columns=[at]).fine_kinds()[:, 0] == NUMBER
    numbers = raw.body.column_numbers(at)[is_plain]
    words = np.flatnonzero((kinds >= LOW) & ~is_plain)
    texts = raw.body.column_texts(at)
    is_measured = bool((np.nan_to_num(numbers) % 1 != 0).any())
    if not lenient:
        spoiled = [texts[row] for row in words if MEASUREMENT.fullmatch(texts[row])]
        distinct = len(set(spoiled)) + len(set(numbers))
        is_measured |= (len(numbers) >= len(words) or len(set(numbers)) > 1) or (
            2 * len(spoiled) > len(words) and distinct > max(2, (len(words) + len(numbers)) / 2)
        )
    if is_measured:
        raise InputError(
            f"{_describe(raw, first, at, name, index)}, where a number is expected. Correct "
            f"it, or pass --missing {texts[first][:40]!r} if it means no value, --decimal if "
            f"it is a number, or --categorical or --drop {name!r}."
        )


def _describe(raw: RawTable, row: int, at: int, name: str, index: pd.Index) -> str:
    i, j = raw.body.position(row, at)
    text = examples([raw.body.text(row, at)])
    return f"Row {i}, column {j} (sample {index[row]!r}, feature {name!r}) holds {text}"


def clean_covariate(
    levels: list[str | None], name: str, clues: Clues, notes: Notes
) -> np.ndarray | pd.Categorical:
    """Convert a covariate from the annotations or the labels file to numbers or categories."""
    numbers, kinds = (column[:, None] for column in parse_levels(levels))
    texts = [level or "" for level in levels]
    n_values = len(np.unique(numbers[~np.isnan(numbers)]))
    # Beside a few codes, "None" is one more of them.
    is_coded = AMBIGUOUS in kinds and n_values <= MOST_CLASSES and clues.features is None
    if not is_coded and not _are_levels(kinds & KIND_BITS, lambda _: texts, [name], clues)[0]:
        _finish_numbers(numbers, kinds, lambda _: texts, pd.Index([name]), notes)
        return numbers[:, 0]
    if n_values > MOST_CLASSES and WORD in kinds:
        words = dict.fromkeys(compress(texts, kinds[:, 0] == WORD))
        raise InputError(
            f"The covariate {name!r} has {examples(words)} among its numbers. Correct that, or "
            "pass it to --missing."
        )
    return pd.Categorical(levels)


def warn_of_ids(features: pd.DataFrame, notes: Notes) -> None:
    """Warn of whole numbers that count the rows, are too long for counts, or are named as ids."""
    numeric = features.select_dtypes("number")
    names = numeric.columns
    numbers = numeric.to_numpy()
    is_whole = (numbers[:FIRST_ROWS] == np.floor(numbers[:FIRST_ROWS])).all(axis=0)
    if len(numbers) < FEWEST_ROWS or not is_whole.any():
        return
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
    if len(ids := columns[counts | (is_varied & ((is_outsized | is_named)[columns] | is_paired))]):
        notes.warn(
            f"These features look like ids, not measurements: {examples(names[ids], 8)}. "
            "Leave one out with --drop, or name it with --id-column or --group."
        )
