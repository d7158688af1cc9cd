"""The training rows' outcomes, as weighting sees them."""

from dataclasses import dataclass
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

    @property
    def scoring_weights(self) -> NDArray[np.float32]:
        """The row weights, but 0 for rows that no fit without their fold could predict."""
        return self.row_weights * self.likelihood.predictable(self.labels, self.folds)

    def log_scores(self, predictive: NDArray[np.floating]) -> NDArray[np.floating]:
        """Of predictives (..., rows, k) of all rows. Shape (..., rows)."""
        return self.likelihood.log_score(
            torch.tensor(predictive), torch.tensor(self.labels)
        ).numpy()
