"""Decides how members' modules are trained: by a fused engine, as one stack, or one at a time.

A faster way is taken only if it computes exactly what each module would in a Trainer of its own.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from rpvbnn.fused.engine import COMPILED
from rpvbnn.fused.layout import Layout, UnsupportedError
from rpvbnn.nn.mlp import is_altered, plain_arguments, prior_identity
from rpvbnn.parts import TARGET, name_of
from rpvbnn.settings import Settings
from rpvbnn.training.lightning import changed_arguments
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.stack import StackModule

# These update each weight from its own gradients alone.
_ELEMENTWISE = (
    *("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "ASGD"),
    *("NAdam", "RAdam", "RMSprop", "Rprop", "SGD"),
)
# With 16-bit floats, one member's overflow would skip everyone's step.
_SHARED_PRECISIONS = ("64", "64-true", "bf16", "bf16-mixed")


def why_not_fused(
    modules: Sequence[ProjectionModule], settings: Settings, device: torch.device
) -> str | None:
    """None if a fused engine would compute exactly what these modules would."""
    if reason := _why_apart(modules, settings):
        return reason
    first = modules[0]
    try:
        layout = Layout.of(first.network)
    except UnsupportedError as error:
        return str(error)
    if type(first.likelihood) not in COMPILED[device.type]:
        return f"this device's fused engine lacks the likelihood {type(first.likelihood).__name__}"
    if layout.out_features != first.likelihood.outputs:
        return "the fused engines have another number of outputs"
    if not steps_as_fused(first, settings):
        changed = [
            *(f"trainer.{name}" for name in changed_arguments(settings.trainer.extras)),
            "the optimiser or its schedule",
        ]
        return f"{changed[0]} is not that of the fused engines"
    return "trainer.engine is autograd" if settings.trainer.engine == "autograd" else None


def why_not_stacked(modules: Sequence[ProjectionModule], settings: Settings) -> str | None:
    """None if nothing would couple these modules in one Trainer."""
    if reason := _why_apart(modules, settings):
        return reason
    ends = [modules[0], modules[-1]]
    try:
        together = StackModule(ends).exact_kl()
    except Exception:  # whatever a prior that knows its shapes may raise
        together = np.full(2, np.nan)
    if not np.allclose(together, np.concatenate([end.exact_kl() for end in ends]), rtol=1e-4):
        return "the prior does not treat each weight on its own"
    return None


def steps_as_fused(module: ProjectionModule, settings: Settings) -> bool:
    """Whether it takes plain Adam's steps along the cosine, so that engines share checkpoints."""
    make = module.make_optimizer
    plain = make is None or (
        _class_of(make) is torch.optim.Adam and not getattr(make, "keywords", 0)
    )
    changed = changed_arguments(settings.trainer.extras)
    return plain and module.make_scheduler is None and not changed


def _why_apart(modules: Sequence[ProjectionModule], settings: Settings) -> str | None:
    first = modules[0]
    if type(first) is not ProjectionModule or any(map(is_altered, modules)):
        return f"the module, {type(first).__name__}, is not a plain ProjectionModule"
    if names := [name for name, spec in settings.callbacks.items() if spec]:
        return f"callbacks.{names[0]} must see each member's steps"
    for name, value in changed_arguments(settings.trainer.extras).items():
        if name != "precision" or str(value) not in _SHARED_PRECISIONS:
            return f"trainer.{name} must act on each member alone"
    optimizer = _class_of(first.make_optimizer or torch.optim.Adam)
    if optimizer not in [getattr(torch.optim, name) for name in _ELEMENTWISE]:
        return f"the optimiser, {name_of(optimizer)}, may couple members"
    scheduler = name_of(settings.scheduler.get(TARGET, "torch.optim.lr_scheduler."))
    if not scheduler.startswith("torch.optim.lr_scheduler.") or "monitor" in settings.scheduler:
        return f"the scheduler, {scheduler}, may couple members"
    return _why_unlike([module.network for module in modules])


def _why_unlike(networks: Sequence[torch.nn.Module]) -> str | None:
    shapes = []
    for network in networks:
        if (arguments := plain_arguments(network)) is None:
            return f"the network, {type(network).__name__}, is not a plain BayesMLP"
        if next((prior := arguments["prior"]).parameters(), None) is not None:
            return "the prior has parameters that each member learns"
        shapes.append(arguments | {"prior": prior_identity(prior)})
    return "the members' networks differ" if any(s != shapes[0] for s in shapes) else None


def _class_of(make: Any) -> Any:
    return make.func if isinstance(make, partial) and not make.args else make
