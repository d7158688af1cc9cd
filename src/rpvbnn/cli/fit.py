"""`rpvbnn fit`: from a labelled table to a saved model and its report."""

import argparse
from dataclasses import replace
from pathlib import Path

from rpvbnn.atomic import drafted
from rpvbnn.cli import files, options
from rpvbnn.cli.outputs import Outputs, check_writable
from rpvbnn.errors import InputError
from rpvbnn.imports import uncollected
from rpvbnn.model.folder import EQUATION, FILES, REPORT, check_destination

_FLAGS = {
    "--overwrite": "replace a model that is there, and any file that another flag names",
    "--ranking CSV": "also write every feature's importance, direction, effect size and q-value",
    "--held-out CSV": "also write each sample's prediction by a fit that had not seen it",
    **options.REQUEST_FLAGS,
    **options.PLOT_FLAGS,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    files.add_files(parser)
    out = "the folder for the model and its report.html"
    parser.add_argument(
        "--out", type=options.user_path, metavar="MODEL_DIR", help=out, required=True
    )
    options.add_flags(parser, _FLAGS, plot_format="svg", alpha=0.1, at=())
    options.add_fit_options(parser)
    options.add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    settings = options.fit_settings(args)
    outputs = Outputs(files.inputs(args), args.overwrite)
    paths = _destinations(args, outputs, bool(settings.preprocess.panel))
    with uncollected():
        from rpvbnn.cli.reading import read_labelled, with_notes

    table, data, description, remembered = read_labelled(args)
    # These take seconds to import, so a bad file is reported first.
    with uncollected():
        import sklearn.linear_model  # noqa: F401 (the fit needs it later, when it costs more)

        from rpvbnn.display.page import to_csv
        from rpvbnn.io.notes import WARNING
        from rpvbnn.model.storage import save_model
        from rpvbnn.model.tables import held_out_table
        from rpvbnn.outcomes.base import Request
        from rpvbnn.pipeline.fit import fit_in_memory, prepare
        from rpvbnn.report.model_page import ModelReport

    problem = prepare(data, settings, options.outcome_choices(args))
    request = Request(args.alpha, args.at)
    problem.outcome.check(request)
    if args.held_out and not problem.targets.folds.any():
        raise InputError("This method holds no sample out. For --held-out, use --method guided.")
    notes = [*table.notes, *(WARNING + note for note in problem.notes.values())]
    print(with_notes(description, notes), flush=True)
    model = fit_in_memory(problem, progress=True, compared=True)
    train = replace(data, features=table.features)  # for the samples' names
    report = ModelReport(model, train, request=request)
    page = report.page(files.title(args), table.notes)
    # Nothing is written until every file's content is ready.
    contents: dict[Path, str | bytes] = {**outputs.plots(args.plots, args.plot_format, page)}
    if args.ranking:
        contents[paths["--ranking"]] = to_csv(report.ranking)
    if args.held_out:
        contents[paths["--held-out"]] = to_csv(held_out_table(model, train.names, request))
    metadata = {"method": args.method, "class_weight": args.class_weight, **remembered}
    described = report.text()
    html = page.html()
    with drafted(contents):
        save_model(model, args.out, overwrite=args.overwrite, metadata=metadata, report=html)
    written = {
        "Model": args.out,
        "Report": args.out / REPORT,
        "Equation": model.equation and args.out / EQUATION,
        "Ranking of all features": args.ranking,
        "Held-out predictions": args.held_out,
        "Plots": args.plots,
    }
    print(f"\n{described}\n", *(f"{k}: {path}" for k, path in written.items() if path), sep="\n")


def _destinations(args: argparse.Namespace, outputs: Outputs, panel: bool) -> dict[str, Path]:
    wanted = {"--ranking": args.ranking, "--held-out": args.held_out}
    paths = outputs.files(wanted)
    model = args.out.resolve()
    folders = [folder.resolve() for folder in (args.out, args.plots) if folder]
    for flag, path in (paths | ({"--plots": folders[1]} if args.plots else {})).items():
        is_a_folder = flag in paths and any(path in (f, *f.parents) for f in folders)
        in_model = any(p.parent == model and p.name.lower() in FILES for p in (path, *path.parents))
        if is_a_folder or in_model:
            given = wanted.get(flag, args.plots)
            raise InputError(
                f"{given} is needed for the model or its plots. Choose another {flag}."
            )
    check_writable(args.out)
    outputs.check_plots(args.plots, args.plot_format)
    check_destination(args.out, overwrite=args.overwrite, texts=[REPORT, *[EQUATION] * panel])
    return paths
