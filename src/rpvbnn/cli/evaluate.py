"""`rpvbnn evaluate`: the method beside the usual classifiers, on repeated splits."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rpvbnn.atomic import write_file
from rpvbnn.cli.destinations import checked_file, user_path
from rpvbnn.cli.fit_options import add_fit_options, fit_settings
from rpvbnn.cli.table_options import FILE_HELP, add_table_options
from rpvbnn.errors import InputError
from rpvbnn.methods import method_settings

if TYPE_CHECKING:
    from rpvbnn.data.dataset import Dataset
    from rpvbnn.evaluation.comparison import Comparison
    from rpvbnn.settings import Settings

_BASELINES = ("ridge", "lasso", "forest", "boosting", "vbnn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "--splits", type=int, default=5, metavar="N", help="how many splits (default: 5)"
    )
    parser.add_argument(
        "--test-size",
        type=float,
        default=0.3,
        metavar="SHARE",
        help="the share of samples, or of groups, that a split sets aside (default: 0.3)",
    )
    parser.add_argument(
        "--baselines",
        default=",".join(_BASELINES),
        metavar="LIST",
        help="those to compare with, or 'none' (default: %(default)s)",
    )
    parser.add_argument(
        "--out",
        type=user_path,
        metavar="DIR",
        help="the folder for report.html and scores.csv (default: NAME-evaluation, after FILE)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_fit_options(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    contenders = _contenders(args)
    folder = args.out or Path(f"{Path(Path(args.file).name.removesuffix('.gz')).stem}-evaluation")
    report, scores = (
        checked_file(folder / name, "--out", [args.file, args.labels])
        for name in ("report.html", "scores.csv")
    )
    if report.exists() != scores.exists() or (folder / "model.json").exists():
        raise InputError(f"{folder} holds other results than an evaluation. Choose another --out.")

    from rpvbnn.cli.labelled import read_labelled

    labelled = read_labelled(args)

    # These take seconds to import, so a bad file is reported first.
    from rpvbnn.cli.printing import aligned, with_notes
    from rpvbnn.report import evaluation_page as page
    from rpvbnn.report.spreadsheet import to_csv

    table = labelled.table
    stream = sys.stderr if args.json else sys.stdout
    print(with_notes(labelled.description, table.notes), file=stream, flush=True)
    comparison = _compare(labelled.data, contenders, args)
    html = page.evaluation_report(
        comparison,
        replace(labelled.data, features=table.features),  # for the samples' names
        title=Path(args.file).name,
        description=labelled.description,
        notes=table.notes,
    )
    write_file(scores, to_csv(comparison.scores))
    write_file(report, html)
    if args.json:
        result = {
            "data": table.summary(),
            "method": args.method,
            "seed": args.seed,
            "splits": args.splits,
            "test_size": args.test_size,
            "majority_rate": comparison.majority_rate,
            "signal_found": comparison.signal_found,
            "scores": comparison.summary(),
            "report": str(report),
        }
        print(json.dumps(result, indent=2))
        return
    paragraphs = [
        page.design_sentence(comparison, labelled.data),
        aligned(page.score_rows(comparison)),
        *page.alerts(comparison),
        f"Report: {folder / 'report.html'}\nEach split's scores: {folder / 'scores.csv'}",
    ]
    print("\n" + "\n\n".join(paragraphs))


def _contenders(args: argparse.Namespace) -> dict[str, "Settings"]:
    """--set changes the method alone, but all contenders share its preprocessing."""
    names = [] if args.baselines == "none" else args.baselines.replace(",", " ").split()
    for name in set(names) - set(_BASELINES):
        raise InputError(f"There is no baseline {name!r}; choose from {','.join(_BASELINES)}.")
    own = fit_settings(args, args.method)
    shared = method_settings("vbnn", {"trainer.accelerator": args.accelerator})
    shared = shared.override({"preprocess": own.preprocess})
    return {args.method: own} | {name: shared for name in names if name != args.method}


def _compare(
    data: "Dataset", contenders: dict[str, "Settings"], args: argparse.Namespace
) -> "Comparison":
    from rpvbnn.evaluation.comparison import compare
    from rpvbnn.evaluation.contenders import TITLES

    def announce(split: int, name: str) -> None:
        print(f"Split {split} of {args.splits}: {TITLES[name]}", file=sys.stderr, flush=True)

    return compare(
        data,
        contenders,
        splits=args.splits,
        test_size=args.test_size,
        seed=args.seed,
        class_weight=args.class_weight,
        on_start=announce,
    )
