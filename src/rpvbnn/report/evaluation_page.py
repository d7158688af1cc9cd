"""The report on a comparison over several splits, and the parts that are printed as well."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rpvbnn.display.page import Card, Grid, Page, Section
from rpvbnn.display.plots import BLUE, GREY, ORANGE, label, new_figure
from rpvbnn.evaluation.comparison import Comparison, Standings
from rpvbnn.evaluation.contenders import title_of
from rpvbnn.io.notes import WARNING
from rpvbnn.outcomes.base import Request, Scored
from rpvbnn.outcomes.scores import LOSSES, SCORE_TITLES, format_mean, format_score, score_name
from rpvbnn.report.feature_cards import feature_card
from rpvbnn.report.model_page import member_cards
from rpvbnn.report.performance import score_card, score_tiles, with_interval

_TESTED = "test rows"
_ALIGNED = (
    "Each batch that was left out is scaled by its own unlabelled rows, unless it has under ten. "
    "The baselines take it to have the training mix of outcomes."
)


def evaluation_report(
    comparison: Comparison, *, title: str, description: str, notes: Sequence[str]
) -> str:
    """Render a comparison as one self-contained HTML page."""
    alone = comparison.alone
    method = _method_title(comparison.alone)
    dots = f"A dot is one {'batch' if comparison.by_cohort else 'split'}, and a bar the mean."
    dots += " The dashed line is the majority rate." * (comparison.majority_rate is not None)
    compared = [
        *_table_cards(alone),
        *_batch_cards(comparison),
        Card("Split by split", dots, _splits_plot(comparison), wide=True, badge=_TESTED),
    ]
    sections = [Section("The comparison", _design_sentence(comparison), compared)]
    if comparison.aligned is not None:
        sections.append(
            Section("With each batch aligned", _ALIGNED, _table_cards(comparison.aligned))
        )
    # Some cards count their rows as independent.
    rows = np.concatenate([split.test for split in comparison.splits])
    once = alone.own.take(np.unique(rows, return_index=True)[1])
    drawn = once.outcome.cards(replace(once, splits=None), None, Request())
    lead = (
        "The scores are means over the splits. The other plots and tables show each tested "
        "sample once, as the first split that set it aside predicted it."
    )
    sections += [
        Section(f"How well {method} predicts", lead, [_own_card(alone), *drawn]),
        *_first_split(comparison, drawn),
        Section("How the data was read", description, bullets=notes),
    ]
    warnings = [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]
    tiles = score_tiles(alone.own, alone.intervals)
    verdict = (
        ""
        if _signal_warning(comparison)
        else f"{method} predicts the test rows better than {comparison.baseline}."
    )
    found = [*_alerts(comparison), *warnings]
    return Page(f"Evaluation of {title}", found, tiles, sections, verdict).html()


def evaluation_text(comparison: Comparison) -> str:
    """Render a comparison's tables for a terminal."""

    def text(card: Card, lead: str = "") -> str:
        assert card.grid is not None
        return f"{lead or card.sentence}\n\n{card.grid.text()}"

    def tables(standings: Standings, lead: str) -> list[str]:
        scores, *gaps = _table_cards(standings)
        return [text(scores, lead), *map(text, gaps)]

    own = _own_card(comparison.alone)
    paragraphs = [
        *tables(comparison.alone, _design_sentence(comparison)),
        text(own, f"{_method_title(comparison.alone)} in detail. {own.sentence}"),
        *(tables(comparison.aligned, _ALIGNED) if comparison.aligned else ()),
        *map(text, _batch_cards(comparison)),
        *_alerts(comparison),
    ]
    return "\n\n".join(paragraphs)


def _design_sentence(comparison: Comparison) -> str:
    count = len(comparison.splits)
    first = comparison.splits[0]
    own = comparison.alone.own
    if comparison.by_cohort:
        parts = [
            f"Mean ± standard deviation over {count} splits that each leave whole batches out.",
            "Each test row is predicted alone.",
        ]
    else:
        over = f"Mean ± standard deviation over {count} stratified splits"
        aside = f"{len(own.labels) / count:,.0f} of {len(first.train) + len(first.test):,} samples"
        parts = [
            f"{over if count > 1 else 'One stratified split'}, with {aside} set aside for testing."
        ]
    if comparison.grouped:
        parts.append("Each group stays on one side.")
    if comparison.majority_rate is not None:
        parts.append(f"The majority rate is {comparison.majority_rate:.1%}.")
    model = comparison.first.model
    if len(comparison.alone.scored) > 1:
        if comparison.logged:
            parts.append("The values are skewed, so the baselines get their logarithms.")
        if model and model.panel:
            parts.append(
                f"Only {_method_title(comparison.alone)} is held to {len(model.panel)} features."
            )
    return " ".join(parts)


