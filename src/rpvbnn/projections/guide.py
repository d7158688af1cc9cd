"""The rows that a learnt projection may look at, and what its families share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rpvbnn.data.blocks import column_blocks
from rpvbnn.likelihoods import Likelihood
from rpvbnn.projections.basis import Basis

Result = TypeVar("Result")

# A basis has the first number of directions, unless a member asks for more.
USUAL_DIRECTIONS, MOST_DIRECTIONS = 256, 1024


@dataclass(frozen=True, eq=False)
class Guide:
    """One fold's fitting rows. The rows held out from that fold are out of its reach."""

    _table: NDArray[np.float32]  # (training rows, features), shared between folds
    _rows: NDArray[np.int64]
    labels: NDArray[Any]  # (rows, ...): the likelihood's targets
    row_weights: NDArray[np.float32]  # (rows,)
    likelihood: Likelihood
    raw_units: NDArray[np.float64]  # (features,): multiplying by these undoes the scaling
    seed: int
    most_directions: int = USUAL_DIRECTIONS
    _memo: dict[Any, Any] = field(default_factory=dict)

    @property
    def features(self) -> int:
        return self._table.shape[1]

    @property
    def classes(self) -> int:
        return self.likelihood.regressands(self.labels[:1]).shape[1]

    def take(self, columns: NDArray[np.int64] | slice) -> NDArray[np.float32]:
        """Shape (rows, columns)."""
        if isinstance(columns, slice):
            return self._table[self._rows, columns]
        if np.array_equal(columns, np.arange(self.features)):
            return self._table[self._rows]
        return self._table.take(columns, axis=1)[self._rows]

    def once(self, function: Callable[["Guide"], Result]) -> Result:
        """`function(self)`, computed at the first call only."""
        if function not in self._memo:
            self._memo[function] = function(self)
        return self._memo[function]

    def by_feature(
        self, statistic: Callable[[NDArray[np.float32]], NDArray[np.float64]]
    ) -> NDArray[np.float64]:
        """Apply a statistic of (rows, columns) to all features, without copying the table."""
        return np.concatenate([statistic(self.take(b)) for b in column_blocks(self._table)])

    def basis(self, columns: NDArray[np.int64], directions: NDArray[np.floating] | None) -> Basis:
        """A basis that is centred on these rows."""
        kept = None if directions is None else np.ascontiguousarray(directions, dtype=np.float32)
        scores = self.take(columns) if kept is None else self.take(columns) @ kept.T
        return Basis(self.features, columns, kept, scores.mean(0), scores.var(0))


def separation(guide: Guide) -> NDArray[np.float64]:
    """How strongly each feature alone goes with the outcome: t² or F. Shape (features,)."""
    return guide.by_feature(lambda x: guide.likelihood.separation(x, guide.labels))


def strongest(scores: NDArray[np.floating], count: int) -> NDArray[np.int64]:
    """The indices of the `count` highest scores, the highest first."""
    return np.argsort(-scores, kind="stable")[:count]
