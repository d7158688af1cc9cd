"""Sample ids, and keeping other identifiers out of the features."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpvbnn.io.grid import DOUBT, NUMBER, WORD, Block
from rpvbnn.io.matching import count_matches, match_names
from rpvbnn.io.names import examples, find_column, fold, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.vocabulary import is_gene_name, is_id_name, is_label_name

# A number with a unit or a sign of some kind, or with the other decimal mark.
MEASUREMENT = re.compile(
    r"[<>~$€£(]?\s*[-+]?\d+(?:[.,]\d+)?(?:\s*[%)-]|\s*[^\W\d_]{1,5}(?:/\w+)?)?"
)
_MANY_LEVELS = 10


def chosen_id_column(block: Block, options: ReadOptions) -> list[int] | None:
    """The column that the option or the format names, in a list; [] for "none"; None if unsaid."""
    if block.id_column is not None or options.id_column is None:
        return None if block.id_column is None else [block.id_column]
    names = block.names or [""] * block.body.shape[1]
    at = find_column(options.id_column, names, "--id-column")
    if at is None and fold(options.id_column) != "none":
        raise unknown_name(options.id_column, names, "--id-column")
    return [] if at is None else [at]


def needed_columns(block: Block, known: Sequence[str] | None, options: ReadOptions) -> set[int]:
    """The columns that a model or an option says are features."""
    wanted = [*(known or ()), *options.categorical, *block.categorical]
    return {*match_names(wanted, block.names or [], loose=False).found.tolist()}


def take_ids(
    block: Block,
    taken: list[int],
    known: Sequence[str] | None,
    samples: Sequence[Sequence[str]],
    options: ReadOptions,
    notes: Notes,
) -> Block:
    """The block with its ids set, and without the columns `taken` and those of identifiers.

    `known` are features that must stay, and `samples` are the labels file's columns of ids.
    """
    has_ids = block.ids is not None
    chosen = [] if has_ids else chosen_id_column(block, options)
    kept = set(taken)
    if block.names is not None:
        kept |= needed_columns(block, known, options)
    elif known is not None and block.body.shape[1] - len(taken) == len(known):
        kept.update(range(block.body.shape[1]))
    if not has_ids and chosen == []:
        suspects = []
    else:
        suspects = [at for at in _suspects(block, kept, has_ids, notes) if at not in (chosen or ())]

    if chosen is None:
        # The labels file may be keyed by the column of groups.
        candidates = suspects + (taken if samples else [])
        # So may a column of numbers or of few texts, which no name gives away.
        first = range(min(3, block.body.shape[1]) if samples else 0)
        texts = {at: block.body.column_texts(at) for at in [*candidates[:_MANY_LEVELS], *first]}
        matches = dict(zip(texts, count_samples(samples, [*texts.values()]), strict=True))
        has_key = any(matches.get(at) for at in suspects)
        for at in set(texts) - set(candidates):
            matches[at] *= not has_key and at not in kept and _are_among(texts[at], samples[0])
        chosen = sorted(
            (at for at in texts if at in suspects or matches[at]),
            key=lambda at: (
                -matches[at],
                -len(set(texts[at])),
                block.body.kinds[0, at] != WORD,
                not is_id_name(block.name(at)),
            ),
        )[:1]
        if chosen:
            notes.append(f"Column {block.title(chosen[0])} holds the sample ids (--id-column).")
    notes.leave_out(
        "Left out as identifiers or free text",
        [block.name(at) or at + 1 for at in suspects if at not in chosen],
        "--categorical keeps one; --group keeps a patient's samples together",
    )
    ids = block.ids or (block.body.column_texts(chosen[0]) if chosen else [])
    repeated = [text for text, count in Counter(ids).items() if text and count > 1]
    if repeated and len(ids) > max(_MANY_LEVELS * len(set(ids)), 5 * block.body.shape[1]):
        notes.warn(
            f"Only {len(set(ids)):,} ids name the {len(ids):,} rows. If the table is in long "
            "format, pivot it to one row for each sample; if the rows are repeats, pass --group."
        )
    elif repeated:
        notes.append(f"Some sample ids occur more than once: {examples(repeated)}.")
    block = replace(block, ids=ids or [""] * block.body.shape[0])
    return block.without(sorted({*taken, *suspects, *chosen}))


def count_samples(samples: Sequence[Sequence[str]], candidates: list[list[str]]) -> list[int]:
    """How many ids each list shares with the labels file's column that suits it best."""
    # Only the likeliest column may be shortened to fit: the others are often counters.
    most = np.zeros(len(candidates), dtype=int)
    for at, ids in enumerate(samples[:8]):
        most = np.maximum(most, count_matches(ids, candidates, range(len(candidates) * bool(at))))
        if 2 * most.max(initial=0) > len(ids):
            break
    return most.tolist()


def _are_among(texts: list[str], ids: Sequence[str]) -> bool:
    return len({*texts} & {*ids}) > 0.8 * len(texts) > 2


def _suspects(block: Block, kept: set[int], has_ids: bool, notes: list[str]) -> list[int]:
    """The columns that identify rows and do not measure anything."""
    kinds = block.body.kinds
    is_text = (kinds == WORD).sum(axis=0) > (kinds == NUMBER).sum(axis=0)
    # Id names have no digits, unlike most of the 60,000 names that this is asked about.
    named = {
        at
        for at, name in enumerate(block.names or ())
        if (not name[-1:].isdigit() or name[:7] == "Unnamed")
        and (is_id_name(name) if name else at == 0 and not has_ids)
    }
    first = set() if has_ids else {0}
    return [
        at
        for at in sorted({*np.flatnonzero(is_text).tolist(), *named, *first} - kept)
        if _identifies(block, at, at in named, at in first, notes)
    ]


def _identifies(block: Block, at: int, is_named: bool, is_first: bool, notes: list[str]) -> bool:
    kinds = block.body.kinds[:, at]
    texts = block.body.column_texts(at)
    texts = [fold(text) for text, kind in zip(texts, kinds, strict=True) if kind >= DOUBT]
    distinct = len(set(texts))
    is_unique = distinct == len(kinds)
    if (kinds == WORD).any():
        if is_named:
            return is_unique or distinct > 2
        if 2 * (kinds == WORD).sum() <= len(texts) or is_label_name(block.name(at)):
            return False
        measurements = [text for text in texts if MEASUREMENT.fullmatch(text)]
        if 2 * len(measurements) > len(texts) and (not is_first or not "".join(texts).isalnum()):
            return False
        return (is_unique and (is_first or distinct >= 5)) or (
            distinct > _MANY_LEVELS and 2 * distinct > len(texts)
        )

    numbers = block.body.column_numbers(at)[kinds == NUMBER]
    if not len(numbers) or not np.isfinite(numbers).all():
        return False
    if (numbers % 1 != 0).any():
        return is_named and is_first and is_unique
    if is_named:
        # "protein" may be an amount.
        return is_unique or (distinct > 2 and not is_gene_name(block.name(at)))
    if not is_unique:
        return False
    if (np.diff(block.body.column_numbers(-1)) > 0).all():
        return False  # rising values are nothing special in this table
    counts_rows = len(numbers) >= 4 and np.ptp(numbers) == len(numbers) - 1
    if counts_rows or (len(numbers) >= 8 and (np.diff(numbers) > 0).all()):
        return True
    if len(numbers) >= 8 and (block.body.row_numbers(0) % 1 > 0).mean() > 0.5:
        notes.append(
            f"Column {block.title(at)} is a feature, though it holds whole numbers that all "
            "differ. If they are ids, pass --id-column."
        )
    return False
