"""Algorithm 1 of Liu, Bhattacharya and Maiti (2022), doi:10.1109/TNNLS.2022.3172276.

`method=paper` runs it as published, and `method=evidence` with the parts in its YAML file.
"""

import math
from collections.abc import Sequence

from rpvbnn.methods import prose
from rpvbnn.methods.base import Average, Method, Stage, Train
from rpvbnn.methods.dimension import knee, peak
from rpvbnn.methods.grid import (
    check_dim,
    member_count,
    members_at,
    replicated,
    spread,
    views_and_families,
)
from rpvbnn.methods.reference import beats, null_evidence
from rpvbnn.methods.weights import elbo_warnings, elbo_weights, gives_evidence, largest_likely
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.findings import Dimension
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.settings import WeightingSettings
from rpvbnn.training.problem import Problem

_REFITS_A_DIMENSION = 4  # the paper's u in its second stage


class Paper(Method):
    """Averages networks on random projections, each weighted by its evidence lower bound (ELBO)."""

    def fit(self, problem: Problem, members: Sequence[Member], train: Train) -> Average:
        weighting = problem.settings.weighting
        # 1. Draw a random projection for each member (projections/random.py).
        # 2. Fit a variational Bayesian network to each by maximising its ELBO. training/module.py
        #    defines that, and engines/cpu/kernels.py is its compiled form, which runs by default.
        results = train(problem, members)
        # 3. Weigh the members by prior · exp(ELBO).
        stages = [self.weigh(results, weighting)]
        reference = null_evidence(problem, train)
        signal = beats(reference, problem, results)
        # 4. Find the best dimension, and take its neighbourhood.
        dimension = self.dimension(problem, results, signal)
        low, high = self.neighborhood(problem, dimension)
        # 5. Repeat steps 1 to 3 with fresh members in that neighbourhood.
        if self.has_second_stage(problem, members):
            refits = train(problem, self.refit_members(problem, low, high, results))
            stages.append(self.weigh(refits, weighting))
        # 6. Predict by the weighted mean of their logits (`Mixture` in model/ensemble.py).
        return Average(
            stages, _weighted_by(weighting), dimension, (low, high), None, signal, reference
        )

    def weigh(self, results: Sequence[MemberResult], weighting: WeightingSettings) -> Stage:
        temperature = math.inf if weighting.name == "equal" else weighting.temperature
        return Stage(results, elbo_weights(results, weighting.prior, temperature))

    def dimension(
        self, problem: Problem, results: Sequence[MemberResult], signal: bool | None
    ) -> Dimension:
        prior = problem.settings.weighting.prior
        if problem.settings.averaging.best_dim == "knee":
            return knee(results, prior, gives_evidence(problem.settings) and signal is not False)
        return peak(results, prior)

    def neighborhood(self, problem: Problem, dimension: Dimension) -> tuple[int, int]:
        """[⌊d(1 - v₁)⌋, ⌈d(1 + v₂)⌉] around the best d. By default a radius is min(0.5, 10 / d).

        With `refit_at=largest` it ends at the largest likely d, and v₁ is 0.2 by default.
        """
        averaging = problem.settings.averaging
        if averaging.neighborhood is not None:
            return averaging.neighborhood
        at_largest = averaging.refit_at == "largest"
        prior = problem.settings.weighting.prior
        centre = largest_likely(list(dimension.posterior), prior) if at_largest else dimension.best

        def reach(own_radius: float | None, default: float) -> float:
            radius = averaging.radius if own_radius is None else own_radius
            return default if radius is None else round(centre * radius, 9)

        down, up = (centre / 5, 0) if at_largest else (min(centre / 2, 10),) * 2
        largest = max(centre, min(problem.features, averaging.max_dim or problem.features))
        low = max(1, math.floor(centre - reach(averaging.lower_radius, down)))
        return low, min(largest, math.ceil(centre + reach(averaging.upper_radius, up)))

    def refit_members(
        self, problem: Problem, low: int, high: int, search: Sequence[MemberResult] = ()
    ) -> list[Member]:
        """The members of stage 2, spread evenly over the dimensions `low` to `high`."""
        averaging = problem.settings.averaging
        kinds = views_and_families(problem, problem.families)
        if search and averaging.refit_kinds:
            earned = dict.fromkeys(kinds, 0.0)
            # By the evidence whatever the weighting, so that another needs no new members.
            weights = elbo_weights(search, problem.settings.weighting.prior)
            for result, weight in zip(search, weights, strict=True):
                earned[result.member.view, result.member.family] += weight
            kinds = sorted(kinds, key=lambda kind: -earned[kind])[: averaging.refit_kinds]
        count = averaging.refit_members or member_count(low, high, _REFITS_A_DIMENSION)
        dims = spread(low, high, math.ceil(count / len(kinds)))
        projected = [(view, family) for view, family in kinds if family != "identity"]
        return [member for kind in projected for member in members_at(2, *kind, dims)]

    def has_second_stage(self, problem: Problem, members: Sequence[Member] = ()) -> bool:
        """Whether to train stage 2: it is wanted, projects something, and is not yet trained."""
        wanted = problem.settings.averaging.refit and problem.families != ("identity",)
        return wanted and not any(member.stage == 2 for member in members)

    def search(self, problem: Problem, dim: int | None = None, replicate: int = 0) -> list[Member]:
        """With the neighbourhood given, there is nothing to search for, and stage 2 comes first."""
        given = problem.settings.averaging.neighborhood
        if dim is None and given and self.has_second_stage(problem):
            return replicated(self.refit_members(problem, *given), replicate)
        return super().search(problem, dim, replicate)

    def check(self, problem: Problem, members: Sequence[Member]) -> dict[str, list[str]]:
        for dim in problem.settings.averaging.neighborhood or ():
            check_dim(problem, "averaging.neighborhood", dim)
        flat = problem.settings.weighting.name == "equal"
        unused = {"the weights are equal": ["weighting.temperature"] * flat}
        return super().check(problem, members) | unused

    def describe(self, model: Ensemble) -> list[str]:
        if model.settings.method:  # a subclass, which may have changed any step
            return super().describe(model)
        return [*prose.networks(model), *prose.two_stages(model)]

    def caveats(self, model: Ensemble) -> list[str]:
        return elbo_warnings(model)


def _weighted_by(weighting: WeightingSettings) -> str:
    if weighting.name == "equal":
        return "equally"
    tempered = f", at a temperature of {weighting.temperature:g}" * (weighting.temperature != 1)
    return f"by their evidence lower bounds{tempered}"
