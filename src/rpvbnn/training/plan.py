"""Which members each stage trains."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rpvbnn.ensemble.evidence import credible_interval, member_count, neighborhood
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.weights import WeightedStage, shares
from rpvbnn.errors import InputError
from rpvbnn.projections.families import LEARNT
from rpvbnn.training.problem import Problem

# The paper's u: members for each dimension in range.
_SEARCH_DENSITY, _REFIT_DENSITY = 1 / 4, 4
_GUIDED_REFITS = 24
_LEAST_SHARE = 0.01
# Each view's family costs a prediction one pass over the table, and further ones add nothing.
_MOST_KINDS = 8


def members_at(problem: Problem, dim: int, replicate: int = 0) -> list[Member]:
    """The stage-1 members of one point of a sweep: one for each view, family and fold."""
    _check_dim(problem, "projection.dim", dim)
    families = problem.families
    if "identity" in families and dim != problem.features:
        raise InputError(
            f"The identity projection keeps all {problem.features} features; "
            "leave projection.dim unset."
        )
    return _over_folds(
        problem, [Member(1, f, dim, replicate, view=view) for view, f in _kinds(problem)]
    )


def first_stage(problem: Problem, replicate: int = 0) -> list[Member]:
    """The search over dimensions, when the user sweeps none. Each `replicate` draws afresh."""
    averaging = problem.settings.averaging
    if averaging.neighborhood and averaging.refit and _has_neighborhood(problem):
        check_plan(problem)  # with the neighbourhood given, there is nothing to search for
        return _replicated(_in_neighborhood(problem, *averaging.neighborhood), replicate)
    low = averaging.min_dim
    _check_dim(problem, "averaging.min_dim", low)
    high = max(low, min(problem.rows, problem.features, averaging.max_dim or problem.features))
    members: list[Member] = []
    for view, family in _kinds(problem):
        if family == "identity":
            dims = [problem.features]
        elif family in LEARNT and averaging.search_members is None:
            dims = sorted({min(max(dim, low), high) for dim in LEARNT[family].dims})
        else:
            count = averaging.search_members or member_count(low, high, _SEARCH_DENSITY)
            dims = _spread(low, high, count)
        members += _numbered(1, view, family, dims)
    return _over_folds(problem, _replicated(members, replicate))


def second_stage(problem: Problem, first: WeightedStage) -> list[Member]:
    """Fresh members on all rows: in the neighbourhood, or where the folds put the weight."""
    averaging, families = problem.settings.averaging, problem.families
    only_vbnn = families == ("identity",) and not problem.cross_fitted
    if not averaging.refit or only_vbnn or first.results[0].member.stage == 2:
        return []
    if problem.cross_fitted:
        total = averaging.refit_members or _GUIDED_REFITS
        earned = {kind: weight for kind, (weight, _) in shares(first).items()}
        least = min(_LEAST_SHARE, max(earned.values()))
        kinds = dict.fromkeys(key[:2] for key in sorted(earned, key=lambda key: -earned[key]))
        heaviest = list(kinds)[:_MOST_KINDS]
        return [
            Member(2, family, dim, replicate, view=view)
            for (view, family, dim), weight in earned.items()
            if weight >= least and (view, family) in heaviest
            for replicate in range(max(1, round(total * weight)))
        ]
    return _in_neighborhood(problem, *chosen_neighborhood(problem, first))


def chosen_neighborhood(problem: Problem, first: WeightedStage) -> tuple[int, int]:
    if problem.cross_fitted:
        return credible_interval(first.posterior)
    averaging = problem.settings.averaging
    if averaging.neighborhood is not None:
        return averaging.neighborhood
    largest = min(problem.features, averaging.max_dim or problem.features)
    radii = (averaging.lower_radius, averaging.upper_radius)
    lower, upper = (averaging.radius if radius is None else radius for radius in radii)
    return neighborhood(first.best_dim, lower, upper, max(largest, first.best_dim))


def check_plan(problem: Problem) -> None:
    """Of what only the second stage would meet."""
    for dim in problem.settings.averaging.neighborhood or ():
        _check_dim(problem, "averaging.neighborhood", dim)


def _has_neighborhood(problem: Problem) -> bool:
    return not problem.cross_fitted and problem.families != ("identity",)


def _in_neighborhood(problem: Problem, low: int, high: int) -> list[Member]:
    count = problem.settings.averaging.refit_members or member_count(low, high, _REFIT_DENSITY)
    dims = _spread(low, high, math.ceil(count / len(kinds := _kinds(problem))))
    return [m for view, f in kinds if f != "identity" for m in _numbered(2, view, f, dims)]


def _kinds(problem: Problem) -> list[tuple[str, str]]:
    """The views with their families. The slower families are tried on the main view alone.

    Not so across cohorts, where any view may be the one that carries over.
    """
    quick = [f for f in problem.families if f not in LEARNT or LEARNT[f].every_view]
    others = problem.families if problem.targets.by_cohort or not quick else quick
    return [
        (view, family)
        for view in problem.views
        for family in (problem.families if view == problem.main_view else others)
    ]


def _replicated(members: list[Member], replicate: int) -> list[Member]:
    offset = replicate * (1 + max(member.replicate for member in members))
    return [replace(member, replicate=member.replicate + offset) for member in members]


def _spread(low: int, high: int, count: int) -> list[int]:
    """`count` dimensions that cover low..high evenly."""
    if count > high - low:
        return (low + np.arange(count) * (high - low + 1) // count).tolist()
    if count == 1:
        return [(low + high + 1) // 2]
    return np.linspace(low, high, count).round().astype(int).tolist()


def _numbered(stage: int, view: str, family: str, dims: Iterable[int]) -> list[Member]:
    counts = Counter(dims)
    return [Member(stage, family, dim, r, view=view) for dim in counts for r in range(counts[dim])]


def _over_folds(problem: Problem, members: list[Member]) -> list[Member]:
    if not problem.cross_fitted:
        return members
    folds = range(problem.targets.folds.max() + 1)
    return [replace(member, fold=fold) for member in members for fold in folds]


def _check_dim(problem: Problem, key: str, dim: int) -> None:
    if not 1 <= dim <= problem.features:
        raise InputError(
            f"{key} must be an integer from 1 to the number of features, "
            f"{problem.features}; got {dim!r}."
        )
