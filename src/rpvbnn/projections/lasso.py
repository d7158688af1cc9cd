"""Single features, in the order in which a lasso takes them up."""

import math
import warnings

import numpy as np
from numpy.typing import NDArray

from rpvbnn.projections.basis import Basis
from rpvbnn.projections.guide import Guide, separation, strongest

_SHORTLIST, _MOST = 500, 32


def lasso(guide: Guide) -> Basis:
    return guide.basis(entry_order(guide, _MOST), None)


def entry_order(guide: Guide, count: int) -> NDArray[np.int64]:
    """By least-angle regression, with the classes taking turns. Shape (min(count, features),)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path_gram

    targets = guide.likelihood.regressands(guide.labels).astype(np.float64)
    targets = targets[:, -guide.likelihood.outputs :]
    targets = (targets - np.average(targets, 0, guide.row_weights)) * guide.row_weights[:, None]
    columns = strongest(guide.once(separation), max(_SHORTLIST * min(targets.shape[1], 2), count))
    x = guide.take(columns).astype(np.float64)
    x -= x.mean(0)
    gram = x.T @ x
    gram[np.diag_indices_from(gram)] += 1e-3 * len(x)  # lets the path go on past the rows' number
    steps = min(math.ceil(count / targets.shape[1]) + 1, len(columns))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        paths = [
            lars_path_gram(t @ x, gram, n_samples=len(x), max_iter=steps)[1] for t in targets.T
        ]
    turns = [path[step] for step in range(steps) for path in paths if step < len(path)]
    return columns[list(dict.fromkeys([*turns, *range(len(columns))]))[:count]]
