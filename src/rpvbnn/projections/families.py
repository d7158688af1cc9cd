"""The projection families by name, the user's own among them. To add one, list it in `LEARNT`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rpvbnn import parts
from rpvbnn.arrays import Array
from rpvbnn.errors import InputError
from rpvbnn.nn.noise import seeded
from rpvbnn.nn.posterior import to_array
from rpvbnn.projections import pilot
from rpvbnn.projections.basis import Basis, BasisProjection, Projection, from_matrix, identity
from rpvbnn.projections.guide import Guide, lasso
from rpvbnn.projections.principal import (
    WeightedPCA,
    Weighting,
    by_deviation,
    by_ridge,
    by_separation,
    by_variance,
    equally,
    sketch,
)
from rpvbnn.projections.random import LAWS, RandomProjection, first_columns
from rpvbnn.settings import ProjectionSettings

CUSTOM = "custom"  # the family of `projection._target_`
_TRIAL_ROWS = 8


@dataclass(frozen=True)
class LearntFamily:
    """A way to learn ordered directions once for each fold, and how members use them."""

    learn: Callable[[Guide], Basis]
    dims: tuple[int, ...]  # those tried when the user names none; without any, the usual search
    # If given, members have no hidden layer, and their inputs are multiplied by it. A smaller
    # gain shrinks them as a larger ridge penalty would.
    linear_gain: float | None = None
    every_view: bool = False  # otherwise it is tried on the main view alone
    noisy_gain: float = 1.0  # a further factor, if the likelihood is `noisy`
    # Members take random mixtures of the directions, in place of the leading ones.
    sketched: bool = False
    label_blind: bool = False  # if not, its members' ELBOs are no evidence
    compares_units: bool = False  # whether it favours the features that vary most before scaling


def _sketches(weighting: Weighting) -> LearntFamily:
    learn = WeightedPCA(weighting, damped=False)
    flags = {"sketched": True, "label_blind": True, "compares_units": weighting is not equally}
    return LearntFamily(learn, (), every_view=True, **flags)


LEARNT = {
    "principal": LearntFamily(
        WeightedPCA(equally), (4, 8, 16, 32, 256), every_view=True, label_blind=True
    ),
    "variance": LearntFamily(
        WeightedPCA(by_deviation), (256,), label_blind=True, compares_units=True
    ),
    "supervised": LearntFamily(WeightedPCA(by_separation), (256,), every_view=True),
    "ridge": LearntFamily(WeightedPCA(by_ridge), (256,)),
    "sparse": LearntFamily(pilot.sparse, (1, 2, 3, 4, 6, 12, 20)),
    "rotation": LearntFamily(pilot.rotation, (1, 2, 5)),
    "principal_rotation": LearntFamily(pilot.principal_rotation, (1, 3, 6), compares_units=True),
    "linear": LearntFamily(WeightedPCA(equally, False), (256,), 0.1, True, 0.35, label_blind=True),
    "linear_supervised": LearntFamily(WeightedPCA(by_separation, False), (256,), 0.25, True),
    "linear_shrunk": LearntFamily(WeightedPCA(by_separation, False), (256,), 0.1, True, 0.35),
    "lasso": LearntFamily(lasso, (4, 10, 32), 0.5),
    "sketch": _sketches(equally),
    "sketch_deviation": _sketches(by_deviation),
    "sketch_variance": _sketches(by_variance),
}


def is_linear(family: str) -> bool:
    return family in LEARNT and LEARNT[family].linear_gain is not None


def across_blocks(families: tuple[str, ...]) -> tuple[str, ...]:
    """Leave out the families that compare units, which differ between blocks, if any is left."""
    suited = tuple(f for f in families if f not in LEARNT or not LEARNT[f].compares_units)
    return suited or families


def is_label_blind(family: str) -> bool:
    """A user's own projection may have read the labels."""
    return LEARNT[family].label_blind if family in LEARNT else family != CUSTOM


def chosen_families(settings: ProjectionSettings) -> tuple[str, ...]:
    """Name the families to try. A `_target_` replaces the list, unless that names `custom`."""
    known = (*LAWS, "identity", "first_columns", *LEARNT, *[CUSTOM] * bool(settings.extras))
    for family in settings.families:
        if family not in known:
            raise InputError(
                f"There is no projection family {family!r}; choose from {', '.join(known)}."
            )
    return (CUSTOM,) if settings.extras and CUSTOM not in settings.families else settings.families


