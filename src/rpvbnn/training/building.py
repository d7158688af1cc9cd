"""Builds members' modules, and says what keeps them from a fused engine or from sharing a Trainer.

A faster way is taken only if it computes exactly what each module would in a Trainer of its own.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from pytorch_lightning.callbacks import EarlyStopping

from rpvbnn import parts
from rpvbnn.engines.base import COMPILED
from rpvbnn.engines.layout import Layout, UnsupportedError
from rpvbnn.errors import InputError
from rpvbnn.model.members import Checkpoint, FittedMember, Member
from rpvbnn.nn.layers import is_altered, plain_arguments, prior_identity
from rpvbnn.nn.noise import seeded
from rpvbnn.nn.posterior import Posterior
from rpvbnn.parts import TARGET, name_of
from rpvbnn.projections.basis import Projection
from rpvbnn.settings import Settings
from rpvbnn.training.lightning import build_callbacks, changed_arguments
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem
from rpvbnn.training.stack_trial import why_stack_differs

# Keys of `scheduler` that are for Lightning.
_SCHEDULING = ("interval", "frequency", "monitor")
# These update each weight from its own gradients alone.
_ELEMENTWISE = (
    *("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "ASGD"),
    *("NAdam", "RAdam", "RMSprop", "Rprop", "SGD"),
)
# With 16-bit floats, one member's overflow would skip everyone's step.
_SHARED_PRECISIONS = ("64", "64-true", "bf16", "bf16-mixed")
_CLIPPING = ("gradient_clip_val", "gradient_clip_algorithm")
# What a subclass may override and still be tried in a stack, which runs none of its hooks.
_STACKED_METHODS = {
    *("forward", "project", "next_draw", "log_likelihood", "kl", "training_step"),
    *("predict_step", "scores", "stackable"),
}
# The hyperparameters in which the members of a stack may differ.
_OWN_HPARAMS = ("features", "dim", "seed", "projection", "network")


def build_module(
    problem: Problem, member: Member, start: Checkpoint | None = None
) -> ProjectionModule:
    """Build a member's module, untrained or with the weights of a checkpoint."""
    if start is None:
        return module_on(problem, member, problem.projection(member))
    module = module_on(problem, member, start.fitted.projection)
    start.fitted.posterior.load_into(module.network)
    return module


def module_on(problem: Problem, member: Member, projection: Projection) -> ProjectionModule:
    """Build a member's untrained module on the given projection."""
    settings = problem.settings
    seed = member.seed(problem.settings.seed)
    trainer = settings.trainer
    optimizer = None
    scheduler = None
    if settings.optimizer:
        optimizer = parts.factory("optimizer", {TARGET: torch.optim.Adam, **settings.optimizer})
    if settings.scheduler:
        own = dict(settings.scheduler)
        scheduling = {key: own.pop(key) for key in _SCHEDULING if key in own}
        scheduler = partial(_scheduled, parts.factory("scheduler", own), scheduling)
    make = parts.factory("module", settings.module or {TARGET: ProjectionModule})
    if not (isinstance(make.func, type) and issubclass(make.func, ProjectionModule)):
        raise InputError(f"module: {name_of(make.func)} is no subclass of ProjectionModule.")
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
    """Return the projection and the posterior of a module from `build_module`."""
    if not isinstance(getattr(module.projection, "map", None), Projection):
        raise InputError(
            f"{type(module).__name__} replaces its projection by a module, which a sweep cannot "
            "save. Name that in projection._target_."
        )
    assert isinstance(module.projection.map, Projection)
    posterior = Posterior.of(module.network, module.hparams["dim"], int(module.seed))
    return FittedMember(module.projection.map, posterior)


def _scheduled(make: Callable[..., Any], scheduling: dict[str, Any], optimizer: Any) -> Any:
    return {"scheduler": make(optimizer), **scheduling}


def why_not_fused(modules: Sequence[ProjectionModule], settings: Settings) -> str | None:
    """Say why no fused engine computes exactly what these modules do; None if one does."""
    first = modules[0]
    if type(first) is not ProjectionModule or any(map(is_altered, modules)):
        return f"the module, {type(first).__name__}, is not a plain ProjectionModule"
    if names := [name for name, spec in settings.callbacks.items() if spec]:
        return f"the fused engines do not run callbacks.{names[0]}"
    if reason := why_not_flat(modules):
        return reason
    try:
        layout = Layout.of(first.network)
    except UnsupportedError as error:
        return str(error)
    if type(first.likelihood) not in COMPILED:
        return f"the fused engines lack the likelihood {type(first.likelihood).__name__}"
    if layout.out_features != first.likelihood.outputs:
        return "the fused engines have another number of outputs"
    if not steps_as_fused(first, settings):
        keys = [f"trainer.{name}" for name in changed_arguments(settings.trainer.extras)]
        changed = keys[0] if keys else "the optimiser or its schedule"
        return f"{changed} is not that of the fused engines"
    return "trainer.engine is autograd" if settings.trainer.engine == "autograd" else None


