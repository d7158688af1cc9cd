"""The Methods of a paper, written from what a fit recorded."""

from collections.abc import Iterable, Sequence

import numpy as np

from rpvbnn.data.views import MANY_FEATURES
from rpvbnn.display.page import Section, counted, listed
from rpvbnn.methods import method_of, prose
from rpvbnn.model.blocks import BlockModel
from rpvbnn.model.comparators import COVARIATES_ALONE, LASSO
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.samples import software
from rpvbnn.outcomes.base import HELD_OUT, Scored
from rpvbnn.outcomes.scores import count_groups
from rpvbnn.report.decision_curve import decided_event
from rpvbnn.report.panel_cards import methods_sentences
from rpvbnn.report.summary import VIEW_TITLES, threshold_sentence

Sentences = Iterable[object]  # of which those that are false are left out


def methods_section(
    model: Ensemble, scored: Scored | None = None, use: Sequence[str] = ()
) -> Section:
    """Write the Methods. `scored` are the report's rows, and `use` says where they are from."""
    fit = [
        *([] if model.equation else _method(model)),
        *methods_sentences(model),
        *_blocks(model),
        model.outcome.fit_note(),
        threshold_sentence(model),
    ]
    scoring = [*_cross_validation(model), *use, *_statistics(scored), _software(model)]
    paragraphs = ([*_data(model), *_preparation(model)], fit, scoring)
    text = (" ".join(str(sentence) for sentence in own if sentence) for own in paragraphs)
    return Section("Methods", "\n\n".join(text))


def comparator_sentences(model: Ensemble, names: Iterable[str]) -> list[str]:
    """Describe those of the model's comparators that a validation used."""
    kind = model.outcome.linear_model_name
    sentences = {
        LASSO: (
            f"It was compared with a lasso {kind} model of all features (logged if skewed, and "
            "standardised), which was fitted on the same training samples, with its penalty "
            "chosen by cross-validated likelihood"
            + " and none on the covariates" * bool(model.inputs.covariates)
            + "."
        ),
        COVARIATES_ALONE: f"It was compared with a {kind} model of the covariates alone.",
    }
    return [sentences[name] for name in names]


def _data(model: Ensemble) -> Sentences:
    training, inputs = model.training, model.inputs
    if training is not None:
        subjects = f" from {training.groups:,} subjects" * (training.groups < training.rows)
        if "copies" in model.findings.notes:
            subjects = f" ({training.groups:,} without exact or near copies)"
        batches = f" in {training.batches:,} batches" * (training.batches > 1)
        name = f" '{model.outcome.name}'" * bool(model.outcome.name)
        yield f"The model was developed on {training.rows:,} samples{subjects}{batches}."
        yield f"The outcome{name} was distributed as follows: {training.outcomes}."
    features = len(inputs.schema.names) - len(inputs.covariates)
    covariates = f", and as covariates {listed(inputs.covariates)}" if inputs.covariates else ""
    yield f"The candidate predictors were {counted(features, 'feature')}{covariates}."
    if inputs.blocks:
        sizes = listed(f"{name} ({len(own):,})" for name, own in inputs.blocks.items())
        yield f"The features came from the assays {sizes}, each with its own transformation."
    yield model.outcome.scale_note()


