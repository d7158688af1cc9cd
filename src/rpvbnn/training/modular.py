"""Builds members as modules, and puts them in the fastest fit that is exact."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from rpvbnn.ensemble.members import Checkpoint, Member
from rpvbnn.parts import first_line
from rpvbnn.training.acceleration import why_not_fused, why_not_stacked
from rpvbnn.training.building import build_module
from rpvbnn.training.fits.accelerated import AcceleratedFit
from rpvbnn.training.fits.autograd import SingleFit, StackedFit
from rpvbnn.training.fits.base import Fit
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem

log = logging.getLogger(__name__)


def module_fits(
    problem: Problem, members: Sequence[Member], resume: Mapping[Member, Checkpoint]
) -> Iterator[Fit]:
    modules = [_module(problem, member, resume) for member in members]
    starts, fused = [resume[member] for member in members if member in resume], None
    if why_not_fused(modules, problem.settings, problem.device) is None:
        try:
            fused = AcceleratedFit(problem, members, modules, starts)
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


def _module(
    problem: Problem, member: Member, resume: Mapping[Member, Checkpoint]
) -> ProjectionModule:
    if member not in resume:
        return build_module(problem, member, problem.projection(member))
    module = build_module(problem, member, resume[member].fitted.projection)
    resume[member].fitted.posterior.load_into(module.network)
    return module
