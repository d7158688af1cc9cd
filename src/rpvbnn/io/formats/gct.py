"""GenePattern's formats: GCT 1.2 and 1.3 for expression, CLS for classes."""

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.grid import ABSENT, EMPTY, Block, Grid
from rpvbnn.io.layout.header import check_row_lengths
from rpvbnn.io.names import examples, find_column, make_unique, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import GENES_IN_ROWS, ReadOptions

_NO_VALUE = "-666"


def is_gct(grid: Grid) -> bool:
    """Whether the cells open with a GCT version."""
    return grid.text(0, 0) in ("#1.2", "#1.3")


def arrange_gct(grid: Grid, options: ReadOptions) -> Block:
    """The matrix, with the annotations of the samples beside it and those of the genes left out."""
    grid = grid.select(rows=(grid.kinds != EMPTY).any(axis=1))
    stated = " ".join(grid.row_texts(1)).split() if grid.shape[0] > 2 else []
    is_old = grid.text(0, 0) == "#1.2"
    if len(stated) not in ((2,) if is_old else (2, 4)) or not all(map(str.isdecimal, stated)):
        raise InputError(
            "Row 2 of a GCT file must hold the numbers of genes and samples (and, in version "
            f"1.3, of their annotations), with the table below; it holds {examples(stated)}."
        )
    genes, samples, gene_fields, sample_fields = [*map(int, stated), int(is_old), 0][:4]

    grid = grid.select(rows=slice(2, None))
    grid = grid.select(columns=slice(np.flatnonzero((grid.kinds != EMPTY).any(axis=0))[-1] + 1))
    found = (grid.shape[0] - 1 - sample_fields, grid.shape[1] - 1 - gene_fields)
    if found != (genes, samples) or not min(found):
        raise InputError(
            f"Row 2 states {genes} genes and {samples} samples, but the file has {found[0]} and "
            f"{found[1]}. It may be cut short; if it was edited, correct row 2."
        )
    check_row_lengths(grid, grid.shape[1])

    header = grid.row_texts(0)
    name_column: int | None = 0
    if options.id_column is not None:
        name_column = find_column(options.id_column, header[: 1 + gene_fields], "--id-column")
    if name_column is None:
        raise unknown_name(str(options.id_column), header[: 1 + gene_fields], "--id-column")
    values = grid.select(columns=slice(1 + gene_fields, None)).blank([_NO_VALUE])
    fields = make_unique([grid.text(1 + at, 0) for at in range(sample_fields)])
    above = values.select(rows=slice(1, 1 + sample_fields)).transpose()
    annotations = {
        name: np.where(above.kinds[:, at] == ABSENT, "", above.column_texts(at)).tolist()
        for at, name in enumerate(fields)
    }
    return Block(
        values.select(rows=slice(1 + sample_fields, None)).transpose(),
        grid.column_texts(name_column)[1 + sample_fields :],
        ids=header[1 + gene_fields :],
        orientation=GENES_IN_ROWS,
        annotations=annotations,
    )


def parse_cls(text: str, notes: Notes) -> list[str]:
    """The class of each sample, in the order of the samples."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines and lines[0].lower().startswith("#numeric"):
        raise InputError("This CLS file holds a continuous phenotype, but classes are needed.")
    counts = lines[0].split() if lines else []
    if len(lines) < 2 or len(counts) != 3 or not all(map(str.isdecimal, counts)):
        raise InputError("A CLS file must open with the numbers of samples and classes, then 1.")
    is_named = lines[1].startswith("#")
    names = lines[1][1:].split() if is_named else []
    codes = " ".join(lines[1 + is_named :]).split()
    if len(codes) != int(counts[0]):
        raise InputError(f"Row 1 states {counts[0]} samples, but there are {len(codes)} labels.")
    seen = list(dict.fromkeys(codes))
    if not names or set(seen) <= set(names):
        return codes
    # GenePattern counts codes along the names; GSEA names them as they first appear.
    first = next((at for at in (0, 1) if _count_along(seen, names, at)), None)
    if first is None and len(seen) != len(names):
        raise InputError(
            f"Row 2 names {len(names)} classes, but the labels have {len(seen)}: {examples(seen)}."
        )
    meaning = {c: names[at if first is None else int(c) - first] for at, c in enumerate(seen)}
    if other := next((at + 1 for at, code in enumerate(seen) if meaning[code] != names[at]), 0):
        code = seen[other - 1]
        notes.warn(
            f"The CLS code {code} was read as {meaning[code]!r}, as GenePattern reads it, but to "
            f"GSEA it means {names[other - 1]!r}. Write the classes' names in row 3 to settle it."
        )
    return [meaning[code] for code in codes]


def _count_along(codes: list[str], names: list[str], first: int) -> bool:
    numbers = {str(first + at) for at in range(len(names))}
    return set(codes) == numbers or (not first and set(codes) <= numbers)
