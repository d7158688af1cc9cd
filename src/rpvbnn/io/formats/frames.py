"""Tables whose cells carry their own type: Parquet files and data frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from rpvbnn.errors import InputError
from rpvbnn.io.cells import cell_text
from rpvbnn.io.formats.numerals import Notation
from rpvbnn.io.grid import ABSENT, NUMBER, Block, Grid
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.source import check_cells, check_size


def read_parquet(data: bytes, options: ReadOptions, notes: list[str]) -> Block:
    """A Parquet file. An index that pandas stored names the rows."""
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(data))
    about = file.metadata
    check_cells(about.num_rows, about.num_columns, options)
    unpacked = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
    check_size(unpacked, options, "The unpacked file")
    return _arrow_block(*_with_index_first(file.read()), options, notes)


def frame_block(
    frame: pd.DataFrame, options: ReadOptions, notes: list[str], named: bool = True
) -> Block:
    """A data frame, with its row names as the first column unless they only count the rows."""
    check_cells(len(frame), frame.shape[1], options)
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    names = [cell_text(name) for name in frame.columns]
    if has_ids := not pd.api.types.is_integer_dtype(frame.index):
        columns, names = [pa.array(frame.index), *columns], ["", *names]
    block = _arrow_block(pa.table(columns, names=names), has_ids, options, notes)
    return block if named else replace(block, names=None)


def _arrow_block(table: pa.Table, has_ids: bool, options: ReadOptions, notes: list[str]) -> Block:
    if not table.num_rows or not table.num_columns:
        raise InputError("The file has no data rows.")
    names, columns = table.column_names, table.columns

    numbers = np.full((table.num_rows, table.num_columns), np.nan)
    untyped = np.zeros(numbers.shape, dtype=bool)
    values: dict[int, list[object]] = {}
    for at, column in enumerate(columns):
        if pa.types.is_nested(column.type):
            raise InputError(f"Column {names[at]!r} holds lists. Save one value in each cell.")
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            numbers[:, at] = column.to_numpy()
        else:
            untyped[:, at], values[at] = True, column.to_pylist()

    def lookup(rows: np.ndarray, at: np.ndarray) -> list[str]:
        cells = zip(rows.tolist(), at.tolist(), strict=True)
        return [cell_text(values[j][i] if j in values else columns[j][i].as_py()) for i, j in cells]

    return Block(
        _grid(numbers, untyped, lookup, options, notes),
        ["" if name.startswith("__index_level_") else name.strip() for name in names],
        id_column=0 if has_ids and options.id_column is None else None,
    )


def _with_index_first(table: pa.Table) -> tuple[pa.Table, bool]:
    """Put the index of a pandas frame where a CSV would have it, and tell if it has a name."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    if not stored:
        return table, False
    if isinstance(index := stored[0], dict):
        counter = range(index["start"], index["stop"], index["step"])
        if index["name"] is None or len(counter) != table.num_rows:
            return table, False
        return table.add_column(0, str(index["name"]), pa.array(counter)), True
    if index not in table.column_names:
        return table, False
    table = table.drop_columns(index).add_column(0, index, table[index])
    return table, not index.startswith("__index_level_")


def grid_of_rows(rows: Sequence[Sequence[object]], options: ReadOptions, notes: list[str]) -> Grid:
    cells = np.array(rows, dtype=object)
    untyped = np.array([[type(cell) not in (float, int) for cell in row] for row in rows])
    numbers = np.where(untyped, np.nan, cells).astype(np.float64)
    return _grid(
        numbers, untyped, lambda i, j: [cell_text(cell) for cell in cells[i, j]], options, notes
    )


def _grid(
    numbers: np.ndarray,
    untyped: np.ndarray,
    lookup: Callable[[np.ndarray, np.ndarray], list[str]],
    options: ReadOptions,
    notes: list[str],
) -> Grid:
    """Complete `numbers` with the untyped cells, which may be numbers stored as text."""
    rows, columns = np.nonzero(untyped)
    texts = lookup(rows, columns)
    chosen = range(0, len(texts), len(texts) // 5000 + 1)
    sample = {texts[at]: f"Row {rows[at] + 1}, column {columns[at] + 1}" for at in chosen}
    notation = Notation.infer(sample, options, notes)
    kinds = np.where(np.isnan(numbers), np.uint8(ABSENT), np.uint8(NUMBER))
    if texts:
        strings = pa.array(texts, pa.string())
        numbers[untyped], kinds[untyped] = notation.parse(strings, np.array([], dtype=np.intp))
    return Grid.whole(numbers, kinds, lookup).blank(options.missing)
