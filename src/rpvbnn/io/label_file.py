"""Labels from a second file: a table joined on sample id, a plain list, or CLS."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.formats import read_block
from rpvbnn.io.formats.gct import parse_cls
from rpvbnn.io.grid import Block
from rpvbnn.io.layout.identifiers import count_matches
from rpvbnn.io.names import examples, find_column, find_name, fold, match_names
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.source import read_bytes, to_utf8
from rpvbnn.io.vocabulary import is_id_name, is_label_name

_CLS = re.compile(rb"\s*(?:\d+[ \t]+\d+[ \t]+1\s+#|#numeric)")


@dataclass(frozen=True)
class LabelFile:
    """The columns of a labels file, each as written and with its numbers in one notation.

    `names` may turn out to be the first row of data, which only the sample ids can tell.
    """

    names: list[str] | None
    texts: list[list[str]]
    values: list[list[str]]

    @property
    def count(self) -> int | None:
        """The number of labels, if they go by position."""
        if len(self.texts) > 1:
            return None
        return len(self.texts[0]) + (self.names is not None and self._name_is_a_label())

    @property
    def possible_ids(self) -> list[str]:
        """The cells of the columns that could hold sample ids."""
        if len(self.texts) == 1:
            return []
        most = max(len(set(column)) for column in self.texts)
        return [text for column in self.texts if len(set(column)) > 0.8 * most for text in column]

    def join(
        self, ids: list[str], options: ReadOptions, notes: list[str]
    ) -> tuple[str, list[str], list[str] | None]:
        """The label column's name, and each sample's label and group; '' if it has none."""
        if self.count is not None:
            if self.count != len(ids):
                raise InputError(
                    f"The labels file has {self.count} labels and no sample ids, but there are "
                    f"{len(ids)} samples. Add a column of ids, or check --orientation."
                )
            notes.append("The labels file has no sample ids, so its labels were taken in order.")
            name = self.names[0] if self.names and not self._name_is_a_label() else "class"
            return name, [*(self.names or []), *self.values[0]][-len(ids) :], None

        key = self._key_column(ids)
        ids = ids if any(ids) else [str(row + 1) for row in range(len(ids))]
        names, texts, values = self.names, self.texts, self.values
        if names is not None and count_matches([names[key]], ids):
            texts = [[name, *column] for name, column in zip(names, texts, strict=True)]
            values = [[name, *column] for name, column in zip(names, values, strict=True)]
            names = None
        names = names or [str(at + 1) for at in range(len(texts))]
        group = find_name(options.group, names, "--group") if options.group else None
        label = _label_column(names, key, group, options)
        _check_repeats(texts[key], values[label])

        distinct = list(dict.fromkeys(ids))
        keys = list(dict.fromkeys(texts[key]))
        row_of = {text: row for row, text in enumerate(texts[key])}
        found = dict(zip(distinct, match_names(distinct, keys).tolist(), strict=True))
        rows = [row_of[keys[found[text]]] if text and found[text] >= 0 else -1 for text in ids]
        notes.append(f"The labels file was joined on its column {names[key]!r}.")
        if unused := sorted(set(keys) - {texts[key][row] for row in rows if row >= 0} - {""}):
            notes.append(f"Ids found only in the labels file ({len(unused)}): {examples(unused)}.")

        def pick(column: list[str]) -> list[str]:
            return ["" if row < 0 else column[row] for row in rows]

        return names[label], pick(values[label]), None if group is None else pick(texts[group])

    def _name_is_a_label(self) -> bool:
        return self.names is not None and fold(self.names[0]) in map(fold, self.texts[0])

    def _key_column(self, ids: list[str]) -> int:
        if not any(ids):
            row_numbers = {str(row + 1) for row in range(len(ids))}
            for at, column in enumerate(self.texts):
                if set(column) == row_numbers:
                    return at
            raise InputError(
                "The table has no sample ids to join the labels file on. Name their column with "
                "--id-column, or give a labels file of one column in the order of the samples."
            )
        matches = [count_matches(ids, list(dict.fromkeys(column))) for column in self.texts]
        at = int(np.argmax(matches))
        is_key = 2 * len(set(self.texts[at])) > max(len(set(column)) for column in self.texts)
        if not matches[at] or not (is_key or matches[at] == len(set(ids))):
            raise InputError(
                f"No sample id is in the labels file: the table has {examples(ids)} and the "
                f"labels file has {examples(self.possible_ids)}. Check --id-column and "
                "--orientation."
            )
        return at


def read_label_file(path: Path, options: ReadOptions, notes: list[str]) -> LabelFile:
    """Read a labels file. Its separator, encoding and header are inferred on their own."""
    own = ReadOptions(
        label=options.label,
        sheet=options.labels_sheet,
        missing=options.missing,
        max_size_mb=options.max_size_mb,
    )
    data = read_bytes(path, own)
    if ".cls" in map(str.lower, path.suffixes[-2:]) or _CLS.match(data):
        classes = parse_cls(to_utf8(data, own, []).decode())
        return LabelFile(None, [classes], [classes])
    own_notes: list[str] = []
    block = read_block(data, own, None, own_notes)
    # The options that those notes name apply to the table alone.
    notes += [f"Labels file: {re.sub(r' [(]--[a-z-]+[)]', '', note)}" for note in own_notes]
    return _columns(block, options)


def _columns(block: Block, options: ReadOptions) -> LabelFile:
    height, width = block.body.shape
    names = block.names
    is_column = options.label and find_name(options.label, names or [], "--label") is not None
    row_names = block.body.column_texts(0)
    is_row = any(
        fold(text) == fold(options.label) if options.label else is_label_name(text)
        for text in row_names[:100]
    )
    if names is not None and not is_column and is_row and width > 2:
        turned = Block(block.body.select(columns=slice(1, None)).transpose(), row_names)
        texts = [turned.body.column_texts(at) for at in range(height)]
        values = [turned.values(at) for at in range(height)]
        return LabelFile([names[0], *row_names], [names[1:], *texts], [names[1:], *values])
    texts = [block.body.column_texts(at) for at in range(width)]
    return LabelFile(names, texts, [block.values(at) for at in range(width)])


def _label_column(names: list[str], key: int, group: int | None, options: ReadOptions) -> int:
    others = [at for at in range(len(names)) if at not in (key, group)]
    if options.label is not None:
        at = find_column(options.label, names, "--label")
        if at is not None:
            return at
    else:
        others = [at for at in others if not is_id_name(names[at])] or others
        if len(others) == 1:
            return others[0]
    problem = f"no column {options.label!r}" if options.label else "several columns"
    raise InputError(
        f"The labels file has {problem}. Choose one with --label: "
        f"{examples([names[at] for at in others], 10)}."
    )


def _check_repeats(ids: list[str], labels: list[str]) -> None:
    seen: dict[str, str] = {}
    for sample, label in zip(ids, labels, strict=True):
        if sample and fold(seen.setdefault(sample, label)) != fold(label):
            raise InputError(
                f"The labels file gives the sample {sample!r} two labels, {seen[sample]!r} and "
                f"{label!r}. Keep one of them."
            )
