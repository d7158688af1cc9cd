"""Tries the user's own parts in a module before anything is trained."""

from collections.abc import Iterator, Sequence

import pytorch_lightning as pl

from rpvbnn import parts
from rpvbnn.ensemble.members import Member
from rpvbnn.errors import InputError
from rpvbnn.nn.linear import bayes_layers
from rpvbnn.projections.basis import BasisProjection, identity
from rpvbnn.projections.families import is_linear
from rpvbnn.training.acceleration import why_not_fused, why_not_stacked
from rpvbnn.training.building import build_module, check_restorable
from rpvbnn.training.hooks import unreached
from rpvbnn.training.lightning import build_callbacks, quiet, trainer_for
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem


def try_parts(
    problem: Problem, members: Sequence[Member]
) -> tuple[list[str], dict[str, list[str]]]:
    """Raises if one cannot work. Returns notes, and the keys left idle, by their reason."""
    settings = problem.settings
    if (target := settings.model.extras.get(parts.TARGET)) is not None:
        found = parts.locate("model", target)
        if isinstance(found, type) and issubclass(found, ProjectionModule):
            raise InputError(
                "model._target_ names the network. Use module._target_ for a subclass."
            )
    alike = [member for member in members if not is_linear(member.family)] or members
    ends = sorted(alike, key=lambda member: member.dim)
    modules = [_trial_module(problem, member) for member in (ends[0], ends[-1])]
    idle = {}
    if modules[0].make_optimizer and "lr" not in parts.open_parameters(modules[0].make_optimizer):
        idle["the optimiser has its own rate"] = ["trainer.lr"]
    if type(modules[0]).configure_optimizers is not ProjectionModule.configure_optimizers:
        keys = ["optimizer._target_", "scheduler._target_", "trainer.lr", "trainer.final_lr_ratio"]
        idle["the module has its own configure_optimizers, unless that uses it"] = keys
    return list(_on_the_way(problem, ends[0], modules)), idle


def _on_the_way(
    problem: Problem, member: Member, modules: Sequence[ProjectionModule]
) -> Iterator[str]:
    settings = problem.settings
    if (reason := why_not_fused(modules, settings, problem.device)) is None:
        return
    with parts.blaming("model.prior cannot give a KL"):
        modules[0].exact_kl()
    check_restorable(problem, member, modules[0])
    _check_training(problem, modules[0])
    yield from unreached(modules[0], settings, validated=problem.validation is not None)
    if not bayes_layers(modules[0].network) and not modules[0].exact_kl().any():
        yield "The network has no BayesLinear layer, so its ELBO is only a log-likelihood."
    if apart := why_not_stacked(modules, settings):
        yield f"Training with autograd, one member at a time, which is slower: {apart}."
    elif settings.trainer.engine == "auto":
        yield f"Training with autograd, which is slower: {reason}."


def _trial_module(problem: Problem, member: Member) -> ProjectionModule:
    """Our own projections are slow to learn and need no trial, so some columns stand in."""
    basis = identity(problem.table(member).x.shape[1]).basis
    return build_module(problem, member, BasisProjection(basis, member.dim + problem.covariates))


def _check_training(problem: Problem, module: ProjectionModule) -> None:
    settings = problem.settings
    callbacks = build_callbacks(settings)
    monitors = [
        settings.scheduler.get("monitor"),
        *(getattr(c, "monitor", None) for c in callbacks),
    ]
    for monitor in monitors if problem.validation is None else ():
        if str(monitor).startswith("val/"):
            raise InputError(f"{monitor} needs validation rows. Give train.py data.val_size=0.2.")
    with quiet():
        trainer: pl.Trainer = trainer_for(problem.device, 1, callbacks, settings.trainer.extras)
    if type(module).configure_optimizers is ProjectionModule.configure_optimizers:
        module.trainer = trainer
        with parts.blaming("The optimizer or its scheduler cannot be built"):
            module.configure_optimizers()
