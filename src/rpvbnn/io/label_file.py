"""Labels from a second file: a table joined on sample id, a plain list, or CLS."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.dialects.dialect import Dialect
from rpvbnn.io.dialects.rows import read_block
from rpvbnn.io.formats.gct import parse_cls
from rpvbnn.io.grid import Block
from rpvbnn.io.labels import without_unknown
from rpvbnn.io.matching import count_matches, match_names
from rpvbnn.io.names import examples, find_column, find_name, fold
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import GENES_IN_ROWS, NO_DIALECT, ReadOptions
from rpvbnn.io.source import read_bytes, to_utf8
from rpvbnn.io.vocabulary import is_id_name, is_label_name, is_patient_name

_CLS = re.compile(rb"\s*(?:\d+[ \t]+\d+[ \t]+1\s+#|#numeric)")
_NORMAL = re.compile(r"(?i)(TCGA|TARGET)\W\w\w\W\w+\W1\d")  # the sample types 10 to 19
_FAM_HEADER = b"FID IID PAT MAT SEX PHENOTYPE\n"


@dataclass(frozen=True)
class LabelFile:
    """The columns of a labels file, each as written and with its numbers in one notation.

    `names` may turn out to be the first row of data, which only the sample ids can tell.
    """

    names: list[str] | None
    texts: list[list[str]]
    values: list[list[str]]
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def count(self) -> int | None:
        """The number of labels, if they go by position."""
        if len(self.texts) > 1:
            return None
        return len(self.texts[0]) + (self.names is not None and self._name_is_a_label())

    @property
    def possible_ids(self) -> list[list[str]]:
        """The columns that could hold sample ids, likeliest first."""
        if len(self.texts) == 1:
            return []
        most = max(len(set(column)) for column in self.texts)
        columns = [at for at, column in enumerate(self.texts) if len(set(column)) > 0.8 * most]
        return [self.texts[at] for at in sorted(columns, key=self._is_mere_number)]

    def join(
        self, block: Block, options: ReadOptions, wanted: dict[str, str], is_new: bool, notes: Notes
    ) -> tuple[str | None, list[str], dict[str, list[str]]]:
        """The label column's name, and each sample's label and asides; '' if it has none.

        `wanted` names the asides by their flags. For new samples, a file of those needs no labels.
        """
        ids = block.ids or []
        if self.count is not None:
            if self.count != len(ids):
                raise InputError(
                    f"The labels file has {self.count} labels and no sample ids, but there are "
                    f"{len(ids)} samples. Add a column of ids, or check --orientation."
                )
            notes.append("The labels file has no sample ids, so its labels were taken in order.")
            name = self.names[0] if self.names and not self._name_is_a_label() else "class"
            return name, [*(self.names or []), *self.values[0]][-len(ids) :], {}

        ids, key = self._keys(block, notes)
        names, texts, values = self.names, self.texts, self.values
        distinct = list(dict.fromkeys(ids))
        if (
            names
            and (match_names(distinct, [names[key], *texts[key]], samples=True).found == 0).any()
        ):
            texts = [[name, *column] for name, column in zip(names, texts, strict=True)]
            values = [[name, *column] for name, column in zip(names, values, strict=True)]
            names = None
        names = names or [str(at + 1) for at in range(len(texts))]
        places = {flag: find_name(name, names, flag) for flag, name in wanted.items()}
        asides = {flag: at for flag, at in places.items() if at is not None}
        label, labels = None, [""] * len(texts[key])
        others = len(names) - len({key, *asides.values()})
        if is_new and asides and others != 1 and not (options.label or self.dialect.label in names):
            notes.append("The labels file's column of labels was not named (--label).")
        else:
            label = _label_column(names, [key, *asides.values()], options.label, self.dialect.label)
            labels = without_unknown(values[label], self.dialect, notes)
        _check_repeats(texts[key], labels)

        keys = list(dict.fromkeys(texts[key]))
        row_of = {text: row for row, text in enumerate(texts[key])}
        match = match_names(distinct, keys, samples=True)
        found = dict(zip(distinct, match.found.tolist(), strict=True))
        rows = [row_of[keys[found[text]]] if text and found[text] >= 0 else -1 for text in ids]
        notes.append(f"The labels file was joined on its column {names[key]!r}.")
        notes += match.notes("Sample ids")
        if unused := sorted(set(keys) - {texts[key][row] for row in rows if row >= 0} - {""}):
            notes.append(f"Ids found only in the labels file ({len(unused)}): {examples(unused)}.")
        alone = [text for text, row in zip(ids, rows, strict=True) if row < 0]
        if len(alone) > 0.9 * len(ids) and len(unused) > 0.9 * len(keys):
            raise _no_match(
                f"Only {len(ids) - len(alone)} of {len(ids)} sample ids are", alone, unused
            )

        def pick(column: list[str]) -> list[str]:
            return ["" if row < 0 else column[row] for row in rows]

        _warn_of_normals(ids, pick(texts[key]), notes)
        if options.group is None:
            for at, name in enumerate(names):
                if at not in (key, label, *asides.values()) and is_patient_name(name):
                    _warn_of_shared_patients(name, pick(texts[at]), notes)
        # Ids such as 1.1 and 1.10 differ, but a covariate's numbers need one notation.
        joined = {
            flag: pick((texts if flag in options.asides else values)[at])
            for flag, at in asides.items()
        }
        return None if label is None else names[label], pick(labels), joined

    def _is_mere_number(self, at: int) -> bool:
        """Whether a column may be a row counter or an age, which fit ids only by accident."""
        name = self.names[at] if self.names else ""
        return _is_numeric(self.texts[at]) and not (name and is_id_name(name))

    def _name_is_a_label(self) -> bool:
        return self.names is not None and fold(self.names[0]) in map(fold, self.texts[0])

    def _keys(self, block: Block, notes: Notes) -> tuple[list[str], int]:
        """The samples' names that the labels file knows, and its column of them."""
        ids = block.ids or []
        if not any(ids):
            ids = [str(row + 1) for row in range(len(ids))]
            for at, column in enumerate(self.texts):
                if set(column) == set(ids):
                    return ids, at
            raise InputError(
                "The table has no sample ids to join the labels file on. Name their column with "
                "--id-column, or give a labels file of one column in the order of the samples."
            )
        # GEO's samples also have titles, and some tools wrap a sample's name in other words.
        others = {
            name: texts
            for name, texts in block.annotations.items()
            if len(set(texts)) == len(ids) and not _is_numeric(texts)
        }
        sizes = [len(set(column)) for column in self.texts]
        strict = [at for at in range(len(sizes)) if len(sizes) > 2 and self._is_mere_number(at)]
        for name, texts in [("", ids), *others.items()]:
            matches = count_matches(texts, self.texts, strict)
            at = int(np.argmax(matches))
            if matches[at] and (2 * sizes[at] > max(sizes) or matches[at] == len(set(texts))):
                if name:
                    notes.append(f"The labels file knows the samples by their {name!r}.")
                return texts, at
        raise _no_match("No sample id is", ids, self.possible_ids[0])


