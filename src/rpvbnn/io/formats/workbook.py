"""Formats whose cells carry their own type: workbooks, Parquet and ARFF."""

import io
import re
import zipfile
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from rpvbnn.errors import InputError
from rpvbnn.io.cells import cell_text
from rpvbnn.io.formats.numerals import Notation
from rpvbnn.io.grid import ABSENT, NUMBER, Block, Grid
from rpvbnn.io.names import examples, find_column, find_name, unknown_name
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.source import check_cells, check_size

_SHEET_EXTENT = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def check_sheet_extents(archive: zipfile.ZipFile, options: ReadOptions) -> None:
    """Refuse a sheet with a far-flung cell, for which the library would allocate all between."""
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            with archive.open(name) as member:
                extent = _SHEET_EXTENT.search(member.read(4096))
            if extent:
                width = sum((letter - 64) * 26**at for at, letter in enumerate(extent[1][::-1]))
                check_cells(int(extent[2]), width, options)


def read_workbook(data: bytes, options: ReadOptions, notes: list[str]) -> Grid:
    """The cells of the chosen sheet, or of the one that is by far the largest."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    if options.sheet is not None:
        at = find_column(options.sheet, book.sheet_names, "--sheet")
        if at is None:
            raise unknown_name(options.sheet, book.sheet_names, "--sheet")
        sheet = book.get_sheet_by_index(at)
    else:
        sheets = [
            book.get_sheet_by_name(about.name)
            for about in book.sheets_metadata
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
        ]
        sheets.sort(key=lambda sheet: -sheet.height * sheet.width)
        sizes = [sheet.height * sheet.width for sheet in sheets]
        if not any(sizes):
            raise InputError("The workbook has no visible sheet with cells.")
        if len(sheets) > 1 and 2 * sizes[1] > sizes[0]:
            raise InputError(
                f"Several sheets could hold the table: {examples(s.name for s in sheets)}. "
                "Choose one with --sheet (--labels-sheet for the labels file)."
            )
        sheet = sheets[0]
        if len(book.sheet_names) > 1:
            notes.append(f"The largest sheet, {sheet.name!r}, was read (--sheet).")
    if not sheet.height * sheet.width:
        raise InputError(f"The sheet {sheet.name!r} is empty. Choose another with --sheet.")
    check_cells(sheet.total_height + 1, sheet.total_width + 1, options)
    return _grid_of_rows(sheet.to_python(skip_empty_area=False), options, notes)


def read_arff(data: bytes, options: ReadOptions, notes: list[str]) -> Block:
    """Dense or sparse ARFF. The class is the attribute of that name, or else a nominal last one."""
    import arff

    lines = [line.strip() for line in data.decode().replace("\t", " ").splitlines()]
    width = sum(line[:10].lower() == "@attribute" for line in lines)
    check_cells(sum(line[:1] not in "@%" for line in lines), width, options)
    content = arff.load(iter(lines))
    if not content["data"]:
        raise InputError("The file has no data rows.")
    names = [name.strip() for name, _ in content["attributes"]]
    nominal = tuple(name.strip() for name, kind in content["attributes"] if isinstance(kind, list))
    at = find_name("class", names, "The class attribute")
    label = names[at] if at is not None else names[-1] if names[-1] in nominal else None
    body = _grid_of_rows(content["data"], options, notes)
    return Block(body, names, label=label, categorical=nominal)


def read_parquet(data: bytes, options: ReadOptions, notes: list[str]) -> Block:
    """A Parquet file. An index that pandas stored names the rows."""
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(data))
    about = file.metadata
    check_cells(about.num_rows, about.num_columns, options)
    unpacked = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
    check_size(unpacked, options, "The unpacked file")
    table = file.read()
    if not table.num_rows or not table.num_columns:
        raise InputError("The file has no data rows.")
    table, index = _with_index_first(table)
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
        id_column=index,
    )


def _with_index_first(table: pa.Table) -> tuple[pa.Table, str | None]:
    """Put the index of a pandas frame where a CSV would have it, and tell its name."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    if not stored:
        return table, None
    if isinstance(index := stored[0], dict):
        counter = range(index["start"], index["stop"], index["step"])
        if index["name"] is None or len(counter) != table.num_rows:
            return table, None
        return table.add_column(0, str(index["name"]), pa.array(counter)), str(index["name"])
    if index not in table.column_names:
        return table, None
    table = table.drop_columns(index).add_column(0, index, table[index])
    return table, None if index.startswith("__index_level_") else index


def _grid_of_rows(rows: Sequence[Sequence[object]], options: ReadOptions, notes: list[str]) -> Grid:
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
    notation.blank_codes(numbers, kinds)
    return Grid.whole(numbers, kinds, lookup)
