"""The tables of scores with their intervals, which pages show and commands print."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rpvbnn.ensemble.model import Ensemble
from rpvbnn.evaluation.diagnostics import diagnostics, differences, scores
from rpvbnn.evaluation.outcomes import Outcomes
from rpvbnn.io.names import examples
from rpvbnn.report.page import Grid, Panel, Tile
from rpvbnn.report.summary import ALL_SCORE_TITLES, format_score, score_name

# The first of each is the likelihood's headline.
LEADING = {
    "classification": ("auc", "balanced_accuracy", "log_loss"),
    "regression": ("r2", "rmse", "mae"),
    "survival": ("concordance",),
}
_TILES = ("auc", "sensitivity", "specificity", "accuracy", "balanced_accuracy", "log_loss")
_BATCHES_SHOWN = 30


def score_table(outcomes: Outcomes) -> pd.DataFrame:
    """`diagnostics`, without the partial likelihood, which grows with the number of rows."""
    table = diagnostics(outcomes)
    survival = outcomes.likelihood.task == "survival"
    return table.drop("log_loss", errors="ignore") if survival else table


def score_tiles(table: pd.DataFrame, kind: str) -> list[Tile]:
    names = [name for name in _TILES if name in table.index] or list(table.index)
    return [
        Tile(
            ALL_SCORE_TITLES[name],
            format_score(name, table.estimate[name]),
            f"95%: {_interval(name, table)}, {kind}",
        )
        for name in names
    ]


def score_panel(outcomes: Outcomes, table: pd.DataFrame) -> Panel:
    """`table` is the outcomes' `score_table`."""
    groups = len(np.unique(outcomes.groups))
    unit = "sample" if groups == len(set(outcomes.samples)) else f"of the {groups:,} groups"
    sentence = f"The intervals count each {unit} once."
    if (positive := outcomes.target_class) is not None:
        share = np.mean(outcomes.labels == outcomes.classes[positive])
        sentence += (
            f" The positive class is '{outcomes.classes[positive]}'; the predictive values hold "
            f"only where it is as common as here, {share:.0%}."
        )
    rows = [
        [ALL_SCORE_TITLES[name], format_score(name, value), _interval(name, table)]
        for name, value in table.estimate.to_dict().items()
    ]
    grid = Grid(["Score", "Estimate", "95% interval"], rows)
    return Panel("Scores", sentence, grid=grid, badge=outcomes.kind)


def batch_panels(model: Ensemble) -> list[Panel]:
    """The held-out estimate for each batch, alone and aligned; none without batches."""
    held_out, alone = model.findings.held_out, Outcomes.held_out(model)
    if held_out is None or alone is None or held_out.batches is None:
        return []
    ways = {"": alone}
    if aligned := model.for_batches and Outcomes.held_out(model.for_batches):
        ways[", aligned"] = aligned
    first, *others = LEADING[model.likelihood.task][:2]
    counts, rows = pd.Series(held_out.batches).value_counts(sort=False), []
    shown = counts.nlargest(_BATCHES_SHOWN).sort_index()
    for batch, count in [*shown.items(), (None, len(held_out.batches))]:
        own = (held_out.batches == batch) | (batch is None)
        rows.append(["All" if batch is None else str(batch), f"{count:,}"])
        for outcomes in ways.values():
            table = diagnostics(outcomes.take(own))
            rows[-1].append(with_interval(first, table))
            rows[-1] += [format_score(name, table.estimate.get(name)) for name in others]
    if held_out.by_cohort:
        title = "Each cohort left out"
        sentence = "Each was predicted by members fitted on other cohorts, as a new one would be."
    else:
        title = "By batch"
        sentence = (
            "Whole batches could not be held out: that takes three, with every class in two and "
            "no group in two. So these figures do not show how a new batch would fare."
        )
    sentence += " Aligned figures are for a batch that is scaled by its own rows." * (len(ways) > 1)
    sentence += f" The {len(shown)} largest are listed." * (len(shown) < len(counts))
    names = [ALL_SCORE_TITLES[name] + way for way in ways for name in (first, *others)]
    grid = Grid(["Batch", "Samples", *names], rows)
    return [Panel(title, sentence, grid=grid, wide=True, badge=alone.kind)]


def covariate_panels(model: Ensemble) -> list[Panel]:
    """What the features add to the covariates; none without those."""
    held_out, both = model.findings.held_out, Outcomes.held_out(model)
    if held_out is None or both is None or held_out.covariates_only is None:
        return []
    both = replace(both, decided=None)  # the threshold is this model's, and not the other's
    plain = replace(both, predictive=held_out.covariates_only)
    gaps, names = differences(both, plain), LEADING[model.likelihood.task]
    without, ours = scores(plain), scores(both)
    rows = [
        [
            ALL_SCORE_TITLES[name],
            *(format_score(name, found[name]) for found in (without, ours)),
            with_interval(name, gaps),
        ]
        for name in names
    ]
    clear = gaps.low.get(names[0], 0) > 0
    sentence = (
        f"The features add {'' if clear else 'nothing clear '}to "
        f"{examples(model.inputs.covariates, 8)}: the 95% interval of the gain in "
        f"{score_name(names[0])} {'lies' if clear else 'does not lie'} above 0."
    )
    grid = Grid(["Score", "Covariates alone", "With the features", "Difference"], rows)
    return [Panel("What the features add", sentence, grid=grid, wide=True, badge=both.kind)]


def with_interval(name: str, table: pd.DataFrame) -> str:
    if name not in table.index:
        return "n/a"
    return f"{format_score(name, table.estimate[name])} ({_interval(name, table)})"


def _interval(name: str, table: pd.DataFrame) -> str:
    ends = table.low[name], table.high[name]
    return "n/a" if np.isnan(ends).any() else " to ".join(format_score(name, end) for end in ends)
