"""The report on one fitted model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.likelihoods.class_scores import majority_rate, score
from rpvbnn.report.page import Section, Tile, render_page
from rpvbnn.report.prediction_panels import Outcomes, prediction_panels
from rpvbnn.report.search_panels import dimension_panel, feature_panel, member_panels
from rpvbnn.report.summary import SCORE_TITLES, caveats, format_score, format_span
from rpvbnn.seeds import generator

# About a second of prediction; past it, the page shows a sample of the rows.
_MULTIPLICATIONS, _LEAST_ROWS, _MOST_ROWS = 1e10, 500, 10_000
_TEST, _HELD_OUT, _TRAINING = "test rows", "held-out rows", "training rows"
_LEADS = {
    _TEST: "These figures are on {count} test rows, which took no part in the fit.",
    _HELD_OUT: (
        "These figures are cross-fitted: each of the {count} training rows was predicted by "
        "members fitted without it, weighted by their scores on other rows. They estimate the "
        "result on new samples of the same kind."
    ),
    _TRAINING: (
        "These figures are on {count} training rows, which the model has seen, so they flatter "
        "it. The evaluate command gives an honest estimate."
    ),
}


def model_report(
    model: Ensemble,
    *,
    title: str,
    notes: Sequence[str],
    train: Dataset | None,
    test: Dataset | None,
    test_probabilities: NDArray[np.float64] | None = None,
    warnings: Sequence[str] | None = None,
) -> str:
    """One self-contained HTML page.

    Args:
        model: What to report on.
        title: The page's heading.
        notes: Sentences on how the data was read.
        train: The rows that `model` was fitted on, in their order.
        test: Rows that it has not seen. Without them, the page shows the held-out predictions of
            the training rows or, lacking those too, the fit to the training rows.
        test_probabilities: The model's prediction of `test`, if the caller has it already.
        warnings: Sentences to head the page, in place of those that it would write itself.
    """
    findings = model.findings
    alerts, tiles = caveats(model), []
    sections = [Section("What the model found", "", [dimension_panel(model), feature_panel(model)])]
    if found := _outcomes(model, train, test, test_probabilities):
        outcomes, total = found
        scores = score(outcomes.probabilities, outcomes.labels, outcomes.classes)
        majority, shown = majority_rate(outcomes.labels), len(outcomes.labels)
        for name, heading in SCORE_TITLES.items():
            tiles.append(Tile(heading, format_score(name, scores[name]), f"on {outcomes.kind}"))
        if (scores["accuracy"] or 0) <= majority and findings.signal_found is not False:
            alerts.append(f"Accuracy on the {outcomes.kind} is no better than the majority rate.")
        count = f"{total:,}" if shown == total else f"a random {shown:,} of the {total:,}"
        lead = _LEADS[outcomes.kind].format(count=count)
        lead += f" Always naming the commonest class would score {majority:.1%}."
        sections.append(Section("How well it predicts", lead, prediction_panels(outcomes)))
    interval = f"90% interval: {format_span(findings.dim_interval)}"
    tiles.append(Tile("Best dimension", str(findings.best_dim), interval))
    data = Section("How the data was read", _describe(model, train, test), bullets=notes)
    members = Section(
        "The members",
        "Each is a Bayesian network on one projection of the features.",
        member_panels(model),
    )
    alerts = alerts if warnings is None else list(warnings)
    return render_page(title, alerts=alerts, tiles=tiles, sections=[data, *sections, members])


def sample_names(rows: Dataset) -> NDArray[Any]:
    """A table's index, or row numbers from 1."""
    if isinstance(rows.features, pd.DataFrame):
        return np.array([str(name) for name in rows.features.index], dtype=object)
    return np.arange(1, len(rows) + 1)


def _class_counts(labels: NDArray[Any]) -> str:
    names, counts = np.unique(labels, return_counts=True)
    return ", ".join(f"{name} ({count:,})" for name, count in zip(names, counts, strict=True))


def _describe(model: Ensemble, train: Dataset | None, test: Dataset | None) -> str:
    text = f"{len(model.schema.names):,} features and {len(model.classes)} classes."
    for name, rows in (("training", train), ("test", test)):
        if rows is not None:
            text += f" {len(rows):,} {name} rows: {_class_counts(rows.labels)}."
    return text


def _outcomes(
    model: Ensemble,
    train: Dataset | None,
    test: Dataset | None,
    probabilities: NDArray[np.float64] | None,
) -> tuple[Outcomes, int] | None:
    """The most honest predictions at hand, and the number of rows that they stand for."""
    held_out = model.findings.held_out
    if test is None and held_out is not None:
        count, labels = len(held_out.labels), held_out.labels
        names = np.arange(1, count + 1) if train is None else sample_names(train)
        return Outcomes(held_out.predictive, model.classes, labels, names, _HELD_OUT), count
    rows, kind = (train, _TRAINING) if test is None else (test, _TEST)
    if rows is None:
        return None
    count, names = len(rows), sample_names(rows)
    if probabilities is None:
        if count > (affordable := _affordable_rows(model)):
            chosen = np.sort(generator("report").permutation(count)[:affordable])
            rows, names = rows.take(chosen), names[chosen]
        probabilities = model.predict(rows.features).predictive
    return Outcomes(probabilities, model.classes, rows.labels, names, kind), count


def _affordable_rows(model: Ensemble) -> int:
    features = len(model.preparations[0].scaler.columns)
    # An activation costs as much as some tens of multiplications.
    activations = 50 * model.settings.model.hidden * model.settings.model.depth
    work = sum(
        c.draws * (len(c.fitted.posterior.mu) + activations) + features * c.fitted.posterior.dim
        for c in model.components
    )
    return int(np.clip(_MULTIPLICATIONS / work, _LEAST_ROWS, _MOST_ROWS))
