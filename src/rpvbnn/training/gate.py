"""The one place that chooses where and how members are trained, and how many of them at once.

There are three ways, from the fastest: a fused engine, autograd on a stack of members, and autograd
in a Trainer for each member. All compute the same member, up to rounding.
"""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rpvbnn.arrays import Floats
from rpvbnn.devices import cpu_seconds, resolve_device
from rpvbnn.engines.base import COMPILED, EngineError, Schedule
from rpvbnn.engines.layout import Layout
from rpvbnn.model.members import Checkpoint, FittedMember, Member
from rpvbnn.training.fit import Fit, FusedFit
from rpvbnn.training.problem import Problem

log = logging.getLogger(__name__)

_CPU_BUDGET_GB = 1.0
_GPU_BUDGET_SHARE = 0.6
# With fewer rows, a step is too short to fill a GPU, however many steps there are.
_LEAST_GPU_ROWS = 1000
_GPU_START_SECONDS = 20  # mostly to compile its kernels
_AUTOGRAD_SLOWDOWN = 10


def is_small(problem: Problem, members: Sequence[Member], draws: int | None = None) -> bool:
    """Say whether the CPU would finish these members in the time that a GPU takes to start.

    The estimate counts the first round of training, and at most `draws` for the final ELBO.
    """
    settings = problem.settings
    if problem.rows < _LEAST_GPU_ROWS or not members:
        return True
    epochs = Schedule(settings.trainer, problem.rows, settings.seed).epochs
    # A draw has no backward pass, so it costs half as much.
    passes = epochs * settings.trainer.mc_samples + (draws or settings.elbo.max_samples) / 2
    products = passes * problem.rows * sum(_weights(problem, member) for member in members)
    if is_stock(problem):  # the CPU engine gives a member one thread
        return cpu_seconds(products, len(members)) < _GPU_START_SECONDS
    return _AUTOGRAD_SLOWDOWN * cpu_seconds(products) < _GPU_START_SECONDS


def device_for(
    problem: Problem, members: Sequence[Member], draws: int | None = None
) -> torch.device:
    """Choose the one device of these members. The arguments are those of `is_small`."""
    small = is_small(problem, members, draws)
    return resolve_device(problem.settings.trainer.accelerator, small=small)


def moved(problem: Problem, device: torch.device) -> Problem:
    """Return the problem whose members train on `device`."""
    if device != problem.device:
        problem = copy.copy(problem)
        problem.device = device
    return problem


def choose_fits(
    problem: Problem, members: Sequence[Member], resume: Mapping[Member, Checkpoint]
) -> Iterator[Fit]:
    """Yield the fits that train one stack of members in the fastest way that is exact."""
    starts = [resume[member] for member in members if member in resume]
    # Stock members need no module, which spares the seconds that Lightning takes to import.
    stock = is_stock(problem)
    if stock and (fit := _fused(problem, members, *_stock_start(problem, members, starts))):
        yield fit
        return
    from rpvbnn.training.autograd import SingleFit, StackedFit
    from rpvbnn.training.building import build_module, state_of, why_not_fused, why_not_stacked

    modules = [build_module(problem, member, resume.get(member)) for member in members]
    if not stock and not why_not_fused(modules, problem.settings):
        layout = Layout.of(modules[0].network)
        if fit := _fused(problem, members, [*map(state_of, modules)], layout, starts):
            yield fit
            return
    if not why_not_stacked(modules, problem):
        yield StackedFit(problem, members, modules, starts)
        return
    for member in members:
        yield SingleFit(problem, member, modules.pop(0))


def next_round(fit: Fit, kept: list[int]) -> Fit:
    """Return the fit that trains these members on. A fused engine starts afresh, and may fail."""
    try:
        fit.go_on(kept)
        return fit
    except EngineError as error:
        _warn_of(error)
    from rpvbnn.training.autograd import StackedFit
    from rpvbnn.training.building import build_module

    starts = []
    modules = []
    for index, (member, fitted) in enumerate(zip(fit.members, fit.initial, strict=True)):
        validation = {name: scores[index] for name, scores in fit.validation.items()}
        starts.append(at_rest(fitted, fit.epoch, fit.curves[index], validation))
        modules.append(build_module(fit.problem, member, starts[-1]))
    slower = StackedFit(fit.problem, fit.members, modules, starts)
    slower.schedule = fit.schedule
    return slower


