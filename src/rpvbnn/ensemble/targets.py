"""The training rows' outcomes, as weighting sees them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class Targets:
    likelihood: Likelihood
    labels: NDArray[Any]  # (rows,), as the likelihood encodes them
    row_weights: NDArray[np.float32]  # (rows,), with mean 1
    folds: NDArray[np.int64]  # (rows,)
    groups: NDArray[np.int64]  # (rows,): the user's, or sets of copies, or one for each row
    by_cohort: bool = False  # whether the folds are whole batches

    @cached_property
    def scoring_weights(self) -> NDArray[np.float32]:
        """Each row's share of the evidence; 0 if no fit without its fold could predict it."""
        weights = self.row_weights * unit_weights(self.likelihood, self.labels, self.groups)
        return weights * self.likelihood.predictable(self.labels, self.folds)

    def log_scores(self, predictive: NDArray[np.floating]) -> NDArray[np.floating]:
        """Of predictives (..., rows, k) of all rows. Shape (..., rows)."""
        return self.likelihood.log_score(
            torch.tensor(predictive), torch.tensor(self.labels)
        ).numpy()


def unit_weights(
    likelihood: Likelihood, targets: NDArray[Any], groups: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Weights (rows,) under which each unit of evidence counts once."""
    units = likelihood.units(targets, groups)
    return (1 / np.bincount(units)[units]).astype(np.float32)