def blind_projection(
    family: str, a: float, seed: int, dim: int, features: int
) -> Projection | None:
    """Make a projection that is not learnt from rows. Returns None for a family that is."""
    if family in LAWS:
        return RandomProjection.draw(family, a, seed, dim, features)
    if family == "first_columns":
        return first_columns(a, seed, dim, features)
    return identity(features) if family == "identity" else None


def make_projection(
    family: str, dim: int, guide: Guide, settings: ProjectionSettings, seed: int
) -> Projection:
    if family == CUSTOM:
        return custom_projection(settings.extras, dim, guide, seed)
    if blind := blind_projection(family, settings.a, seed, dim, guide.features):
        return blind
    basis = guide.once(LEARNT[family].learn)
    if LEARNT[family].sketched:
        return sketch(basis, dim, guide.likelihood.output_size, seed)
    # One gain for all directions keeps their relative sizes, which act as a ridge prior.
    energy = float(basis.variance[:dim].sum())
    gain = (dim / energy) ** 0.5 if energy > 1e-12 else 1.0
    if (shrinkage := LEARNT[family].linear_gain) is not None:
        gain *= shrinkage * (LEARNT[family].noisy_gain if guide.likelihood.noisy else 1)
    return BasisProjection(basis, dim, gain)


@dataclass(frozen=True, eq=False)
class ModuleProjection(Projection):
    """A user's module as a projection. It is kept as a spec and a state dict, and built on use."""

    spec: parts.Spec
    features: int
    dim: int
    seed: int
    state: Mapping[str, Array]

    def prepared(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        module = _build(self.spec, self.features, self.dim, self.seed)
        module.load_state_dict({name: torch.tensor(array) for name, array in self.state.items()})
        return module.to(like).eval().requires_grad_(False)

    def apply(self, x: Tensor) -> Tensor:
        return self.prepared(x)(x)

    def squared_slopes(self, x: Tensor, gradients: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            x = x.clone().requires_grad_()
            projected = self.apply(x)
            slopes = (torch.autograd.grad(projected, x, g, retain_graph=True)[0] for g in gradients)
            return torch.stack([slope.double().square().sum(0) for slope in slopes]).sum(0)


def custom_projection(spec: parts.Spec, dim: int, guide: Guide, seed: int) -> Projection:
    """Build and check the user's projection. Any `fit(x, y)` of it sees only the guide's rows."""
    made = _build(spec, guide.features, dim, seed)
    features = guide.features
    if not isinstance(made, nn.Module):
        return from_matrix(made, dim, features)
    name = f"The projection {type(made).__name__}"
    if (fit := getattr(made, "fit", None)) is not None:
        with parts.blaming(f"{name} cannot be fitted"), seeded(seed):
            fit(torch.tensor(guide.take(slice(None))), torch.tensor(guide.labels))
    state = {key: to_array(tensor) for key, tensor in made.state_dict().items()}
    projection = ModuleProjection(spec, features, dim, seed, state)
    x = torch.randn(_TRIAL_ROWS, features, generator=torch.Generator().manual_seed(0))
    with parts.blaming(f"{name} cannot take {features} features"), torch.no_grad():
        wanted = made.eval()(x)
    if wanted.shape != (len(x), dim):
        raise InputError(f"{name} must give (rows, {dim}); it gave {tuple(wanted.shape)}.")
    with parts.blaming(f"{name} must keep its state in buffers that its constructor registers"):
        torch.testing.assert_close(projection.apply(x), wanted, rtol=1e-3, atol=1e-4)
    with parts.blaming(f"{name} must be made of differentiable torch operations, in any precision"):
        projection.squared_slopes(x.double(), torch.ones(1, len(x), dim, dtype=torch.float64))
    if not np.allclose(projection.apply(x[:2]), wanted[:2], rtol=1e-3, atol=1e-4):
        raise InputError(f"{name} must treat each row on its own; learn any statistic in fit().")
    return projection


def _build(spec: parts.Spec, features: int, dim: int, seed: int) -> Any:
    with seeded(seed):
        return parts.build("projection", spec, features, dim, seed=seed)
