"""The deep ensemble of Lakshminarayanan, Pritzel and Blundell (2017), a baseline for uncertainty.

conf/method/deep_ensemble.yaml makes its networks plain ones on all features.
"""

from collections.abc import Sequence

from rpvbnn.errors import InputError
from rpvbnn.methods import prose
from rpvbnn.methods.base import Average, Method, Stage, Train
from rpvbnn.methods.dimension import peak
from rpvbnn.methods.weights import usable
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.members import Member
from rpvbnn.training.problem import Problem


class DeepEnsemble(Method):
    """Averages `count` networks that differ only in their initial weights."""

    def __init__(self, count: int = 5) -> None:
        if not isinstance(count, int) or count < 1:
            raise InputError(f"method.count must be an integer from 1; got {count!r}.")
        self.count = count

    def search(self, problem: Problem, dim: int | None = None, replicate: int = 0) -> list[Member]:
        replicates = range(replicate * self.count, (replicate + 1) * self.count)
        return [member for r in replicates for member in Method.search(self, problem, dim, r)]

    def fit(self, problem: Problem, members: Sequence[Member], train: Train) -> Average:
        results = train(problem, members)
        sound = usable(results)
        return Average([Stage(results, sound / sound.sum())], "equally", peak(results))

    def describe(self, model: Ensemble) -> list[str]:
        ensemble = (
            f"The {len(model.components)} networks differed in their initial weights, and had "
            "equal weight (a deep ensemble; Lakshminarayanan, Pritzel and Blundell, 2017)."
        )
        return [*prose.networks(model), ensemble, prose.averaging(model)]

    def check(self, problem: Problem, members: Sequence[Member]) -> dict[str, list[str]]:
        if problem.settings.weighting.name == "elbo":
            raise InputError("A deep ensemble has no evidence to weigh by. Use weighting=equal.")
        return {"the weights are equal": ["weighting.temperature", "weighting.prior"]}