def _table_cards(standings: Standings) -> list[Card]:
    """Tabulate every contender's scores, and the method's differences from each baseline."""
    outcome = standings.own.outcome
    names = outcome.tabulated
    rows = [
        [title_of(contender, outcome), *(format_mean(name, **scores[name]) for name in names)]
        for contender, scores in standings.summary().items()
    ]
    errors = [score_name(name) for name in names if name in LOSSES]
    reading = f"Higher is better{', except for ' * bool(errors)}{' and '.join(errors)}."
    grid = Grid([outcome.model_heading, *(SCORE_TITLES[name] for name in names)], rows)
    cards = [Card("All contenders", reading, grid=grid, wide=True, badge=_TESTED)]
    if gaps := standings.differences:
        rows = [
            [title_of(baseline, outcome), *(with_interval(name, table) for name in outcome.leading)]
            for baseline, table in gaps.items()
        ]
        grid = Grid(["Baseline", *(SCORE_TITLES[name] for name in outcome.leading)], rows)
        sentence = (
            f"{_method_title(standings)} less each baseline on the same rows, with 95% intervals. "
            "One that holds 0 shows no clear difference."
        )
        cards.append(Card("Paired differences", sentence, grid=grid, wide=True, badge=_TESTED))
    return cards


def _own_card(standings: Standings) -> Card:
    card = score_card(standings.own, standings.intervals)
    if standings.own.calls is None:
        return card
    called = "It is called at the threshold that each split's model picked for the specificity."
    return replace(card, sentence=f"{card.sentence} {called}")


def _batch_cards(comparison: Comparison) -> list[Card]:
    if not comparison.by_cohort:
        return []
    outcome = comparison.alone.own.outcome
    name = outcome.headline
    rows = []
    for split, (_, own) in zip(comparison.splits, comparison.scores.groupby("split"), strict=True):
        pairs = own[[name, f"aligned_{name}"]].to_numpy()
        cells = [" / ".join(format_score(name, value) for value in pair) for pair in pairs]
        rows.append([str(split.batch), f"{len(split.test):,}", *cells])
    titles = [title_of(contender, outcome) for contender in comparison.alone.scored]
    sentence = f"The {score_name(name)} of each batch left out: with each row alone / aligned."
    grid = Grid(["Batch", "Samples", *titles], rows)
    return [Card("Each batch left out", sentence, grid=grid, wide=True, badge=_TESTED)]


def _alerts(comparison: Comparison) -> list[str]:
    return [*filter(None, [_signal_warning(comparison)]), *comparison.notes.values()]


def _signal_warning(comparison: Comparison) -> str:
    alone, majority = comparison.alone, comparison.majority_rate
    method = _method_title(alone)
    scores = next(iter(alone.summary().values()))
    if not alone.signal_found:
        why = "There may be none, or too few samples to show it."
        if comparison.aligned is not None and comparison.aligned.signal_found:
            why = "It finds one only with each batch aligned."
        finding = f"on the test rows it is not clearly better than {comparison.baseline}"
        return f"{method} found no signal: {finding}. {why}"
    if majority is not None and (scores["accuracy"]["mean"] or 0) <= majority:
        return f"The accuracy of {method} is no better than the majority rate."
    return ""


def _first_split(comparison: Comparison, drawn: Sequence[Card]) -> list[Section]:
    """Report on the first split's model, with the cards that only a single model can fill."""
    model = comparison.first.model
    prediction = comparison.first.prediction
    if model is None:
        return []
    own = comparison.alone.own.take(np.arange(len(prediction.total)))
    scored = Scored.predicted(prediction, own.labels, own.samples, own.groups, _TESTED)
    scored = scored.within(own.batches)
    shown = {card.title for card in drawn}
    cards = [
        *(c for c in model.outcome.cards(scored, prediction, Request()) if c.title not in shown),
        feature_card(model),
        *member_cards(model),
    ]
    lead = "From that split's training rows alone; the fit command uses all rows."
    return [Section("What the first split's model found", lead, cards)]


def _method_title(standings: Standings) -> str:
    return title_of(next(iter(standings.scored)), standings.own.outcome)


def _splits_plot(comparison: Comparison) -> Figure:
    outcome = comparison.alone.own.outcome
    figure, row = new_figure(len(outcome.plotted), 10 / len(outcome.plotted))
    contenders = list(comparison.scores.groupby("contender", sort=False))
    offsets = np.linspace(-0.2, 0.2, len(comparison.splits) + 2)[1:-1]
    for axes, name in zip(row, outcome.plotted, strict=True):
        for place, (_, rows) in enumerate(contenders):
            tint = BLUE if place else ORANGE
            axes.plot(place + offsets, rows[name], "o", color=tint, ms=4, alpha=0.6)
            axes.hlines(rows[name].mean(), place - 0.3, place + 0.3, color=tint, lw=2)
        titles = [title_of(str(one), outcome).removesuffix(" regression") for one, _ in contenders]
        axes.set_xticks(range(len(titles)), [t.replace(" ", "\n") for t in titles], fontsize=8)
        axes.set_xlim(-0.6, len(titles) - 0.4)
        label(axes, "", SCORE_TITLES[name])
    if comparison.majority_rate is not None:
        row[0].axhline(comparison.majority_rate, color=GREY, ls="--", lw=1)
        row[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure
