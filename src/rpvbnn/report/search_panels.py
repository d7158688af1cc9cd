"""The panels on the search and on the features, worded for the weighting that was used."""

import numpy as np

from rpvbnn.ensemble.model import Ensemble
from rpvbnn.report import search_plots as plots
from rpvbnn.report.page import Cell, Grid, Panel
from rpvbnn.report.summary import feature_ranking, format_span, format_stability

_FEATURES_SHOWN = 20
_ERROR_BARS = f"Bars span {plots.ERROR_BAR_SES} Monte Carlo standard errors each way"
_WEIGHTS_FROM = {
    "elbo": "Weights follow the members' ELBOs, so one member often takes nearly all.",
    "equal": "All members have the same weight.",
    "held_out": "Weights follow how well each kind of member predicted held-out rows.",
}


def dimension_panel(model: Ensemble) -> Panel:
    findings = model.findings
    if len(findings.posterior) == 1:
        sentence = f"Only dimension {findings.best_dim} was tried, so it has all the probability. "
    else:
        sentence = (
            f"Of the {len(findings.posterior)} dimensions tried, {findings.best_dim} is the "
            f"likeliest; the 90% interval is {format_span(findings.dim_interval)}. "
        )
    if findings.held_out is None:
        sentence += (
            "The probabilities follow from the ELBO on the right, a lower bound on a member's log "
            f"evidence; a lead of a few nats is enough to take nearly all. {_ERROR_BARS}, and "
            "may be smaller than the dots. The shaded band is the best dimension's neighbourhood."
        )
    else:
        sentence += (
            "A dimension's probability is how often it predicts held-out rows best when the rows "
            "are resampled, with a mild preference for small ones. On the right are those losses "
            "for each family of projections. The shaded neighbourhood is the interval."
        )
    return Panel("Dimension", sentence, plots.dimension_png(model), wide=True)


def feature_panel(model: Ensemble) -> Panel:
    top = feature_ranking(model).head(_FEATURES_SHOWN)
    largest = max(top["importance"].max(), 1e-12)
    rows = [
        [
            feature,
            Cell(f"{importance:.2%}", bar=importance / largest),
            Cell(format_stability(stability), bar=float(np.nan_to_num(stability))),
        ]
        for _, feature, importance, stability in top.itertuples(index=False)
    ]
    sentence = (
        "Importance is a feature's share in moving the predictions, a standard deviation at a "
        f"time; these {len(top)} of {len(model.schema.names):,} hold "
        f"{top['importance'].sum():.1%}. "
    )
    if top["stability"].isna().all():
        sentence += "Too few members carry weight to tell how stable the ranking is."
    else:
        fits = "groups of members" if model.findings.held_out is None else "cross-validation fits"
        sentence += (
            f"Stability is the share of {fits} that also rank the feature near the top; they "
            "share rows, so a chance association can be stable too."
        )
    grid = Grid(["Feature", "Importance", "Stability"], rows)
    return Panel("Top features", sentence, grid=grid, wide=True, badge="training rows")


def member_panels(model: Ensemble) -> list[Panel]:
    members, kept = model.findings.members, len(model.components)
    weights = (
        f"{_WEIGHTS_FROM[model.settings.weighting.name]} The model keeps {kept} of the "
        f"{len(members):,} trained, worth {model.effective_members:.1f} of equal weight."
    )
    cross_fitted = model.findings.held_out is not None
    panels = [Panel("Weights", weights, plots.weights_png(model), wide=not cross_fitted)]
    if cross_fitted:
        tempered = ", nor quite what was maximised" * (model.settings.trainer.kl_weight != 1)
        elbos = f"For reference: the ELBO is not what sets the weights here{tempered}. "
        title, png = "ELBO against dimension", plots.elbo_png(model)
        panels.append(Panel(title, f"{elbos}{_ERROR_BARS}.", png, badge="training rows"))
    curves = (
        "How well members fit their training rows, and how far their weights moved from the "
        "prior (KL). A log-likelihood that is still rising calls for more epochs."
    )
    png = plots.curves_png(model)
    return [*panels, Panel("Training curves", curves, png, wide=True, badge="training rows")]
