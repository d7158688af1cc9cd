"""The projection families by name. To add one, write its function and list it here."""

from collections.abc import Callable
from dataclasses import dataclass

from rpvbnn.errors import InputError
from rpvbnn.projections import pilot, principal
from rpvbnn.projections.base import Projection
from rpvbnn.projections.basis import Basis, BasisProjection, identity
from rpvbnn.projections.custom import custom_projection
from rpvbnn.projections.first_columns import first_columns
from rpvbnn.projections.guide import Guide
from rpvbnn.projections.lasso import lasso
from rpvbnn.projections.random import LAWS, RandomProjection
from rpvbnn.settings import ProjectionSettings

CUSTOM = "custom"  # the family of `projection._target_`


@dataclass(frozen=True)
class LearntFamily:
    learn: Callable[[Guide], Basis]
    dims: tuple[int, ...]  # those tried when the user names none
    # For members without a hidden layer: the size of their inputs. The smaller, the more shrunk.
    linear_gain: float | None = None
    # Most families are tried on a table's main view alone, and these also on the others.
    every_view: bool = False


LEARNT = {
    "principal": LearntFamily(principal.principal, (4, 8, 16, 32, 256), every_view=True),
    "variance": LearntFamily(principal.variance, (256,)),
    "supervised": LearntFamily(principal.supervised, (256,), every_view=True),
    "ridge": LearntFamily(principal.ridge, (256,)),
    "sparse": LearntFamily(pilot.sparse, (1, 2, 3, 4, 5, 6, 8, 12, 20)),
    "rotation": LearntFamily(pilot.rotation, (1, 2, 3, 5)),
    "principal_rotation": LearntFamily(pilot.principal_rotation, (1, 2, 3, 6)),
    "linear": LearntFamily(principal.undamped_principal, (256,), 0.1, True),
    "linear_supervised": LearntFamily(principal.undamped_supervised, (256,), 0.25, True),
    "linear_shrunk": LearntFamily(principal.undamped_supervised, (256,), 0.1, True),
    "lasso": LearntFamily(lasso, (4, 10, 32), 0.5, True),
}
RIDGES = ("linear", "linear_shrunk")  # the most strongly shrunk
PORTABLE = ("linear_supervised", "linear_shrunk")  # the likeliest to hold in another cohort


def is_linear(family: str) -> bool:
    return family in LEARNT and LEARNT[family].linear_gain is not None


def chosen_families(settings: ProjectionSettings) -> tuple[str, ...]:
    """A `_target_` takes the place of the list, unless that names it as one among others."""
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
    """None, if the family needs rows to learn from."""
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
    # One gain for all directions keeps their relative sizes, which act as a ridge prior.
    energy = float(basis.variance[:dim].sum())
    gain = (dim / energy) ** 0.5 if energy > 1e-12 else 1.0
    if (shrinkage := LEARNT[family].linear_gain) is not None:
        gain *= shrinkage * (guide.likelihood.ridge_gain if family in RIDGES else 1)
    return BasisProjection(basis, dim, gain)
