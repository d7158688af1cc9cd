"""Read tables whose cells carry their own type: workbooks, Parquet, ARFF and data frames."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

import arff
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from rpvbnn.errors import InputError
from rpvbnn.io.cells import (
    ABSENT,
    DAY,
    NUMBER,
    SAMPLED_CELLS,
    cell_text,
    find_decimal_mark,
    parse_cells,
)
from rpvbnn.io.grid import Grid, Lookup, RawTable
from rpvbnn.io.names import examples, find_name, require_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import ReadOptions

# The XML of a workbook
_STRING = re.compile(rb"<(?:\w+:)?si\b")
_SHARED = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>\s*(\d+)""")
_ROW = re.compile(rb"<(?:\w+:)?row\b")
_VALUE = re.compile(rb"</(?:\w+:)?(?:v|is)>")
_PLACE = re.compile(rb"""\sr=["']([A-Z]+)(\d+)[^>]*(?<!/)>\s*<(?!/)""")
_ODF = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODF_ROW = f"{_ODF}table-row"
# The lines of an ARFF file
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# In a level such as 5%, the sign starts no comment.
_COMMENT = re.compile(rf"({_QUOTED}|\d%(?=[,}}]|$))|%.*")
_GAP = re.compile(rf"({_QUOTED})|(?<=[^\s,{{])(\s+)(?=[^\s,}}])")
_ATTRIBUTE = re.compile(rf"(@attribute)\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"(?<=[^\s,])[\s,]*\{\s*[-+.\deE]+\s*\}$")

_Place = tuple[int, int]  # a row and a column


def check_sheets(archive: zipfile.ZipFile, options: ReadOptions) -> None:
    """Refuse a workbook that the library would need too much memory to load.

    It fills in every cell up to the farthest value, and copies a shared text into each cell.
    A sheet's stated dimension is no guide, as it counts cells that are only formatted.
    """
    names = archive.namelist()
    shared = b"".join(archive.read(name) for name in names if name.endswith("sharedStrings.xml"))
    lengths = [len(text) for text in _STRING.split(shared)[1:]]
    text_size = 0
    for name in (name for name in names if name.startswith("xl/worksheets/")):
        sheet = archive.read(name)
        text_size += sum(lengths[int(at)] for at in _SHARED.findall(sheet))
        options.check_size(text_size, "The text in the cells")
        height = width = 0
        for number, row in enumerate(_ROW.split(sheet)):
            places = _PLACE.findall(row)  # a writer may leave them out
            if count := len(places) or len(_VALUE.findall(row)):
                letters, line = places[-1] if places else (b"", number)
                column = sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1]))
                height = max(height, int(line))
                width = max(width, column, count)
        options.check_cells(height, width)


def read_workbook(data: bytes, options: ReadOptions, notes: Notes) -> Grid:
    """Return the cells of the chosen sheet, or of the one that is by far the largest."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    if options.sheet is not None:
        at = require_name(options.sheet, book.sheet_names, "--sheet", by_number=True)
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
    options.check_cells(sheet.total_height + 1, sheet.total_width + 1)
    cells = np.array(sheet.to_python(skip_empty_area=False), dtype=object)
    is_filled = cells != ""
    for (top, left), (bottom, right) in _merged_ranges(sheet, data):
        # A merged cell stands for all that it covers, unless it is a title or a footnote.
        rows = top + np.flatnonzero(is_filled[top : bottom + 1].any(axis=1))
        is_title = left < right and is_filled[top : top + 1].sum() < 2
        if len(rows) and left < cells.shape[1] and not is_title:
            cells[rows, left : right + 1] = cells[top, left]
    return _grid_of_rows(cells, options, notes)


def _merged_ranges(sheet: CalamineSheet, data: bytes) -> Iterator[tuple[_Place, _Place]]:
    """Yield the first and last cell of each merged range. The library knows only Excel's."""
    is_archive = data.startswith(b"PK")
    if not is_archive or not (part := zipfile.Path(io.BytesIO(data), "content.xml")).exists():
        yield from sheet.merged_cell_ranges or ()
        return
    content = part.read_bytes()
    if b"-spanned" not in content:
        return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODF}number-{what}", 1))

    tables = ElementTree.fromstring(content).iter(f"{_ODF}table")
    top = 0
    for row in next(t for t in tables if t.get(f"{_ODF}name") == sheet.name).iter(_ODF_ROW):
        left = 0
        for cell in row:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


def read_parquet(data: bytes, options: ReadOptions, notes: Notes) -> RawTable:
    """Read a Parquet file. An index that pandas stored names the rows."""
    import pyarrow.parquet as pq  # slow to import

    file = pq.ParquetFile(pa.BufferReader(data))
    about = file.metadata
    options.check_cells(about.num_rows, about.num_columns)
    groups = (about.row_group(at) for at in range(about.num_row_groups))
    options.check_size(sum(group.total_byte_size for group in groups))
    return _arrow_table(*_with_index_first(file.read()), options, notes)


def frame_table(frame: pd.DataFrame, options: ReadOptions, notes: Notes) -> RawTable:
    """Convert a data frame. Its row names become the first column, unless it has none."""
    options.check_cells(len(frame), frame.shape[1])
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    names = [cell_text(name) for name in frame.columns]
    if not isinstance(frame.index, pd.RangeIndex):
        columns.insert(0, pa.array(frame.index))
        names.insert(0, "")
    # Integers may only be left over from a subset, so they compete with the other columns of ids.
    has_ids = not pd.api.types.is_integer_dtype(frame.index)
    return _arrow_table(pa.table(columns, names=names), has_ids, options, notes)


