"""Finding the table among a sheet's cells: titles, the header, blank rows and footers."""

from collections.abc import Sequence

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.grid import EMPTY, NUMBER, WORD, Block, Grid
from rpvbnn.io.names import fold
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.vocabulary import is_id_name

_COMMENT_MARKS = ("#", "!", "```")
_SUMMARY_NAMES = {"total", "totals", "grand total", "sum", "mean", "average"}
_HEADER_CANDIDATES = 10


def find_block(
    grid: Grid, options: ReadOptions, known: Sequence[str] | None, notes: list[str]
) -> Block:
    """The data cells and the names above them."""
    grid = grid.select(rows=(grid.kinds != EMPTY).any(axis=1))
    if not grid.shape[0]:
        raise InputError("The file has only empty cells. Export the table again.")
    grid = _without_footer(grid, notes)
    top, has_header = _find_top(grid, options, known)
    if top:
        notes.append(f"The rows above row {grid.position(top)[0]} were skipped (--header-row).")
    grid = grid.select(rows=slice(top, None))
    used = np.flatnonzero((grid.kinds != EMPTY).any(axis=0))
    if not has_header:
        notes.append("The file has no header (--header-row).")
        check_row_lengths(grid, used[-1] + 1)
        return Block(grid.select(columns=slice(used[0], used[-1] + 1)), None)
    if grid.shape[0] == 1:
        raise InputError("The file has a header but no data rows. Export the table again.")

    names = grid.row_texts(0)
    body = grid.select(rows=slice(1, None))
    if names[0] == "#" and names[-1] and (body.kinds[:, -1] == EMPTY).all():  # numpy.savetxt
        check_row_lengths(body, len(names) - 1)
        return Block(body.select(columns=slice(-1)), names[1:])
    names[0] = names[0].removeprefix("#").strip()
    if _is_one_short(grid, names, used):
        notes.append("The header is one cell short, as R writes it: column 1 names the rows.")
        names = [*names[: used[0]], "", *names[used[0] : -1]]
        used = np.flatnonzero((body.kinds != EMPTY).any(axis=0) | np.array(names, dtype=bool))
        check_row_lengths(body, used[-1] + 1)
    else:
        check_row_lengths(grid, max((at + 1 for at, name in enumerate(names) if name), default=1))
    body = body.select(columns=used)
    for row in (-1, 0):
        body = _without_summary_row(body, row, notes)
    return Block(body, [names[at] for at in used.tolist()])


def check_row_lengths(grid: Grid, width: int) -> None:
    """Refuse lines that are shorter than `width`, or longer than the first: cells would shift."""
    if grid.lengths is None:
        return
    lengths = grid.lengths[grid.lines - 1]
    too_long = (grid.kinds[:, lengths[0] :] != EMPTY).any(axis=1)
    if lengths[0] < width:  # with no header, the first line may be the odd one out
        width = int(np.median(lengths))
    if (wrong := too_long | (lengths < width)).any():
        row = int(wrong.argmax())
        other = 0 if row else int(lengths.argmax())
        raise InputError(
            f"Row {grid.position(row)[0]} has {lengths[row]} cells, but row "
            f"{grid.position(other)[0]} has {lengths[other]}. The file may be cut short or have "
            "a stray separator; otherwise set --separator or --header-row."
        )


def _without_footer(grid: Grid, notes: list[str]) -> Grid:
    """Leave out comments and sentences that stand alone in the last rows."""
    filled = (grid.kinds != EMPTY).sum(axis=1)
    end = grid.shape[0]
    while end > 2 and filled[end - 1] == 1 < filled.max():
        text = grid.text(end - 1, int((grid.kinds[end - 1] != EMPTY).argmax()))
        if not (text.startswith(_COMMENT_MARKS) or (len(text.split()) > 2 and filled.max() > 2)):
            break
        end -= 1
    if end == grid.shape[0]:
        return grid
    notes.append(f"The text from row {grid.position(end)[0]} on was skipped.")
    return grid.select(rows=slice(end))


def _without_summary_row(body: Grid, row: int, notes: list[str]) -> Grid:
    """Leave out a row that is called a total or mean and is one."""
    words = np.flatnonzero(body.kinds[row] == WORD)
    if body.shape[0] < 3 or not len(words):
        return body
    name = body.text(row, words[0])
    if fold(name).rstrip(":") not in _SUMMARY_NAMES:
        return body
    others = np.delete(np.arange(body.shape[0]), row)
    numbers = body.select(columns=body.kinds[row] == NUMBER).numbers()
    sums = np.nansum(numbers[others], axis=0)
    means = sums / np.maximum((~np.isnan(numbers[others])).sum(axis=0), 1)
    fits = np.isclose(numbers[row], [sums, means], rtol=0.01, atol=0.01).any(axis=0)
    if 2 * fits.sum() < fits.size:
        return body
    notes.append(f"Row {body.position(row)[0]}, {name!r}, sums up the others and was skipped.")
    return body.select(rows=others)


