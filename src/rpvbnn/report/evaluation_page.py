"""The report on a comparison over several splits, and the parts that are printed as well."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rpvbnn.evaluation.comparison import Comparison, Standings
from rpvbnn.evaluation.contenders import title_of
from rpvbnn.evaluation.outcomes import Outcomes
from rpvbnn.io.notes import WARNING
from rpvbnn.report.canvas import BLUE, GREY, ORANGE, label, new_figure
from rpvbnn.report.feature_panels import feature_panel
from rpvbnn.report.page import Grid, Page, Panel, Section
from rpvbnn.report.prediction_panels import prediction_panels
from rpvbnn.report.predictions import Predicted
from rpvbnn.report.score_panels import LEADING, score_name, score_panel, score_tiles, with_interval
from rpvbnn.report.search_panels import dimension_panel, member_panels
from rpvbnn.report.summary import ALL_SCORE_TITLES, SCORE_TITLES, format_score

_TESTED = "test rows"
_PLOTTED = {
    "classification": ("accuracy", "log_loss"),
    "regression": ("r2", "rmse"),
    "survival": ("concordance",),
}
ALIGNED = (
    "Each batch that was left out is scaled by its own unlabelled rows, unless it has under ten. "
    "That assumes a mix of outcomes like that in training."
)


def evaluation_report(
    comparison: Comparison, *, title: str, description: str, notes: Sequence[str]
) -> str:
    """One self-contained HTML page."""
    alone, method = comparison.alone, method_title(comparison.alone)
    dots = f"A dot is one {'batch' if comparison.by_cohort else 'split'}, and a bar the mean."
    dots += " The dashed line is the majority rate." * (comparison.majority_rate is not None)
    compared = [
        *table_panels(alone),
        *batch_panels(comparison),
        Panel("Split by split", dots, _splits_plot(comparison), wide=True, badge=_TESTED),
    ]
    sections = [Section("The comparison", design_sentence(comparison), compared)]
    if comparison.aligned is not None:
        sections.append(
            Section("With each batch aligned", ALIGNED, table_panels(comparison.aligned))
        )
    # Some panels count their rows as independent.
    rows = np.concatenate([split.test for split in comparison.splits])
    once = alone.own.take(np.unique(rows, return_index=True)[1])
    drawn = prediction_panels(replace(once, splits=None))
    lead = (
        "The scores are means over the splits. The other panels show each tested sample once, as "
        "the first split that set it aside predicted it."
    )
    sections += [
        Section(f"How well {method} predicts", lead, [own_panel(alone), *drawn]),
        *_first_split(comparison, drawn),
        Section("How the data was read", description, bullets=notes),
    ]
    warnings = [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]
    tiles = score_tiles(alone.intervals, _TESTED)
    verdict = "" if _doubt(comparison) else f"{method} predicts the test rows better than chance."
    found = [*alerts(comparison), *warnings]
    return Page(f"Evaluation of {title}", found, tiles, sections, verdict).html()


def design_sentence(comparison: Comparison) -> str:
    count, first, own = len(comparison.splits), comparison.splits[0], comparison.alone.own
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
    if len(comparison.alone.outcomes) > 1:
        if comparison.logged:
            parts.append("The values are skewed, so the baselines get their logarithms.")
        if model and model.panel:
            parts.append(
                f"Only {method_title(comparison.alone)} is held to {len(model.panel)} features."
            )
    return " ".join(parts)


def table_panels(standings: Standings) -> list[Panel]:
    """Every contender's scores, and the first's differences from the others."""
    task = standings.own.likelihood.task
    names = list(SCORE_TITLES) if task == "classification" else list(LEADING[task])
    rows = [
        [title_of(contender, task), *(_mean_and_spread(name, scores[name]) for name in names)]
        for contender, scores in standings.summary().items()
    ]
    header = ["Classifier" if task == "classification" else "Model"]
    errors = [score_name(name) for name in names if name in ("log_loss", "rmse", "mae")]
    reading = f"Higher is better{', except for ' * bool(errors)}{' and '.join(errors)}."
    grid = Grid(header + [ALL_SCORE_TITLES[name] for name in names], rows)
    panels = [Panel("All contenders", reading, grid=grid, wide=True, badge=_TESTED)]
    if gaps := standings.differences:
        rows = [
            [title_of(contender, task), *(with_interval(name, table) for name in LEADING[task])]
            for contender, table in gaps.items()
        ]
        grid = Grid(["Baseline", *(ALL_SCORE_TITLES[name] for name in LEADING[task])], rows)
        sentence = (
            f"{method_title(standings)} less each baseline on the same rows, with 95% intervals. "
            "One that holds 0 shows no clear difference."
        )
        panels.append(Panel("Paired differences", sentence, grid=grid, wide=True, badge=_TESTED))
    return panels


def own_panel(standings: Standings) -> Panel:
    panel = score_panel(standings.own, standings.intervals)
    if standings.own.decided is None:
        return panel
    called = "It is called at the threshold that each split's model picked for the specificity."
    return replace(panel, sentence=f"{panel.sentence} {called}")


def batch_panels(comparison: Comparison) -> list[Panel]:
    if not comparison.by_cohort:
        return []
    likelihood = comparison.alone.own.likelihood
    name, rows = likelihood.headline, []
    for split, (_, own) in zip(comparison.splits, comparison.scores.groupby("split"), strict=True):
        pairs = own[[name, f"aligned_{name}"]].to_numpy()
        cells = [" / ".join(format_score(name, value) for value in pair) for pair in pairs]
        rows.append([str(split.batch), f"{len(split.test):,}", *cells])
    titles = [title_of(contender, likelihood.task) for contender in comparison.alone.outcomes]
    sentence = f"The {score_name(name)} of each batch left out: with each row alone / aligned."
    grid = Grid(["Batch", "Samples", *titles], rows)
    return [Panel("Each batch left out", sentence, grid=grid, wide=True, badge=_TESTED)]


def alerts(comparison: Comparison) -> list[str]:
    return [*filter(None, [_doubt(comparison)]), *comparison.notes.values()]


def _doubt(comparison: Comparison) -> str:
    alone, majority = comparison.alone, comparison.majority_rate
    method, scores = method_title(alone), next(iter(alone.summary().values()))
    if not alone.signal_found:
        why = "There may be none, or too few samples to show it."
        if comparison.aligned is not None and comparison.aligned.signal_found:
            why = "It finds one only with each batch aligned."
        finding = "on the test rows it does no better than chance allows"
        return f"{method} found no signal: {finding}. {why}"
    if majority is not None and (scores["accuracy"]["mean"] or 0) <= majority:
        return f"The accuracy of {method} is no better than the majority rate."
    return ""


def _first_split(comparison: Comparison, drawn: Sequence[Panel]) -> list[Section]:
    """With the panels that need one model's own sets, intervals or curves."""
    model, prediction = comparison.first.model, comparison.first.prediction
    if model is None or prediction is None:
        return []
    own = comparison.alone.own.take(np.arange(len(prediction.total)))
    outcomes = Outcomes.predicted(model, prediction, own.labels, own.samples, own.groups, _TESTED)
    shown = {panel.title for panel in drawn}
    panels = [
        *(
            p
            for p in prediction_panels(outcomes, Predicted(model, prediction))
            if p.title not in shown
        ),
        feature_panel(model),
        dimension_panel(model),
        *member_panels(model),
    ]
    lead = "From that split's training rows alone; the fit command uses all rows."
    return [Section("What the first split's model found", lead, panels)]


