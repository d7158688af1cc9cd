"""Principal directions of the features, under four weightings of them."""

import numpy as np
from numpy.typing import NDArray

from rpvbnn.projections.basis import Basis
from rpvbnn.projections.guide import Guide, separation, strongest

# These bound a basis's memory on very wide or very long tables.
_MOST_FEATURES = 25_000
_MOST_DIRECTIONS = 1024


def principal(guide: Guide) -> Basis:
    """Every scaled feature counts the same, as in ridge regression."""
    columns = np.sort(strongest(guide.raw_units, _MOST_FEATURES))
    return _weighted_directions(guide, columns, np.ones(len(columns)))


def variance(guide: Guide) -> Basis:
    """Features count in their own units, so that scaling does not blow quiet noise up."""
    return _by_weight(guide, guide.raw_units)


def supervised(guide: Guide) -> Basis:
    """Features count by how well they separate the classes."""
    return _by_weight(guide, np.sqrt(np.minimum(guide.once(separation), 1e4)))


def ridge(guide: Guide) -> Basis:
    """Features count by their squared ridge coefficients, which discount what others explain."""
    columns = np.sort(strongest(guide.once(separation), _MOST_FEATURES))
    x = guide.take(columns)
    x -= x.mean(0)
    targets = guide.likelihood.regressands(guide.labels)
    targets -= targets.mean(0)
    wide = len(x) < x.shape[1]
    gram = x @ x.T if wide else x.T @ x
    gram[np.diag_indices_from(gram)] += max(0.1 * gram.diagonal().mean(), 1e-6)
    solved = np.linalg.solve(gram, targets if wide else x.T @ targets)
    coefficients = x.T @ solved if wide else solved  # (columns, classes)
    return _weighted_directions(guide, columns, (coefficients.astype(np.float64) ** 2).sum(1))


def _weighted_directions(
    guide: Guide, columns: NDArray[np.int64], weights: NDArray[np.float64]
) -> Basis:
    """The principal directions of `columns`, each multiplied by its weight."""
    weights = (weights / max(weights.max(), 1e-300)).astype(np.float32)
    x = guide.take(columns) * weights
    x -= x.mean(0)
    wide = len(x) < x.shape[1]
    values, vectors = np.linalg.eigh((x @ x.T if wide else x.T @ x).astype(np.float64))
    rank = np.clip((values > 1e-6 * values[-1]).sum(), 1, _MOST_DIRECTIONS)
    leading = vectors[:, ::-1][:, :rank].T
    if wide:
        lengths = np.sqrt(np.maximum(values[::-1][:rank, None], 1e-12))
        leading = (leading / lengths).astype(np.float32) @ x
    return guide.basis(columns, oriented(leading) * damping(values[::-1])[:rank, None] * weights)


def damping(variances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Factors that level the few huge components, which would drown the rest, and no others."""
    variances = np.maximum(variances, 1e-12)
    return (1 + variances / variances.mean()) ** -0.5


def oriented(directions: NDArray[np.floating]) -> NDArray[np.floating]:
    """Make each row's largest entry positive; an eigenvector's sign differs between machines."""
    largest = np.take_along_axis(directions, np.abs(directions).argmax(1)[:, None], axis=1)
    return directions * np.sign(largest)


def _by_weight(guide: Guide, weights: NDArray[np.float64]) -> Basis:
    columns = np.sort(strongest(weights, _MOST_FEATURES))
    return _weighted_directions(guide, columns, weights[columns])
