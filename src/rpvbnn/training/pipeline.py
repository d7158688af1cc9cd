"""Algorithm 1: search the dimensions, weigh, refit where the weight lies, and average."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Protocol

from rpvbnn.ensemble.members import FittedMember, Member, MemberResult
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.weights import inherit, weigh
from rpvbnn.training.assembly import assemble
from rpvbnn.training.plan import first_stage, second_stage
from rpvbnn.training.problem import Problem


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
        from rpvbnn.training.members import train_members
        from rpvbnn.training.progress import StageProgress

        results = []
        with ExitStack() as bars:
            observers = [bars.enter_context(StageProgress(members))] if self._progress else []
            for stack in train_members(self._problem, members, observers=observers):
                for result, self._fitted[result.member] in stack:
                    results.append(result)
        return results

    def load(self, member: Member) -> FittedMember:
        return self._fitted[member]


def fit_ensemble(problem: Problem, *, progress: bool = False) -> Ensemble:
    members, runner = first_stage(problem), MemoryRunner(problem, progress=progress)
    # Lightning takes seconds to import, so bad input is reported first.
    from rpvbnn.training.checks import announce, check_parts

    announce(check_parts(problem, members))
    return average(problem, runner.run(members), runner)


def average(problem: Problem, results: Sequence[MemberResult], runner: Runner) -> Ensemble:
    """Everything after stage 1, whose `results` may come from a sweep."""
    weighting = problem.settings.weighting
    stages = [weigh(results, weighting, problem.targets)]
    if members := second_stage(problem, stages[0]):
        refits = runner.run(members)
        if problem.cross_fitted:
            stages.append(inherit(refits, stages[0]))
        else:
            stages.append(weigh(refits, weighting, problem.targets))
    return assemble(problem, stages, runner.load)
