"""The guided method's two stages.

A *candidate* is one view and family at one dimension. Stage 1 fits it once without each fold, so
that it predicts every training row unseen, unless it proves hopeless first. Stage 2 refits the best
candidates on all rows.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rpvbnn.arrays import Floats
from rpvbnn.data.dataset import Dataset
from rpvbnn.display.page import Card
from rpvbnn.display.plots import GREY, new_figure
from rpvbnn.methods import prose, report
from rpvbnn.methods.base import Average, Method, Stage, Train
from rpvbnn.methods.grid import search_members
from rpvbnn.methods.guided import constants
from rpvbnn.methods.guided.racing import TRIAL_FOLDS, kept_by_fold
from rpvbnn.methods.guided.ranking import Candidate, Ranking, candidate_of, rank
from rpvbnn.methods.weights import usable
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.findings import Dimension
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.outcomes.adjustment import gain, with_curves
from rpvbnn.outcomes.base import Choices, HeldOut
from rpvbnn.settings import Settings
from rpvbnn.training.problem import ALIGNED, COVARIATES, Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Guided(Method):
    """Weighs members by how well they predict rows that they did not see."""

    def fit(self, problem: Problem, members: Sequence[Member], train: Train) -> Average:
        ranking = _search(problem, members, train)
        stages = [ranking.stage]
        if problem.settings.averaging.refit:
            refits = train(problem, _refit_members(problem, ranking.shortlist))
            stages.append(_inherit(refits, _earned(ranking.stage)))
        plain = _by_covariates_alone(problem, train) if problem.covariates else None
        held_out = problem.held_out(ranking.held_out, plain)
        heaviest = ranking.stage.heaviest(constants.STABILITY_NEGLIGIBLE_WEIGHT)
        folds = {member.fold for member in heaviest}
        rule = "stacking" if problem.settings.weighting.name == "stacking" else "their likelihood"
        return Average(
            stages,
            f"by {rule} on held-out samples",
            Dimension.of(ranking.posterior),
            held_out=held_out,
            signal_found=features_add(problem, held_out),
            teams=[{m: s for m, s in heaviest.items() if m.fold == fold} for fold in folds],
        )

    def prepare(
        self, train: Dataset, settings: Settings, choices: Choices, validation: Dataset | None
    ) -> Problem:
        """Split the rows into folds."""
        folds = settings.weighting.folds
        return Problem(train, settings, choices, folds=folds, validation=validation)

    def search(self, problem: Problem, dim: int | None = None, replicate: int = 0) -> list[Member]:
        return _on_each_fold(problem, super().search(problem, dim, replicate))

    def check(self, problem: Problem, members: Sequence[Member]) -> dict[str, list[str]]:
        keys = ["radius", "lower_radius", "upper_radius", "neighborhood", "refit_at", "refit_kinds"]
        unused = {"held-out weights choose the second stage": [f"averaging.{key}" for key in keys]}
        unused["held-out rows judge the fit"] = ["averaging.best_dim", "weighting.signal_odds"]
        unused["no ELBO sets a weight"] = ["weighting.temperature"]
        return super().check(problem, members) | unused

    def describe(self, model: Ensemble) -> list[str]:
        sharpening = constants.SHARPENING if model.likelihood.averaging_blurs else None
        return [*prose.networks(model), *prose.by_folds(model, sharpening)]

    def dimension_sentence(self, model: Ensemble) -> str:
        dimension = model.findings.dimension
        span = report.format_span(dimension.interval)
        return f"{dimension.best} (90% of bootstrap samples chose {span})"

    def dimension_card(self, model: Ensemble) -> Card:
        reading = (
            "A dimension's probability is how often it predicts held-out rows best when the rows "
            "are resampled, with a mild preference for small ones. On the right are those losses "
            "for each family of projections, in its best view. The shaded neighbourhood is the "
            "interval."
        )
        if report.searched(model)["held_out_loss"].isna().any():
            reading += " Candidates that were dropped after their first folds are left out."
        return report.dimension_card(model, _draw_losses, self.dimension_sentence(model), reading)

    def member_cards(self, model: Ensemble) -> list[Card]:
        figure, (axes,) = new_figure()
        report.draw_elbos(axes, model, decisive=False)
        tempered = ", nor quite what was maximised" * (model.settings.trainer.kl_weight != 1)
        sentence = f"For reference: the ELBO is not what sets the weights here{tempered}. "
        sentence += f"{report.ERROR_BARS}."
        elbos = Card("ELBO against dimension", sentence, figure, badge="training rows")
        return [report.weights_card(model), elbos, report.curves_card(model)]

    def caveats(self, model: Ensemble) -> list[str]:
        weighting = model.settings.weighting
        found = []
        if model.settings.preprocess.screen and not weighting.isolate:
            found.append(
                "Screening (preprocess.screen) read every training label, so the held-out figures "
                "and the prediction sets are too optimistic, and noise can pass for a signal."
            )
        if weighting.extras:
            found.append(
                "The held-out figures, and the calibration of sets and intervals, are those of "
                "the weights before your rule."
            )
        return found


def _search(problem: Problem, members: Sequence[Member], train: Train) -> Ranking:
    """Train and weigh stage 1. Hopeless candidates are trained only on the trial folds.

    With batches none is dropped, as what trails in these may be what withstands the next one.
    """
    targets, weighting = problem.targets, problem.settings.weighting
    paid_for = problem.search_is_trained and not problem.name
    results = train(problem, [m for m in members if paid_for or m.fold in TRIAL_FOLDS])
    if kept := {} if problem.has_batches else kept_by_fold(results, targets, weighting):
        members = [m for m in members if any(candidate_of(m) in own for own in kept.values())]
    if not paid_for and (rest := [m for m in members if m.fold not in TRIAL_FOLDS]):
        results = sorted(results + train(problem, rest), key=lambda result: result.member.order)
    for_new_cohorts = targets.by_cohort or problem.name == ALIGNED
    return rank(results, targets, weighting, problem.batches if for_new_cohorts else None, kept)


def _on_each_fold(problem: Problem, members: Sequence[Member]) -> list[Member]:
    folds = range(problem.targets.folds.max() + 1)
    return [replace(member, fold=fold) for member in members for fold in folds]


def _by_covariates_alone(problem: Problem, train: Train) -> Floats:
    """Held-out predictions without the features, to show what those add."""
    plain = problem.variant(COVARIATES)
    members = _on_each_fold(plain, search_members(plain, constants.COVARIATE_FAMILIES, None, 0))
    return _search(plain, members, train).held_out


def features_add(problem: Problem, held_out: HeldOut) -> bool:
    """Whether the held-out predictions clearly add to what the batches and covariates tell."""
    likelihood, targets = problem.likelihood, problem.targets
    known = with_curves(problem.adjusters)
    if held_out.covariates_only is not None:  # which also knows how the covariates interact
        known = np.hstack([known, likelihood.location(held_out.covariates_only)])
    weights = likelihood.unit_weights(targets.labels, targets.groups) * (
        targets.scoring_weights > 0
    )
    found = gain(likelihood, targets.labels, weights, held_out.predictive, known)
    return bool(found > np.log(constants.SIGNAL_ODDS))


def _earned(stage: Stage) -> dict[Candidate, tuple[float, float]]:
    """The total weight and mean inverse temperature of each candidate that has weight."""
    totals: dict[Candidate, Floats] = defaultdict(lambda: np.zeros(2))
    scales = np.broadcast_to(stage.scales, len(stage.weights))
    for result, weight, scale in zip(stage.results, stage.weights, scales, strict=True):
        if weight > 0:
            totals[candidate_of(result.member)] += (weight, weight * scale)
    return {candidate: (float(w), float(ws / w)) for candidate, (w, ws) in totals.items()}


def _refit_members(problem: Problem, shortlist: dict[Candidate, float]) -> list[Member]:
    """Fresh members on all rows, shared out among the candidates by their weights."""
    total = problem.settings.averaging.refit_members or constants.REFITS
    return [
        Member(2, family, dim, replicate, view=view)
        for (view, family, dim), weight in shortlist.items()
        for replicate in range(max(1, round(total * weight)))
    ]


def _inherit(refits: Sequence[MemberResult], earned: dict[Candidate, tuple[float, float]]) -> Stage:
    """A candidate's refits share the weight, and keep the temperature, that its folds earned."""
    sound = usable(refits)
    candidates = [candidate_of(result.member) for result in refits]
    alive = Counter(candidate for candidate, ok in zip(candidates, sound, strict=True) if ok)
    totals, scales = np.array([earned.get(candidate, (0, 1)) for candidate in candidates]).T
    weights = sound * totals / [max(alive[candidate], 1) for candidate in candidates]
    return Stage(refits, weights / weights.sum(), scales)


def _draw_losses(axes: "Axes", model: Ensemble) -> None:
    by_view = report.searched(model).groupby(["family", "dim", "view"])["held_out_loss"].mean()
    for family, own in by_view.dropna().groupby(["family", "dim"]).min().groupby("family"):
        losses = own.droplevel("family")
        tint = report.family_colour(model, family)
        axes.plot(losses.index, losses, "o-", color=tint, ms=3, lw=1.3, label=family)
    if (guessing := model.outcome.guessing_loss()) is not None:
        axes.axhline(guessing, color=GREY, ls="--", lw=1, label="guessing")
    report.dimension_axis(axes, model, "Held-out log-loss", "Held-out loss: lower is better")
    report.legend_above_data(axes)