def method_title(standings: Standings) -> str:
    return title_of(next(iter(standings.outcomes)), standings.own.likelihood.task)


def _mean_and_spread(name: str, score: Mapping[str, float | None]) -> str:
    spread = "" if score["sd"] is None else f" ± {format_score(name, score['sd'])}"
    return format_score(name, score["mean"]) + spread


def _splits_plot(comparison: Comparison) -> Figure:
    task = comparison.alone.own.likelihood.task
    figure, row = new_figure(len(_PLOTTED[task]), 10 / len(_PLOTTED[task]))
    contenders = list(comparison.scores.groupby("contender", sort=False))
    offsets = np.linspace(-0.2, 0.2, len(comparison.splits) + 2)[1:-1]
    for axes, name in zip(row, _PLOTTED[task], strict=True):
        for place, (_, rows) in enumerate(contenders):
            tint = BLUE if place else ORANGE
            axes.plot(place + offsets, rows[name], "o", color=tint, ms=4, alpha=0.6)
            axes.hlines(rows[name].mean(), place - 0.3, place + 0.3, color=tint, lw=2)
        titles = [title_of(str(one), task).removesuffix(" regression") for one, _ in contenders]
        axes.set_xticks(range(len(titles)), [t.replace(" ", "\n") for t in titles], fontsize=8)
        axes.set_xlim(-0.6, len(titles) - 0.4)
        label(axes, "", ALL_SCORE_TITLES[name])
    if comparison.majority_rate is not None:
        row[0].axhline(comparison.majority_rate, color=GREY, ls="--", lw=1)
        row[0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure
