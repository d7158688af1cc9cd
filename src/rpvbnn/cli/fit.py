"""`rpvbnn fit`: from a labelled table to a saved model and its report."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rpvbnn.atomic import write_file
from rpvbnn.cli.destinations import check_writable, checked_file, user_path
from rpvbnn.cli.fit_options import add_fit_options, fit_settings
from rpvbnn.cli.table_options import FILE_HELP, add_table_options
from rpvbnn.ensemble.folder import FILES, REPORT, check_destination
from rpvbnn.errors import InputError

if TYPE_CHECKING:
    from rpvbnn.ensemble.model import Ensemble

_FEATURES_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=FILE_HELP)
    parser.add_argument(
        "--out",
        required=True,
        type=user_path,
        metavar="MODEL_DIR",
        help="the folder for the model and its report.html",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is there")
    parser.add_argument(
        "--ranking",
        type=user_path,
        metavar="CSV",
        help="also write every feature's importance and stability to this file",
    )
    add_fit_options(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    settings, ranking = fit_settings(args, args.method), _ranking_path(args)
    check_writable(args.out)
    check_destination(args.out, overwrite=args.overwrite)

    from rpvbnn.cli.labelled import read_labelled

    labelled = read_labelled(args)

    # These take seconds to import, so a bad file is reported first.
    from rpvbnn.cli.printing import with_notes
    from rpvbnn.ensemble.storage import save_model
    from rpvbnn.report import model_report
    from rpvbnn.report.spreadsheet import to_csv
    from rpvbnn.report.summary import feature_ranking
    from rpvbnn.training.pipeline import fit_ensemble
    from rpvbnn.training.problem import Problem

    problem, table = Problem(labelled.data, settings, args.class_weight), labelled.table
    print(with_notes(labelled.description, table.notes), flush=True)
    model = fit_ensemble(problem, progress=True)

    train = replace(labelled.data, features=table.features)  # for the samples' names
    title = Path(args.file).name
    report = model_report(model, title=title, notes=table.notes, train=train, test=None)
    metadata = {
        "method": args.method,
        "class_weight": args.class_weight,
        "missing": args.missing or [],
        "dialect": args.dialect and args.dialect.lower(),
        "matrix": args.matrix,
    }
    save_model(model, args.out, overwrite=args.overwrite, metadata=metadata, report=report)
    print(f"\n{_describe(model)}\n\nModel: {args.out}\nReport: {args.out / REPORT}")
    if ranking is not None:
        write_file(ranking, to_csv(feature_ranking(model)))
        print(f"Ranking of all features: {args.ranking}")


def _ranking_path(args: argparse.Namespace) -> Path | None:
    if args.ranking is None:
        return None
    path = checked_file(args.ranking, "--ranking", [args.file, args.labels])
    if args.out.resolve() in (path, path.name.lower() in FILES and path.parent):
        raise InputError(f"{args.ranking} is needed for the model. Choose another --ranking.")
    return path


def _describe(model: "Ensemble") -> str:
    from rpvbnn.cli.printing import aligned, score_line
    from rpvbnn.report import summary

    found = summary.model_summary(model)
    if scores := found["held_out"]:
        majority = f"the commonest class holds {scores['majority_rate']:.1%} of the samples"
        estimate = f"{score_line(scores)}\n  (cross-validated; {majority})"
    else:
        estimate = "none with this method; `rpvbnn evaluate` gives one"
    lines = [
        f"Held-out estimate: {estimate}",
        f"Best dimension: {found['best_dim']} "
        f"(90% interval: {summary.format_span(found['dim_interval'])})",
    ]
    lines += [f"\n{caveat}" for caveat in summary.caveats(model)]
    if found["signal_found"] is False:
        return "\n".join(lines)
    top = summary.feature_ranking(model).head(_FEATURES_SHOWN)
    rows = [
        [feature, f"{importance:.2%}", summary.format_stability(stability)]
        for _, feature, importance, stability in top.itertuples(index=False)
    ]
    return "\n".join([*lines, "", aligned([["Top features", "Importance", "Stability"], *rows])])
