"""Members and bases as JSON values and named arrays, for saved models and sweep folders.

Both formats are released: change what is written here only together with their versions.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rpvbnn.ensemble.members import FittedMember
from rpvbnn.nn.posterior import Posterior
from rpvbnn.parts import with_names
from rpvbnn.projections.base import Projection
from rpvbnn.projections.basis import Basis, BasisProjection
from rpvbnn.projections.covariates import WithCovariates
from rpvbnn.projections.custom import ModuleProjection
from rpvbnn.projections.random import RandomProjection

Arrays = dict[str, NDArray[Any]]


def pack_member(fitted: FittedMember) -> tuple[dict[str, Any], Arrays]:
    """A basis is only named, by its digest; store it once with `pack_basis`."""
    projection, posterior = fitted.projection, fitted.posterior
    arrays: Arrays = {"mu": posterior.mu, "rho": posterior.rho}
    arrays |= {f"network.{name}": array for name, array in posterior.others.items()}
    record: dict[str, Any] = {"seed": posterior.seed}
    if isinstance(projection, WithCovariates):
        record["covariates"], projection = projection.count, projection.inner
    if isinstance(projection, RandomProjection):
        described = {"kind": "random", **asdict(projection)}
    elif isinstance(projection, BasisProjection):
        described = {"kind": "basis", **vars(projection), "basis": projection.basis.digest}
    else:
        described = {"kind": "module", **vars(projection)}
        arrays |= {f"projection.{name}": array for name, array in described.pop("state").items()}
    return {"projection": with_names(described), **record}, arrays


def unpack_member(
    record: Mapping[str, Any], arrays: Arrays, basis_of: Callable[[str], Basis]
) -> FittedMember:
    def under(prefix: str) -> Arrays:
        return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}

    described = dict(record["projection"])
    kind = described.pop("kind")
    projection: Projection
    if kind == "random":
        projection = RandomProjection(**described)
    elif kind == "basis":
        projection = BasisProjection(basis_of(described.pop("basis")), **described)
    else:
        projection = ModuleProjection(**described, state=under("projection."))
    if "covariates" in record:
        projection = WithCovariates(projection, record["covariates"])
    weights = arrays["mu"], arrays["rho"], under("network.")
    return FittedMember(projection, Posterior(projection.dim, record["seed"], *weights))


def pack_basis(basis: Basis) -> Arrays:
    arrays: Arrays = {"columns": basis.columns, "center": basis.center, "variance": basis.variance}
    return arrays if basis.directions is None else {**arrays, "directions": basis.directions}


def unpack_basis(arrays: Arrays, features: int) -> Basis:
    directions = arrays.get("directions")
    return Basis(features, arrays["columns"], directions, arrays["center"], arrays["variance"])


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def by_prefix(arrays: Arrays) -> dict[str, Arrays]:
    """The inverse of `prefixed`, for all prefixes at once."""
    grouped: dict[str, Arrays] = {}
    for key, array in arrays.items():
        prefix, _, name = key.rpartition("/")
        grouped.setdefault(prefix, {})[name] = array
    return grouped


def serialised(arrays: Arrays, metadata: dict[str, str] | None = None) -> bytes:
    """The content of a safetensors file."""
    return safetensors.numpy.save(
        {k: np.require(a, None, "C") for k, a in arrays.items()}, metadata
    )
