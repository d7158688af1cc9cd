"""The report on a comparison over repeated splits, and the parts that are printed as well."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from rpvbnn.data.dataset import Dataset
from rpvbnn.evaluation.comparison import Comparison
from rpvbnn.evaluation.contenders import TITLES
from rpvbnn.report.canvas import BLUE, GREY, ORANGE, label, new_figure, to_png
from rpvbnn.report.model_page import sample_names
from rpvbnn.report.page import Grid, Panel, Section, Tile, render_page
from rpvbnn.report.prediction_panels import Outcomes, prediction_panels
from rpvbnn.report.search_panels import dimension_panel, feature_panel, member_panels
from rpvbnn.report.summary import SCORE_TITLES, format_score


def evaluation_report(
    comparison: Comparison, data: Dataset, *, title: str, description: str, notes: Sequence[str]
) -> str:
    """One self-contained HTML page. `data` is what was split."""
    method, scores = next(iter(comparison.summary().items()))
    tiles = [
        Tile(heading, _mean_and_spread(name, scores[name]), f"{TITLES[method]}, test rows")
        for name, heading in SCORE_TITLES.items()
    ]
    header, *rows = score_rows(comparison)
    reading = "Higher is better, except for log-loss. A gap smaller than the spread may be chance."
    dots = "A dot is one split, and a bar the mean. The dashed line is the majority rate."
    compared = [
        Panel("Scores", reading, grid=Grid(header, rows), wide=True, badge="test rows"),
        Panel("Split by split", dots, _splits_png(comparison), wide=True, badge="test rows"),
    ]
    outcomes = Outcomes(
        comparison.probabilities,
        np.unique(data.labels),
        data.labels[comparison.rows],
        sample_names(data)[comparison.rows],
        "test rows",
    )
    pooled = "The test rows of all splits together, so a sample can count more than once."
    sections = [
        Section("How the data was read", description, bullets=notes),
        Section("The comparison", design_sentence(comparison, data), compared),
        Section(f"How well {TITLES[method]} predicts", pooled, prediction_panels(outcomes)),
    ]
    if model := comparison.first_model:
        panels = [dimension_panel(model), feature_panel(model), *member_panels(model)]
        lead = "From that split's training rows alone; the fit command uses all rows."
        sections.append(Section("What the first split's model found", lead, panels))
    heading = f"Evaluation of {title}"
    return render_page(heading, alerts=alerts(comparison), tiles=tiles, sections=sections)


def design_sentence(comparison: Comparison, data: Dataset) -> str:
    count = comparison.splits
    over = f"Mean ± standard deviation over {count} stratified splits"
    aside = f"{len(comparison.rows) / count:,.0f} of {len(data):,} samples set aside for testing"
    grouped = " Each group stays on one side." * (data.groups is not None)
    return (
        f"{over if count > 1 else 'One stratified split'}, with {aside}.{grouped} "
        f"The majority rate is {comparison.majority_rate:.1%}."
    )


def score_rows(comparison: Comparison) -> list[list[str]]:
    """A header, then a row for each contender."""
    return [["Classifier", *SCORE_TITLES.values()]] + [
        [TITLES[contender], *(_mean_and_spread(name, scores[name]) for name in SCORE_TITLES)]
        for contender, scores in comparison.summary().items()
    ]


def alerts(comparison: Comparison) -> list[str]:
    method, scores = next(iter(comparison.summary().items()))
    if not comparison.signal_found:
        return [
            f"{TITLES[method]} found no signal: on the test rows it does no better than chance "
            "allows. There may be none, or too few samples to show it."
        ]
    if (scores["accuracy"]["mean"] or 0) <= comparison.majority_rate:
        return [f"The accuracy of {TITLES[method]} is no better than the majority rate."]
    return []


def _mean_and_spread(name: str, score: Mapping[str, float | None]) -> str:
    spread = "" if score["sd"] is None else f" ± {format_score(name, score['sd'])}"
    return format_score(name, score["mean"]) + spread


def _splits_png(comparison: Comparison) -> bytes:
    figure, row = new_figure(2)
    contenders = list(comparison.scores.groupby("contender", sort=False))
    offsets = np.linspace(-0.2, 0.2, comparison.splits + 2)[1:-1]
    for axes, name in zip(row, ("accuracy", "log_loss"), strict=True):
        for place, (_, rows) in enumerate(contenders):
            tint = BLUE if place else ORANGE
            axes.plot(place + offsets, rows[name], "o", color=tint, ms=4, alpha=0.6)
            axes.hlines(rows[name].mean(), place - 0.3, place + 0.3, color=tint, lw=2)
        titles = [TITLES[str(contender)].replace(" ", "\n") for contender, _ in contenders]
        axes.set_xticks(range(len(titles)), titles)
        axes.set_xlim(-0.6, len(titles) - 0.4)
        label(axes, "", SCORE_TITLES[name])
    row[0].axhline(comparison.majority_rate, color=GREY, ls="--", lw=1)
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    return to_png(figure)