def _preparation(model: Ensemble) -> Sentences:
    settings, training = model.settings.preprocess, model.training
    views = [*(model.view_weights if model.equation else model.findings.members["view"].unique())]
    if training is not None and training.limit_cells and settings.limits:
        yield (
            f"Values beyond an assay's limits ({training.limit_cells:,}) were placed just "
            "outside their feature's measured range."
        )
    gaps = " or, in one form of the values, ranked lowest" * ("gaps" in views)
    filled = f"replaced by their feature's training mean{gaps}."
    if training is None:
        yield f"Any missing values were {filled}"
    elif training.missing_cells:
        yield (
            f"Missing values ({training.missing_cells:,}, in "
            f"{counted(training.incomplete_rows, 'sample')}) were {filled}"
        )
    else:
        yield f"No value was missing{' within an assay' * bool(model.inputs.blocks)}."
    yield model.schema.levels and "Categories were coded as indicators."
    titles = [VIEW_TITLES[view] for view in views]
    if model.equation is None:
        yield f"The features' {listed(titles)} were {'tried' if len(views) > 1 else 'used'}."
    if "log" in views:
        many = bool(model.needed[0].measured.sum() >= MANY_FEATURES)
        yield f"Logarithms had a pseudocount{', and were centred within each sample' * many}."
    scaled = "standardised" if settings.scaling == "standard" else "centred, on one common scale"
    yield (
        f"Each feature was {scaled} by the training samples"
        + ", leaving out extreme outliers" * bool(settings.wild)
        + (f", and clipped at ±{settings.clip:g} standard deviations." if settings.clip else ".")
    )
    if settings.screen and settings.screen < len(model.schema.names):
        anew = model.held_out is not None and model.settings.weighting.isolate
        yield (
            f"The {settings.screen:,} features with the strongest univariate association with the "
            f"outcome were kept, {'anew within each fold' if anew else 'on all training samples'}."
        )
    yield training is not None and training.class_weights and "The classes were weighted."


def _method(model: Ensemble) -> Sentences:
    if model.training is not None:
        return [model.training.method]
    if model.settings.method:  # whose code a saved model must not import
        return prose.any_method(model.main)
    return method_of(model.settings).describe(model.main)


def _blocks(model: Ensemble) -> Sentences:
    if isinstance(model, BlockModel):
        main = listed(model.main.inputs.blocks)
        yield (
            f"Such a model was fitted to each of {listed(model.parts)}, on the samples that had "
            f"those assays, weighted to the whole study's mix of outcomes; the counts above are "
            f"those for {main}. A sample was predicted by a weighted sum of the outputs of the "
            "models whose assays it had."
        )
        if model.held_out is None:
            yield (
                "Each assay's own score, and the loss without it, came from cross-validation of "
                "smaller fits, which had no part in the model."
            )
    if model.for_batches is not None:
        yield (
            "A second model was fitted in the same way with each batch scaled by its own samples, "
            "for new batches that are scaled likewise."
        )


def _cross_validation(model: Ensemble) -> Sentences:
    if (held_out := model.held_out) is None:
        return
    folds = model.findings.members["fold"].nunique()
    grouped = len(np.unique(held_out.groups)) < len(held_out.groups)
    yield (
        f"Internal validation was by {folds}-fold cross-validation"
        + (" with whole batches as the folds" if held_out.by_cohort else "")
        + ("" if held_out.by_cohort else f", stratified by {model.outcome.stratified_by}")
        + ", with related samples kept together" * grouped
        + f". The {'panel, shrinkage' if model.equation else 'projections, weights'}"
        + ", calibration and any threshold for each fold were set on "
        "the other folds. The features' transformations and scaling, which read no outcome, used "
        "all training samples."
    )


def _statistics(scored: Scored | None) -> Sentences:
    if scored is None:
        return
    grouped = count_groups(scored) < scored.sample_count
    if scored.batches is not None:
        yield "Scores that compare samples were computed within each batch, and then averaged."
    yield (
        f"The 95% intervals rest on a jackknife over {'subjects' if grouped else 'samples'}, in "
        "Wilson's form for shares and areas."
    )
    if line := scored.outcome.line_note():
        robust = ", with errors clustered by subject" * grouped
        yield f"The calibration slope and intercept came from {line} (statsmodels){robust}."
    if times := [f"{time:g}" for time in scored.outcome.scored_times(scored)]:
        yield (
            f"The cumulative/dynamic AUC and the Brier score at time {listed(times)} were weighted "
            "by the inverse probability of censoring."
        )
    if scored.times and scored.outcome.information(scored.labels):
        yield "Risk groups were compared by Cox regression and the log-rank test."
    if decided_event(scored) is not None:
        yield "Net benefit was assessed by decision curve analysis."
    if scored.kind == HELD_OUT:
        yield "Variances were doubled, because the folds share training samples."


def _software(model: Ensemble) -> str:
    fitted, now = model.training and model.training.software, software()
    seed = f"with the seed {model.settings.seed}"
    if fitted == now:
        return f"The software was {now}, {seed}."
    return f"The model was fitted by {fitted or 'rpvbnn'}, {seed}, and scored by {now}."
