"""`rpvbnn predict`: a saved model's classes, probabilities and sets for a table."""

import argparse
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from rpvbnn.atomic import write_file
from rpvbnn.cli.destinations import checked_file, user_path
from rpvbnn.cli.fit_options import add_accelerator_option
from rpvbnn.cli.table_options import add_table_options, read_options

if TYPE_CHECKING:
    import pandas as pd

    from rpvbnn.ensemble.model import Ensemble, Prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=user_path, metavar="MODEL_DIR", help="from `rpvbnn fit`, or a sweep's model/"
    )
    parser.add_argument(
        "file",
        metavar="FILE",
        help="the samples; features are matched by name, and labels, if named, are only scored",
    )
    parser.add_argument(
        "--out", type=user_path, metavar="CSV", help="where to write (default: standard output)"
    )
    parser.add_argument(
        "--alpha",
        type=float,
        default=0.1,
        help="the share of samples whose set may miss the true class (default: 0.1)",
    )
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
    inputs = [args.file, args.labels, *args.model.glob("model.json"), *args.model.glob("arrays.*")]
    if (args.model.resolve().parent / "summary.json").exists():  # a sweep keeps the report there
        inputs.append(args.model.resolve().parent / "report.html")
    out = None if args.out is None else checked_file(args.out, "--out", inputs)

    from rpvbnn.ensemble.storage import load_model
    from rpvbnn.io import read_table
    from rpvbnn.io.notes import WARNING
    from rpvbnn.report.spreadsheet import to_csv

    model, metadata = load_model(args.model, args.trust)
    options = read_options(args)
    options = replace(options, missing=(*options.missing, *metadata.get("missing", ())))
    if options.dialect is None and metadata.get("dialect") == "none":
        options = replace(options, dialect="none")
    table = read_table(args.file, options, known_features=model.schema.names)
    features, notes = table.features, list(table.notes)
    if table.named and not model.schema.named:
        if set(model.schema.names) <= set(features.columns):  # as in the report: x1, x2, ...
            features = features[list(model.schema.names)]
        else:
            notes.append("The model's features have no names, so they were matched by position.")
    if metadata.get("matrix") and options.matrix is None:
        notes.append(
            f"{WARNING}The fit was given --matrix {metadata['matrix']!r}, and this was not."
        )
    for note in notes:
        is_warning = note.startswith(WARNING)
        print(f"warning: {note[len(WARNING) :]}" if is_warning else f"- {note}", file=sys.stderr)
    features = model.schema.align(features, model.findings.importances, args.absent == "zero")
    prediction = model.predict(features, args.accelerator)
    text = to_csv(_tabulate(model, prediction, features.index, args.alpha))
    if model.findings.signal_found is False:
        print("warning: This model's fit found no signal; do not rely on it.", file=sys.stderr)
    if out is None:
        sys.stdout.write(text)
    else:
        write_file(out, text)
        print(f"Predictions for {len(features):,} samples: {args.out}")
    if table.labels is not None and table.labels.notna().any():
        print(_score(model, prediction, table.labels), file=sys.stdout if out else sys.stderr)


def _tabulate(
    model: "Ensemble", prediction: "Prediction", samples: "pd.Index", alpha: float
) -> "pd.DataFrame":
    import pandas as pd

    from rpvbnn.ensemble.calibration import prediction_sets

    classes, probabilities = model.classes.astype(str), prediction.predictive
    return pd.DataFrame(
        {
            "sample": samples.astype(str),
            "prediction": classes[probabilities.argmax(1)],
            **{f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)},
            "set": ["|".join(classes[kept]) for kept in prediction_sets(model, prediction, alpha)],
            "uncertainty": prediction.total,
        }
    )


def _score(model: "Ensemble", prediction: "Prediction", labels: "pd.Series") -> str:
    import numpy as np

    from rpvbnn.cli.printing import score_line
    from rpvbnn.io.cells import cell_text
    from rpvbnn.io.names import examples, fold
    from rpvbnn.likelihoods.class_scores import score

    known = labels.notna().to_numpy()
    truths, classes = (
        np.array([fold(cell_text(value)) for value in values.tolist()])
        for values in (labels[known], model.classes)
    )
    scores = score(prediction.predictive[known], truths, classes)
    text = f"On the {known.sum():,} labelled samples: {score_line(scores)}."
    if strangers := sorted(set(truths) - set(classes)):
        text += f" Labels that the model does not know count as wrong: {examples(strangers)}."
    return text
