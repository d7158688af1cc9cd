"""What a fit found, in the sentences that pages and commands share."""

from dataclasses import replace

from rpvbnn.display.page import listed
from rpvbnn.methods import method_of
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes.adjustment import adjusters, regress
from rpvbnn.outcomes.base import Prediction, Request, Scored

VIEW_TITLES = {
    "raw": "values as given",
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
            f"Networks that diverged and have no weight: {diverged}. Try a lower trainer.lr."
        )
    return found + method_of(model.settings).caveats(model.main)


def view_title(name: str) -> str:
    """Name a view, or the views of several blocks."""
    return listed(dict.fromkeys(VIEW_TITLES[own] for own in name.split("+")))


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
    weights = {view: weight for view, weight in model.view_weights.items() if weight >= 0.005}
    shares = [
        VIEW_TITLES.get(view, view) + f" ({weight:.0%})" * (len(weights) > 1)
        for view, weight in weights.items()
    ]
    return f"The model uses the features' {listed(shares)}."


def without_features(model: Ensemble, request: Request) -> Scored | None:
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
    return rival(scored, Prediction.of(outcome, predictive), request)


def rival(scored: Scored, prediction: Prediction, request: Request) -> Scored:
    """Return the same rows as a simpler model predicts them, which calls the likeliest class."""
    outcome = prediction.outcome
    theirs = replace(scored, outcome=outcome, predictive=prediction.predictive, calls=None)
    return outcome.at_times(theirs, prediction, request)
