"""The report on one fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.evaluation.outcomes import HELD_OUT, Outcomes, as_prediction
from rpvbnn.io.notes import WARNING
from rpvbnn.likelihoods.class_scores import majority_rate
from rpvbnn.report.feature_panels import (
    FEATURES_SHOWN,
    feature_panel,
    panel_search_panels,
    top_features,
)
from rpvbnn.report.methods import methods_section
from rpvbnn.report.page import Page, Panel, Section
from rpvbnn.report.prediction_panels import prediction_panels
from rpvbnn.report.predictions import Predicted
from rpvbnn.report.ranking import feature_ranking
from rpvbnn.report.sample_panels import Samples, heat_map_panel, sample_panels
from rpvbnn.report.score_panels import (
    batch_panels,
    covariate_panels,
    score_panel,
    score_table,
    score_tiles,
)
from rpvbnn.report.search_panels import dimension_panel, member_panels
from rpvbnn.report.summary import (
    caveats,
    describe_outcome,
    signal_sentence,
    threshold_sentence,
    view_sentence,
)
from rpvbnn.seeds import generator

# About a second of prediction; past it, the page shows a sample of the rows.
_MULTIPLICATIONS, _LEAST_ROWS, _MOST_ROWS = 1e10, 500, 10_000
_TEST, _TRAINING = "test rows", "training rows"
_LEADS = {
    _TEST: "These figures are on {count} test rows, which took no part in the fit.",
    HELD_OUT: (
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
    """One self-contained HTML page; see `ModelReport`."""
    return ModelReport(model, train, test, test_probabilities).page(title, notes, warnings).html()


@dataclass(frozen=True, eq=False)
class ModelReport:
    """What there is to say of a model, worked out once for the page and the terminal.

    Attributes:
        train: The rows that `model` was fitted on, in their order.
        test: Rows that it has not seen. Without them, the report is on the held-out predictions
            of the training rows or, lacking those too, on the fit to the training rows.
        test_predictive: The model's predictive of `test`, if the caller has it already.
    """

    model: Ensemble
    train: Dataset | None
    test: Dataset | None = None
    test_predictive: NDArray[np.float64] | None = None

    @cached_property
    def outcomes(self) -> Outcomes | None:
        return _outcomes(self.model, self.train, self.test, self.test_predictive)

    @cached_property
    def scores(self) -> pd.DataFrame:
        assert self.outcomes is not None
        return score_table(self.outcomes)

    @property
    def majority(self) -> float | None:
        """The accuracy of always naming the commonest class, if there are classes."""
        if self.outcomes is None or "accuracy" not in self.scores.index:
            return None
        return majority_rate(self.outcomes.labels)

    @property
    def caveats(self) -> list[str]:
        found, outcomes, majority = caveats(self.model), self.outcomes, self.majority
        # A threshold gives up accuracy on purpose.
        if outcomes is None or majority is None or outcomes.decided is not None:
            return found
        signal = self.model.findings.signal_found
        if signal is not False and self.scores.estimate["accuracy"] <= majority:
            advice = " To have a rare class called, weigh the classes or set a specificity."
            found.append(
                f"Accuracy on the {outcomes.kind} is no better than the majority rate."
                + advice * bool(signal)
            )
        return found

    @cached_property
    def ranking(self) -> pd.DataFrame:
        return feature_ranking(self.model)

    @cached_property
    def by_batch(self) -> list[Panel]:
        return batch_panels(self.model)

    @cached_property
    def over_covariates(self) -> list[Panel]:
        return covariate_panels(self.model)

    def page(self, title: str, notes: Sequence[str], warnings: Sequence[str] | None = None) -> Page:
        """Is there a signal, how good, on which samples, which features; and last, the members.

        `notes` are on how the data was read. `warnings` replace the page's own on the fit.
        """
        model, alerts, tiles, sections = self.model, self.caveats, [], []
        if (outcomes := self.outcomes) is not None:
            tiles, sections = score_tiles(self.scores, outcomes.kind), [self._performance(outcomes)]
        samples = None if self.train is None else Samples.of(model, self.train, _TRAINING)
        drawn = [*(sample_panels(samples) if samples else ()), *self.by_batch]
        members = f"Each is a Bayesian network on one projection. {view_sentence(model)}"
        sections += [
            Section("On which samples", self._describe(), drawn),
            self._features(samples),
            methods_section(model),
            *([Section("How the data was read", bullets=notes)] if notes else []),
            Section("The members", members, [dimension_panel(model), *member_panels(model)]),
        ]
        alerts = [*(alerts if warnings is None else warnings), *model.findings.notes.values()]
        alerts += [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]
        return Page(title, list(dict.fromkeys(alerts)), tiles, sections, signal_sentence(model))

    def _performance(self, outcomes: Outcomes) -> Section:
        shown = len(outcomes.labels)
        total = len(self.test or self.train or outcomes.labels)
        count = f"{total:,}" if shown == total else f"a random {shown:,} of the {total:,}"
        lead = _LEADS[outcomes.kind].format(count=count)
        if self.majority is not None:
            lead += f" Always naming the commonest class would score {self.majority:.1%}."
        predicted = Predicted(self.model, as_prediction(self.model.likelihood, outcomes.predictive))
        panels = [
            score_panel(outcomes, self.scores),
            *prediction_panels(outcomes, predicted),
            *self.over_covariates,
        ]
        lead = f"{lead} {threshold_sentence(self.model)}".strip()
        return Section("How well it predicts", lead, panels)

    def _features(self, samples: Samples | None) -> Section:
        model, lead = self.model, ""
        panels = [feature_panel(model, self.ranking), *panel_search_panels(model)]
        if model.findings.signal_found is False:  # a heat map of lucky features would convince
            lead = "With no signal, this ranking may be all chance."
        elif samples is not None:
            top = top_features(model, self.ranking, FEATURES_SHOWN)
            panels.append(heat_map_panel(samples, top.head(2 * FEATURES_SHOWN)))
        return Section("Which features", lead, panels)

    def _describe(self) -> str:
        text = f"{len(self.model.schema.names):,} features."
        for name, rows in (("training", self.train), ("test", self.test)):
            if rows is not None:
                outcome = describe_outcome(rows.labels, self.model.likelihood.task)
                text += f" {len(rows):,} {name} rows: {outcome}."
        return text


def _outcomes(
    model: Ensemble,
    train: Dataset | None,
    test: Dataset | None,
    predictive: NDArray[np.float64] | None,
) -> Outcomes | None:
    """The most honest predictions at hand."""
    if test is None and (held := Outcomes.held_out(model, None if train is None else train.names)):
        return held
    rows, kind = (train, _TRAINING) if test is None else (test, _TEST)
    if rows is None:
        return None
    count, names = len(rows), rows.names
    if predictive is None:
        if count > (affordable := _affordable_rows(model)):
            chosen = np.sort(generator("report").permutation(count)[:affordable])
            rows, names = rows.take(chosen), names[chosen]
        predictive = model.predict(rows.features).predictive
    groups = np.arange(len(rows)) if rows.groups is None else numbered(rows.groups)
    prediction = as_prediction(model.likelihood, predictive)
    return Outcomes.predicted(model, prediction, rows.labels, names, groups, kind)


def _affordable_rows(model: Ensemble) -> int:
    features = len(model.preparations[0].scaler.columns)
    # An activation costs as much as some tens of multiplications.
    activations = 50 * model.settings.model.hidden * model.settings.model.depth
    work = sum(
        c.draws * (len(c.fitted.posterior.mu) + activations) + features * c.fitted.posterior.dim
        for c in model.components
    )
    return int(np.clip(_MULTIPLICATIONS / work, _LEAST_ROWS, _MOST_ROWS))
