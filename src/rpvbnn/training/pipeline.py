"""Algorithm 1: search the dimensions, weigh, refit where the weight lies, and average."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rpvbnn.ensemble.members import FittedMember, Member, MemberResult
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.weights import inherit, weigh
from rpvbnn.training.assembly import assemble
from rpvbnn.training.checks import announce, check_parts
from rpvbnn.training.members import train_members
from rpvbnn.training.plan import first_stage, second_stage
from rpvbnn.training.problem import Problem
from rpvbnn.training.progress import StageProgress


class Runner(Protocol):
    """Trains members somewhere, and keeps their networks until they are asked for."""

    def run(self, members: Sequence[Member]) -> Sequence[MemberResult]: ...

    def load(self, member: Member) -> FittedMember: ...


class MemoryRunner:
    """Trains in this process and writes nothing."""

    def __init__(self, problem: Problem, *, progress: bool = False) -> None:
        self._problem, self._progress = problem, progress
        self._fitted: dict[Member, FittedMember] = {}

    def run(self, members: Sequence[Member]) -> list[MemberResult]:
        results, problem = [], self._problem
        with ExitStack() as bars:
            observers = [bars.enter_context(StageProgress(members))] if self._progress else []
            for stack in train_members(problem, members, observers=observers, lightning=False):
                for result, self._fitted[result.member] in stack:
                    results.append(result)
        return results

    def load(self, member: Member) -> FittedMember:
        return self._fitted[member]


def fit_ensemble(problem: Problem, *, progress: bool = False) -> Ensemble:
    announce(check_parts(problem, first_stage(problem)))
    runner = MemoryRunner(problem, progress=progress)
    return average(problem, runner.run(first_stage(problem)), runner, progress=progress)


def average(
    problem: Problem, results: Sequence[MemberResult], runner: Runner, *, progress: bool = False
) -> Ensemble:
    """Everything after stage 1, whose `results` may come from a sweep.

    The fits that batches and covariates call for besides are made here, in this process.
    """
    covariates_only = None
    if problem.covariates and problem.cross_fitted:
        plain = problem.covariates_only()
        found = MemoryRunner(plain).run(first_stage(plain))
        covariates_only = weigh(found, plain.settings.weighting, plain.targets).held_out
    model = _finish(problem, results, runner, covariates_only)
    if (aligned := problem.aligned()) is None:
        return model
    problem.tables.release()
    runner = MemoryRunner(aligned, progress=progress)
    results = runner.run([result.member for result in results])
    return replace(model, for_batches=_finish(aligned, results, runner, covariates_only))


def _finish(
    problem: Problem,
    results: Sequence[MemberResult],
    runner: Runner,
    covariates_only: NDArray[np.float64] | None,
) -> Ensemble:
    weighting = problem.settings.weighting
    stages = [weigh(results, weighting, problem.targets)]
    if members := second_stage(problem, stages[0]):
        refits = runner.run(members)
        if problem.cross_fitted:
            stages.append(inherit(refits, stages[0]))
        else:
            stages.append(weigh(refits, weighting, problem.targets))
    return assemble(problem, stages, runner.load, covariates_only)
