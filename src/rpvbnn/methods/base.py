"""The protocol of a method, and the records in which it gives its result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from rpvbnn.arrays import Floats
from rpvbnn.data.dataset import Dataset
from rpvbnn.display.page import Card
from rpvbnn.errors import InputError
from rpvbnn.methods import prose, report
from rpvbnn.methods.grid import search_members
from rpvbnn.methods.weights import log_prior_over
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.findings import Dimension
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.outcomes.base import Choices, HeldOut
from rpvbnn.settings import Settings
from rpvbnn.training.problem import Problem

# Trains members on a problem, wherever the user chose, and returns their results in `Member.order`.
Train: TypeAlias = Callable[[Problem, Sequence[Member]], list[MemberResult]]
Team: TypeAlias = dict[Member, tuple[float, float]]  # each one's weight and inverse temperature


@dataclass(frozen=True, eq=False)
class Stage:
    """Members that were trained and weighed together. The arrays have an entry for each."""

    results: Sequence[MemberResult]
    weights: Floats  # summing to 1, and 0 for a member that diverged
    scales: Floats | float = 1.0  # factors on each member's outputs: inverse temperatures
    losses: Floats | float = np.nan  # held-out log-losses

    def __post_init__(self) -> None:
        members = [result.member for result in self.results]
        weights = np.asarray(self.weights, dtype=np.float64)
        object.__setattr__(self, "weights", weights)
        if len(set(members)) < len(members) or len({member.stage for member in members}) > 1:
            raise InputError("A Stage holds members of one stage number, and each only once.")
        if len(weights) != len(members) or (weights < 0).any() or not np.isclose(weights.sum(), 1):
            raise InputError(
                "A Stage needs a weight for each member, which are not negative and sum to 1. "
                "rpvbnn.methods.normalised makes them from their logarithms."
            )

    def heaviest(self, negligible: float) -> Team:
        """Leave out the lightest members, up to `negligible` weight in all, and renormalise."""
        ascending = np.sort(self.weights)
        kept = np.flatnonzero(self.weights >= ascending[ascending.cumsum() > negligible][0])
        weights = self.weights / self.weights[kept].sum()
        scales = np.broadcast_to(self.scales, len(weights))
        return {
            self.results[i].member: (float(weights[i]), float(scales[i])) for i in kept.tolist()
        }


@dataclass(frozen=True, eq=False)
class Average:
    """What a method found. The model is the weighted average of the last stage's members."""

    stages: Sequence[Stage]
    weighted_by: str  # completes "the members were weighted ..." in the report
    dimension: Dimension
    neighborhood: tuple[int, int] | None = None  # of the best one; by default its 90% interval
    held_out: HeldOut | None = None  # calibrates sets and intervals, and gives held-out scores
    signal_found: bool | None = None
    null_elbo: float | None = None  # the evidence without features; by default that of a constant
    # Separate sets of members. A feature's stability is the share of them that rank it highly.
    # By default the last stage is split into five.
    teams: Sequence[Team] | None = None


class Method(ABC):
    """A way to choose, weigh and refit members. A subclass needs only `fit`."""

    def prepare(
        self, train: Dataset, settings: Settings, choices: Choices, validation: Dataset | None
    ) -> Problem:
        """Prepare the rows that members are fitted on; by default, all training rows."""
        if settings.preprocess.panel:
            raise InputError("A panel is chosen within folds and then refitted: use method guided.")
        return Problem(train, settings, choices, validation=validation)

    def search(self, problem: Problem, dim: int | None = None, replicate: int = 0) -> list[Member]:
        """The members of stage 1: at the `dim` of one job of a sweep, or else over a range."""
        return search_members(problem, problem.families, dim, replicate)

    @abstractmethod
    def fit(self, problem: Problem, members: Sequence[Member], train: Train) -> Average:
        """Train and weigh `members`, which come from `search`, and then any further stage."""

    def check(self, problem: Problem, members: Sequence[Member]) -> dict[str, list[str]]:
        """Refuse bad settings before training. Returns the ignored ones, as {reason: [keys]}."""
        log_prior_over([member.dim for member in members], problem.settings.weighting.prior)
        return {}

    def describe(self, model: Ensemble) -> list[str]:
        """The sentences of a paper's Methods on how the networks were fitted and averaged."""
        return prose.any_method(model)

    def dimension_sentence(self, model: Ensemble) -> str:
        """The best dimension with its uncertainty, as the terminal and the report give it."""
        dimension = model.findings.dimension
        span = report.format_span(dimension.interval)
        tried = report.searched(model)["dim"].nunique()
        if tried == 1:
            return f"{dimension.best} (the only one tried)"
        if dimension.has_knee is None:  # another draw of the projections would move it
            return f"{dimension.best} (90% of these networks' weight lies on {span})"
        if dimension.has_knee:
            return f"{dimension.best} (the knee of the evidence; 90% interval: {span})"
        if model.findings.signal_found is False:
            return "none, as the evidence has no knee"
        return f"unclear, as the evidence at the {tried} dimensions tried shows no knee"

    def dimension_card(self, model: Ensemble) -> Card:
        """The report's card on the dimension, whose plot a sweep also saves."""
        return report.dimension_card(
            model, report.draw_elbos, self.dimension_sentence(model), report.elbo_reading(model)
        )

    def member_cards(self, model: Ensemble) -> list[Card]:
        """The report's further cards on the members."""
        return [report.weights_card(model), report.curves_card(model)]

    def caveats(self, model: Ensemble) -> list[str]:
        """What a reader must know before trusting this fit."""
        return []
