"""`rpvbnn predict`: a saved model's predictions for a table."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rpvbnn.atomic import naming, write_files
from rpvbnn.cli import files, options
from rpvbnn.cli.outputs import OVERWRITE_FLAG, STDOUT, Outputs
from rpvbnn.errors import InputError
from rpvbnn.imports import uncollected

if TYPE_CHECKING:
    from rpvbnn.model.ensemble import Ensemble
    from rpvbnn.outcomes.base import Prediction

_FLAGS = {
    "--out CSV": "where to write (default: standard output)",
    **options.REQUEST_FLAGS,
    "--align": "treat the file as one new batch, as --batch does with each that a column names",
    "--explain CSV": "also write each feature's share in each sample's prediction",
    "--report HTML": "with labels, where to write the report "
    "(default: NAME-report.html, after --out)",
    **options.PLOT_FLAGS,
    **OVERWRITE_FLAG,
    "--trust MODULE.CLASS": "import this network or projection of your own, which the model uses "
    "(repeatable)",
    "--absent mean|zero": "what a feature that the file lacks gets: its training mean (default), "
    "or zero, as for taxa that were never seen",
    **options.ACCELERATOR_FLAG,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model = "from `rpvbnn fit`, or a sweep's model/"
    parser.add_argument("model", type=options.user_path, metavar="MODEL_DIR", help=model)
    files.add_files(
        parser,
        "the samples, in one table or in a file for any of the model's blocks; features are "
        "matched by name, and labels, if named, validate the model",
    )
    options.add_flags(parser, _FLAGS, alpha=0.1, at=(), trust=[], absent="mean")
    parser.set_defaults(plot_format="svg", accelerator="auto")
    options.add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    outputs = Outputs(_inputs(args), args.overwrite)
    paths = _destinations(args, outputs)

    with uncollected():
        import numpy as np

        from rpvbnn.cli.new_samples import all_features, read_new_samples
        from rpvbnn.display.page import to_csv
        from rpvbnn.model.storage import load_model
        from rpvbnn.model.tables import explanation_table
        from rpvbnn.outcomes.base import Request

    model, metadata = load_model(args.model, args.trust)
    request = Request(args.alpha, args.at)
    model.outcome.check(request)
    new = read_new_samples(args, model, metadata)
    if new.labelled is None and (args.report or args.plots):
        raise InputError(
            "A report needs samples with known outcomes. Name them with --label or --labels, or "
            "with --time and --event."
        )
    rows = replace(model.rows(new.features, new.batches), absent=new.absent)
    names = new.features.index.astype(str).to_numpy()
    reasons = model.unusual(rows)
    prediction = replace(model.predict(rows, args.accelerator), flagged=reasons != "")
    text = to_csv(prediction.table(names, request).assign(flag=reasons))
    seen = model.has_seen(rows)
    scored = new.known & ~seen
    warnings = [
        *_training_samples(names, seen, new.known),
        *model.warnings(rows, new.batches is not None),
        *filter(None, [model.outcome.calibration_note(request)]),
        *_doubts(model, prediction, names),
    ]
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)

    # Nothing is written until every file's content is ready.
    contents: dict[Path, str | bytes] = {paths["--out"]: text} if args.out else {}
    said = [f"Predictions for {len(names):,} samples: {args.out}"] if args.out else []
    if args.explain:
        contents[paths["--explain"]] = to_csv(explanation_table(model, rows, prediction, names))
        said.append(f"Explanations: {args.explain}")
    if new.labelled is not None and (scored.any() or "--report" in paths):
        from rpvbnn.report.compared import Compared
        from rpvbnn.report.validation_page import Validation, unscored_page

        title = f"Validation on {files.title(args)}"
        alerts = [*new.warnings, *warnings]
        page = unscored_page(model, title, alerts)
        if scored.any():
            unseen = new.labelled.take(np.flatnonzero(scored[new.known]))
            whole = all_features(args, model, metadata) if model.panel else rows
            compared = Compared.of(model, rows, whole).take(scored)
            own = prediction.take(scored)
            found = Validation(model, own, request, unseen, reasons[scored], compared)
            if args.plots or "--report" in paths:
                page = found.page(title, new.notes, alerts)
                contents |= outputs.plots(args.plots, args.plot_format, page)
            said += [found.text(), *[f"Plots: {args.plots}"] * bool(args.plots)]
        if "--report" in paths:
            contents[paths["--report"]] = page.html()
            said.append(f"Report: {_report_path(args)}")
    write_files(contents)
    if not args.out:
        with naming(STDOUT):
            sys.stdout.write(text)
    for line in said:
        print(line, file=sys.stdout if args.out else sys.stderr)


def _report_path(args: argparse.Namespace) -> Path | None:
    if args.report is None and args.out and (args.label or args.labels or args.time):
        return args.out.with_name(f"{args.out.stem}-report.html")
    return args.report


def _inputs(args: argparse.Namespace) -> list[str | Path | None]:
    stored = [*args.model.glob("model.json"), *args.model.glob("arrays.*")]
    inputs: list[str | Path | None] = [*files.inputs(args), *stored]
    if (args.model.resolve().parent / "summary.json").exists():  # a sweep keeps the report there
        inputs.append(args.model.resolve().parent / "report.html")
    return inputs


def _destinations(args: argparse.Namespace, outputs: Outputs) -> dict[str, Path]:
    outputs.files({"--out": args.out})  # before a name is made from it
    outputs.check_plots(args.plots, args.plot_format)
    wanted = {"--out": args.out, "--explain": args.explain, "--report": _report_path(args)}
    return outputs.files(wanted)


def _training_samples(names: Any, seen: Any, labelled: Any) -> list[str]:
    from rpvbnn.io.names import examples

    if not seen.any():
        return []
    found = (
        f"{seen.sum():,} of {len(names):,} samples took part in the model's fit, so their "
        f"predictions flatter it: {examples(names[seen])}."
    )
    if (seen & labelled).any():
        found += " They are left out of the scores"
        found += "." if (labelled & ~seen).any() else ", so there are none."
    return [found]


def _doubts(model: "Ensemble", prediction: "Prediction", names: Any) -> list[str]:
    """List the reasons not to rely on some or all of the predictions."""
    from rpvbnn.io.names import examples

    found = []
    if (flagged := prediction.flagged).any():
        found.append(
            f"{flagged.sum():,} of {len(names):,} samples are unusual, so do not rely on their "
            f"predictions: {examples(names[flagged])}. The column flag says why."
        )
    alone = model.findings.signal_found
    aligned = (model.for_batches or model).findings.signal_found
    if not prediction.aligned.all() and alone is False and aligned:
        found.append("This model's fit found no signal but in aligned batches; align this one.")
    elif (aligned if prediction.aligned.all() else alone) is False:
        advice = "it rests on the covariates" if model.inputs.covariates else "do not rely on it"
        found.append(f"This model's fit found no signal in the features; {advice}.")
    return found