def read_label_file(path: Path, options: ReadOptions, notes: Notes) -> LabelFile:
    """Read a labels file. Its separator, encoding, header and dialect are inferred on their own."""
    own = ReadOptions(
        label=options.label,
        dialect=NO_DIALECT if options.dialect == NO_DIALECT else None,
        sheet=options.labels_sheet,
        missing=options.missing,
        max_size_mb=options.max_size_mb,
    )
    data, suffixes = read_bytes(path, own), [suffix.lower() for suffix in path.suffixes[-2:]]
    if ".cls" in suffixes or _CLS.match(data):
        classes = parse_cls(to_utf8(data, own, []).decode(), notes)
        return LabelFile(None, [classes], [classes])
    if ".fam" in suffixes:
        data, own = _FAM_HEADER + data, replace(own, separator="space")
    own_notes = Notes()
    block, (dialect, *_) = read_block(data, own, None, own_notes)
    # The options that those notes name apply to the table alone.
    notes += [f"Labels file: {re.sub(r' [(]--[a-z-]+[)]', '', note)}" for note in own_notes]
    return replace(_columns(block, dialect, options), dialect=dialect)


def _columns(block: Block, dialect: Dialect, options: ReadOptions) -> LabelFile:
    height, width = block.body.shape
    names = block.names
    if block.ids and block.annotations:
        columns = [block.ids, *block.annotations.values()]
        return LabelFile(["sample", *block.annotations], columns, columns)
    is_column = options.label and find_name(options.label, names or [], "--label") is not None
    row_names = block.body.column_texts(0)
    is_row = any(
        fold(text) == fold(options.label) if options.label else is_label_name(text)
        for text in row_names[: None if options.label else 100]
    )
    if names and block.margins and dialect.orientation == GENES_IN_ROWS and not is_row:
        columns = [column[1:] for column in (names, *block.margins.values())]
        return LabelFile([names[0], *block.margins], columns, columns)
    if names is not None and not is_column and (is_row or height == 1) and width > 2:
        # A lone row under the ids needs no name.
        skip = int(is_row or is_id_name(names[0]))
        turned = Block(block.body.select(columns=slice(skip, None)).transpose(), None)
        texts = [names[skip:], *(turned.body.column_texts(at) for at in range(height))]
        values = [names[skip:], *(turned.values(at) for at in range(height))]
        titles = [names[0], *row_names] if skip else ["sample", options.label or "class"]
        return LabelFile(titles, texts, values)
    texts = [block.body.column_texts(at) for at in range(width)]
    return LabelFile(names, texts, [block.values(at) for at in range(width)])


