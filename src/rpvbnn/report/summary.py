"""What a fit found, in the sentences and tables of scores that pages and commands share."""

import platform
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from rpvbnn.display.page import Card, Grid, Section, Tile
from rpvbnn.methods import method_of
from rpvbnn.model.blocks import BlockModel
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes import scores
from rpvbnn.outcomes.adjustment import adjusters, regress
from rpvbnn.outcomes.base import Scored
from rpvbnn.outcomes.scores import SCORE_TITLES, format_score, score_intervals, score_name
from rpvbnn.parts import TARGET
from rpvbnn.version import __version__

VIEW_TITLES = {
    "raw": "values as given",
    "panel": "values as the panel takes them",
    "log": "logarithms",
    "rank": "ranks within each feature",
    "sample_rank": "ranks within each sample",
    "gaps": "ranks with gaps as the lowest values",
    "slope": "slopes between neighbouring features",
}
_NO_SIGNAL = (
    "This fit found no signal in the features: {judged}, it is not clearly better than {baseline}. "
    "There may be none, or too few samples to show it. Do not rely on {what}."
)
_ONLY_ALIGNED = (
    "This fit found no signal in samples that stand alone, but it found one once each batch was "
    "aligned by its own rows. Predict whole batches only, and have them aligned."
)
_PAPER = "Liu, Bhattacharya and Maiti, 2022, doi:10.1109/TNNLS.2022.3172276"
_BATCHES_SHOWN = 30


def caveats(model: Ensemble) -> list[str]:
    """List the warnings that a reader must see before trusting the fit."""
    found = []
    if model.findings.signal_found is False:
        aligned = model.for_batches is not None and model.for_batches.findings.signal_found
        judged = "on held-out samples" if model.held_out else "by its Bayes factor"
        what = "its predictions, " * (not model.inputs.covariates) + "its dimension or its ranking"
        verdict = _NO_SIGNAL.format(judged=judged, baseline=model.findings.baseline, what=what)
        found.append(_ONLY_ALIGNED if aligned else verdict)
    if diverged := model.findings.members["diverged"].sum():
        found.append(
            f"Members that diverged and have no weight: {diverged}. Try a lower trainer.lr."
        )
    return found + method_of(model.settings).caveats(model.main)


def view_title(name: str) -> str:
    """Name a view, or the views of several blocks."""
    return _listed(list(dict.fromkeys(VIEW_TITLES[own] for own in name.split("+"))))


def threshold_sentence(model: Ensemble) -> str:
    note = model.outcome.threshold_note(model.aligned_outcome)
    own = " A new sample gets the threshold that gives this specificity with its own blocks."
    return note + own * bool(note and model.calibrates_by_blocks)


def signal_sentence(model: Ensemble) -> str:
    """Say that a signal was found, or return "". `caveats` warns if none was."""
    finding = "on held-out samples the features do clearly better"
    if model.held_out is None:
        finding = "by the Bayes factor, the features do better"
    sentence = f"There is a signal: {finding} than {model.findings.baseline}."
    return sentence * bool(model.findings.signal_found)


def view_sentence(model: Ensemble) -> str:
    shares = [
        f"{VIEW_TITLES.get(view, view)} {weight:.0%} ({view})"
        for view, weight in model.view_weights.items()
        if weight >= 0.005
    ]
    return f"The weight lies on: {', '.join(shares)}."


