"""The two forms that a file takes while it is read.

A `Grid` is a bare rectangle of cells. A `RawTable` is a grid whose header has been found.
"""

import contextlib
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rpvbnn.io.cells import ABSENT, DECLARED, EMPTY, KIND_BITS, LOW, NUMBER, WORD, cell_text
from rpvbnn.io.names import find_name, fold, unknown_name

Selection = np.ndarray | slice | list[int]
Lookup = Callable[[np.ndarray, np.ndarray], list[str]]  # rows and columns of the file -> texts


@dataclass(frozen=True, eq=False)
class Grid:
    """A view of a file's cells that can be cut and transposed without copying them.

    Cell (i, j) of the view is entry `rows[i] + columns[j]` of the flattened file.
    """

    all_numbers: np.ndarray  # (file rows, file columns), NaN unless the cell is a number
    all_kinds: np.ndarray  # (file rows, file columns)
    lookup: Lookup
    rows: np.ndarray
    columns: np.ndarray
    transposed: bool = False
    lengths: np.ndarray | None = None  # (file rows,): the cells in each line of a text file

    @classmethod
    def whole(cls, numbers: np.ndarray, kinds: np.ndarray, lookup: Lookup) -> Self:
        """Return the view of all cells of a file."""
        height, width = numbers.shape
        return cls(numbers, kinds, lookup, np.arange(height) * width, np.arange(width))

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def lines(self) -> np.ndarray:
        """The number of each row in the file, counted from 1."""
        return self._split(self.rows)[0] + 1

    @cached_property
    def kinds(self) -> np.ndarray:
        """The kind of each cell, (rows, columns)."""
        return self.fine_kinds() & KIND_BITS

    def fine_kinds(self) -> np.ndarray:
        """Return the kinds with the finer ones, such as PERCENT, told apart, (rows, columns)."""
        return self._gather(self.all_kinds)

    def numbers(self) -> np.ndarray:
        """Return the numbers, (rows, columns). They may share memory with the grid."""
        return self._gather(self.all_numbers)

    def count(self, kind: int, axis: int) -> np.ndarray:
        """Count the cells of a kind in each column (axis 0) or in each row (axis 1)."""
        return (self.kinds == kind).sum(axis=axis)

    def mostly_words(self, axis: int) -> np.ndarray:
        """Tell which columns (axis 0) or rows (axis 1) have more words than numbers."""
        return self.count(WORD, axis) > self.count(NUMBER, axis)

    def select(self, rows: Selection = slice(None), columns: Selection = slice(None)) -> Self:
        return replace(self, rows=self.rows[rows], columns=self.columns[columns])

    def without_empty_rows(self) -> Self:
        return self.select(rows=(self.kinds != EMPTY).any(axis=1))

    def transpose(self) -> Self:
        return replace(self, rows=self.columns, columns=self.rows, transposed=not self.transposed)

    def blank(self, codes: Iterable[str], kind: int = DECLARED) -> Self:
        """Mark codes such as -999 as missing, in place and in the whole file."""
        for code in codes:
            with contextlib.suppress(ValueError):
                is_coded = self.all_numbers == float(code.replace(",", "."))
                self.all_numbers[is_coded] = np.nan
                self.all_kinds[is_coded] = kind
        return self.select()  # a new view, whose kinds are not cached

    def blank_words(self, words: Container[str]) -> Self:
        """Mark words such as Filtered as missing, in place and in this view only."""
        rows, columns = np.nonzero(self.kinds == WORD)
        flat = self.rows[rows] + self.columns[columns]
        is_blank = [text in words for text in self.lookup(*self._split(flat))]
        self.all_kinds[self._split(flat[is_blank])] = ABSENT
        return self.select()

    def mark_undetected(self) -> None:
        """Mark this view's gaps as below the limit, in place, except those that are DECLARED."""
        rows, columns = np.nonzero(self.fine_kinds() < LOW)
        self.all_kinds[self._split(self.rows[rows] + self.columns[columns])] = LOW

    def row_texts(self, row: int) -> list[str]:
        return self.lookup(*self._split(self.rows[row] + self.columns))

    def column_texts(self, column: int) -> list[str]:
        return self.lookup(*self._split(self.rows + self.columns[column]))

    def row_numbers(self, row: int) -> np.ndarray:
        return self.all_numbers[self._split(self.rows[row] + self.columns)]

    def column_numbers(self, column: int) -> np.ndarray:
        return self.all_numbers[self._split(self.rows + self.columns[column])]

    def column_values(self, column: int) -> list[str]:
        """Return a column's texts, with '' if missing. If none is a word, 1.0 is written as 1."""
        kinds = self.select(columns=[column]).fine_kinds()[:, 0]
        texts = np.array(self.column_texts(column), dtype=object)
        texts[kinds & KIND_BITS == ABSENT] = ""
        if WORD not in kinds:
            texts[kinds == NUMBER] = [*map(cell_text, self.column_numbers(column)[kinds == NUMBER])]
        return texts.tolist()

    def is_row_names(self, column: int) -> bool:
        """Tell whether a column's cells are nearly all different and are not measurements."""
        distinct = len(set(self.column_texts(column)) - {""})
        fractions = (self.column_numbers(column) % 1 > 0).sum()
        return distinct > 0.8 * self.height and 2 * fractions < self.height

    def text(self, row: int, column: int) -> str:
        return self.select([row], [column]).row_texts(0)[0]

    def position(self, row: int, column: int) -> tuple[int, int]:
        """Return a cell's row and column in the file, counted from 1."""
        i, j = divmod(int(self.rows[row] + self.columns[column]), self.all_kinds.shape[1])
        return i + 1, j + 1

    def _split(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(flat, max(self.all_kinds.shape[1], 1))

    def _gather(self, cells: np.ndarray) -> np.ndarray:
        if self.transposed:
            return self.transpose()._gather(cells).T
        rows = self.lines - 1
        if not _is_range(self.columns):
            return cells[np.ix_(rows, self.columns)]
        columns = slice(self.columns[0], self.columns[-1] + 1)  # slices need no copy
        return cells[slice(rows[0], rows[-1] + 1) if _is_range(rows) else rows, columns]


class Column(NamedTuple):
    """A column that is taken apart from the features, such as the labels or the groups."""

    name: str
    texts: list[str]


@dataclass(frozen=True, eq=False)
class RawTable:
    """The cells under a header, with all that the file says about them.

    Once `orientation` is set, `body` has samples in rows, however the file had them.
    """

    body: Grid
    names: list[str] | None  # of the columns, if they have any
    ids: list[str] | None = None  # the names of the rows, once they are known
    orientation: str | None = None
    # Further values of each sample, which are never features.
    annotations: dict[str, list[str]] = field(default_factory=dict)
    # Further values of each column. If genes are in rows, they become annotations.
    margins: dict[str, list[str]] = field(default_factory=dict)
    label: str | None = None  # the column or annotation of the labels, unless --label names one
    id_column: int | None = None  # the position of the column of `ids`, once that is settled
    categorical: tuple[str, ...] = ()  # the columns that the file declares as categories
    replicates: tuple[str, ...] = ()  # what else the file calls the samples that share an id

    @property
    def header(self) -> list[str]:
        """The names of the columns, or else their numbers counted from 1."""
        return self.names or [str(at + 1) for at in range(self.body.width)]

    def name(self, column: int) -> str:
        """Return a column's name, or '' if it has none."""
        return "" if self.names is None else self.names[column]

    def title(self, column: int) -> str:
        """Return a column's quoted name for a message, or else its number in the file."""
        name = self.name(column)
        return repr(name) if name else str(self.body.position(0, column)[not self.body.transposed])

    def chosen_id_column(self, wanted: str | None) -> list[int] | None:
        """Return [position] if the format or --id-column names one, [] for "none", or else None."""
        if self.id_column is not None or wanted is None:
            return None if self.id_column is None else [self.id_column]
        names = self.names or [""] * self.body.width
        at = find_name(wanted, names, "--id-column", by_number=True)
        if at is None and fold(wanted) != "none":
            raise unknown_name(wanted, names, "--id-column")
        return [] if at is None else [at]

    def without_columns(self, columns: list[int]) -> Self:
        if not columns:
            return self
        kept = np.delete(np.arange(self.body.width), columns)
        return replace(
            self,
            body=self.body.select(columns=kept),
            names=self.names and _pick(self.names, kept),
            margins={name: _pick(texts, kept) for name, texts in self.margins.items()},
        )

    def select_rows(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            body=self.body.select(rows=rows),
            ids=self.ids and _pick(self.ids, rows),
            annotations={name: _pick(texts, rows) for name, texts in self.annotations.items()},
        )


def _is_range(positions: np.ndarray) -> bool:
    return len(positions) > 0 and bool((np.diff(positions) == 1).all())


def _pick(texts: list[str], positions: np.ndarray) -> list[str]:
    return [texts[at] for at in positions.tolist()]
