"""ARFF as Weka reads it. The library knows a narrower form, so the lines are put into that."""

import re

from rpvbnn.errors import InputError
from rpvbnn.io.formats.frames import grid_of_rows
from rpvbnn.io.grid import Block
from rpvbnn.io.names import find_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.source import check_cells

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# In a level such as 5%, the sign starts no comment.
_COMMENT = re.compile(rf"({_QUOTED}|\d%(?=[,}}]|$))|%.*")
_GAP = re.compile(rf"({_QUOTED})|(?<=[^\s,{{])(\s+)(?=[^\s,}}])")
_ATTRIBUTE = re.compile(rf"(@attribute)\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"(?<=[^\s,])[\s,]*\{\s*[-+.\deE]+\s*\}$")


def read_arff(data: bytes, options: ReadOptions, notes: Notes) -> Block:
    """Dense or sparse ARFF. The class is the attribute of that name, or else a nominal last one."""
    import arff

    head: list[str] = []
    rows: list[str] = []
    dates: list[int] = []
    width = weights = 0
    for line in data.decode().splitlines():
        line = (_COMMENT.sub(r"\1", line) if "%" in line else line).strip()
        if found := _ATTRIBUTE.fullmatch(line):
            kind = found[3]
            if kind.lower().startswith("relational"):
                raise InputError(f"The attribute {found[2]} holds rows of its own. Flatten it.")
            if kind.lower().startswith("date"):
                kind, dates = "string", [*dates, width]
            elif kind.lower().startswith(("integer", "real", "numeric")):
                kind = "numeric"  # all one to Weka, while the library would cut 1.7 to 1
            head.append(f"@attribute {found[2]} {_with_commas(kind)}")
            width += 1
        elif line and not line.startswith("@"):
            line, weighted = _WEIGHT.subn("", line) if line.endswith("}") else (line, 0)
            rows.append(line if line.startswith("{") else _with_commas(line))
            weights += weighted
    check_cells(len(rows), width, options)
    if not rows:
        raise InputError("The file has no data rows.")
    if weights:
        notes.warn(f"The weights of {weights:,} rows are ignored: every row counts once.")
    content = arff.load(iter(["@relation r", *head, "@data", *rows]))
    names = [name.strip() for name, _ in content["attributes"]]
    nominal = tuple(name.strip() for name, kind in content["attributes"] if isinstance(kind, list))
    at = find_name("class", names, "The class attribute")
    label = names[at] if at is not None else names[-1] if names[-1] in nominal else None
    body = grid_of_rows(content["data"], options, notes)
    return Block(body, names, label=label, categorical=nominal).annotate(dates)


def _with_commas(values: str) -> str:
    if " " not in values and "\t" not in values:
        return values
    return _GAP.sub(lambda gap: gap[1] or ",", values)
