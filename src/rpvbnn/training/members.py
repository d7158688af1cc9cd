"""Cuts members into stacks that fit in memory, and trains each in the fastest exact way."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch

from rpvbnn.ensemble.members import Checkpoint, FittedMember, Member, MemberResult
from rpvbnn.nn.architecture import sample_outputs
from rpvbnn.parts import first_line
from rpvbnn.training.acceleration import why_not_fused, why_not_stacked
from rpvbnn.training.building import build_module, posterior_of
from rpvbnn.training.fits.autograd import SingleFit, StackedFit
from rpvbnn.training.fits.base import Fit, Observer
from rpvbnn.training.fits.fused import FusedFit
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem
from rpvbnn.training.variational import HELD_OUT_DRAWS

log = logging.getLogger(__name__)

_CPU_BUDGET_GB = 1.0
_GPU_BUDGET_SHARE = 0.6

Trained = tuple[MemberResult, FittedMember]


def train_members(
    problem: Problem,
    members: Sequence[Member],
    *,
    resume: Mapping[Member, Checkpoint] | None = None,
    observers: Sequence[Observer] = (),
) -> Iterator[list[Trained]]:
    """Yield each fit's members as it finishes. No result depends on how they were cut."""
    resume = resume or {}
    problem.learn_projections(member for member in members if member not in resume)
    alike = defaultdict(list)
    for member in members:
        alike[member.stage, member.fold, resume[member].epoch if member in resume else 0].append(
            member
        )
    for group in alike.values():
        for stack in cut_to_fit(problem, group, _module(problem, group[0], resume)):
            modules = [_module(problem, member, resume) for member in stack]
            starts = [resume[member] for member in stack if member in resume]
            for fit in _fits(problem, stack, modules, starts):
                try:
                    fit.run(observers)
                    trained = _results(fit)
                finally:
                    # Lightning's reference cycles would keep its rows alive beside the next fit's.
                    vars(fit).clear()
                yield trained


def cut_to_fit(
    problem: Problem, members: Sequence[Member], like: ProjectionModule
) -> list[list[Member]]:
    """Members of like width share a stack. One that is over the budget alone still runs."""
    padded = problem.device.type != "cpu" or why_not_fused([like], problem.settings) is not None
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
    trainer, model = problem.settings.trainer, problem.settings.model_in(member.stage)
    rows, dim, outputs = len(problem.x), member.dim, problem.likelihood.outputs
    weights = (dim + model.hidden * max(model.depth - 1, 0) + outputs + 2) * model.hidden
    validation = 0 if problem.validation is None else 2 * len(problem.validation[0])
    floats = (rows + validation) * dim + 22 * weights
    if padded:
        batch = min(trainer.batch_size or rows, rows) * trainer.mc_samples
        units = 6 * model.hidden * model.depth + 2 * outputs
        # The GPU engine pads each row by up to 16 floats.
        floats = 2 * floats + 16 * rows + batch * (dim + units)
    return 4 * floats


def _module(
    problem: Problem, member: Member, resume: Mapping[Member, Checkpoint]
) -> ProjectionModule:
    if member not in resume:
        return build_module(problem, member, problem.projection(member))
    module = build_module(problem, member, resume[member].fitted.projection)
    resume[member].fitted.posterior.load_into(module.network)
    return module


def _fits(
    problem: Problem,
    members: Sequence[Member],
    modules: list[ProjectionModule],
    starts: Sequence[Checkpoint],
) -> Iterator[Fit]:
    fused = None
    if why_not_fused(modules, problem.settings) is None:
        try:
            fused = FusedFit(problem, members, modules, starts)
        # Triton, its compiler and the driver each fail with exceptions of their own.
        except Exception as error:
            # As text: a kept exception would keep the failed engine's memory.
            log.warning("Training with autograd, which is slower: %s.", first_line(error))
    if fused is not None:
        yield fused
    elif why_not_stacked(modules, problem.settings) is None:
        yield StackedFit(problem, members, modules, starts)
    else:
        for member in members:
            yield SingleFit(problem, [member], [modules.pop(0)])


def _results(fit: Fit) -> list[Trained]:
    trained = []
    for index, (member, module) in enumerate(zip(fit.members, fit.modules, strict=True)):
        held_out, posterior = None, posterior_of(module)
        if member.fold is not None:
            inputs = fit.projected[1][index]
            network = module.network.to(inputs).eval()
            raw = sample_outputs(network, inputs, posterior.seed, HELD_OUT_DRAWS)
            held_out = module.likelihood.link(raw).cpu().numpy()
        validation = {name: scores[index] for name, scores in fit.validation.items()}
        elbo, curve = module.final_elbos[0], fit.curves[index]
        result = MemberResult(member, elbo, curve, held_out, validation, fit.engine)
        trained.append((result, FittedMember(fit.projections[index], posterior)))
    return trained
