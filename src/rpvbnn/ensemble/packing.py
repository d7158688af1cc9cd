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
from rpvbnn.network.stack import Network
from rpvbnn.projections.basis import Basis, BasisProjection
from rpvbnn.projections.families import Projection
from rpvbnn.projections.random import RandomProjection

Arrays = dict[str, NDArray[Any]]


def pack_member(fitted: FittedMember) -> tuple[dict[str, Any], Arrays]:
    """A basis is only named, by its digest; store it once with `pack_basis`."""
    projection, network = fitted.projection, fitted.network
    if isinstance(projection, RandomProjection):
        described = {"kind": "random", **asdict(projection)}
    else:
        described = {
            "kind": "basis",
            "basis": projection.basis.digest,
            "dim": projection.dim,
            "gain": projection.gain,
        }
    return {"projection": described, "seed": network.seed}, {"mu": network.mu, "rho": network.rho}


def unpack_member(
    record: Mapping[str, Any], arrays: Arrays, basis_of: Callable[[str], Basis]
) -> FittedMember:
    described = dict(record["projection"])
    projection: Projection
    if described.pop("kind") == "random":
        projection = RandomProjection(**described)
    else:
        projection = BasisProjection(basis_of(described.pop("basis")), **described)
    network = Network(projection.dim, record["seed"], arrays["mu"], arrays["rho"])
    return FittedMember(projection, network)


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
