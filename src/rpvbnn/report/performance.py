"""How well some rows were predicted: the cards that the reports of a fit and a validation share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rpvbnn.arrays import Array, Floats
from rpvbnn.display.page import Card, Grid, Tile, listed
from rpvbnn.outcomes import scores
from rpvbnn.outcomes.base import Prediction, Request, Scored
from rpvbnn.outcomes.scores import format_score, score_intervals, score_title
from rpvbnn.report.decision_curve import decision_cards

_BATCHES_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Performance:
    """The scores of some rows, computed once for both a page and the terminal.

    Attributes:
        scored: The rows.
        own: Their prediction, which knows their sets and intervals.
        request: The level of those, and the times at which to score survival.
        rivals: Simpler models' predictions of the same rows, by their titles.
    """

    scored: Scored
    own: Prediction
    request: Request
    rivals: Mapping[str, Scored] = field(default_factory=dict)

    @cached_property
    def timed(self) -> Scored:
        return self.scored.outcome.at_times(self.scored, self.own, self.request)

    @cached_property
    def table(self) -> pd.DataFrame:
        return score_intervals(self.timed)

    @cached_property
    def differences(self) -> dict[str, pd.DataFrame]:
        """The model's scores less each rival's, with paired intervals."""
        ours = replace(self.timed, calls=None)  # the threshold is this model's, and not theirs
        return {title: scores.differences(ours, theirs) for title, theirs in self.rivals.items()}

    @property
    def tiles(self) -> list[Tile]:
        return score_tiles(self.scored, self.table)

    def score_card(self) -> Card:
        return score_card(self.timed, self.table)

    def calibration_cards(self, note: str = "") -> list[Card]:
        """Tabulate the calibration slope and intercept, and the coverage of sets or intervals."""
        scored, outcome = self.scored, self.scored.outcome
        line = outcome.calibration_line(scored, self.own)
        rows = [
            [f"Calibration {name}", *_cells(found, _spec(found)), "1" if name == "slope" else "0"]
            for name, found in line.items()
        ]
        sentences = []
        if line:
            sentences.append(
                "A slope under 1 means that the predictions are too extreme, and above 1 too "
                "cautious. An intercept above 0 means that they are too low on average."
            )
        if any(np.isnan(found[0]) for found in line.values()):
            sentences.append("A figure is n/a if the samples are too few, or perfectly separated.")
        if (covered := outcome.covered(self.own, scored.labels, self.request)) is not None:
            share = _cells(scores.share_interval(scored, covered), ".1%")
            rows.append(["Coverage", *share, self.request.level])
            sentences.append(f"Coverage is how often the {outcome.covering_name} held the truth.")
        grid = Grid(["Measure", "Estimate", "95% interval", "Ideal"], rows)
        sentence = " ".join([*sentences, note]).strip()
        title = "Calibration in figures" if covered is None else "Calibration and coverage"
        card = Card(title, sentence, grid=grid, badge=scored.kind, printed=True)
        return [card] * bool(rows)

    def comparison_cards(self, title: str, sentence: str) -> list[Card]:
        """Tabulate the rivals' scores, and the model's paired differences from them."""
        ours = self.scored
        names = [*ours.outcome.leading, *(name for name in self.table.index if "@" in name)]
        if ours.calls is not None:  # which would not be the difference from its own score
            names = [name for name in names if name != "balanced_accuracy"]
        rows = []
        for rival, theirs in self.rivals.items():
            gaps, own = self.differences[rival], theirs.scores()
            for name in filter(gaps.index.__contains__, names):
                cells = score_title(name), format_score(name, own[name]), with_interval(name, gaps)
                rows.append([rival, *cells])
        losses = {scores.score_name(n.partition("@")[0]) for n in names if scores.is_loss(n)}
        reading = "The difference is this model's score less the other's, so above 0 it is ahead"
        reading += f", except in {listed(sorted(losses))}" if losses else ""
        header = ["Compared with", "Score", "Its value", "Difference (95% interval)"]
        grid = Grid(header, rows)
        sentence = f"{reading}. {sentence}"
        card = Card(title, sentence, grid=grid, wide=True, badge=ours.kind, printed=True)
        return [card] * bool(rows)

    def batch_cards(
        self, batches: Array | None, title: str, sentence: str, aligned: Scored | None = None
    ) -> list[Card]:
        """Tabulate each batch's scores. `aligned` predicts the rows with their batches aligned."""
        if batches is None or self.scored.batches is None:
            return []
        outcome, names = self.scored.outcome, batches.astype(str)
        first = outcome.headline
        shown = [first, *["sensitivity", "specificity"] * (self.scored.calls is not None)]
        counts = pd.Series(names).value_counts(sort=False)
        rows = {}
        for batch, count in counts.nlargest(_BATCHES_SHOWN).sort_index().items():
            own = names == batch
            scored = self.scored.take(own).within(None)
            table = score_intervals(scored)
            cells = {"Samples": f"{count:,}", score_title(first): with_interval(first, table)}
            cells |= {score_title(n): format_score(n, table.estimate.get(n)) for n in shown[1:]}
            for name, found in outcome.calibration_line(scored, self.own.take(own)).items():
                cells[name.capitalize()] = _cells(found, _spec(found))[0]
            if aligned is not None:
                table = score_intervals(aligned.take(own).within(None))
                cells[f"{score_title(first)}, aligned"] = with_interval(first, table)
            rows[str(batch)] = cells
        sentences = [sentence, "The slope and intercept are those of calibration."]
        if aligned is not None:
            overall = with_interval(first, score_intervals(aligned))
            sentences.append(
                f"An aligned batch is scaled by its own samples, which gives {overall} in all."
            )
        if len(rows) < len(counts):
            sentences.append(f"The {len(rows)} largest are listed.")
        grid = Grid(["Batch", *cells], [[name, *own.values()] for name, own in rows.items()])
        kind = self.scored.kind
        return [Card(title, " ".join(sentences), grid=grid, wide=True, badge=kind, printed=True)]

    def outcome_cards(self) -> list[Card]:
        """The outcome's own cards, with the decision curve after the last of their plots."""
        cards = self.scored.outcome.cards(self.scored, self.own, self.request)
        end = max((at for at, card in enumerate(cards, 1) if card.plot is not None), default=0)
        return [*cards[:end], *decision_cards(self.timed, self.rivals), *cards[end:]]


