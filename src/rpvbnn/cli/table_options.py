"""The flags of every command that reads a table."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rpvbnn.io import ReadOptions

FILE_HELP = "CSV, TSV, Excel, Parquet, MATLAB, NPZ, ARFF, GCT, AnnData, BIOM, QIIME 2 or R data"
_LABEL_FLAGS: dict[str, dict[str, Any]] = {
    "--label": {
        "metavar": "COL",
        "help": "the column of the labels (their row if genes are in rows): "
        "a name, a number counted from 1, or 'last'",
    },
    "--labels": {
        "metavar": "FILE",
        "help": "a second file with the labels: a table joined on sample id, or a CLS file",
    },
    "--group": {"metavar": "COL", "help": "the column or row of patient ids, in either file"},
    "--batch": {"metavar": "COL", "help": "that of the cohort, site or run, in either file"},
    "--task": {
        "choices": ["classification", "regression", "survival"],
        "help": "what the label is: a class (default), a number, or a censored time",
    },
    "--time": {"metavar": "COL", "help": "for survival, the times to the event or to censoring"},
    "--event": {"metavar": "COL", "help": "for survival, 1 where the event happened, else 0"},
    "--event-value": {"metavar": "TEXT", "help": "what means the event there, if not 1"},
}
_LAYOUT_FLAGS: dict[str, dict[str, Any]] = {
    "--dialect": {
        "metavar": "NAME",
        "help": "the tool that wrote the table, such as maxquant, or 'none' for a plain table",
    },
    "--orientation": {"choices": ["samples-in-rows", "genes-in-rows"], "help": "what a row is"},
    "--separator": {"metavar": "SEP", "help": "comma, semicolon, tab, pipe, space or a character"},
    "--decimal": {"metavar": "MARK", "help": "the decimal mark: '.' or ','"},
    "--encoding": {"metavar": "NAME", "help": "the text encoding, such as utf-8 or cp1250"},
    "--header-row": {
        "metavar": "N",
        "type": int,
        "help": "the row of the column names, counted from 1; 0 if there is none",
    },
    "--id-column": {"metavar": "COL", "help": "the column that names the rows, or 'none'"},
    "--sheet": {"metavar": "NAME", "help": "a workbook's sheet, or a file in a ZIP archive"},
    "--labels-sheet": {"metavar": "NAME", "help": "the sheet of the labels file"},
    "--matrix": {"metavar": "NAME", "help": "the variable, assay, layer or quantity to read"},
    "--drop": {
        "metavar": "NAME",
        "action": "append",
        "help": "a feature or sample to leave out (repeatable)",
    },
    "--categorical": {
        "metavar": "COL",
        "action": "append",
        "help": "a feature whose values are categories, even if they are numbers (repeatable)",
    },
    "--missing": {
        "metavar": "TEXT",
        "action": "append",
        "help": "another spelling of a missing value, as in --missing=-999 (repeatable)",
    },
    "--max-size-mb": {
        "metavar": "MB",
        "type": int,
        "help": "refuse input that is larger, packed or unpacked (default: 2000)",
    },
}


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `ReadOptions`."""
    labels = parser.add_argument_group("labels")
    for flag, settings in _LABEL_FLAGS.items():
        labels.add_argument(flag, **settings)
    layout = parser.add_argument_group("reading the file", "The layout is inferred unless given.")
    for flag, settings in _LAYOUT_FLAGS.items():
        layout.add_argument(flag, **settings)


def read_options(args: argparse.Namespace) -> "ReadOptions":
    """The options that the flags gave."""
    from rpvbnn.io import ReadOptions

    names = [flag[2:].replace("-", "_") for flag in _LABEL_FLAGS | _LAYOUT_FLAGS]
    given = {name: getattr(args, name) for name in names}
    return ReadOptions(**{name: value for name, value in given.items() if value is not None})
