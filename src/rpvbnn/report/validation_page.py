"""The report on a model's predictions for new samples whose outcomes are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rpvbnn.arrays import Array
from rpvbnn.data.dataset import Dataset
from rpvbnn.display.page import Card, Grid, Page, Section, wrapped
from rpvbnn.model.comparators import COVARIATES_ALONE, LASSO
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes.base import Prediction, Request, Scored
from rpvbnn.outcomes.scores import beats_chance, score_intervals, score_name
from rpvbnn.report import summary
from rpvbnn.report.compared import Compared
from rpvbnn.report.methods_text import comparator_sentences, methods_section
from rpvbnn.report.performance import Performance, with_interval
from rpvbnn.report.sample_table import sample_table

_NEW = "new samples"
_FLAGGED_SHOWN = 50
_TITLES = {LASSO: "Lasso", COVARIATES_ALONE: "Covariates alone"}


@dataclass(frozen=True, eq=False)
class Validation:
    """The report on labelled samples that took no part in the fit."""

    model: Ensemble
    prediction: Prediction
    request: Request
    data: Dataset
    reasons: Array  # (rows,): why each is flagged, or ""
    compared: Compared

    @cached_property
    def performance(self) -> Performance:
        data, request = self.data, self.request
        scored = Scored.predicted(self.prediction, data.labels, data.names, data.groups, _NEW)
        scored = scored.within(data.batches)
        rivals = {
            _TITLES[name]: summary.rival(scored, theirs, request)
            for name, theirs in self.compared.predictions.items()
        }
        return Performance(scored, self.prediction, request, rivals)

    @cached_property
    def cards(self) -> list[Card]:
        own, note = self.performance, self.compared.note
        paired = f"An interval that holds 0 shows no clear difference. {note}"
        compared = own.comparison_cards("Against simpler models", paired)
        return [
            own.score_card(),
            *own.calibration_cards(),
            *(compared or [Card("Against simpler models", note, wide=True, printed=True)]),
            *own.batch_cards(self.data.batches, "By batch", "Each batch is scored on its own."),
            *own.outcome_cards(),
        ]

    def text(self) -> str:
        """Summarise the scores for a terminal."""
        scores, *others = (card for card in self.cards if card.printed)
        scores = replace(scores, title=f"On the {len(self.data):,} labelled samples")
        note = wrapped(self.model.outcome.label_note(self.data.labels))
        parts = [scores.text(), note, *(card.text() for card in others)]
        return "\n" + "\n\n".join(filter(None, parts)) + "\n"

    def page(self, title: str, notes: Sequence[str], warnings: Sequence[str]) -> Page:
        from rpvbnn.report.feature_cards import Samples, sample_cards  # it imports Matplotlib

        model, own = self.model, self.performance
        name = model.outcome.headline
        finding = f"{score_name(name)} {with_interval(name, own.table)}"
        verdict = ""
        alerts = [*warnings, model.outcome.label_note(self.data.labels)]
        if beats_chance(own.scored, own.table):
            verdict = f"The model predicts these samples better than chance: {finding}."
        elif name in own.table.index:
            alerts.insert(0, f"The model is not clearly better than chance here: {finding}.")
        for rival, gaps in own.differences.items():
            if gaps.high.get(name, 0) < 0:
                gap = f"{score_name(name)} differs by {with_interval(name, gaps)}"
                alerts.append(f"A simpler model does clearly better here ({rival.lower()}): {gap}.")
        lead = f"These figures are on {len(self.data):,} labelled samples, flagged ones included."
        if model.main.fingerprints is None:
            lead += " They validate the model only if none of them took part in its fit."
        if (expected := Scored.held_out(self._own_model.outcome)) is not None:
            estimate = with_interval(name, score_intervals(expected))
            lead += f" The fit's own estimate was {score_name(name)} {estimate}."
        lead = f"{lead} {summary.threshold_sentence(model)}".strip()
        aligned = ", after scaling each batch by its own samples without their outcomes"
        use = [
            f"The fitted model was applied unchanged to {len(self.data):,} further samples"
            f"{aligned * bool(self.prediction.aligned.any())}: "
            f"{model.outcome.describe(self.data.labels)}.",
            *comparator_sentences(model, self.compared.predictions),
        ]
        drawn = [
            sample_table(model, {"Validation": self.data}),
            *sample_cards(Samples.of(model, self.data, _NEW)),
            self._flagged(),
        ]
        sections = [
            Section("How well it predicts", lead, self.cards),
            Section("On which samples", cards=drawn),
            methods_section(model, own.timed, use),
            *([Section("How the data was read", bullets=notes)] if notes else []),
        ]
        return Page(title, list(filter(None, alerts)), own.tiles, sections, verdict)

    @property
    def _own_model(self) -> Ensemble:
        """The model that predicted most of the rows: the aligned one, or the plain one."""
        model, aligned = self.model, self.prediction.aligned
        return model.for_batches if model.for_batches and aligned.mean() > 0.5 else model

    def _flagged(self) -> Card:
        flagged = np.flatnonzero(self.reasons != "")
        if not len(flagged):
            return Card("Flagged samples", "None of these samples is unusual.")
        names = self.data.names
        rows = [[str(names[row]), self.reasons[row]] for row in flagged[:_FLAGGED_SHOWN]]
        sentence = (
            f"The model should not judge {len(flagged):,} of the {len(names):,}. Their sets and "
            "intervals rule out nothing, and so count as covering."
        ) + f" These are the first {len(rows)}." * (len(rows) < len(flagged))
        return Card("Flagged samples", sentence, grid=Grid(["Sample", "Reason"], rows))


def unscored_page(model: Ensemble, title: str, warnings: Sequence[str]) -> Page:
    """Build the page for a table whose labelled samples all took part in the fit."""
    lead = "These samples cannot validate the model. Its own report has their held-out scores."
    return Page(title, list(warnings), [], [Section("No scores", lead), methods_section(model)])