def why_not_stacked(modules: Sequence[ProjectionModule], problem: Problem) -> str | None:
    """Say why these modules cannot be trained as one stack; None if they can."""
    settings = problem.settings
    if reason := _why_module_is_alone(modules) or _why_optimizer_couples(modules[0], settings):
        return reason
    names = [name for name, spec in settings.callbacks.items() if spec is not None]
    monitors = []
    for name, callback in zip(names, build_callbacks(settings), strict=True):
        early = settings.callbacks[name].get("check_on_train_epoch_end") is False
        if type(callback) is not EarlyStopping or (early and callback.monitor[:4] != "val/"):
            return f"callbacks.{name} must see each member's steps"
        monitors.append(callback.monitor)
    for name, value in changed_arguments(settings.trainer.extras).items():
        if name not in _CLIPPING and (name != "precision" or str(value) not in _SHARED_PRECISIONS):
            return f"trainer.{name} must act on each member alone"
    return why_stack_differs(modules, problem, monitors)


def why_one_round(settings: Settings) -> str | None:
    """Say which part keeps members from training on in further rounds; None if none does.

    A further round starts the rate afresh, and is longer. A user's schedule was written for one
    length, and early stopping would take the fresh rate's noise for overfitting.
    """
    if settings.scheduler:
        return "a scheduler is set"
    module: Any = parts.factory("module", settings.module or {TARGET: ProjectionModule}).func
    if module.configure_optimizers is not ProjectionModule.configure_optimizers:
        return "the module has its own configure_optimizers"
    if any(isinstance(callback, EarlyStopping) for callback in build_callbacks(settings)):
        return "early stopping ends the training"
    return None


def overridden(part: object, base: type) -> list[str]:
    """Name the public attributes of `base` that the user's class overrides."""
    return [
        name
        for name in dir(base)
        if name[0] != "_"
        and inspect.getattr_static(type(part), name) is not inspect.getattr_static(base, name)
    ]


def _why_module_is_alone(modules: Sequence[ProjectionModule]) -> str | None:
    first = modules[0]
    name = type(first).__name__
    if not (first.stackable and first.automatic_optimization):
        return f"{name} is not stackable"
    if own := sorted(set(overridden(first, ProjectionModule)) - _STACKED_METHODS):
        return f"{name}.{own[0]} must see each member alone"
    if any(is_altered(part) for module in modules for part in module.modules()):
        return f"{name} or its network has hooks"
    shared = [{k: v for k, v in m.hparams.items() if k not in _OWN_HPARAMS} for m in modules]
    differ = any(repr(hparams) != repr(shared[0]) for hparams in shared)
    return "the members' hyperparameters differ" if differ else None


def _why_optimizer_couples(first: ProjectionModule, settings: Settings) -> str | None:
    if first.make_scheduler and getattr(first.make_scheduler, "func", None) is not _scheduled:
        return "the module's own scheduler may couple members"
    optimizer = _class_of(first.make_optimizer or torch.optim.Adam)
    if optimizer not in [getattr(torch.optim, name) for name in _ELEMENTWISE]:
        return f"the optimiser, {name_of(optimizer)}, may couple members"
    scheduler = name_of(settings.scheduler.get(TARGET, "torch.optim.lr_scheduler."))
    if not scheduler.startswith("torch.optim.lr_scheduler.") or "monitor" in settings.scheduler:
        return f"the scheduler, {scheduler}, may couple members"
    return None


def why_not_flat(modules: Sequence[ProjectionModule]) -> str | None:
    """Say why the networks are not the same plain one, as the fused engines lay it out."""
    shapes = []
    for network in (module.network for module in modules):
        if (arguments := plain_arguments(network)) is None:
            return f"the network, {type(network).__name__}, is not a plain BayesMLP"
        if next((prior := arguments["prior"]).parameters(), None) is not None:
            return "the prior has parameters that each member learns"
        shapes.append(arguments | {"prior": prior_identity(prior)})
    return "the members' networks differ" if any(s != shapes[0] for s in shapes) else None


def steps_as_fused(module: ProjectionModule, settings: Settings) -> bool:
    """Say whether it trains with plain Adam and cosine decay, as the fused engines do."""
    make = module.make_optimizer or torch.optim.Adam
    plain = _class_of(make) is torch.optim.Adam and not getattr(make, "keywords", None)
    changed = changed_arguments(settings.trainer.extras)
    return plain and module.make_scheduler is None and not changed


def _class_of(make: Any) -> Any:
    return make.func if isinstance(make, partial) and not make.args else make
