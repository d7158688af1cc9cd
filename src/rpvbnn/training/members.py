"""Cuts members into stacks that fit in memory, and trains each in the fastest exact way."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch

from rpvbnn.ensemble.members import Checkpoint, FittedMember, Member, MemberResult
from rpvbnn.fused.engine import COMPILED
from rpvbnn.fused.layout import Layout
from rpvbnn.projections.families import is_linear
from rpvbnn.training.fits.base import Fit, Observer
from rpvbnn.training.fits.fused import FusedFit
from rpvbnn.training.problem import Problem

_CPU_BUDGET_GB = 1.0
_GPU_BUDGET_SHARE = 0.6

Trained = tuple[MemberResult, FittedMember]


def train_members(
    problem: Problem,
    members: Sequence[Member],
    *,
    resume: Mapping[Member, Checkpoint] | None = None,
    observers: Sequence[Observer] = (),
    lightning: bool = True,
) -> Iterator[list[Trained]]:
    """Yield each fit's members as it finishes. No result depends on how they were cut.

    Without `lightning`, which takes seconds to import, it is used only if a setting needs it.
    """
    resume, together = resume or {}, problem.tables.held_together
    by_view = defaultdict(lambda: defaultdict(list))  # type: ignore[var-annotated]
    for m in members:
        epoch = resume[m].epoch if m in resume else 0
        by_view[together or m.view][m.stage, m.fold, is_linear(m.family), epoch].append(m)
    for alike in by_view.values():
        problem.learn_projections(m for group in alike.values() for m in group if m not in resume)
        for stack in (stack for group in alike.values() for stack in cut_to_fit(problem, group)):
            for fit in _fits(problem, stack, resume, lightning):
                try:
                    fit.run(observers)
                    trained = _results(fit)
                finally:
                    # Lightning's reference cycles would keep its rows alive beside the next fit's.
                    vars(fit).clear()
                yield trained


def is_stock(problem: Problem) -> bool:
    """Whether no part is the user's own, so that `why_not_fused` could find no reason."""
    settings = problem.settings
    parts = (settings.module, settings.optimizer, settings.scheduler, settings.callbacks)
    extras = (settings.model.prior, settings.model.extras, settings.trainer.extras)
    compiled = type(problem.likelihood) in COMPILED[problem.device.type]
    return compiled and settings.trainer.engine == "auto" and not any((*parts, *extras))


def cut_to_fit(problem: Problem, members: Sequence[Member]) -> list[list[Member]]:
    """Members of like width share a stack. One that is over the budget alone still runs."""
    padded = problem.device.type != "cpu" or not is_stock(problem)
    budget, stacks = _budget(problem), list[list[Member]]()
    for member in sorted(members, key=lambda member: member.order):
        if not stacks or (len(stacks[-1]) + 1) * _bytes(problem, member, padded) > budget:
            stacks.append([])
        stacks[-1].append(member)
    return stacks


def _budget(problem: Problem) -> float:
    gigabytes = problem.settings.trainer.memory_gb
    if gigabytes is None and problem.device.type == "cuda":
        torch.cuda.empty_cache()  # or the last stack's memory would count as taken
        return _GPU_BUDGET_SHARE * torch.cuda.mem_get_info(problem.device)[0]
    return (gigabytes or _CPU_BUDGET_GB) * 1e9


def _bytes(problem: Problem, member: Member, padded: bool) -> int:
    """A member's inputs and state; engines that pad also copy inputs and keep activations."""
    trainer, model = problem.settings.trainer, problem.architecture(member).model
    rows, dim, outputs = problem.rows, member.dim + problem.covariates, problem.likelihood.outputs
    weights = (dim + model.hidden * max(model.depth - 1, 0) + outputs + 2) * model.hidden
    validation = 0 if problem.validation is None else 2 * len(problem.validation[1])
    floats = (rows + validation) * dim + 22 * weights
    if padded:
        batch = min(trainer.batch_size or rows, rows) * trainer.mc_samples
        units = 6 * model.hidden * model.depth + 2 * outputs
        # The GPU engine pads each row by up to 16 floats.
        floats = 2 * floats + 16 * rows + batch * (dim + units)
    return 4 * floats


def _fits(
    problem: Problem,
    members: Sequence[Member],
    resume: Mapping[Member, Checkpoint],
    lightning: bool,
) -> Iterable[Fit]:
    if is_stock(problem) and not (lightning or resume or problem.validation):
        architecture = problem.architecture(members[0])
        layout, rho = Layout.of(architecture.build(1, 0)), architecture.model.init_rho
        projections = [problem.projection(member) for member in members]
        seeds = [member.seed(problem.settings.seed) for member in members]
        posteriors = layout.initial([one.dim for one in projections], seeds, rho)
        initial = list(map(FittedMember, projections, posteriors))
        with contextlib.suppress(Exception):  # `module_fits` meets it again, and falls back
            return [FusedFit(problem, members, initial, layout)]
    from rpvbnn.training.modular import module_fits

    return module_fits(problem, members, resume)


@torch.no_grad()
def _results(fit: Fit) -> list[Trained]:
    trained = []
    for index, (member, posterior) in enumerate(zip(fit.members, fit.trained, strict=True)):
        held_out = None
        if member.fold is not None:
            held_out = fit.problem.likelihood.link(fit.held_out(index)).cpu().numpy()
        validation = {name: scores[index] for name, scores in fit.validation.items()}
        elbo, curve = fit.elbos[index], fit.curves[index]
        result = MemberResult(member, elbo, curve, held_out, validation, fit.engine)
        trained.append((result, FittedMember(fit.initial[index].projection, posterior)))
    return trained