def score_tiles(scored: Scored, table: pd.DataFrame) -> list[Tile]:
    """Make the headline figures of a page from the `score_intervals` of these rows."""
    tiles = []
    for name in scored.outcome.tiled:
        if name in table.index:
            ends = _interval(name, table.low[name], table.high[name])
            aside = f"95% interval:\n{ends}\n{scored.kind}"
            tiles.append(Tile(score_title(name), format_score(name, table.estimate[name]), aside))
    return tiles


def score_card(scored: Scored, table: pd.DataFrame) -> Card:
    """Tabulate the `score_intervals` of these rows, with the headline score first."""
    outcome = scored.outcome
    units, samples = scores.count_groups(scored), scored.sample_count
    sentences = [outcome.score_note(scored)]
    if (majority := outcome.majority_rate(scored.labels)) is not None:
        sentences.append(f"Always naming the commonest class would be right in {majority:.1%}.")
    if units < samples:
        sentences.append(
            f"The intervals count the {samples:,} samples as {units:,}, since the samples of one "
            "subject, or copies of one sample, are not independent."
        )
    if scored.batches is not None:
        sentences.append("Samples are compared only within their batch.")
    names = dict.fromkeys([outcome.headline, *table.index])
    table = table.reindex(list(names))
    rows = [
        [score_title(name), format_score(name, estimate), _interval(name, *ends)]
        for name, estimate, *ends in table.itertuples()
    ]
    grid = Grid(["Score", "Estimate", "95% interval"], rows)
    sentence = " ".join(filter(None, sentences))
    return Card("Scores", sentence, grid=grid, badge=scored.kind, printed=True)


def with_interval(name: str, table: pd.DataFrame) -> str:
    return score_with_interval(name, *table.reindex([name]).iloc[0])


def score_with_interval(name: str, estimate: float, *ends: float) -> str:
    if np.isnan(estimate):
        return "n/a"
    return f"{format_score(name, estimate)} ({_interval(name, *ends)})"


def _interval(name: str, *ends: float) -> str:
    return "n/a" if np.isnan(ends).any() else " to ".join(format_score(name, end) for end in ends)


def _spec(found: Floats) -> str:
    """Two decimals suit a slope or a logarithm, but not an intercept in tiny or huge units."""
    return ".2f" if 0.1 < found[2] - found[1] < 100 else ".3g"


def _cells(found: Floats, spec: str) -> list[str]:
    """Write an estimate, and its interval, as two cells."""
    value, low, high = ("n/a" if np.isnan(one) else f"{one:z{spec}}" for one in found)
    return [value, "n/a" if "n/a" in (low, high) else f"{low} to {high}"]