def _label_column(names: list[str], taken: list[int], wanted: str | None, usual: str) -> int:
    others = [at for at in range(len(names)) if at not in taken]
    if wanted is not None or (usual and usual in names):
        at = find_column(wanted or usual, names, "--label")
        if at is not None:
            return at
    else:
        others = [at for at in others if not is_id_name(names[at])] or others
        if len(others) == 1:
            return others[0]
    problem = f"no column {wanted!r}" if wanted else "several columns"
    raise InputError(
        f"The labels file has {problem}. Choose one with --label: "
        f"{examples([names[at] for at in others], 10)}."
    )


def _warn_of_normals(ids: list[str], keys: list[str], notes: Notes) -> None:
    pairs = zip(ids, keys, strict=True)
    normals = [
        text for text, key in pairs if key and _NORMAL.match(text) and not _NORMAL.match(key)
    ]
    if normals:
        notes.warn(
            f"Samples of normal tissue ({len(normals)}) got their patient's label: "
            f"{examples(normals)}. Leave them out with --drop, or label each sample."
        )


def _warn_of_shared_patients(name: str, patients: list[str], notes: Notes) -> None:
    known = list(filter(None, patients))
    if 2 < len(set(known)) < len(known):
        notes.warn(
            f"Some samples share their {name!r}. Pass --group {name!r} to hold them out together, "
            "or the estimates will flatter the model."
        )


def _is_numeric(texts: list[str]) -> bool:
    return all(text.replace(".", "").isdecimal() for text in texts if text)


def _no_match(opening: str, ours: list[str], theirs: list[str]) -> InputError:
    return InputError(
        f"{opening} in the labels file: the table has {examples(ours)} and the labels file has "
        f"{examples(theirs)}. Give the samples the same names in both; if those are not the "
        "samples, set --id-column or --orientation."
    )


def _check_repeats(ids: list[str], labels: list[str]) -> None:
    seen: dict[str, str] = {}
    for sample, label in zip(ids, labels, strict=True):
        if sample and fold(seen.setdefault(sample, label)) != fold(label):
            raise InputError(
                f"The labels file gives the sample {sample!r} two labels, {seen[sample]!r} and "
                f"{label!r}. Keep one of them."
            )
