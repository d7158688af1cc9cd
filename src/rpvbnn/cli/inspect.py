"""`rpvbnn inspect`: show how a file is read."""

import argparse
import json
import sys

from rpvbnn.cli.table_options import FILE_HELP, add_table_options, read_options

_CLASSES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    from rpvbnn.io import read_table
    from rpvbnn.io.names import examples

    # With labels named, show the very samples that `fit` would use.
    table = read_table(args.file, read_options(args), need_labels=bool(args.label or args.labels))
    summary = table.summary()
    if args.json:
        print(json.dumps(summary, indent=2))
        return
    classes = [f"{name} ({count})" for name, count in summary["classes"].items()]
    if len(classes) > _CLASSES_SHOWN:
        classes[_CLASSES_SHOWN:] = [f"and {len(classes) - _CLASSES_SHOWN} more"]
    lines = {
        "Samples": f"{summary['n_samples']} ({examples(table.features.index)})",
        "Features": f"{summary['n_features']} ({examples(table.features.columns)})",
        "Classes": ", ".join(classes) or "none given",
        "Groups": summary["n_groups"],
        "Dialect": summary["dialect"],
        "Orientation": summary["orientation"],
        "Missing cells": summary["missing_cells"],
        "Without a label": summary["unlabelled_rows"] or None,
    }
    text = "\n".join(
        f"{name + ':':<17}{value}" for name, value in lines.items() if value is not None
    )
    if table.notes:
        text += "\n" + "".join(f"\n- {note}" for note in table.notes)
    # The terminal may lack the letters of the file's names.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
