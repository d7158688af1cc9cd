"""What a fit found, as numbers and as the sentences that pages and commands share."""

from typing import Any

import numpy as np
import pandas as pd

from rpvbnn.ensemble.convergence import late_rise, leaders
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.likelihoods.class_scores import majority_rate

SCORE_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "log_loss": "Log-loss",
}
_NO_SIGNAL = (
    "This fit found no signal: on held-out samples it is not clearly better than guessing from "
    "the class frequencies. There may be none, or too few samples to show it. Do not rely on its "
    "predictions, its dimension or its feature ranking."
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
    found = [_NO_SIGNAL] if findings.signal_found is False else []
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


def feature_ranking(model: Ensemble) -> pd.DataFrame:
    """Columns rank, feature, importance and stability; the most important feature first."""
    findings = model.findings
    order = np.argsort(-findings.importances, kind="stable")
    return pd.DataFrame(
        {
            "rank": np.arange(1, len(order) + 1),
            "feature": np.array(model.schema.names, dtype=object)[order],
            "importance": findings.importances[order],
            "stability": findings.stability[order],
        }
    )


def format_score(name: str, value: float | None) -> str:
    if value is None or np.isnan(value):
        return "n/a"
    return f"{value:.3f}" if name in ("auc", "log_loss") else f"{value:.1%}"


def format_stability(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:.0%}"


def format_span(span: tuple[int, int]) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]} to {span[1]}"


def _held_out_scores(model: Ensemble) -> dict[str, float | None] | None:
    held_out = model.findings.held_out
    if held_out is None:
        return None
    scores = model.likelihood.scores(held_out.predictive, held_out.labels)
    return scores | {"majority_rate": majority_rate(held_out.labels)}
