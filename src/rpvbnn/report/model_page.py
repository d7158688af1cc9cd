"""The report on a model's fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rpvbnn.arrays import Floats
from rpvbnn.data.dataset import Dataset
from rpvbnn.display.page import Card, Grid, Page, Section
from rpvbnn.display.plots import to_file
from rpvbnn.io.notes import WARNING
from rpvbnn.methods import method_of
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.tables import feature_ranking
from rpvbnn.outcomes.base import HELD_OUT, Prediction, Request, Scored
from rpvbnn.outcomes.scores import score_intervals
from rpvbnn.report import feature_cards, panel_cards, summary
from rpvbnn.report.block_cards import block_cards
from rpvbnn.report.feature_cards import FEATURES_SHOWN, Samples, feature_card, sample_cards
from rpvbnn.report.summary import score_card, score_tiles
from rpvbnn.seeds import generator

# About a second of prediction; past it, the page shows a sample of the rows.
_MULTIPLICATIONS = 1e10
_LEAST_ROWS = 500
_MOST_ROWS = 10_000
_TEST = "test rows"
_TRAINING = "training rows"
_FEATURES_PRINTED = 10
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


@dataclass(frozen=True, eq=False)
class ModelReport:
    """The report on a fitted model, computed once for both the page and the terminal.

    Attributes:
        train: The rows that `model` was fitted on, in their order.
        test: Rows that it has not seen. Without them, the report is on the held-out predictions
            of the training rows or, lacking those too, on the fit to the training rows.
        test_predictive: The model's predictive of `test`, if the caller has it already.
    """

    model: Ensemble
    train: Dataset | None
    test: Dataset | None = None
    test_predictive: Floats | None = None

    @cached_property
    def scored(self) -> Scored | None:
        """The predictions to score: of test rows, else of held-out rows, else of training rows."""
        model, train, test = self.model, self.train, self.test
        names = None if train is None else train.names
        if test is None and (held := Scored.held_out(model.outcome, names)):
            return held
        rows, kind = (train, _TRAINING) if test is None else (test, _TEST)
        if rows is None:
            return None
        names = rows.names
        if (predictive := self.test_predictive) is None:
            if len(rows) > (affordable := _affordable_rows(model.main)):
                chosen = np.sort(generator("report").permutation(len(rows))[:affordable])
                rows = rows.take(chosen)
                names = names[chosen]
            predictive = model.predict(rows.features).predictive
        prediction = Prediction.of(model.outcome, predictive)
        scored = Scored.predicted(prediction, rows.labels, names, rows.groups, kind)
        return scored.within(rows.batches)

    @cached_property
    def scores(self) -> pd.DataFrame:
        assert self.scored is not None
        return score_intervals(self.scored)

    @property
    def majority(self) -> float | None:
        """The accuracy of always naming the commonest class, if there are classes."""
        return None if self.scored is None else self.model.outcome.majority_rate(self.scored.labels)

    @property
    def caveats(self) -> list[str]:
        found = summary.caveats(self.model)
        scored = self.scored
        majority = self.majority
        # A threshold gives up accuracy on purpose.
        if scored is None or majority is None or scored.calls is not None:
            return found
        signal = self.model.findings.signal_found
        if signal is not False and self.scores.estimate["accuracy"] <= majority:
            advice = " To have a rare class called, weigh the classes or set a specificity."
            found.append(
                f"Accuracy on the {scored.kind} is no better than the majority rate."
                + advice * bool(signal)
            )
        return found

    @cached_property
    def ranking(self) -> pd.DataFrame:
        return feature_ranking(self.model)

    @cached_property
    def by_batch(self) -> list[Card]:
        return summary.batch_cards(self.model)

    @cached_property
    def baseline(self) -> Scored | None:
        return summary.without_features(self.model)

    @cached_property
    def over_baseline(self) -> list[Card]:
        """What the features add, and what each block does."""
        gains = [] if self.baseline is None else [summary.gain_card(self.model, self.baseline)]
        return [*gains, *block_cards(self.model)]

    def page(self, title: str, notes: Sequence[str], warnings: Sequence[str] | None = None) -> Page:
        """Build the page: the signal, the scores, the samples, the features, and the members.

        `notes` are on how the data was read. `warnings` replace the page's own on the fit.
        """
        model = self.model
        alerts = self.caveats
        tiles = []
        sections = []
        if (scored := self.scored) is not None:
            tiles = score_tiles(scored, self.scores)
            sections = [self._performance(scored)]
        samples = None if self.train is None else Samples.of(model, self.train, _TRAINING)
        drawn = [*(sample_cards(samples) if samples else ()), *self.by_batch]
        members = f"Each is a Bayesian network on one projection. {summary.view_sentence(model)}"
        if model.main is not model:
            members += f" Shown are those on {' and '.join(model.main.inputs.blocks)}."
        sections += [
            Section("On which samples", self._describe(), drawn),
            self._features(samples),
            summary.methods_section(model),
            *([Section("How the data was read", bullets=notes)] if notes else []),
            *([] if model.equation else [Section("The members", members, member_cards(model))]),
        ]
        alerts = [*(alerts if warnings is None else warnings), *model.findings.notes.values()]
        alerts += [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]
        verdict = summary.signal_sentence(model)
        return Page(title, list(dict.fromkeys(alerts)), tiles, sections, verdict)

    def text(self) -> str:
        """Summarise the main findings for a terminal."""
        model, findings = self.model, self.model.findings
        parts = [summary.signal_sentence(model), *self.caveats, model.outcome.scale_note()]
        if model.held_out is None or self.scored is None:
            parts.append("Held-out estimate: none with this method; `rpvbnn evaluate` gives one")
            parts += [card.text() for card in self.over_baseline]
        else:
            basis = "cross-validated"
            if self.majority is not None:
                basis += f"; the commonest class holds {self.majority:.1%} of the samples"
            cards = [score_card(self.scored, self.scores), *self.over_baseline, *self.by_batch]
            lines = [f"Held-out estimate: {summary.score_line(self.scored)}", f"  ({basis})"]
            if self.baseline is not None:
                lines.append(f"Without the features: {summary.score_line(self.baseline)}")
            parts += [
                "\n".join(lines),
                *(card.text() for card in cards),
                summary.threshold_sentence(model),
                model.outcome.calibration_note(Request()),
            ]
        best = method_of(model.settings).dimension_sentence(model.main)
        parts.append(
            panel_cards.terminal_text(model)
            or f"{summary.view_sentence(model)}\nBest dimension: {best}\n"
            f"The members that predict have about {model.model_dim} dimensions."
        )
        if findings.signal_found is not False:
            top = feature_cards.top_features(model, self.ranking, _FEATURES_PRINTED)
            grid = feature_cards.feature_grid(top)
            title = "Top features" if model.panel is None else "The panel"
            parts.append(Grid([title, *grid.header[1:]], grid.rows).text())
            if findings.effects is not None:
                parts[-1] += f"\nEffect sizes and q-values are of the {findings.effects.scale}."
            parts.append(feature_cards.stand_in_sentence(self.ranking))
        return "\n\n".join(filter(None, parts))

    def _performance(self, scored: Scored) -> Section:
        shown = len(scored.labels)
        total = len(self.test or self.train or scored.labels)
        count = f"{total:,}" if shown == total else f"a random {shown:,} of the {total:,}"
        lead = _LEADS[scored.kind].format(count=count)
        if self.majority is not None:
            lead += f" Always naming the commonest class would score {self.majority:.1%}."
        predicted = Prediction.of(scored.outcome, scored.predictive)
        cards = [
            score_card(scored, self.scores),
            *self.over_baseline,
            *scored.outcome.cards(scored, predicted, Request()),
        ]
        lead = f"{lead} {summary.threshold_sentence(self.model)}".strip()
        return Section("How well it predicts", lead, cards)

    def _features(self, samples: Samples | None) -> Section:
        model = self.model
        lead = ""
        cards = [feature_card(model, self.ranking), *panel_cards.panel_cards(model)]
        if model.findings.signal_found is False:  # a heat map of lucky features would convince
            lead = "With no signal, this ranking may be all chance."
        elif samples is not None:
            top = feature_cards.top_features(model, self.ranking, FEATURES_SHOWN)
            cards.append(feature_cards.heat_map_card(samples, top.head(2 * FEATURES_SHOWN)))
        return Section("Which features", lead, cards)

    def _describe(self) -> str:
        text = f"{len(self.model.schema.names):,} features."
        for name, rows in (("training", self.train), ("test", self.test)):
            if rows is not None:
                outcome = self.model.outcome.describe(rows.labels)
                text += f" {len(rows):,} {name} rows: {outcome}."
        return text


def dimension_png(model: Ensemble) -> bytes:
    plot = method_of(model.settings).dimension_card(model.main).plot
    assert plot is not None
    return to_file(plot, "png")


def member_cards(model: Ensemble) -> list[Card]:
    method = method_of(model.settings)
    dimension = [] if model.panel else [method.dimension_card(model.main)]
    return [*dimension, *method.member_cards(model.main)]


def _affordable_rows(model: Ensemble) -> int:
    """Estimate how many rows the model can predict in about a second."""
    features = len(model.preparations[0].scaler.columns)
    # An activation costs as much as some tens of multiplications.
    activations = 50 * model.settings.model.hidden * model.settings.model.depth
    work = sum(
        c.draws * (len(c.fitted.posterior.mu) + activations) + features * c.fitted.posterior.dim
        for c in model.components
    )
    return int(np.clip(_MULTIPLICATIONS / max(work, 1), _LEAST_ROWS, _MOST_ROWS))
