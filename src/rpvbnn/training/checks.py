"""Tries the configured parts before anything is trained, and says what will not be used."""

import logging
from collections.abc import Iterator, Sequence

import pytorch_lightning as pl

from rpvbnn import parts
from rpvbnn.ensemble.evidence import log_prior_over
from rpvbnn.ensemble.members import Member
from rpvbnn.errors import InputError
from rpvbnn.nn.linear import bayes_layers
from rpvbnn.projections.basis import BasisProjection, identity
from rpvbnn.projections.families import CUSTOM
from rpvbnn.settings import Settings, flatten
from rpvbnn.training.acceleration import why_not_fused, why_not_stacked
from rpvbnn.training.building import build_module, check_restorable
from rpvbnn.training.hooks import unreached
from rpvbnn.training.lightning import build_callbacks, quiet, trainer_for
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.plan import check_plan
from rpvbnn.training.problem import Problem

log = logging.getLogger(__name__)

_DEFAULTS = flatten(Settings().to_dict())


def check_parts(problem: Problem, members: Sequence[Member]) -> list[str]:
    """Raises if a part cannot work. Returns what the user should be told, a line each."""
    settings = problem.settings
    check_plan(problem)
    log_prior_over([member.dim for member in members], settings.weighting.prior)
    if (target := settings.model.extras.get(parts.TARGET)) is not None:
        found = parts.locate("model", target)
        if isinstance(found, type) and issubclass(found, ProjectionModule):
            raise InputError(
                "model._target_ names the network. Use module._target_ for a subclass."
            )
    ends = sorted(members, key=lambda member: (member.family == CUSTOM, member.dim))
    modules = [_trial_module(problem, member) for member in (ends[0], ends[-1])]
    notes = list(_unused(problem, modules[0]))
    if (reason := why_not_fused(modules, settings)) is None:
        return notes
    with parts.blaming("model.prior cannot give a KL"):
        modules[0].exact_kl()
    check_restorable(problem, ends[0], modules[0])
    _check_training(problem, modules[0])
    notes += unreached(modules[0], settings, validated=problem.validation is not None)
    if not bayes_layers(modules[0].network) and not modules[0].exact_kl().any():
        notes.append("The network has no BayesLinear layer, so its ELBO is only a log-likelihood.")
    if apart := why_not_stacked(modules, settings):
        notes.append(f"Training with autograd, one member at a time, which is slower: {apart}.")
    elif settings.trainer.engine == "auto":
        notes.append(f"Training with autograd, which is slower: {reason}.")
    return notes


def announce(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        log.warning(note)


def _trial_module(problem: Problem, member: Member) -> ProjectionModule:
    """Our own projections are slow to learn and need no trial, so some columns stand in."""
    if member.family == CUSTOM:
        return build_module(problem, member, problem.projection(member))
    return build_module(
        problem, member, BasisProjection(identity(problem.features).basis, member.dim)
    )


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


def _unused(problem: Problem, module: ProjectionModule) -> Iterator[str]:
    settings = problem.settings
    given = {k: v for k, v in flatten(settings.to_dict()).items() if v != _DEFAULTS.get(k)}
    idle: dict[str, list[str]] = {}
    if settings.model.extras:
        takes = parts.open_parameters(parts.factory("model", settings.model.extras))
        takes |= {"prior_std"} if "prior" in takes else set()
        keys = [f"model.{name}" for name in problem.architecture(1).offers.keys() - takes]
        idle["the network has no such parameter"] = keys + ["averaging.refit_hidden"] * (
            "hidden" not in takes
        )
    if settings.model.prior:
        idle["model.prior is set"] = ["model.prior_std"]
    if module.make_optimizer and "lr" not in parts.open_parameters(module.make_optimizer):
        idle["the optimiser has its own rate"] = ["trainer.lr"]
    if settings.scheduler:
        idle["a scheduler is set"] = ["trainer.final_lr_ratio"]
    if type(module).configure_optimizers is not ProjectionModule.configure_optimizers:
        keys = ["optimizer._target_", "scheduler._target_", "trainer.lr", "trainer.final_lr_ratio"]
        idle["the module has its own configure_optimizers, unless that uses it"] = keys
    if problem.families != settings.projection.families:
        idle[f"projection._target_ is set and the list does not name {CUSTOM}"] = [
            "projection.families"
        ]
    if not {"ternary", "first_columns"} & set(problem.families):
        idle["no projection is ternary"] = ["projection.a"]
    if not settings.averaging.refit:
        idle["there is no second stage"] = ["averaging.refit_hidden"]
    if problem.cross_fitted:
        keys = ["radius", "lower_radius", "upper_radius", "neighborhood"]
        idle["held-out weights choose the second stage"] = [f"averaging.{key}" for key in keys]
    for reason, keys in idle.items():
        if listed := ", ".join(f"{key}={given[key]}" for key in sorted(keys) if key in given):
            yield f"Not used, as {reason}: {listed}."