def methods_section(model: Ensemble, use: str = "") -> Section:
    """Write a methods paragraph for a paper. `use` says what else was done with the model."""
    settings, members = model.settings, model.findings.members
    views = members["view"].unique()
    covariates = model.inputs.covariates
    sentences = [
        f"The outcome was predicted from {len(model.schema.names) - len(covariates):,} features "
        f"by an average of variational Bayesian neural networks with "
        f"{model.outcome.likelihood_name}, each on a projection of the features ({_PAPER}).",
        settings.method
        and f"The members were chosen and weighted by {settings.to_dict()['method'][TARGET]}.",
        f"The networks were tried on these views: {_listed([VIEW_TITLES[v] for v in views])}. "
        "Any values beyond an assay's limits were placed just outside the measured range, other "
        "missing values were imputed with the means, and the features were scaled.",
        _blocks(model),
        model.outcome.scale_note(),
        covariates and f"Every network also took {_listed(list(covariates))}, without projection.",
        settings.preprocess.screen
        and f"The {settings.preprocess.screen:,} features with the strongest tests were kept.",
        model.panel
        and f"A panel of {len(model.panel)} was chosen in the order of entry into a lasso path, "
        "anew within each fold.",
        f"Of {len(members):,} networks on {_listed(list(members['family'].unique()))} "
        f"projections, {model.kept_members} were kept, and weighted "
        f"{model.findings.weighted_by}.",
        _validation(model),
        threshold_sentence(model),
        use,
        "The 95% intervals rest on a jackknife over independent samples or groups, in Wilson's "
        "form for shares, with the variance doubled for cross-validated scores.",
        f"The software was rpvbnn {__version__} (Python {platform.python_version()}, PyTorch "
        f"{torch.__version__}, NumPy {np.__version__}), and the seed of the fit {settings.seed}.",
    ]
    return Section("Methods", " ".join(str(sentence) for sentence in sentences if sentence))


def _blocks(model: Ensemble) -> str:
    if not (blocks := model.inputs.blocks):
        return ""
    sizes = _listed([f"{name} ({len(features):,})" for name, features in blocks.items()])
    sentence = f"The features came from the blocks {sizes}, each with its own transformation."
    if not isinstance(model, BlockModel):
        return sentence
    return (
        f"{sentence} A model was fitted to each of {_listed([*model.parts])}, on the samples that "
        "had those blocks, weighted to the whole study's mix of outcomes. A sample was predicted "
        "by a weighted sum of the outputs of the models whose blocks it had."
    )


def _validation(model: Ensemble) -> str:
    if (held_out := model.held_out) is None:
        return ""
    rows, groups = len(held_out.groups), len(np.unique(held_out.groups))
    folds = model.findings.members["fold"].nunique()
    return (
        f"Performance was estimated on {rows:,} samples by {folds}-fold cross-validation"
        + " with whole batches as the folds" * held_out.by_cohort
        + f", keeping each of {groups:,} groups together" * (groups < rows)
        + "; each fold's weights were set on the other folds."
    )


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def score_line(scored: Scored) -> str:
    """Write the main scores on one line."""
    found = scored.scores()
    return ", ".join(
        f"{score_name(n)} {format_score(n, found[n])}" for n in scored.outcome.tabulated
    )


def score_tiles(scored: Scored, table: pd.DataFrame) -> list[Tile]:
    """Make the headline figures of a page from the `score_intervals` of these rows."""
    tiles = []
    for name in scored.outcome.tiled:
        if name in table.index:
            aside = f"95%: {_interval(name, table)}, {scored.kind}"
            tiles.append(Tile(SCORE_TITLES[name], format_score(name, table.estimate[name]), aside))
    return tiles


def score_card(scored: Scored, table: pd.DataFrame) -> Card:
    """Tabulate the scores. `table` holds the `score_intervals` of these rows."""
    groups = len(np.unique(scored.groups))
    unit = "sample" if groups == scored.sample_count else f"of the {groups:,} groups"
    sentence = f"The intervals count each {unit} once."
    sentence += " Samples are compared only within their batch." * (scored.batches is not None)
    sentence = f"{sentence} {scored.outcome.score_note(scored)}".strip()
    rows = [
        [SCORE_TITLES[name], format_score(name, value), _interval(name, table)]
        for name, value in table.estimate.to_dict().items()
    ]
    grid = Grid(["Score", "Estimate", "95% interval"], rows)
    return Card("Scores", sentence, grid=grid, badge=scored.kind)


def batch_cards(model: Ensemble) -> list[Card]:
    """Tabulate each batch's held-out scores, alone and aligned, if there are batches."""
    held_out = model.held_out
    alone = Scored.held_out(model.outcome)
    if held_out is None or alone is None or held_out.batches is None:
        return []
    ways = {"": alone}
    if aligned := model.for_batches and Scored.held_out(model.for_batches.outcome):
        ways[", aligned"] = aligned
    first, *others = model.outcome.leading[:2]
    counts = pd.Series(held_out.batches).value_counts(sort=False)
    rows = []
    shown = counts.nlargest(_BATCHES_SHOWN).sort_index()
    for batch, count in [*shown.items(), (None, len(held_out.batches))]:
        own = (held_out.batches == batch) | (batch is None)
        rows.append(["Within all" if batch is None else str(batch), f"{count:,}"])
        for scored in ways.values():
            table = score_intervals(scored if batch is None else scored.take(own).within(None))
            rows[-1].append(with_interval(first, table))
            rows[-1] += [format_score(name, table.estimate.get(name)) for name in others]
    if held_out.by_cohort:
        title = "Each cohort left out"
        sentence = "Each was predicted by members fitted on other cohorts, as a new one would be."
    else:
        title = "By batch"
        sentence = (
            "Whole batches could not be held out: that takes three, which share their outcomes "
            "and not their groups. So these figures do not show how a new batch would fare."
        )
    sentence += " Aligned figures are for a batch that is scaled by its own rows." * (len(ways) > 1)
    sentence += f" The {len(shown)} largest are listed." * (len(shown) < len(counts))
    names = [SCORE_TITLES[name] + way for way in ways for name in (first, *others)]
    grid = Grid(["Batch", "Samples", *names], rows)
    return [Card(title, sentence, grid=grid, wide=True, badge=alone.kind)]


def without_features(model: Ensemble) -> Scored | None:
    """Predict the held-out rows from their covariates and their batch's mix, if they have any."""
    held_out = model.held_out
    scored = Scored.held_out(model.outcome)
    if held_out is None or scored is None:
        return None
    likelihood, rows = model.likelihood, len(scored.labels)
    predictive = held_out.covariates_only
    if scored.batches is not None:
        targets = likelihood.encode(scored.labels)
        weights = likelihood.unit_weights(targets, scored.groups)
        start = likelihood.guess(rows) if predictive is None else predictive
        batches = adjusters(rows, scored.batches)
        predictive, _ = regress(likelihood, targets, weights, start, batches)
        predictive = predictive.round(9)  # so that a batch's rows tie
    if predictive is None:
        return None
    outcome = replace(model.outcome, likelihood=likelihood.calibrated(predictive, scored.labels))
    return replace(scored, outcome=outcome, predictive=predictive, calls=None)


def gain_card(model: Ensemble, plain: Scored) -> Card:
    """Tabulate what the features add to the predictions of `without_features`."""
    both = Scored.held_out(model.outcome)
    assert both is not None
    both = replace(both, calls=None)  # the threshold is this model's, and not the other's
    gaps = scores.differences(both, plain)
    without, ours = plain.scores(), both.scores()
    rows = []
    for name in model.outcome.leading:
        values = [format_score(name, found[name]) for found in (without, ours)]
        rows.append([SCORE_TITLES[name], *values, with_interval(name, gaps)])
    sentence = (
        f"The features add {'' if model.findings.signal_found else 'nothing clear '}to "
        f"{model.findings.baseline}. A likelihood ratio judges that, as it is keener than these "
        "95% intervals."
    )
    grid = Grid(["Score", "Without the features", "With the features", "Difference"], rows)
    return Card("What the features add", sentence, grid=grid, wide=True, badge=both.kind)


def with_interval(name: str, table: pd.DataFrame) -> str:
    if name not in table.index:
        return "n/a"
    return f"{format_score(name, table.estimate[name])} ({_interval(name, table)})"


def _interval(name: str, table: pd.DataFrame) -> str:
    ends = table.low[name], table.high[name]
    return "n/a" if np.isnan(ends).any() else " to ".join(format_score(name, end) for end in ends)
