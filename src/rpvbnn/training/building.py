"""Builds a member's module from the settings."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rpvbnn import parts
from rpvbnn.ensemble.members import FittedMember, Member
from rpvbnn.errors import InputError
from rpvbnn.nn.noise import seeded
from rpvbnn.nn.posterior import Posterior
from rpvbnn.projections.base import Projection
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem

# Keys of `scheduler` that are for Lightning.
_SCHEDULING = ("interval", "frequency", "monitor")
_TRIAL_ROWS = 8


def build_module(problem: Problem, member: Member, projection: Projection) -> ProjectionModule:
    settings, seed = problem.settings, member.seed(problem.settings.seed)
    trainer, optimizer, scheduler = settings.trainer, None, None
    if settings.optimizer:
        optimizer = parts.factory(
            "optimizer", {parts.TARGET: torch.optim.Adam, **settings.optimizer}
        )
    if settings.scheduler:
        own = {key: value for key, value in settings.scheduler.items() if key not in _SCHEDULING}
        scheduling = {
            key: settings.scheduler[key] for key in settings.scheduler.keys() - own.keys()
        }
        scheduler = partial(_scheduled, parts.factory("scheduler", own), scheduling)
    make = parts.factory("module", settings.module or {parts.TARGET: ProjectionModule})
    if not (isinstance(make.func, type) and issubclass(make.func, ProjectionModule)):
        raise InputError(f"module: {parts.name_of(make.func)} is no subclass of ProjectionModule.")
    network = problem.architecture(member).build(projection.dim, seed)
    blame = parts.blaming(f"module: {make.func.__name__} must hand **kwargs on to ProjectionModule")
    with blame, seeded(seed), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* has no effect")  # `check_parts` has named the keys
        module = make(
            features=problem.table(member).x.shape[1],
            dim=projection.dim,
            likelihood=problem.likelihood,
            projection=projection,
            network=network,
            optimizer=optimizer,
            scheduler=scheduler,
            seed=seed,
            lr=trainer.lr,
            final_lr_ratio=trainer.final_lr_ratio,
            mc_samples=trainer.mc_samples,
            kl_weight=trainer.kl_weight,
            kl_warmup=trainer.kl_warmup,
            elbo_tolerance=settings.elbo.tolerance,
            elbo_max_samples=settings.elbo.max_samples,
            rows=len(problem.fitting_rows(member.fold)),
        )
    return module.float()


def state_of(module: ProjectionModule) -> FittedMember:
    """Of one that `build_module` made."""
    assert isinstance(module.projection.map, Projection)
    posterior = Posterior.of(module.network, module.hparams["dim"], int(module.seed))
    return FittedMember(module.projection.map, posterior)


def check_restorable(problem: Problem, member: Member, module: ProjectionModule) -> None:
    """A saved model keeps the projection and the network. They must predict as the module does."""
    x = torch.from_numpy(problem.table(member).x[:_TRIAL_ROWS])
    network = problem.architecture(member).restore(state_of(module).posterior).float()
    with module.float().evaluating():
        with seeded(0):
            wanted = module(x)
        with seeded(0):
            got = problem.likelihood.link(network(module.projection(x)))
    if wanted.isfinite().all() and not torch.allclose(got, wanted, rtol=1e-3, atol=1e-4):
        raise InputError(
            f"{type(module).__name__} predicts otherwise than a saved model of its network would. "
            "Put whatever changes the logits into the network (model._target_) and its state dict."
        )


def _scheduled(make: Callable[..., Any], scheduling: dict[str, Any], optimizer: Any) -> Any:
    return {"scheduler": make(optimizer), **scheduling}
