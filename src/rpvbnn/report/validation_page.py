"""The report on a model's predictions for new samples whose outcomes are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rpvbnn.arrays import Array
from rpvbnn.data.dataset import Dataset
from rpvbnn.display.page import Card, Grid, Page, Section
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes.base import Prediction, Request, Scored
from rpvbnn.outcomes.scores import beats_chance, score_intervals, score_name
from rpvbnn.report import summary
from rpvbnn.report.summary import score_card, score_tiles, with_interval

_NEW = "new samples"
_FLAGGED_SHOWN = 50


@dataclass(frozen=True, eq=False)
class Validation:
    """The report on labelled samples that took no part in the fit."""

    model: Ensemble
    prediction: Prediction
    request: Request
    data: Dataset
    reasons: Array  # (rows,): why each is flagged, or ""

    @cached_property
    def scored(self) -> Scored:
        data = self.data
        scored = Scored.predicted(self.prediction, data.labels, data.names, data.groups, _NEW)
        return scored.within(data.batches)

    @cached_property
    def table(self) -> pd.DataFrame:
        return score_intervals(self.scored)

    def text(self) -> str:
        """Summarise the scores for a terminal."""
        outcome = self.model.outcome
        main = summary.score_line(self.scored)
        line = f"On the {len(self.data):,} labelled samples: {main}."
        line = f"{line} {outcome.label_note(self.data.labels)}".strip()
        return f"{line}\n\n{score_card(self.scored, self.table).text()}\n"

    def page(self, title: str, notes: Sequence[str], warnings: Sequence[str]) -> Page:
        from rpvbnn.report.feature_cards import Samples, sample_cards  # it imports Matplotlib

        model, scored, table = self.model, self.scored, self.table
        name = model.outcome.headline
        finding = f"{score_name(name)} {with_interval(name, table)}"
        verdict = ""
        alerts = [*warnings, model.outcome.label_note(self.data.labels)]
        if beats_chance(scored, table):
            verdict = f"The model predicts these samples better than chance: {finding}."
        elif name in table.index:
            alerts.insert(0, f"The model is not clearly better than chance here: {finding}.")
        lead = f"These figures are on {len(self.data):,} labelled samples, flagged ones included."
        if model.main.fingerprints is None:
            lead += " They validate the model only if none of them took part in its fit."
        if (expected := Scored.held_out(self._own_model.outcome)) is not None:
            estimate = with_interval(name, score_intervals(expected))
            lead += f" The fit's own estimate was {score_name(name)} {estimate}."
        cards = [
            score_card(scored, table),
            *model.outcome.cards(scored, self.prediction, self.request),
        ]
        aligned = self.prediction.aligned.any()
        use = (
            f"The fitted model was applied unchanged to {len(self.data):,} further samples"
            f"{', after scaling each batch by its own unlabelled rows' * bool(aligned)}."
        )
        drawn = [*sample_cards(Samples.of(model, self.data, _NEW)), self._flagged()]
        outcome = model.outcome.describe(self.data.labels)
        lead = f"{lead} {summary.threshold_sentence(model)}".strip()
        sections = [
            Section("How well it predicts", lead, cards),
            Section("On which samples", f"{len(self.data):,} samples: {outcome}.", drawn),
            summary.methods_section(model, use),
            *([Section("How the data was read", bullets=notes)] if notes else []),
        ]
        tiles = score_tiles(scored, table)
        return Page(title, list(filter(None, alerts)), tiles, sections, verdict)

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
    return Page(
        title, list(warnings), [], [Section("No scores", lead), summary.methods_section(model)]
    )
