"""`rpvbnn predict`: a saved model's predictions for a table."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rpvbnn.atomic import write_file
from rpvbnn.cli.destinations import check_writable, checked_files, user_path
from rpvbnn.cli.fit_options import add_accelerator_option
from rpvbnn.cli.plot_options import add_plot_options, plot_files
from rpvbnn.cli.table_options import add_table_options
from rpvbnn.ensemble.folder import OUR_REPORT
from rpvbnn.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from rpvbnn.ensemble.model import Ensemble, Rows
    from rpvbnn.report.validation_page import Validation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=user_path, metavar="MODEL_DIR", help="from `rpvbnn fit`, or a sweep's model/"
    )
    parser.add_argument(
        "file",
        metavar="FILE",
        help="the samples; features are matched by name, and labels, if named, validate the model",
    )
    parser.add_argument(
        "--out", type=user_path, metavar="CSV", help="where to write (default: standard output)"
    )
    parser.add_argument(
        "--alpha",
        type=float,
        default=0.1,
        help="the share of samples whose set or interval may miss the truth (default: 0.1)",
    )
    parser.add_argument(
        "--at",
        type=_times,
        default=(),
        metavar="TIMES",
        help="for survival, the times to give it at, as in 12,60 (default: a typical event's)",
    )
    parser.add_argument(
        "--align",
        action="store_true",
        help="treat the file as one new batch, as --batch does with each that a column names",
    )
    parser.add_argument(
        "--explain",
        type=user_path,
        metavar="CSV",
        help="also write each feature's share in each sample's prediction",
    )
    parser.add_argument(
        "--report",
        type=user_path,
        metavar="HTML",
        help="with labels, where to write the report (default: NAME-report.html, after --out)",
    )
    add_plot_options(parser)
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE.CLASS",
        help="import this network or projection of your own, which the model uses (repeatable)",
    )
    parser.add_argument(
        "--absent",
        choices=["mean", "zero"],
        default="mean",
        help="what a feature that the file lacks gets: its training mean (default), or zero, as "
        "for taxa that were never seen",
    )
    add_accelerator_option(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    paths = _destinations(args)

    from rpvbnn.cli.new_samples import read_new_samples
    from rpvbnn.ensemble.storage import load_model
    from rpvbnn.ensemble.vetting import unusual
    from rpvbnn.report.predictions import Predicted, explanation_table
    from rpvbnn.report.spreadsheet import to_csv

    model, metadata = load_model(args.model, args.trust)
    _check_times(model, args.at)
    new = read_new_samples(args, model, metadata)
    if new.labelled is None and (args.report or args.plots):
        raise InputError("A report needs samples with labels. Name them with --label or --labels.")
    rows, names = model.rows(new.features, new.batches), new.features.index.astype(str).to_numpy()
    prediction, reasons = model.predict(rows, args.accelerator), unusual(model, rows)
    predicted = Predicted(model, prediction, reasons != "", args.alpha, args.at)
    text = to_csv(predicted.table(names).assign(flag=reasons))
    warnings = _warnings(model, rows, new.batches is not None, reasons, names, args.alpha)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)

    # All is made before anything is written.
    files: dict[Path, str | bytes] = {paths["--out"]: text} if args.out else {}
    said = [f"Predictions for {len(names):,} samples: {args.out}"] if args.out else []
    if args.explain:
        files[paths["--explain"]] = to_csv(explanation_table(model, rows, prediction, names))
        said.append(f"Explanations: {args.explain}")
    if new.labelled is not None:
        from rpvbnn.report.validation_page import Validation

        validation = Validation.of(predicted, reasons, new.known, new.labelled)
        title = f"Validation on {Path(args.file).name}"
        page = validation.page(title, new.notes, [*new.warnings, *warnings])
        files |= plot_files(args, page)
        said.append(_describe(validation))
        if "--report" in paths:
            files[paths["--report"]] = page.html()
            said.append(f"Report: {_report_path(args)}")
        said += [f"Plots: {args.plots}"] * bool(args.plots)
    for path, content in files.items():
        write_file(path, content)
    if not args.out:
        sys.stdout.write(text)
    for line in said:
        print(line, file=sys.stdout if args.out else sys.stderr)


def _times(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(time) for time in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"takes numbers, as in 12,60; got {text!r}") from None


def _check_times(model: "Ensemble", times: tuple[float, ...]) -> None:
    from rpvbnn.likelihoods import Survival

    for time in times:
        if not isinstance(model.likelihood, Survival):
            raise InputError(
                f"--at is for survival, and this model is for {model.likelihood.task}."
            )
        if not 0 <= time <= (end := model.likelihood.times[-1]):
            raise InputError(
                f"--at {time:g} is outside the training follow-up. Choose a time from 0 to {end:g}."
            )


def _report_path(args: argparse.Namespace) -> Path | None:
    if args.report is None and args.out and (args.label or args.labels or args.time):
        return args.out.with_name(f"{args.out.stem}-report.html")
    return args.report


def _destinations(args: argparse.Namespace) -> dict[str, Path]:
    inputs = [args.file, args.labels, *args.model.glob("model.json"), *args.model.glob("arrays.*")]
    if (args.model.resolve().parent / "summary.json").exists():  # a sweep keeps the report there
        inputs.append(args.model.resolve().parent / "report.html")
    checked_files({"--out": args.out}, inputs)  # before a name is made from it
    wanted = {"--out": args.out, "--explain": args.explain, "--report": _report_path(args)}
    paths = checked_files(wanted, inputs)
    report = paths.get("--report")
    if report and not args.report and report.exists() and OUR_REPORT not in report.read_bytes():
        raise InputError(f"The report would replace {report}. Name another file with --report.")
    if args.plots:
        check_writable(args.plots)
    return paths


def _warnings(
    model: "Ensemble",
    rows: "Rows",
    batched: bool,
    reasons: "NDArray[np.object_]",
    names: "NDArray[np.object_]",
    alpha: float,
) -> list[str]:
    from rpvbnn.ensemble.vetting import remarks
    from rpvbnn.io.names import examples
    from rpvbnn.report.summary import shared_threshold_sentence

    found = [*remarks(model, rows, batched), shared_threshold_sentence(model, alpha)]
    if (flagged := reasons != "").any():
        found.append(
            f"{flagged.sum():,} of {len(names):,} samples are unusual, so do not rely on their "
            f"predictions: {examples(names[flagged])}. The column flag says why."
        )
    for_batches = (model.for_batches or model).findings.signal_found
    if not rows.is_aligned.all() and model.findings.signal_found is False and for_batches:
        found.append("This model's fit found no signal but in aligned batches; align this one.")
    elif (for_batches if rows.is_aligned.all() else model.findings.signal_found) is False:
        found.append("This model's fit found no signal; do not rely on it.")
    return list(filter(None, found))


def _describe(validation: "Validation") -> str:
    from rpvbnn.cli.printing import panel_text, score_line
    from rpvbnn.report.score_panels import score_panel

    line = score_line(validation.table.estimate.to_dict())
    text = f"On the {len(validation.data):,} labelled samples: {line}. {validation.strangers}"
    return f"{text.strip()}\n\n{panel_text(score_panel(validation.outcomes, validation.table))}\n"
