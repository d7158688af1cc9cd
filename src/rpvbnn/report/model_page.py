"""The report on a model's fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rpvbnn.arrays import Floats
from rpvbnn.data.dataset import Dataset
from rpvbnn.display.page import Card, Grid, Page, Section, listed, wrapped
from rpvbnn.display.plots import to_file
from rpvbnn.io.notes import WARNING
from rpvbnn.methods import method_of
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.tables import feature_ranking
from rpvbnn.outcomes.base import HELD_OUT, Prediction, Request, Scored
from rpvbnn.report import feature_cards, panel_cards, summary
from rpvbnn.report.block_cards import block_cards
from rpvbnn.report.feature_cards import FEATURES_SHOWN, Samples, feature_card, sample_cards
from rpvbnn.report.methods_text import methods_section
from rpvbnn.report.performance import Performance
from rpvbnn.report.sample_table import TRAINING, sample_table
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
        "These figures are cross-validated: each of the {count} training rows was predicted by a "
        "fit that had not seen it. They estimate the result on new samples of the same kind."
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
        request: The level of sets and intervals, and the times at which to score survival.
    """

    model: Ensemble
    train: Dataset | None
    test: Dataset | None = None
    test_predictive: Floats | None = None
    request: Request = Request()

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
    def performance(self) -> Performance | None:
        if (scored := self.scored) is None:
            return None
        if scored.kind == HELD_OUT:
            return self._held_out
        return Performance(scored, Prediction.of(scored.outcome, scored.predictive), self.request)

    @cached_property
    def _held_out(self) -> Performance | None:
        """The cross-validated scores, which a report on test rows also draws on."""
        model = self.model
        names = None if self.train is None else self.train.names
        if (scored := Scored.held_out(model.outcome, names)) is None:
            return None
        plain = summary.without_features(model, self.request)
        rivals = {} if plain is None else {"Without the features": plain}
        return Performance(scored, model.outcome.cross_validated(), self.request, rivals)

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
        if signal is not False and scored.scores()["accuracy"] <= majority:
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
    def cards(self) -> list[Card]:
        """The cards on how well the model predicts."""
        blocks = [replace(card, printed=True) for card in block_cards(self.model)]
        if (own := self.performance) is None:
            return blocks
        weighted = self.model.training is not None and self.model.training.class_weights
        note = "Class weights shift the probabilities, and so the intercept." * weighted
        scores = [own.score_card(), *own.calibration_cards(note)]
        return [*scores, *self._design_cards(), *blocks, *own.outcome_cards()]

    def _design_cards(self) -> list[Card]:
        """Tabulate what the features add to batches and covariates, and each batch's scores."""
        model, own = self.model, self._held_out
        if own is None or model.held_out is None:
            return []
        gain = (
            f"The features add {'' if model.findings.signal_found else 'nothing clear '}to "
            f"{model.findings.baseline}. A likelihood ratio judges that, as it is keener than "
            "these intervals."
        )
        if own.scored.batches is not None:
            gain += " That guess is told each batch's mix, and this model is not."
        title = "By batch"
        sentence = (
            "Whole batches could not be held out: that takes three, which share their outcomes "
            "and not their subjects. So these figures do not show how a new batch would fare."
        )
        if model.held_out.by_cohort:
            title = "Each cohort left out"
            sentence = "Each was predicted by a fit on the other cohorts, as a new one would be."
        aligned = None if model.for_batches is None else Scored.held_out(model.for_batches.outcome)
        return [
            *own.comparison_cards("What the features add", gain),
            *own.batch_cards(model.held_out.batches, title, sentence, aligned),
        ]

    def page(self, title: str, notes: Sequence[str], warnings: Sequence[str] | None = None) -> Page:
        """Build the page: the signal, the scores, the samples, the features, and the networks.

        `notes` are on how the data was read. `warnings` replace the page's own on the fit.
        """
        model = self.model
        alerts = self.caveats
        tiles = []
        sections = []
        if (own := self.performance) is not None:
            tiles = [] if own.scored.kind == _TRAINING else own.tiles  # which would flatter
            sections = [Section("How well it predicts", self._lead(own.scored), self.cards)]
        samples = None if self.train is None else Samples.of(model, self.train, _TRAINING)
        drawn = sample_cards(samples) if samples else []
        if self.train is not None:
            drawn.insert(0, sample_table(model, {TRAINING: self.train, "Test": self.test}))
        technical = (
            "The model is an average of Bayesian networks, each on one projection of the features. "
            f"{summary.view_sentence(model)} The plots name the projections as the settings do."
        )
        if model.main is not model:
            technical += f" Shown are the networks on {listed(model.main.inputs.blocks)}."
        sections += [
            *([Section("On which samples", cards=drawn)] if drawn else []),
            self._features(samples),
            methods_section(model, None if own is None else own.timed, self._use()),
            *([Section("How the data was read", bullets=notes)] if notes else []),
            *(
                []
                if model.equation
                else [Section("Technical details", technical, member_cards(model))]
            ),
        ]
        alerts = [*(alerts if warnings is None else warnings), *model.findings.notes.values()]
        alerts += [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]
        verdict = summary.signal_sentence(model)
        return Page(title, list(dict.fromkeys(alerts)), tiles, sections, verdict)

    def text(self) -> str:
        """Summarise the main findings for a terminal."""
        model, findings = self.model, self.model.findings
        opening = [summary.signal_sentence(model), *self.caveats, model.outcome.scale_note()]
        parts = [*map(wrapped, opening)]
        if model.held_out is None:
            parts.append("Held-out estimate: none with this method; `rpvbnn evaluate` gives one")
            parts += [card.text() for card in block_cards(model)]
        else:
            scores, *others = (card for card in self.cards if card.printed)
            scores = replace(scores, title="Held-out estimate, by cross-validation")
            parts += [card.text() for card in (scores, *others)]
            notes = summary.threshold_sentence(model), model.outcome.calibration_note(self.request)
            parts += map(wrapped, notes)
        best = method_of(model.settings).dimension_sentence(model.main)
        dimension = f"{wrapped(summary.view_sentence(model))}\nBest dimension: {best}"
        parts.append(panel_cards.terminal_text(model) or dimension)
        if findings.signal_found is not False:
            top = feature_cards.top_features(model, self.ranking, _FEATURES_PRINTED)
            grid = feature_cards.feature_grid(top)
            title = "Top features" if model.panel is None else "The panel"
            parts.append(Grid([title, *grid.header[1:]], grid.rows).text())
            if findings.effects is not None:
                parts[-1] += f"\nEffect sizes and q-values are of the {findings.effects.scale}."
            parts.append(wrapped(feature_cards.stand_in_sentence(self.ranking)))
        return "\n\n".join(filter(None, parts))

    def _lead(self, scored: Scored) -> str:
        shown = len(scored.labels)
        total = len(self.test or self.train or scored.labels)
        count = f"{total:,}" if shown == total else f"a random {shown:,} of the {total:,}"
        lead = _LEADS[scored.kind].format(count=count)
        return f"{lead} {summary.threshold_sentence(self.model)}".strip()

    def _use(self) -> list[str]:
        """Write the sentences of the Methods that hold for this page alone."""
        use = []
        if self.test is not None:
            use.append(
                f"Performance was measured on {len(self.test):,} test samples that took no part "
                f"in the fit: {self.model.outcome.describe(self.test.labels)}."
            )
        elif self.model.held_out is None:
            use.append("No sample was held out, so performance is apparent, and optimistic.")
        if self.model.findings.effects is not None:
            use.append(
                "Each feature's own association with the outcome was tested by regression, with "
                "the Benjamini-Hochberg correction."
            )
        return use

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