def _find_top(grid: Grid, options: ReadOptions, known: Sequence[str] | None) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    lines = grid.lines
    if options.header_row:
        if options.header_row not in lines:
            raise InputError(f"--header-row {options.header_row} is empty or past the last row.")
        return int(np.searchsorted(lines, options.header_row)), True

    filled = (grid.kinds != EMPTY).sum(axis=1)
    numbers, words = (grid.kinds == NUMBER).sum(axis=1), (grid.kinds == WORD).sum(axis=1)
    start = _after_comments(grid, filled, numbers)
    width = filled[start:].max()
    is_full = 2 * filled > width
    if width == 2:  # a lone name over two columns, as R and pandas write it
        is_full[:-1] |= (numbers[1:] > 0) | (grid.kinds[:-1, 0] == EMPTY) | (numbers[:-1] > 0)
        is_full[0] |= fold(grid.text(0, 0)) == fold(options.label or "")
    is_full[:start] = False
    first = int(is_full.argmax())
    if options.header_row is None:
        leading: list[int] = []
        for row in np.flatnonzero(is_full)[:_HEADER_CANDIDATES].tolist():
            if numbers[row] > words[row] or (leading and numbers[row] and words[row] < 2):
                break
            leading.append(row)
        if leading:
            row = _choose_header(grid, leading, lines, options)
            if _is_header(grid.select(rows=slice(row, None)), options, known):
                return row, True
        elif _is_header(grid.select(rows=slice(first, None)), options, known):
            return first, True
    # Without a header, sparse rows of numbers are data and not titles.
    return min([first, *(np.flatnonzero(numbers[start:])[:1] + start)]), False


def _after_comments(grid: Grid, filled: np.ndarray, numbers: np.ndarray) -> int:
    """The first row after the opening comments. The last of them may be the header."""
    row = 0
    while row < grid.shape[0] - 1 and grid.text(row, 0).startswith(_COMMENT_MARKS):
        row += 1
    if not row or grid.text(row - 1, 0)[0] != "#":
        return row
    # Between spaces, the mark is a cell of its own.
    width = filled[row - 1] - (
        grid.text(row - 1, 0) == "#" and filled[row - 1] > filled[row:].max()
    )
    is_header_below = not numbers[row] and len(set(grid.row_texts(row)) - {""}) >= width - 1
    return row - 1 if 1 < width == filled[row:].max() and not is_header_below else row


def _choose_header(grid: Grid, rows: list[int], lines: np.ndarray, options: ReadOptions) -> int:
    """Among the rows of text at the top, the first that has about the most different cells."""
    if len(rows) == 1:
        return rows[0]
    texts = {row: [fold(text) for text in grid.row_texts(row)] for row in rows}
    distinct = {row: len(set(texts[row]) - {""}) for row in rows}
    most = max(distinct.values())
    for row in rows:
        is_richest = all(distinct[row] > distinct[above] for above in rows if above < row)
        if options.label and fold(options.label) in texts[row][1:] and is_richest:
            return row
    for row in rows[:-1]:
        stands_apart = lines[row + 1] > lines[row] + 1 and (np.diff(lines) == 1).any()
        if distinct[row] >= (most if stands_apart else min(most - 1, 0.8 * most)):
            return row
    return rows[-1]


def _is_header(grid: Grid, options: ReadOptions, known: Sequence[str] | None) -> bool:
    """Whether the first row names the columns. Names may be numbers, such as wavelengths."""
    first, below = grid.kinds[0], grid.kinds[1:]
    if known is None and not (first == NUMBER).any():
        return True
    texts = grid.row_texts(0)
    features = set(known or ())
    if features & set(texts) == {texts[0]} and features & set(grid.column_texts(0)[1:]):
        return False  # the first of the model's features, which run down the first column
    if not (first == NUMBER).any():
        return True
    named = {
        fold(name) for name in (options.label, options.id_column, *options.asides.values()) if name
    }
    words = np.flatnonzero(first == WORD).tolist()
    if any(fold(texts[at]) in named or is_id_name(texts[at]) for at in words):
        return True
    if features and 2 * len(features & set(texts)) >= len(features):
        return True
    if not len(below):
        return False
    if ((first == WORD) & (below == NUMBER).any(axis=0) & ~(below == WORD).any(axis=0)).any():
        return True
    if first[0] == EMPTY and (below[:, 0] != EMPTY).all() and is_row_names(grid, 0, skip=1):
        return True
    values = grid.row_numbers(0)[first == NUMBER]
    next_values = grid.row_numbers(1)[first == NUMBER]
    if len(values) >= 3 and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return not _is_monotonic(next_values) or bool((next_values % 1 != 0).any())
    if len(values) >= 10 and _is_monotonic(values) and not _is_monotonic(next_values):
        return True
    whole_and_distinct = (values % 1 == 0).all() and len(set(values)) == len(values) >= 5
    # Sample numbers lie close together and never repeat, unlike counts.
    is_serial = len(values) >= 10 and np.ptp(values) < 3 * len(values)
    is_ranking = np.array_equal(np.sort(values), np.sort(next_values))
    differs = (next_values % 1 > 0).mean() > 0.5 or (is_serial and not is_ranking)
    return bool(whole_and_distinct and differs)


def _is_monotonic(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def is_row_names(grid: Grid, column: int, skip: int = 0) -> bool:
    """Whether a column's cells are nearly all different and are not measurements."""
    texts = grid.column_texts(column)[skip:]
    fractions = (grid.column_numbers(column)[skip:] % 1 > 0).sum()
    return len(set(texts) - {""}) > 0.8 * len(texts) and 2 * fractions < len(texts)


def _is_one_short(grid: Grid, names: list[str], used: np.ndarray) -> bool:
    """Whether the header lacks a cell for the first column."""
    left, right = used[0], used[-1]
    if len(used) < 2 or names[right] or not names[right - 1] or not names[left]:
        return False
    if grid.lengths is not None:
        lengths = grid.lengths[grid.lines - 1]
        if (lengths[1:] > lengths[0]).all():
            return is_row_names(grid, left, skip=1)
    # A spreadsheet has padded the header, so only the cells can tell.
    return bool(
        (grid.kinds[1:, right] != EMPTY).mean() > 0.8
        and (grid.kinds[1:, left] == WORD).all()
        and not is_id_name(names[left])
        and is_row_names(grid, left, skip=1)
    )
