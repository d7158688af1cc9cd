"""`rpvbnn fit`: from a labelled table to a saved model and its report."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rpvbnn.atomic import write_file
from rpvbnn.cli.destinations import check_writable, checked_files, user_path
from rpvbnn.cli.fit_options import add_fit_options, chosen_positive, fit_settings
from rpvbnn.cli.plot_options import add_plot_options, plot_files
from rpvbnn.cli.table_options import FILE_HELP, add_table_options
from rpvbnn.ensemble.folder import FILES, REPORT, check_destination
from rpvbnn.errors import InputError

if TYPE_CHECKING:
    from rpvbnn.report.model_page import ModelReport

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
        help="also write every feature's importance, direction, effect size and q-value",
    )
    parser.add_argument(
        "--held-out",
        type=user_path,
        metavar="CSV",
        help="also write each sample's prediction by the members that had not seen it",
    )
    add_plot_options(parser)
    add_fit_options(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    settings, paths = fit_settings(args, args.method), _destinations(args)
    if args.held_out and settings.weighting.name != "held_out":
        raise InputError("This method holds no sample out. For --held-out, use --method guided.")

    from rpvbnn.cli.labelled import read_labelled

    labelled = read_labelled(args)

    # These take seconds to import, so a bad file is reported first.
    from rpvbnn.cli.printing import with_notes
    from rpvbnn.ensemble.decision import deciding
    from rpvbnn.ensemble.storage import save_model
    from rpvbnn.io.notes import WARNING
    from rpvbnn.report.model_page import ModelReport
    from rpvbnn.report.predictions import held_out_table
    from rpvbnn.report.spreadsheet import to_csv
    from rpvbnn.training.pipeline import fit_ensemble
    from rpvbnn.training.problem import Problem

    table, positive = labelled.table, chosen_positive(args, labelled.data, settings)
    problem = Problem(labelled.data, settings, args.class_weight)
    notes = [*table.notes, *(WARNING + note for note in problem.notes.values())]
    print(with_notes(labelled.description, notes), flush=True)
    model = deciding(fit_ensemble(problem, progress=True), positive, args.specificity)

    train = replace(labelled.data, features=table.features)  # for the samples' names
    report = ModelReport(model, train)
    page = report.page(Path(args.file).name, table.notes)
    # All is made before anything is written.
    files: dict[Path, str | bytes] = {**plot_files(args, page)}
    if args.ranking:
        files[paths["--ranking"]] = to_csv(report.ranking)
    if args.held_out:
        files[paths["--held-out"]] = to_csv(held_out_table(model, train.names))
    metadata = {
        "method": args.method,
        "class_weight": args.class_weight,
        "missing": args.missing or [],
        "dialect": args.dialect and args.dialect.lower(),
        "matrix": args.matrix,
        "event_value": args.event_value,
    }
    described = _describe(report)
    save_model(model, args.out, overwrite=args.overwrite, metadata=metadata, report=page.html())
    for path, content in files.items():
        write_file(path, content)
    written = {
        "Model": args.out,
        "Report": args.out / REPORT,
        "Ranking of all features": args.ranking,
        "Held-out predictions": args.held_out,
        "Plots": args.plots,
    }
    print(f"\n{described}\n", *(f"{k}: {path}" for k, path in written.items() if path), sep="\n")


def _destinations(args: argparse.Namespace) -> dict[str, Path]:
    wanted = {"--ranking": args.ranking, "--held-out": args.held_out}
    paths, model = checked_files(wanted, [args.file, args.labels]), args.out.resolve()
    folders = [folder.resolve() for folder in (args.out, args.plots) if folder]
    for flag, path in (paths | ({"--plots": folders[1]} if args.plots else {})).items():
        is_a_folder = flag in paths and any(path in (f, *f.parents) for f in folders)
        if is_a_folder or any(
            p.parent == model and p.name.lower() in FILES for p in (path, *path.parents)
        ):
            given = wanted.get(flag, args.plots)
            raise InputError(
                f"{given} is needed for the model or its plots. Choose another {flag}."
            )
    for folder in folders:
        check_writable(folder)
    check_destination(args.out, overwrite=args.overwrite)
    return paths


def _describe(report: "ModelReport") -> str:
    from rpvbnn.cli.printing import grid_text, panel_text, score_line
    from rpvbnn.report import summary
    from rpvbnn.report.feature_panels import feature_grid, top_features
    from rpvbnn.report.page import Grid
    from rpvbnn.report.score_panels import score_panel

    model, findings = report.model, report.model.findings
    parts = [summary.signal_sentence(model), *report.caveats]
    if findings.held_out is None or report.outcomes is None:
        parts.append("Held-out estimate: none with this method; `rpvbnn evaluate` gives one")
    else:
        basis = "cross-validated"
        if report.majority is not None:
            basis += f"; the commonest class holds {report.majority:.1%} of the samples"
        parts += [
            f"Held-out estimate: {score_line(report.scores.estimate.to_dict())}\n  ({basis})",
            panel_text(score_panel(report.outcomes, report.scores)),
            *map(panel_text, [*report.by_batch, *report.over_covariates]),
            summary.threshold_sentence(model),
            summary.shared_threshold_sentence(model),
        ]
    parts.append(
        f"{summary.view_sentence(model)}\nBest dimension: {findings.best_dim} "
        f"(90% interval: {summary.format_span(findings.dim_interval)})"
    )
    if findings.signal_found is not False:
        grid = feature_grid(top_features(model, report.ranking, _FEATURES_SHOWN))
        title = "Top features" if model.panel is None else "The panel"
        parts.append(grid_text(Grid([title, *grid.header[1:]], grid.rows)))
    return "\n\n".join(filter(None, parts))