def _arrow_table(table: pa.Table, has_ids: bool, options: ReadOptions, notes: Notes) -> RawTable:
    if not table.num_rows or not table.num_columns:
        raise InputError("The file has no data rows.")
    names = table.column_names
    columns = table.columns
    numbers = np.full((table.num_rows, table.num_columns), np.nan)
    untyped = np.zeros(numbers.shape, dtype=bool)
    values: dict[int, list[object]] = {}
    for at, column in enumerate(columns):
        if pa.types.is_nested(column.type):
            raise InputError(f"Column {names[at]!r} holds lists. Save one value in each cell.")
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            numbers[:, at] = column.to_numpy()
        elif pa.types.is_duration(column.type):
            numbers[:, at] = column.to_numpy() / np.timedelta64(DAY)
            notes.append(f"The durations in {names[at]!r} were read as days.")
        else:
            untyped[:, at] = True
            values[at] = column.to_pylist()

    def lookup(rows: np.ndarray, at: np.ndarray) -> list[str]:
        cells = zip(rows.tolist(), at.tolist(), strict=True)
        return [cell_text(values[j][i] if j in values else columns[j][i].as_py()) for i, j in cells]

    return RawTable(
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


def read_arff(data: bytes, options: ReadOptions, notes: Notes) -> RawTable:
    """Read dense or sparse ARFF. The label is the attribute "class", or a nominal last one.

    Weka accepts more forms than the library does, so each line is first rewritten for it.
    """
    head: list[str] = []
    rows: list[str] = []
    dates: list[int] = []
    weights = 0
    for line in data.decode().splitlines():
        line = (_COMMENT.sub(r"\1", line) if "%" in line else line).strip()
        if found := _ATTRIBUTE.fullmatch(line):
            kind = found[3]
            if kind.lower().startswith("relational"):
                raise InputError(f"The attribute {found[2]} holds rows of its own. Flatten it.")
            if kind.lower().startswith("date"):
                kind = "string"
                dates.append(len(head))
            elif kind.lower().startswith(("integer", "real", "numeric")):
                kind = "numeric"  # Weka treats them alike, but the library would cut 1.7 to 1
            head.append(f"@attribute {found[2]} {_with_commas(kind)}")
        elif line and not line.startswith("@"):
            line, weighted = _WEIGHT.subn("", line) if line.endswith("}") else (line, 0)
            rows.append(line if line.startswith("{") else _with_commas(line))
            weights += weighted
    options.check_cells(len(rows), len(head))
    if not rows:
        raise InputError("The file has no data rows.")
    if weights:
        notes.warn(f"The weights of {weights:,} rows are ignored: every row counts once.")
    content = arff.load(iter(["@relation r", *head, "@data", *rows]))
    names = [name.strip() for name, _ in content["attributes"]]
    nominal = tuple(name.strip() for name, kind in content["attributes"] if isinstance(kind, list))
    at = find_name("class", names, "The class attribute")
    label = names[at] if at is not None else names[-1] if names[-1] in nominal else None
    body = _grid_of_rows(content["data"], options, notes)
    annotations = {names[at]: body.column_texts(at) for at in dates if names[at]}
    raw = RawTable(body, names, annotations=annotations, label=label, categorical=nominal)
    return raw.without_columns(dates)


def _with_commas(values: str) -> str:
    if " " not in values and "\t" not in values:
        return values
    return _GAP.sub(lambda gap: gap[1] or ",", values)


def _grid_of_rows(rows: ArrayLike, options: ReadOptions, notes: Notes) -> Grid:
    cells = np.asarray(rows, dtype=object)
    types = np.frompyfunc(type, 1, 1)(cells)
    if (is_duration := types == datetime.timedelta).any():
        cells[is_duration] /= DAY
        notes.append("Durations were read as days.")
    untyped = (types != float) & (types != int) & ~is_duration  # noqa: E721
    numbers = np.where(untyped, np.nan, cells).astype(np.float64)
    return _grid(numbers, untyped, lambda i, j: list(map(cell_text, cells[i, j])), options, notes)


def _grid(
    numbers: np.ndarray, untyped: np.ndarray, lookup: Lookup, options: ReadOptions, notes: Notes
) -> Grid:
    """Build a grid from `numbers` and the `untyped` cells, which may be numbers stored as text."""
    rows, columns = np.nonzero(untyped)
    kinds = np.where(np.isnan(numbers), np.uint8(ABSENT), np.uint8(NUMBER))
    if texts := lookup(rows, columns):
        chosen = range(0, len(texts), len(texts) // SAMPLED_CELLS + 1)
        sample = {texts[at]: f"Row {rows[at] + 1}, column {columns[at] + 1}" for at in chosen}
        decimal = options.decimal or find_decimal_mark(sample, options.separator, notes)
        strings = pa.array(texts, pa.string())
        numbers[untyped], kinds[untyped] = parse_cells(strings, decimal, options.missing, [])
    return Grid.whole(numbers, kinds, lookup).blank(options.missing)
