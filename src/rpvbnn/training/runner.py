"""The protocol by which a method has its members trained, and the training in this process."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import torch
from tqdm import tqdm

from rpvbnn.model.members import Checkpoint, FittedMember, Member, MemberResult
from rpvbnn.projections.families import is_linear
from rpvbnn.training.fit import Fit, Observer
from rpvbnn.training.gate import at_rest, choose_fits, cut_to_fit, device_for, moved, next_round
from rpvbnn.training.problem import Problem

Trained: TypeAlias = tuple[MemberResult, FittedMember]


class Runner(Protocol):
    """Trains members somewhere, and keeps their networks until they are asked for.

    `MemoryRunner` trains in this process. A sweep's runner trains through a launcher into a folder.
    """

    def run(self, members: Sequence[Member]) -> Sequence[MemberResult]: ...

    def load(self, member: Member) -> FittedMember: ...


class MemoryRunner:
    """Trains in this process and writes nothing."""

    def __init__(self, problem: Problem, *, progress: bool = False) -> None:
        self._problem = problem
        self._progress = progress
        self._trained: dict[Member, Trained] = {}

    def run(self, members: Sequence[Member]) -> list[MemberResult]:
        if todo := [member for member in members if member not in self._trained]:
            with StageProgress(todo, shown=self._progress) as bar:
                for stack in train_members(self._problem, todo, observers=[bar]):
                    self._trained |= {result.member: (result, fitted) for result, fitted in stack}
        return [self._trained[member][0] for member in members]

    def load(self, member: Member) -> FittedMember:
        return self._trained[member][1]


def train_members(
    problem: Problem,
    members: Sequence[Member],
    *,
    resume: Mapping[Member, Checkpoint] | None = None,
    observers: Sequence[Observer] = (),
) -> Iterator[list[Trained]]:
    """Train members in stacks, and yield them as they finish. Stacking changes no result."""
    resume = resume or {}
    for own, stack in _stacks(problem, members, resume, device_for(problem, members)):
        for fit in choose_fits(own, stack, resume):
            try:
                while True:
                    fit.run(observers)
                    unfinished = fit.unfinished
                    if done := [t for i, t in enumerate(_results(fit)) if i not in unfinished]:
                        yield done
                    if not unfinished:
                        break
                    fit = next_round(fit, unfinished)
            finally:
                # Lightning's reference cycles would keep its rows alive beside the next fit's.
                vars(fit).clear()


def resolve_ties(
    problem: Problem, results: Sequence[MemberResult], load: Callable[[Member], FittedMember]
) -> list[MemberResult]:
    """Give more ELBO samples to the members that are tied for the lead, within their errors."""
    elbo = problem.settings.elbo
    finer = elbo.model_copy(update={"max_samples": elbo.max_samples * elbo.tie_factor})
    latest = {result.member: result for result in results}
    # A subclass may have trained layers that the stored network lacks.
    rivals = [] if problem.settings.module else [r.member for r in results if not r.diverged]
    rivals = [member for member in rivals if member.fold is None]
    remeasured: set[Member] = set()
    while len(rivals) > 1 and elbo.tie_factor > 1:
        best = max((latest[member].elbo for member in rivals), key=lambda one: one.value)
        tied = [member for member in rivals if not best.is_clearly_above(latest[member].elbo)]
        todo = [m for m in tied if m not in remeasured and latest[m].elbo.se > elbo.tolerance]
        if len(tied) < 2 or not todo:
            break
        states = {m: at_rest(load(m), 0, latest[m].curve[:0], {}) for m in todo}
        device = device_for(problem, todo, finer.max_samples)
        for own, stack in _stacks(problem, todo, states, device):
            for fit in choose_fits(own, stack, states):
                for member, measured in zip(fit.members, fit.measure_elbos(finer), strict=True):
                    # The KL is exact already, and a saved member lacks whatever its prior learnt.
                    finest = replace(measured, kl=latest[member].elbo.kl)
                    latest[member] = replace(latest[member], elbo=finest)
        remeasured.update(todo)
    return list(latest.values())


def _stacks(
    problem: Problem,
    members: Sequence[Member],
    resume: Mapping[Member, Checkpoint],
    device: torch.device,
) -> Iterator[tuple[Problem, list[Member]]]:
    """Yield stacks of members that share rows, architecture and epoch, each with its problem."""
    by_table: dict[Any, dict[Any, list[Member]]] = defaultdict(lambda: defaultdict(list))
    for m in members:
        table = m.blocks, m.variant, problem.tables.held_together or m.view
        epoch = resume[m].epoch if m in resume else 0
        by_table[table][m.stage, m.fold, is_linear(m.family), epoch].append(m)
    for (blocks, variant, _), alike in by_table.items():
        own = problem.on_blocks(blocks).variant(variant)
        own.learn_projections(m for some in alike.values() for m in some if m not in resume)
        for some in alike.values():
            staged = moved(own.in_stage(some[0].stage), device)
            yield from ((staged, stack) for stack in cut_to_fit(staged, some))


@torch.no_grad()
def _results(fit: Fit) -> list[Trained]:
    trained = []
    for index, (member, posterior) in enumerate(zip(fit.members, fit.trained, strict=True)):
        held_out = None
        if member.fold is not None:
            held_out = fit.problem.likelihood.link(fit.held_out(index)).cpu().numpy()
        points = fit.points(index)
        validation = {name: scores[index, points] for name, scores in fit.validation.items()}
        elbo, curve = fit.elbos[index], fit.curves[index, points]
        result = MemberResult(member, elbo, curve, held_out, validation, fit.engine)
        trained.append((result, FittedMember(fit.initial[index].projection, posterior)))
    return trained


class StageProgress(Observer):
    """A progress bar on stderr for one stage, as a context around `train_members`."""

    def __init__(self, members: Sequence[Member], shown: bool = True) -> None:
        self._finished = 0
        count = len(members)
        variant = members[0].variant and f" ({members[0].variant})"
        later = ", later folds" * all(member.fold for member in members)
        self._bar = tqdm(
            total=count,
            disable=not shown,
            desc=f"Stage {members[0].stage}{variant}{later}, {count} network{'s' * (count > 1)}",
            bar_format="{desc}: {percentage:3.0f}%|{bar:25}| {elapsed}<{remaining}{postfix}",
            # A log file gets a line now and then, not ten a second.
            mininterval=0.1 if shown and sys.stderr.isatty() else 10,
        )

    def __enter__(self) -> "StageProgress":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def advance(self, fit: Fit) -> None:
        # A further round cannot be foreseen, so the bar waits for it.
        if not fit.schedule.round:
            done = self._finished + len(fit.members) * fit.epoch / fit.schedule.epochs
            self._bar.update(max(0, done - self._bar.n))

    def finish(self, fit: Fit) -> None:
        self._finished += len(fit.members) - len(fit.unfinished)
        self._bar.update(max(0, self._finished - self._bar.n))
        self._bar.set_postfix_str(f"{len(fit.unfinished)} still rising" * bool(fit.unfinished))
