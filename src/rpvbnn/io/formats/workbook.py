"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile

from rpvbnn.errors import InputError
from rpvbnn.io.formats.frames import grid_of_rows
from rpvbnn.io.grid import Grid
from rpvbnn.io.names import examples, find_column, unknown_name
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.source import check_cells, check_size

_STRING = re.compile(rb"<(?:\w+:)?si\b")
_SHARED = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>\s*(\d+)""")
_ROW = re.compile(rb"<(?:\w+:)?row\b")
_VALUE = re.compile(rb"</(?:\w+:)?(?:v|is)>")
_PLACE = re.compile(rb"""\sr=["']([A-Z]+)(\d+)[^>]*(?<!/)>\s*<(?!/)""")


def check_sheets(archive: zipfile.ZipFile, options: ReadOptions) -> None:
    """Refuse a workbook that the library would blow up in memory.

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
        check_size(text_size, options, "The text in the cells")
        height = width = 0
        for number, row in enumerate(_ROW.split(sheet)):
            places = _PLACE.findall(row)  # a writer may leave them out
            if count := len(places) or len(_VALUE.findall(row)):
                letters, line = places[-1] if places else (b"", number)
                column = sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1]))
                height, width = max(height, int(line)), max(width, column, count)
        check_cells(height, width, options)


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
    return grid_of_rows(sheet.to_python(skip_empty_area=False), options, notes)
