"""A rectangle of cells: what every format is turned into before it is interpreted."""

import contextlib
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from rpvbnn.io.cells import cell_text

# The kinds of cell. A DOUBT, such as "None" or "-", is missing among numbers but may be a level.
EMPTY, ABSENT, DOUBT, NUMBER, WORD = range(5)

Selection = np.ndarray | slice | list[int]


@dataclass(frozen=True, eq=False)
class Grid:
    """A view of a file's cells that is cheap to cut and transpose.

    Cell (i, j) of the view is entry `rows[i] + columns[j]` of the flattened file.
    """

    all_numbers: np.ndarray  # (file rows, file columns), NaN unless the cell is a number
    all_kinds: np.ndarray  # (file rows, file columns)
    lookup: Callable[[np.ndarray, np.ndarray], list[str]]  # file rows, file columns -> texts
    rows: np.ndarray
    columns: np.ndarray
    transposed: bool = False
    lengths: np.ndarray | None = None  # (file rows,): the cells in each line of a text file

    @classmethod
    def whole(
        cls,
        numbers: np.ndarray,
        kinds: np.ndarray,
        lookup: Callable[[np.ndarray, np.ndarray], list[str]],
        lengths: np.ndarray | None = None,
    ) -> Self:
        """The view of all cells."""
        height, width = numbers.shape
        rows = np.arange(height) * width
        return cls(numbers, kinds, lookup, rows, np.arange(width), lengths=lengths)

    @classmethod
    def of_numbers(cls, matrix: np.ndarray) -> Self:
        """The view of a numeric matrix."""
        numbers = np.ascontiguousarray(matrix, dtype=np.float64)
        kinds = np.where(np.isnan(numbers), np.uint8(ABSENT), np.uint8(NUMBER))
        return cls.whole(numbers, kinds, lambda i, j: [cell_text(x) for x in numbers[i, j]])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def lines(self) -> np.ndarray:
        """Each row's number in the file, counted from 1."""
        return self.rows // self.all_kinds.shape[1] + 1

    @cached_property
    def kinds(self) -> np.ndarray:
        """(rows, columns)."""
        return self._gather(self.all_kinds)

    def numbers(self) -> np.ndarray:
        """The numbers, (rows, columns); not always a copy."""
        return self._gather(self.all_numbers)

    def select(self, rows: Selection = slice(None), columns: Selection = slice(None)) -> Self:
        return replace(self, rows=self.rows[rows], columns=self.columns[columns])

    def transpose(self) -> Self:
        return replace(self, rows=self.columns, columns=self.rows, transposed=not self.transposed)

    def blank(self, codes: Iterable[str]) -> Self:
        """Mark the file's numbers that stand for a missing value, such as -999, in place."""
        for code in codes:
            with contextlib.suppress(ValueError):
                coded = self.all_numbers == float(code.replace(",", "."))
                self.all_numbers[coded], self.all_kinds[coded] = np.nan, ABSENT
        return self.select()

    def blank_words(self, words: Container[str]) -> Self:
        """The same for texts in this view, such as Filtered."""
        rows, columns = np.nonzero(self.kinds == WORD)
        cells = self._split(self.rows[rows] + self.columns[columns])
        is_blank = np.array([text in words for text in self.lookup(*cells)], dtype=bool)
        self.all_kinds[cells[0][is_blank], cells[1][is_blank]] = ABSENT
        return self.select()

    def row_texts(self, row: int) -> list[str]:
        return self.lookup(*self._split(self.rows[row] + self.columns))

    def column_texts(self, column: int) -> list[str]:
        return self.lookup(*self._split(self.rows + self.columns[column]))

    def row_numbers(self, row: int) -> np.ndarray:
        return self.all_numbers[self._split(self.rows[row] + self.columns)]

    def column_numbers(self, column: int) -> np.ndarray:
        return self.all_numbers[self._split(self.rows + self.columns[column])]

    def text(self, row: int, column: int) -> str:
        return self.select([row], [column]).row_texts(0)[0]

    def position(self, row: int, column: int = 0) -> tuple[int, int]:
        """A cell's row and column in the file, counted from 1."""
        i, j = divmod(int(self.rows[row] + self.columns[column]), self.all_kinds.shape[1])
        return i + 1, j + 1

    def _split(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(flat, max(self.all_kinds.shape[1], 1))

    def _gather(self, cells: np.ndarray) -> np.ndarray:
        rows, columns = (self.columns, self.rows) if self.transposed else (self.rows, self.columns)
        rows = self._split(rows)[0]
        if len(columns) and (np.diff(columns) == 1).all():  # slices need no copy
            picked = cells[_as_slice(rows), columns[0] : columns[-1] + 1]
        else:
            picked = cells[np.ix_(rows, columns)]
        return picked.T if self.transposed else picked


@dataclass(frozen=True, eq=False)
class Block:
    """The data cells under a header, and what the format itself says about them.

    Attributes:
        body: The cells.
        names: The names of the columns, if there are any.
        ids: The names of the rows, once they are known.
        orientation: The file's orientation once it is known; `body` then has samples in rows.
        annotations: Further values of each sample that are not features.
        margins: Further values of each column, which annotate the samples if genes are in rows.
        label: The column or annotation that holds the labels unless another is named.
        id_column: The position of the column that names the rows, once that is settled.
        categorical: Columns that are declared as categories.
    """

    body: Grid
    names: list[str] | None
    ids: list[str] | None = None
    orientation: str | None = None
    annotations: dict[str, list[str]] = field(default_factory=dict)
    margins: dict[str, list[str]] = field(default_factory=dict)
    label: str | None = None
    id_column: int | None = None
    categorical: tuple[str, ...] = ()

    def name(self, column: int) -> str:
        """A column's name, or ''."""
        return "" if self.names is None else self.names[column]

    def title(self, column: int) -> str:
        """What to call a column in a message."""
        name = self.name(column)
        return repr(name) if name else str(self.body.position(0, column)[not self.body.transposed])

    def values(self, column: int) -> list[str]:
        """A column's texts, with '' for missing ones; if all are numbers, in one notation."""
        kinds = self.body.select(columns=[column]).kinds[:, 0]
        numbers = self.body.column_numbers(column)
        if not np.isin(kinds, (WORD, DOUBT)).any():
            return [cell_text(number) for number in numbers]
        texts = self.body.column_texts(column)
        return ["" if kind == ABSENT else text for text, kind in zip(texts, kinds, strict=True)]

    def without(self, columns: list[int]) -> Self:
        """The block without some columns."""
        if not columns:
            return self
        kept = np.delete(np.arange(self.body.shape[1]), columns)
        return replace(
            self,
            body=self.body.select(columns=kept),
            names=self.names and _pick(self.names, kept),
            margins={name: _pick(texts, kept) for name, texts in self.margins.items()},
        )

    def only(self, rows: np.ndarray) -> Self:
        """The block with just the rows at these positions."""
        return replace(
            self,
            body=self.body.select(rows=rows),
            ids=self.ids and _pick(self.ids, rows),
            annotations={name: _pick(texts, rows) for name, texts in self.annotations.items()},
        )

    def annotate(self, columns: list[int]) -> Self:
        """The block with some columns as annotations, which are never features."""
        moved = {self.name(at): self.body.column_texts(at) for at in columns if self.name(at)}
        return replace(self.without(columns), annotations=self.annotations | moved)


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    return slice(rows[0], rows[-1] + 1) if len(rows) and (np.diff(rows) == 1).all() else rows


def _pick(texts: list[str], positions: np.ndarray) -> list[str]:
    return [texts[at] for at in positions.tolist()]
