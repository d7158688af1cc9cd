"""`rpvbnn evaluate`: the method beside the usual peers, on repeated splits or on new batches."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rpvbnn.atomic import write_file
from rpvbnn.cli.destinations import checked_file, user_path
from rpvbnn.cli.fit_options import add_fit_options, chosen_positive, fit_settings
from rpvbnn.cli.table_options import FILE_HELP, add_table_options
from rpvbnn.errors import InputError
from rpvbnn.methods import method_settings

if TYPE_CHECKING:
    from rpvbnn.cli.labelled import Labelled
    from rpvbnn.evaluation.comparison import Comparison, Standings
    from rpvbnn.report.page import Panel
    from rpvbnn.settings import Settings

_SPLITS, _TEST_SIZE = 5, 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "--splits",
        type=int,
        metavar="N",
        help=f"how many splits (default: {_SPLITS}); with --batch, each batch is one instead",
    )
    parser.add_argument(
        "--test-size",
        type=float,
        metavar="SHARE",
        help=f"the share of samples, or of groups, that a split sets aside (default: {_TEST_SIZE})",
    )
    parser.add_argument(
        "--baselines",
        metavar="LIST",
        help="those to compare with, or 'none' (default: all that suit the task, of "
        "ridge,lasso,pls,forest,boosting,vbnn,covariates)",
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
    settings = fit_settings(args, args.method)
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
    from rpvbnn.cli.printing import with_notes
    from rpvbnn.report.evaluation_page import evaluation_report
    from rpvbnn.report.spreadsheet import to_csv

    table = labelled.table
    stream = sys.stderr if args.json else sys.stdout
    print(with_notes(labelled.description, table.notes), file=stream, flush=True)
    comparison = _compare(labelled, settings, args)
    if comparison.by_cohort and (args.splits, args.test_size) != (None, None):
        print(
            "Not used, as each batch was left out in turn: --splits, --test-size.", file=sys.stderr
        )
    html = evaluation_report(
        comparison, title=Path(args.file).name, description=labelled.description, notes=table.notes
    )
    write_file(scores, to_csv(comparison.scores))
    write_file(report, html)
    if args.json:
        result = {"data": table.summary(), **_as_json(comparison, args), "report": str(report)}
        print(json.dumps(result, indent=2))
        for note in comparison.notes.values():
            print(note, file=sys.stderr)
        return
    files = f"Report: {folder / 'report.html'}\nEach split's scores: {folder / 'scores.csv'}"
    print("\n" + "\n\n".join([*_paragraphs(comparison), files]))


def _compare(labelled: "Labelled", own: "Settings", args: argparse.Namespace) -> "Comparison":
    from rpvbnn.evaluation.comparison import compare
    from rpvbnn.evaluation.contenders import title_of

    data = labelled.data

    def announce(split: int, splits: int, name: str) -> None:
        print(
            f"Split {split} of {splits}: {title_of(name, data.task)}", file=sys.stderr, flush=True
        )

    return compare(
        data,
        _contenders(args, own, data.task),
        splits=_SPLITS if args.splits is None else args.splits,
        test_size=_TEST_SIZE if args.test_size is None else args.test_size,
        seed=args.seed,
        class_weight=args.class_weight,
        positive=chosen_positive(args, data, own),
        specificity=args.specificity,
        samples=replace(data, features=labelled.table.features).names,
        on_start=announce,
    )


def _contenders(args: argparse.Namespace, own: "Settings", task: str) -> dict[str, "Settings"]:
    """--set changes the method alone, but all contenders share its scaling and screening."""
    from rpvbnn.evaluation.baselines import BASELINES
    from rpvbnn.evaluation.contenders import baseline_settings

    known = [*BASELINES[task], "vbnn", *["covariates"] * bool(own.preprocess.covariates)]
    names = known if args.baselines is None else args.baselines.replace(",", " ").split()
    names = [] if names == ["none"] else names
    for name in set(names) - set(known):
        raise InputError(f"There is no baseline {name!r} here; choose from {','.join(known)}.")
    shared = method_settings("vbnn", {"trainer.accelerator": args.accelerator})
    shared = shared.override({"preprocess": baseline_settings(own).preprocess})
    return {args.method: own} | {name: shared for name in names if name != args.method}


def _paragraphs(comparison: "Comparison") -> list[str]:
    from rpvbnn.cli.printing import aligned
    from rpvbnn.report import evaluation_page as page

    def text(panel: "Panel", lead: str = "") -> str:
        assert panel.grid is not None
        rows = [list(map(str, row)) for row in (panel.grid.header, *panel.grid.rows)]
        return f"{lead or panel.sentence}\n\n{aligned(rows)}"

    def tables(standings: "Standings", lead: str) -> list[str]:
        scores, *gaps = page.table_panels(standings)
        return [text(scores, lead), *map(text, gaps)]

    paragraphs = tables(comparison.alone, page.design_sentence(comparison))
    own = page.own_panel(comparison.alone)
    paragraphs.append(text(own, f"{page.method_title(comparison.alone)} in detail. {own.sentence}"))
    if comparison.aligned is not None:
        paragraphs += tables(comparison.aligned, page.ALIGNED)
    return [*paragraphs, *map(text, page.batch_panels(comparison)), *page.alerts(comparison)]


def _as_json(comparison: "Comparison", args: argparse.Namespace) -> dict[str, Any]:
    def plain(table: Any, orient: str = "index") -> Any:
        return json.loads(table.to_json(orient=orient, double_precision=15))  # NaN becomes null

    def figures(standings: "Standings") -> dict[str, Any]:
        return {
            "signal_found": standings.signal_found,
            "scores": standings.summary(),
            "intervals": plain(standings.intervals),
            "differences": {name: plain(table) for name, table in standings.differences.items()},
        }

    own, by_cohort = comparison.alone.own, comparison.by_cohort
    return {
        "method": args.method,
        "seed": args.seed,
        "splits": len(comparison.splits),
        "test_size": None if by_cohort else args.test_size or _TEST_SIZE,
        "majority_rate": comparison.majority_rate,
        **figures(comparison.alone),
        "positive": None if (at := own.target_class) is None else str(own.classes[at]),
        "aligned": comparison.aligned and figures(comparison.aligned),
        "batches": plain(comparison.scores, "records") if by_cohort else None,
        "notes": list(comparison.notes.values()),
    }
