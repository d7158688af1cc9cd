"""What a fit found, as numbers and as the sentences that pages and commands share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpvbnn.ensemble.calibration import class_thresholds
from rpvbnn.ensemble.convergence import late_rise, leaders
from rpvbnn.ensemble.decision import threshold
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.io.names import examples
from rpvbnn.likelihoods import Categorical
from rpvbnn.likelihoods.class_scores import majority_rate
from rpvbnn.report.ranking import feature_ranking as feature_ranking

SCORE_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "log_loss": "Log-loss",
}
ALL_SCORE_TITLES = SCORE_TITLES | {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "concordance": "Concordance",
}
ALPHA = 0.1
VIEW_TITLES = {
    "raw": "values as given",
    "log": "logarithms",
    "rank": "ranks within each feature",
    "sample_rank": "ranks within each sample",
    "slope": "slopes between neighbouring features",
}
_SHARES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "ppv", "npv")
_IN_UNITS = ("rmse", "mae")
_NO_SIGNAL = (
    "This fit found no signal: on held-out samples it is not clearly better than guessing "
    "without the features. There may be none, or too few samples to show it. Do not rely on its "
    "predictions, its dimension or its feature ranking."
)
_ONLY_ALIGNED = (
    "This fit found no signal in samples that stand alone, but it found one once each batch was "
    "aligned by its own rows. Predict whole batches only, and have them aligned."
)
_SCREENED = (
    "Screening (preprocess.screen) read every training label, so the held-out figures and the "
    "prediction sets are too optimistic, and noise can pass for a signal."
)


def model_summary(model: Ensemble) -> dict[str, Any]:
    """Ready for JSON. `signal_found` and `held_out` are None unless rows were held out."""
    findings = model.findings
    return {
        "best_dim": int(findings.best_dim),
        "neighborhood": [int(end) for end in findings.neighborhood],
        "dim_interval": [int(end) for end in findings.dim_interval],
        "effective_members": model.effective_members,
        "members_trained": len(findings.members),
        "members_diverged": int(findings.members["diverged"].sum()),
        "members_kept": len(model.components),
        "signal_found": findings.signal_found,
        "held_out": _held_out_scores(model),
    }


def caveats(model: Ensemble) -> list[str]:
    """What a reader must know before trusting the fit."""
    findings = model.findings
    aligned = model.for_batches is not None and model.for_batches.findings.signal_found
    found = [_ONLY_ALIGNED if aligned else _NO_SIGNAL] if findings.signal_found is False else []
    if (
        model.settings.preprocess.screen
        and not model.settings.weighting.isolate
        and findings.held_out is not None
    ):
        found.append(_SCREENED)
    if diverged := findings.members["diverged"].sum():
        found.append(
            f"Members that diverged and have no weight: {diverged}. Try a lower trainer.lr."
        )
    return found + (_on_the_elbos(model) if findings.held_out is None else [])


def _on_the_elbos(model: Ensemble) -> list[str]:
    """They choose the dimension in stage 1 and, unless the weights are equal, the last weights."""
    findings, found = model.findings, []
    for stage, members in findings.members.groupby("stage"):
        lead = leaders(members)
        if lead is None or (stage == 2 and model.settings.weighting.name == "equal"):
            continue
        if rise := late_rise(findings.curves[members.index]):
            found.append(
                f"The ELBOs of stage {stage} were still rising when training ended, by {rise:,.0f} "
                "nats in its last quarter. That favours small dimensions. Raise trainer.max_epochs."
            )
        if not lead.told_apart:
            found.append(
                f"The two best members of stage {stage}, of dimensions {lead.dims[0]} and "
                f"{lead.dims[1]}, are tied within their error: {lead.gap:.1f} ± {lead.error:.1f} "
                "nats apart. Raising elbo.max_samples may tell them apart."
            )
    return found


def signal_sentence(model: Ensemble) -> str:
    """Empty unless one was found; `caveats` says if none was."""
    without = "any feature or covariate" if model.inputs.covariates else "the features"
    return (
        f"There is a signal: held-out samples were predicted clearly better than without {without}."
        * bool(model.findings.signal_found)
    )


def describe_outcome(labels: NDArray[Any], task: str) -> str:
    if task == "classification":
        pairs = zip(*np.unique(labels, return_counts=True), strict=True)
        return ", ".join(f"{name} ({count:,})" for name, count in pairs)
    values = labels["time"] if task == "survival" else labels
    span = f"from {values.min():g} to {values.max():g}"
    if task == "survival":
        return f"{labels['event'].sum():,} events, and times {span}"
    return f"values {span}, with a median of {np.median(values):g}"


def view_sentence(model: Ensemble) -> str:
    shares = [
        f"{VIEW_TITLES.get(view, view)} {weight:.0%} ({view})"
        for view, weight in model.view_weights.items()
        if weight >= 0.005
    ]
    return f"The weight lies on: {', '.join(shares)}."


def threshold_sentence(model: Ensemble) -> str:
    """Empty if the likeliest class is called."""
    if (least := threshold(model)) is None:
        return ""
    aligned = model.for_batches and threshold(model.for_batches)
    return (
        f"'{model.classes[model.positive]}' is called above a probability of {least:.3g}"
        + ("" if aligned is None else f" ({aligned:.3g} in an aligned batch)")
        + f", which was picked on the held-out samples for a specificity of "
        f"{100 * (model.specificity or 0):g}%."
    )


def shared_threshold_sentence(model: Ensemble, alpha: float = ALPHA) -> str:
    """Empty unless there are classes too small for a threshold of their own."""
    if model.findings.held_out is None or not isinstance(model.likelihood, Categorical):
        return ""
    if not len(small := model.classes[class_thresholds(model, alpha)[1]]):
        return ""
    opening = f"Too few training samples for a {100 * (1 - alpha):g}% set threshold of their own"
    if len(small) == 1:
        return (
            f"{opening}: {examples(small)}, with no other small class to share one with. The "
            "sets keep that class more often than they need, or miss it a little more often."
        )
    return (
        f"{opening}: {examples(small, 8)}. These classes share one, so the sets cover them "
        "together, and not each."
    )


def score_name(name: str) -> str:
    """As it is written within a sentence."""
    title = ALL_SCORE_TITLES[name]
    return title if title.isupper() else title.lower()


def format_score(name: str, value: float | None) -> str:
    if value is None or np.isnan(value):
        return "n/a"
    return f"{value:{'.1%' if name in _SHARES else '.4g' if name in _IN_UNITS else '.3f'}}"


def format_stability(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:.0%}"


def format_span(span: tuple[int, int]) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]} to {span[1]}"


def _held_out_scores(model: Ensemble) -> dict[str, float | None] | None:
    held_out = model.findings.held_out
    if held_out is None:
        return None
    scores = model.likelihood.scores(held_out.predictive, held_out.labels)
    if isinstance(model.likelihood, Categorical):
        scores["majority_rate"] = majority_rate(held_out.labels)
    return scores
