"""Principal directions of the features, under four weightings of them."""

import numpy as np
from numpy.typing import NDArray

from rpvbnn.projections.basis import Basis
from rpvbnn.projections.guide import Guide, separation, strongest
from rpvbnn.seeds import generator

# These bound a basis's time and memory on very wide or very long tables.
_MOST_FEATURES, _MOST_CELLS, _FEATURES_ANYWAY = 25_000, 12_000_000, 2500
_LARGEST_EXACT = 1200  # of a Gram matrix; past that, the directions are found by random sketching


def principal(guide: Guide) -> Basis:
    """Every scaled feature counts the same, as in ridge regression."""
    return _damped(*guide.once(_of_equal_features))


def variance(guide: Guide) -> Basis:
    """Features count in their own units, so that scaling does not blow quiet noise up."""
    return _damped(*_by_weight(guide, guide.raw_units))


def supervised(guide: Guide) -> Basis:
    """Features count by how well they separate the classes."""
    return _damped(*guide.once(_of_separating_features))


def undamped_principal(guide: Guide) -> Basis:
    """A linear member on these is ridge regression."""
    return guide.once(_of_equal_features)[0]


def undamped_supervised(guide: Guide) -> Basis:
    return guide.once(_of_separating_features)[0]


def ridge(guide: Guide) -> Basis:
    """Features count by their squared ridge coefficients, which discount what others explain."""
    columns = _shortlist(guide, guide.once(separation))
    x = guide.take(columns)
    x -= x.mean(0)
    targets = guide.likelihood.regressands(guide.labels)
    targets -= targets.mean(0)
    wide = len(x) < x.shape[1]
    gram = x @ x.T if wide else x.T @ x
    gram[np.diag_indices_from(gram)] += max(0.1 * gram.diagonal().mean(), 1e-6)
    solved = np.linalg.solve(gram, targets if wide else x.T @ targets)
    coefficients = x.T @ solved if wide else solved  # (columns, classes)
    weights = (coefficients.astype(np.float64) ** 2).sum(1)
    return _damped(*_weighted_directions(guide, columns, weights))


def _of_equal_features(guide: Guide) -> tuple[Basis, float]:
    columns = _shortlist(guide, guide.raw_units)
    return _weighted_directions(guide, columns, np.ones(len(columns)))


def _of_separating_features(guide: Guide) -> tuple[Basis, float]:
    return _by_weight(guide, np.sqrt(np.minimum(guide.once(separation), 1e4)))


def _weighted_directions(
    guide: Guide, columns: NDArray[np.int64], weights: NDArray[np.float64]
) -> tuple[Basis, float]:
    """The principal directions of `columns` times their weights, and the mean variance of all."""
    weights = (weights / max(weights.max(), 1e-300)).astype(np.float32)
    x = guide.take(columns)
    mean = x.mean(0)
    x -= mean
    x *= weights
    values, directions = _leading(x, guide.most_directions, guide.seed)
    directions *= _signs(directions).astype(np.float32)
    directions *= weights
    variances = (values / len(x)).astype(np.float32)
    basis = Basis(guide.features, columns, directions, directions @ mean, variances)
    return basis, float(np.einsum("ij,ij->i", x, x).mean(dtype=np.float64)) / min(x.shape)


def _damped(basis: Basis, mean_variance: float) -> Basis:
    assert basis.directions is not None
    factors = damping(basis.variance, mean_variance)
    parts = basis.directions * factors[:, None], basis.center * factors, basis.variance * factors**2
    return Basis(basis.features, basis.columns, *parts)


def _leading(
    x: NDArray[np.float32], most: int, seed: int
) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """The greatest eigenvalues (rank,) of xᵀx, and their eigenvectors (rank, columns)."""
    if min(x.shape) > max(_LARGEST_EXACT, 2 * most):
        # Halko et al. (2011): the rows' span is narrowed to that of a few of their combinations.
        span = generator(seed, "sketch").standard_normal((x.shape[1], most + 32), np.float32)
        span = np.linalg.qr(x @ (x.T @ np.linalg.qr(x @ span)[0]))[0]
        x = span.T @ x
    wide = len(x) < x.shape[1]
    values, vectors = np.linalg.eigh((x @ x.T if wide else x.T @ x).astype(np.float64))
    rank = np.clip((values > 1e-6 * values[-1]).sum(), 1, most)
    values, vectors = values[::-1][:rank].clip(0), vectors[:, ::-1][:, :rank].T
    if wide:
        return values, (vectors / np.sqrt(values.clip(1e-12))[:, None]).astype(np.float32) @ x
    return values, vectors.astype(np.float32, order="C")


def damping(variances: NDArray[np.float32], mean: float) -> NDArray[np.float32]:
    """Factors that level the few huge components, which would drown the rest, and no others."""
    return ((1 + variances / max(mean, 1e-12)) ** -0.5).astype(np.float32)


def oriented(directions: NDArray[np.floating]) -> NDArray[np.floating]:
    """Make each row's largest entry positive; an eigenvector's sign differs between machines."""
    return directions * _signs(directions)


def _signs(directions: NDArray[np.floating]) -> NDArray[np.int64]:
    return np.where(directions.max(1) >= -directions.min(1), 1, -1)[:, None]


def _by_weight(guide: Guide, weights: NDArray[np.float64]) -> tuple[Basis, float]:
    columns = _shortlist(guide, weights)
    return _weighted_directions(guide, columns, weights[columns])


def _shortlist(guide: Guide, scores: NDArray[np.float64]) -> NDArray[np.int64]:
    count = min(max(_MOST_CELLS // len(guide.labels), _FEATURES_ANYWAY), _MOST_FEATURES)
    return np.arange(len(scores)) if count >= len(scores) else np.sort(strongest(scores, count))
