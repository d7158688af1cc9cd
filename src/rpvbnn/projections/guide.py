"""The rows that a learnt projection may look at, and rankings of their features."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from rpvbnn.arrays import Array, Floats, Floats32, Ints, Reals, column_chunks
from rpvbnn.likelihoods import Likelihood
from rpvbnn.projections.basis import Basis

Result = TypeVar("Result")

# A basis has the usual number of directions, unless a member needs more.
USUAL_DIRECTIONS = 256
MOST_DIRECTIONS = 1024
_SHORTLIST = 500
_LASSO_FEATURES = 32


@dataclass(frozen=True, eq=False)
class Guide:
    """The rows from which a projection is learnt: the training rows, less any held-out fold."""

    _table: Floats32  # (training rows, features), shared between folds
    _rows: Ints
    labels: Array  # (rows, ...): the likelihood's targets
    row_weights: Floats32  # (rows,)
    likelihood: Likelihood
    raw_units: Floats  # (features,): multiplying by these undoes the scaling
    seed: int
    most_directions: int = USUAL_DIRECTIONS
    _memo: dict[Any, Any] = field(default_factory=dict)
    _locks: dict[Any, Lock] = field(default_factory=dict)

    @property
    def features(self) -> int:
        return self._table.shape[1]

    def take(self, columns: Ints | slice) -> Floats32:
        """Copy these columns of the rows. Shape (rows, columns)."""
        if isinstance(columns, slice):
            return self._table[self._rows, columns]
        if np.array_equal(columns, np.arange(self.features)):
            return self._table[self._rows]
        return self._table.take(columns, axis=1)[self._rows]

    def once(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(self, *arguments)`, which is computed once for all threads."""
        key = function, *arguments
        with self._locks.setdefault(key, Lock()):
            if key not in self._memo:
                self._memo[key] = function(self, *arguments)
        return self._memo[key]

    def by_feature(self, statistic: Callable[[Floats32], Floats]) -> Floats:
        """Apply a statistic of (rows, columns) to all features, without copying the table."""
        return np.concatenate([statistic(self.take(c)) for c in column_chunks(self._table)])

    def basis(self, columns: Ints, directions: Reals | None) -> Basis:
        """Make a basis of these directions, centred on these rows."""
        kept = None if directions is None else np.ascontiguousarray(directions, dtype=np.float32)
        scores = self.take(columns) if kept is None else self.take(columns) @ kept.T
        return Basis(self.features, columns, kept, scores.mean(0), scores.var(0))


def separation(guide: Guide) -> Floats:
    """Return each feature's association with the outcome, as a t² or F statistic."""
    return guide.by_feature(lambda x: guide.likelihood.separation(x, guide.labels))


def strongest(scores: Reals, count: int) -> Ints:
    """Return the indices of the `count` highest scores, in descending order of score."""
    return np.argsort(-scores, kind="stable")[:count]


def lasso(guide: Guide) -> Basis:
    """Select single features, in the order in which they enter a lasso."""
    return guide.basis(entry_order(guide, _LASSO_FEATURES), None)


def entry_order(guide: Guide, count: int) -> Ints:
    """List the first `count` features to enter a least-angle regression. Classes take turns."""
    targets = guide.likelihood.regressands(guide.labels).astype(np.float64)
    targets = targets[:, -guide.likelihood.outputs :]
    targets = (targets - np.average(targets, 0, guide.row_weights)) * guide.row_weights[:, None]
    columns = strongest(guide.once(separation), max(_SHORTLIST * min(targets.shape[1], 2), count))
    x = guide.take(columns).astype(np.float64)
    x -= x.mean(0)
    gram = x.T @ x
    gram[np.diag_indices_from(gram)] += 1e-3 * len(x)  # allows more steps than there are rows
    steps = min(math.ceil(count / targets.shape[1]) + 1, len(columns))
    paths = [least_angle(t @ x, gram, len(x), steps)[0] for t in targets.T]
    turns = [path[step] for step in range(steps) for path in paths if step < len(path)]
    return columns[list(dict.fromkeys([*turns, *range(len(columns))]))[:count]]


def least_angle(products: Floats, gram: Floats, rows: int, steps: int) -> tuple[list[int], Floats]:
    """From xᵀy and xᵀx, return the columns as they enter, and their path (columns, steps + 1)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path_gram

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return lars_path_gram(products, gram, n_samples=rows, max_iter=steps)[1:]
