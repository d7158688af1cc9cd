"""Deciding whether samples or genes are in rows, and turning the table if need be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.grid import NUMBER, WORD, Block
from rpvbnn.io.layout.header import is_row_names
from rpvbnn.io.layout.identifiers import chosen_id_column, count_samples
from rpvbnn.io.matching import count_matches
from rpvbnn.io.names import examples, find_name, fold
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import GENES_IN_ROWS, SAMPLES_IN_ROWS, ReadOptions
from rpvbnn.io.vocabulary import (
    accession_kind,
    is_gene_detail,
    is_gene_name,
    is_id_name,
    is_label_name,
    is_sample_name,
)

_NAME_COLUMNS = 8


@dataclass(frozen=True)
class Clues:
    """What is known from outside the file."""

    features: Sequence[str] | None = None
    samples: Sequence[Sequence[str]] = ()
    n_samples: int | None = None
    habit: str = ""  # the orientation in which the file's tool writes
    is_sure: bool = False  # that nobody has turned it since


def orient(block: Block, options: ReadOptions, clues: Clues, notes: Notes) -> Block:
    """The block with samples in rows."""
    if block.orientation is not None:
        return block
    row_names = {
        at: block.ids or block.body.column_texts(at) for at in _name_columns(block, options)
    }
    orientation = options.orientation
    if orientation is None:
        in_rows, reason = _genes_are_in_rows(block, row_names, options, clues)
        orientation = GENES_IN_ROWS if in_rows else SAMPLES_IN_ROWS
        notes.append(f"{'Genes' if in_rows else 'Samples'} are in rows: {reason} (--orientation).")
    if orientation == SAMPLES_IN_ROWS:
        return replace(block, orientation=orientation, ids=None)
    return _transpose(block, row_names, options, clues, notes)


def _name_columns(block: Block, options: ReadOptions) -> list[int]:
    """The columns that could name the rows, likeliest first."""
    if options.orientation == SAMPLES_IN_ROWS:
        return []
    chosen = chosen_id_column(block, options)
    if chosen is not None:
        return chosen
    body = block.body
    is_text = (body.kinds == WORD).sum(axis=0) > (body.kinds == NUMBER).sum(axis=0)
    columns = np.flatnonzero(is_text)[:_NAME_COLUMNS].tolist()
    has_words = (body.kinds[:, 0] == WORD).any()
    if not is_text[0] and (has_words or (block.names and is_id_name(block.names[0]))):
        columns.append(0)
    return sorted(columns, key=lambda at: not is_row_names(body, at)) if columns[1:] else columns


def _genes_are_in_rows(
    block: Block, row_names: dict[int, list[str]], options: ReadOptions, clues: Clues
) -> tuple[bool, str]:
    """The verdict of the strongest evidence, and that evidence in words."""
    names = block.names or []
    height, width = block.body.shape
    habit = clues.habit == GENES_IN_ROWS, "the dialect has them so"
    if clues.is_sure:
        return habit
    # Names that all share an ending do so only without the columns that describe the rows.
    is_measured = (block.body.kinds == NUMBER).any(axis=0) | (width < 3)
    is_measured[list(row_names)] = False
    sample_names = [
        n for n in compress(names, is_measured) if clues.samples and not is_gene_detail(n)
    ]
    if clues.features is not None:
        across, *downs = count_matches(clues.features, [names, *row_names.values()])
        if 2 * across > len(clues.features):
            return False, "the model's features name the columns"
        down = max(downs, default=0)
        if down != across:
            return down > across, f"the model's features name the {_side(down > across)}"
        if not names and width != len(clues.features) == height:
            return True, "there is a row for each of the model's features"

    for flag, wanted in ("--label", options.label), *options.asides.items():
        if wanted is None:
            continue
        at = find_name(wanted, names, flag)
        if at is not None and not (options.labels and is_gene_detail(wanted)):
            if at == 0 and _header_holds_labels(block):
                return True, f"the header holds the values of {wanted!r}"
            return False, f"{wanted!r} is a column"
        if find_name(wanted, list(block.annotations), flag) is not None:
            return False, f"{wanted!r} has a value for each row"
        # A name that repeats down a column is a class, not a row.
        lists = [*row_names.values(), list(block.margins)]
        if any(texts.count(wanted) == 1 for texts in lists) or any(
            [*map(fold, texts)].count(fold(wanted)) == 1 for texts in lists
        ):
            return True, f"{wanted!r} is a row"

    if clues.samples:
        counts = count_samples(clues.samples, [names, sample_names, *row_names.values()])
        across, down = max(counts[:2]), max(counts[2:], default=0)
        if across == down > 0:
            raise InputError(
                "The ids of the labels file fit both the rows and the columns. Set --orientation."
            )
        if across != down:
            return across > down, f"the ids of the labels file name the {_side(down > across)}"
    if clues.n_samples is not None:
        numeric = int((block.body.kinds == NUMBER).any(axis=0).sum())
        if (clues.n_samples == height) != (clues.n_samples in (numeric, width - len(row_names))):
            in_rows = clues.n_samples != height
            return in_rows, f"there are as many labels as {_side(not in_rows)}"
        if clues.n_samples == height:
            raise InputError("There are as many labels as rows and as columns. Set --orientation.")
    return habit if clues.habit else _guess(block, row_names)


def _guess(block: Block, row_names: dict[int, list[str]]) -> tuple[bool, str]:
    if not row_names:
        return False, "no column names the rows"
    at, texts = next(iter(row_names.items()))
    if vote := accession_kind((block.names or [])[1:]) - accession_kind(texts):
        return vote > 0, "the names are an archive's ids"
    label_rows = [text for text in texts if len(text) > 1 and is_label_name(text)]
    if is_gene_name(block.name(at)) or is_sample_name(block.name(at)):
        in_rows = is_gene_name(block.name(at))
        if in_rows or not label_rows:
            return in_rows, f"the rows are named by {block.name(at)!r}"
    kinds = block.body.kinds
    is_text_row = (kinds == WORD).all(axis=1)
    if not is_row_names(block.body, at):
        return False, "no column names the rows"
    if label_rows:
        return True, f"{label_rows[0]!r} is a row"
    if name := next((text for text in block.names or [] if is_label_name(text)), None):
        return False, f"{name!r} is a column"
    if kinds.shape[1] > 3 and 0 < 2 * is_text_row.sum() < len(texts) and all(texts):
        return True, f"the row {texts[is_text_row.argmax()]!r} holds text"
    ends = {*row_names, 0, 1 % kinds.shape[1], kinds.shape[1] - 1}
    levels = [len(set(block.body.column_texts(end))) for end in ends]
    middle = len(set(block.body.column_texts(kinds.shape[1] // 2)))
    has_classes = any(2 <= count <= 5 < middle for count in levels)
    if len(texts) > max(2 * kinds.shape[1], 20) and not has_classes:
        return True, "a guess, as there are far more rows than columns"
    if len(texts) > kinds.shape[1] and len([*filter(is_gene_detail, block.names or [])]) > 1:
        return True, "a guess, as some columns seem to describe genes"
    return False, "a guess, as nothing speaks against it"


def _side(rows: bool) -> str:
    return "rows" if rows else "columns"


def _header_holds_labels(block: Block) -> bool:
    """Whether the header reads like `class, ALL, ALL, AML` above a column of gene names."""
    values = (block.names or [])[1:]
    return 0 < 2 * len(set(map(fold, values))) <= len(values) and is_row_names(block.body, 0)


def _transpose(
    block: Block,
    row_names: dict[int, list[str]],
    options: ReadOptions,
    clues: Clues,
    notes: Notes,
) -> Block:
    body = block.body
    at = next(iter(row_names), None)
    if clues.features is not None and len(row_names) > 1:
        at = list(row_names)[np.argmax(count_matches(clues.features, [*row_names.values()]))]
    names = None if at is None else list(row_names[at])
    if names is not None and at is not None:
        if len(row_names) > 1:
            notes.append(f"Column {block.title(at)} names the genes (--id-column).")
        # A row of labels may have its name in another of the leading columns.
        wanted = {fold(name) for name in (options.label, *options.asides.values()) if name}
        for texts in row_names.values():
            for row, text in enumerate(texts if texts is not row_names[at] else ()):
                if fold(text) in wanted and not names[row]:
                    names[row] = text

    kinds = np.delete(body.kinds, [] if at is None else [at], axis=1)
    measured = body.kinds[(kinds == NUMBER).any(axis=1)]
    is_detail = (measured == WORD).sum(axis=0) > (measured == NUMBER).sum(axis=0)
    if block.names is not None:
        listed = set(clues.samples[0] if clues.samples else ())
        is_detail |= np.array([is_gene_detail(n) and n not in listed for n in block.names])
        is_detail[0] |= at is not None and is_id_name(block.names[0])
    details = [column for column in np.flatnonzero(is_detail).tolist() if column != at]
    titles = [block.name(column) or column + 1 for column in details]
    notes.leave_out("Columns that describe the genes were left out", titles)

    samples = block.without(details + ([] if at is None else [at]))
    if not samples.body.shape[1]:
        raise InputError("No column holds a sample's numbers. Check --orientation and --separator.")
    ids = samples.names or [""] * samples.body.shape[1]
    annotations = samples.margins
    odd = [name for name in ids if not any(map(str.isdigit, name))]
    if 0 < 2 * len(odd) < len(ids) and not (options.label or options.labels):
        notes.warn(
            f"These columns were read as samples, though they are not numbered like the others: "
            f"{examples(odd, 12)}. Pass --drop for one that describes the genes."
        )
    if options.label and fold(options.label) == fold(block.name(0)):
        annotations, ids = annotations | {block.name(0): ids}, [""] * len(ids)
    return Block(
        samples.body.transpose(), names, ids, orientation=GENES_IN_ROWS, annotations=annotations
    )
