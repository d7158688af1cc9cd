"""The report on a saved model's predictions of new samples whose outcomes are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.evaluation.outcomes import Outcomes
from rpvbnn.io.names import examples
from rpvbnn.likelihoods import Categorical
from rpvbnn.report import score_panels as scores
from rpvbnn.report.methods import methods_section
from rpvbnn.report.page import Grid, Page, Panel, Section
from rpvbnn.report.prediction_panels import prediction_panels
from rpvbnn.report.predictions import Predicted
from rpvbnn.report.sample_panels import Samples, sample_panels
from rpvbnn.report.summary import describe_outcome, score_name, threshold_sentence

_NEW = "new samples"
_FLAGGED_SHOWN = 50
_CHANCE = {"auc": 0.5, "r2": 0.0, "concordance": 0.5}


@dataclass(frozen=True, eq=False)
class Validation:
    """The labelled ones of the rows that were predicted. Classes are given as texts."""

    predicted: Predicted
    data: Dataset
    reasons: NDArray[np.object_]  # (rows,): why each is flagged, or ""

    @classmethod
    def of(
        cls, predicted: Predicted, reasons: NDArray[Any], known: NDArray[np.bool_], data: Dataset
    ) -> "Validation":
        """`data` holds the `known` rows alone."""
        prediction = Prediction(**{k: v[known] for k, v in vars(predicted.prediction).items()})
        own = replace(predicted, prediction=prediction, flagged=reasons[known] != "")
        return cls(own, data, reasons[known])

    @cached_property
    def outcomes(self) -> Outcomes:
        model, data = self.predicted.model, self.data
        groups = np.arange(len(data)) if data.groups is None else numbered(data.groups)
        rows = data.labels, data.names, groups
        outcomes = Outcomes.predicted(model, self.predicted.prediction, *rows, _NEW)
        if not isinstance(model.likelihood, Categorical):
            return outcomes
        spelt = replace(model.likelihood, classes=model.classes.astype(str))
        return replace(outcomes, likelihood=spelt)

    @cached_property
    def table(self) -> pd.DataFrame:
        return scores.score_table(self.outcomes)

    @property
    def strangers(self) -> str:
        """A sentence on the labels that are none of the model's classes, if there are any."""
        if self.data.task != "classification":
            return ""
        names = sorted(set(self.data.labels) - set(self.outcomes.classes))
        return f"Labels that the model does not know count as wrong: {examples(names)}." * bool(
            names
        )

    def page(self, title: str, notes: Sequence[str], warnings: Sequence[str]) -> Page:
        model, outcomes, table = self.predicted.model, self.outcomes, self.table
        name = model.likelihood.headline
        finding = f"{score_name(name)} {scores.with_interval(name, table)}"
        verdict, alerts = "", [*warnings, self.strangers]
        if table.low.get(name, np.nan) > _CHANCE[name]:
            verdict = f"The model predicts these samples better than chance: {finding}."
        elif name in table.index:
            alerts.insert(0, f"The model is not clearly better than chance here: {finding}.")
        lead = (
            f"These figures are on {len(self.data):,} labelled samples, flagged ones included. "
            "They validate the model only if none of them took part in its fit."
        )
        if (expected := Outcomes.held_out(self._own_model)) is not None:
            estimate = scores.with_interval(name, scores.score_table(expected))
            lead += f" The fit's own estimate was {score_name(name)} {estimate}."
        panels = [scores.score_panel(outcomes, table), *prediction_panels(outcomes, self.predicted)]
        aligned = self.predicted.prediction.aligned.any()
        use = (
            f"The fitted model was applied unchanged to {len(self.data):,} further samples"
            f"{', after scaling each batch by its own unlabelled rows' * bool(aligned)}."
        )
        drawn = [*sample_panels(Samples.of(model, self.data, _NEW)), self._flagged()]
        outcome = describe_outcome(self.data.labels, self.data.task)
        sections = [
            Section("How well it predicts", f"{lead} {threshold_sentence(model)}".strip(), panels),
            Section("On which samples", f"{len(self.data):,} samples: {outcome}.", drawn),
            methods_section(model, use),
            *([Section("How the data was read", bullets=notes)] if notes else []),
        ]
        return Page(
            title, list(filter(None, alerts)), scores.score_tiles(table, _NEW), sections, verdict
        )

    @property
    def _own_model(self) -> Ensemble:
        """The one that predicted most of the rows."""
        model, aligned = self.predicted.model, self.predicted.prediction.aligned
        return model.for_batches if model.for_batches and aligned.mean() > 0.5 else model

    def _flagged(self) -> Panel:
        flagged = np.flatnonzero(self.reasons != "")
        if not len(flagged):
            return Panel("Flagged samples", "None of these samples is unusual.")
        names = self.data.names
        rows = [[str(names[row]), self.reasons[row]] for row in flagged[:_FLAGGED_SHOWN]]
        sentence = (
            f"The model should not judge {len(flagged):,} of the {len(names):,}. Their sets and "
            "intervals rule out nothing, and so count as covering."
        ) + f" These are the first {len(rows)}." * (len(rows) < len(flagged))
        return Panel("Flagged samples", sentence, grid=Grid(["Sample", "Reason"], rows))
