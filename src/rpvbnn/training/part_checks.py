"""Tries the user's own parts in a module before anything is trained, and names unused hooks."""

import re
from collections.abc import Iterator, Sequence

import pytorch_lightning as pl

from rpvbnn import parts
from rpvbnn.errors import InputError
from rpvbnn.model.members import Member
from rpvbnn.nn.layers import bayes_layers
from rpvbnn.nn.noise import seeded
from rpvbnn.projections.basis import BasisProjection, identity
from rpvbnn.projections.families import is_linear
from rpvbnn.settings import Settings
from rpvbnn.training.building import module_on, overridden, why_not_fused, why_not_stacked
from rpvbnn.training.lightning import build_callbacks, changed_arguments, quiet, trainer_for
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem
from rpvbnn.training.restoring import check_restorable
from rpvbnn.training.stack_trial import jolt

_NEVER = {
    "the saved model does the testing and predicting": r"(^|_)(test|predict)_(?!dataloader)",
    "the rows come from `data`": r"^(train|val|test|predict)_dataloader$",
}
_WITHOUT_VALIDATION = {"there are no validation rows": r"(^|_)(validation|val)_(?!dataloader)"}
_IN_TRAINING_ONLY = r"batch_transfer$|^transfer_batch"


def try_parts(
    problem: Problem, members: Sequence[Member]
) -> tuple[list[str], dict[str, list[str]]]:
    """Raise if a part cannot work. Returns notes, and the unused settings by their reason."""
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
    notes = list(_notes(problem, ends[0], modules))
    if modules[0].optimizer_draws:
        keys = ["trainer.kl_weight", "trainer.kl_warmup", "model.init_rho", "model.prior_std"]
        keys += ["model.prior._target_", "model.learn_scale", "model.fan_in_prior"]
        idle["the optimiser has its own posterior and prior"] = keys
    return notes, idle


def _notes(problem: Problem, member: Member, modules: Sequence[ProjectionModule]) -> Iterator[str]:
    settings = problem.settings
    if (reason := why_not_fused(modules, settings)) is None:
        return
    with parts.blaming("model.prior cannot give a KL"):
        modules[0].exact_kl()
    apart = why_not_stacked(modules, problem)
    with seeded(0):
        jolt(modules[0])
    check_restorable(problem, member, modules[0])
    _check_training(problem, modules[0])
    yield from unreached(modules[0], settings, validated=problem.validation is not None)
    if not bayes_layers(modules[0].network) and not modules[0].exact_kl().any():
        yield "The network has no BayesLinear layer, so its ELBO is only a log-likelihood."
    if apart:
        yield f"Training with autograd, one member at a time, which is slower: {apart}."
    elif settings.trainer.engine == "auto":
        yield f"Training with autograd, which is slower: {reason}."


def _trial_module(problem: Problem, member: Member) -> ProjectionModule:
    """Build a module to try out. Its first columns stand in for a projection, which is slow."""
    basis = identity(problem.table(member).x.shape[1]).basis
    return module_on(problem, member, BasisProjection(basis, member.dim + problem.covariates))


def _check_training(problem: Problem, module: ProjectionModule) -> None:
    settings = problem.settings
    callbacks = build_callbacks(settings)
    monitors = [getattr(callback, "monitor", None) for callback in callbacks]
    for monitor in (settings.scheduler.get("monitor"), *monitors):
        if problem.validation is None and str(monitor).startswith("val/"):
            raise InputError(f"{monitor} needs validation rows. Give train.py data.val_size=0.2.")
    with quiet():
        trainer: pl.Trainer = trainer_for(problem.device, 1, callbacks, settings.trainer.extras)
    if type(module).configure_optimizers is ProjectionModule.configure_optimizers:
        module.trainer = trainer
        with parts.blaming("The optimizer or its scheduler cannot be built"):
            module.follow_optimizers([module.configure_optimizers()["optimizer"]])


def unreached(module: ProjectionModule, settings: Settings, *, validated: bool) -> Iterator[str]:
    """Yield warnings that name the user's hooks and Trainer arguments which are never used."""
    names = [f"trainer.{name}" for name in changed_arguments(settings.trainer.extras)]
    names += _overridden(module, ProjectionModule)
    for callback in build_callbacks(settings):
        names += _overridden(callback, pl.Callback)

    def matching(pattern: str) -> str:
        return ", ".join(name for name in names if re.search(pattern, name.partition(".")[2]))

    for reason, pattern in (_NEVER | ({} if validated else _WITHOUT_VALIDATION)).items():
        if listed := matching(pattern):
            yield f"Not used, as {reason}: {listed}."
    if listed := matching(_IN_TRAINING_ONLY):
        yield f"Used in training, but not when the saved model predicts: {listed}."


def _overridden(part: object, base: type) -> list[str]:
    """Name the hooks of `base` that the user's class overrides, ignoring Lightning's own."""
    return [
        f"{type(part).__name__}.{name}"
        for name in overridden(part, base)
        if callable(own := getattr(type(part), name))
        and not str(own.__module__).startswith("pytorch_lightning.")
    ]
