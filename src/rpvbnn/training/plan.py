"""Which members each stage trains."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rpvbnn.ensemble.evidence import credible_interval, member_count, neighborhood
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.weighing import Weighing, shares
from rpvbnn.errors import InputError
from rpvbnn.projections.families import LEARNT
from rpvbnn.training.problem import Problem

# The paper's u: members for each dimension in range.
_SEARCH_DENSITY, _REFIT_DENSITY = 1 / 4, 4
_GUIDED_REFITS = 24
_LEAST_SHARE = 0.01


def members_at(problem: Problem, dim: int, replicate: int = 0) -> list[Member]:
    """The stage-1 members of one point of a sweep: one for each family and fold."""
    _check_dim(problem, "projection.dim", dim)
    _check_replicate(replicate)
    families = problem.settings.projection.families
    if "identity" in families and dim != problem.features:
        raise InputError(
            f"The identity projection keeps all {problem.features} features; "
            "leave projection.dim unset."
        )
    return _over_folds(problem, [Member(1, family, dim, replicate) for family in families])


def first_stage(problem: Problem, replicate: int = 0) -> list[Member]:
    """The search over dimensions, when the user sweeps none. Each `replicate` draws afresh."""
    _check_replicate(replicate)
    averaging = problem.settings.averaging
    low = averaging.min_dim
    _check_dim(problem, "averaging.min_dim", low)
    high = max(low, min(len(problem.x), problem.features, averaging.max_dim or problem.features))
    members: list[Member] = []
    for family in problem.settings.projection.families:
        if family == "identity":
            dims = [problem.features]
        elif family in LEARNT and averaging.search_members is None:
            dims = sorted({min(max(dim, low), high) for dim in LEARNT[family].dims})
        else:
            count = averaging.search_members or member_count(low, high, _SEARCH_DENSITY)
            dims = _spread(low, high, count)
        members += _numbered(1, family, dims)
    offset = replicate * (1 + max(member.replicate for member in members))
    return _over_folds(problem, [replace(m, replicate=m.replicate + offset) for m in members])


def second_stage(problem: Problem, first: Weighing) -> list[Member]:
    """Fresh members on all rows: in the neighbourhood, or where the folds put the weight."""
    averaging, families = problem.settings.averaging, problem.settings.projection.families
    if not averaging.refit or (families == ("identity",) and not problem.cross_fitted):
        return []
    if problem.cross_fitted:
        total = averaging.refit_members or _GUIDED_REFITS
        earned = {kind: weight for kind, (weight, _) in shares(first).items()}
        least = min(_LEAST_SHARE, max(earned.values()))
        return [
            Member(2, family, dim, replicate)
            for (family, dim), weight in earned.items()
            if weight >= least
            for replicate in range(max(1, round(total * weight)))
        ]
    low, high = chosen_neighborhood(problem, first)
    count = averaging.refit_members or member_count(low, high, _REFIT_DENSITY)
    dims = _spread(low, high, math.ceil(count / len(families)))
    return [m for f in families if f != "identity" for m in _numbered(2, f, dims)]


def chosen_neighborhood(problem: Problem, first: Weighing) -> tuple[int, int]:
    if problem.cross_fitted:
        return credible_interval(first.posterior)
    averaging = problem.settings.averaging
    largest = min(problem.features, averaging.max_dim or problem.features)
    return neighborhood(first.best_dim, averaging.radius, max(largest, first.best_dim))


def _spread(low: int, high: int, count: int) -> list[int]:
    """`count` dimensions that cover low..high evenly."""
    if count > high - low:
        return (low + np.arange(count) * (high - low + 1) // count).tolist()
    if count == 1:
        return [(low + high + 1) // 2]
    return np.linspace(low, high, count).round().astype(int).tolist()


def _numbered(stage: int, family: str, dims: Iterable[int]) -> list[Member]:
    counts = Counter(dims)
    return [Member(stage, family, dim, r) for dim in counts for r in range(counts[dim])]


def _over_folds(problem: Problem, members: list[Member]) -> list[Member]:
    if not problem.cross_fitted:
        return members
    folds = range(problem.targets.folds.max() + 1)
    return [Member(m.stage, m.family, m.dim, m.replicate, f) for m in members for f in folds]


def _check_dim(problem: Problem, key: str, dim: int) -> None:
    if not _is_integer(dim) or not 1 <= dim <= problem.features:
        raise InputError(
            f"{key} must be an integer from 1 to the number of features, "
            f"{problem.features}; got {dim!r}."
        )


def _check_replicate(replicate: int) -> None:
    if not _is_integer(replicate) or replicate < 0:
        raise InputError(f"projection.replicate must be an integer from 0; got {replicate!r}.")


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)