def at_rest(
    fitted: FittedMember, epoch: int, curve: Floats, validation: Mapping[str, Floats]
) -> Checkpoint:
    """The checkpoint of a trained member with a fresh optimiser."""
    moments = np.zeros((4, len(fitted.posterior.mu)), np.float32)
    return Checkpoint(fitted, moments, epoch, curve, validation)


def is_stock(problem: Problem) -> bool:
    """Say whether every part is built in, so that a fused engine can train the members."""
    settings = problem.settings
    parts = (settings.module, settings.optimizer, settings.scheduler, settings.callbacks)
    extras = (settings.model.prior, settings.model.extras, settings.trainer.extras)
    compiled = type(problem.likelihood) in COMPILED
    return compiled and settings.trainer.engine == "auto" and not any((*parts, *extras))


def cut_to_fit(problem: Problem, members: Sequence[Member]) -> list[list[Member]]:
    """Cut members into stacks that fit in memory. One that is over the budget still runs."""
    padded = problem.device.type != "cpu" or not is_stock(problem)
    budget = _budget(problem)
    stacks = list[list[Member]]()
    for member in sorted(members, key=lambda member: member.order):
        if not stacks or (len(stacks[-1]) + 1) * _bytes(problem, member, padded) > budget:
            stacks.append([])
        stacks[-1].append(member)
    return stacks


def _fused(problem: Problem, members: Sequence[Member], *arguments: Any) -> FusedFit | None:
    try:
        return FusedFit(problem, members, *arguments)
    except EngineError as error:
        _warn_of(error)
        return None


def _warn_of(error: EngineError) -> None:
    # As text: a kept exception would keep the failed engine's memory.
    log.warning("Training with autograd, which is slower: %s.", str(error))


def _stock_start(
    problem: Problem, members: Sequence[Member], starts: Sequence[Checkpoint]
) -> tuple[list[FittedMember], Layout, Sequence[Checkpoint]]:
    """Make the arguments of `FusedFit` for stock members, without building their modules."""
    architecture = problem.architecture(members[0])
    layout = Layout.of(architecture.build(1, 0))
    if starts:
        return [start.fitted for start in starts], layout, starts
    projections = [problem.projection(member) for member in members]
    seeds = [member.seed(problem.settings.seed) for member in members]
    dims = [projection.dim for projection in projections]
    posteriors = layout.initial(dims, seeds, architecture.model.init_rho)
    return list(map(FittedMember, projections, posteriors)), layout, starts


def _budget(problem: Problem) -> float:
    gigabytes = problem.settings.trainer.memory_gb
    if gigabytes is None and problem.device.type == "cuda":
        torch.cuda.empty_cache()  # or the last stack's memory would count as taken
        return _GPU_BUDGET_SHARE * torch.cuda.mem_get_info(problem.device)[0]
    return (gigabytes or _CPU_BUDGET_GB) * 1e9


def _weights(problem: Problem, member: Member) -> int:
    """Estimate the number of a member's weights, as if its network were the built-in one."""
    model = problem.architecture(member).model
    dim = member.dim + problem.covariates
    outputs = problem.likelihood.outputs
    if not model.depth:
        return (dim + 1) * outputs
    layers = (dim + model.hidden * (model.depth - 1) + outputs + 2) * model.hidden
    return layers + dim * outputs * model.linear_path


def _bytes(problem: Problem, member: Member, padded: bool) -> int:
    """Estimate a member's memory. Engines that pad also copy inputs and keep activations."""
    trainer = problem.settings.trainer
    model = problem.architecture(member).model
    rows = problem.rows
    dim = member.dim + problem.covariates
    outputs = problem.likelihood.outputs
    validation = 0 if problem.validation is None else 2 * len(problem.validation[1])
    floats = (rows + validation) * dim + 22 * _weights(problem, member)
    if padded:
        minibatch = min(trainer.batch_size or rows, rows) * trainer.mc_samples
        units = 6 * model.hidden * model.depth + 2 * outputs
        # The GPU engine pads each row by up to 16 floats.
        floats = 2 * floats + 16 * rows + minibatch * (dim + units)
    return 4 * floats
