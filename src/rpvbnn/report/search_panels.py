"""The panels on the search, worded for the weighting that was used."""

from rpvbnn.ensemble.model import Ensemble
from rpvbnn.report import search_plots as plots
from rpvbnn.report.page import Panel
from rpvbnn.report.summary import format_span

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
            "for each family of projections, in its best view. The shaded neighbourhood is the "
            "interval."
        )
    return Panel("Dimension", sentence, plots.dimension_plot(model), wide=True)


def member_panels(model: Ensemble) -> list[Panel]:
    members, kept = model.findings.members, len(model.components)
    weights = (
        f"{_WEIGHTS_FROM[model.settings.weighting.name]} The model keeps {kept} of the "
        f"{len(members):,} trained, worth {model.effective_members:.1f} of equal weight."
    )
    cross_fitted = model.findings.held_out is not None
    panels = [Panel("Weights", weights, plots.weights_plot(model))]
    if cross_fitted:
        tempered = ", nor quite what was maximised" * (model.settings.trainer.kl_weight != 1)
        elbos = f"For reference: the ELBO is not what sets the weights here{tempered}. "
        title, plot = "ELBO against dimension", plots.elbo_plot(model)
        panels.append(Panel(title, f"{elbos}{_ERROR_BARS}.", plot, badge="training rows"))
    curves = (
        "How well members fit their training rows, and how far their weights moved from the "
        "prior (KL). A log-likelihood that is still rising calls for more epochs."
    )
    plot = plots.curves_plot(model)
    return [*panels, Panel("Training curves", curves, plot, wide=True, badge="training rows")]
