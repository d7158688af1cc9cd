"""The simple models that a fit keeps, for a validation to compare it with."""

from dataclasses import dataclass

import numpy as np
import torch

from rpvbnn.arrays import Floats, Ints, Mask, Matrix, Predictive
from rpvbnn.data.preparation import CONDENSING, Preparation
from rpvbnn.likelihoods import Likelihood

LASSO = "lasso"
ALIGNED_LASSO = "aligned_lasso"  # which was fitted on aligned batches, and predicts only such
COVARIATES_ALONE = "covariates"


@dataclass(frozen=True, eq=False)
class Comparator:
    """A generalised linear model of some encoded columns."""

    preparation: Preparation  # takes all encoded columns, and gives those that have a slope
    likelihood: Likelihood  # with its own noise or baseline hazard
    slopes: Floats  # (kept, outputs)
    intercept: Floats  # (outputs,)

    def predictive(self, x: Matrix, *, align: bool = False) -> Predictive:
        """Predict encoded rows. With `align` they are one batch, and are scaled by themselves."""
        preparation = self.preparation.aligned(x, CONDENSING) if align else self.preparation
        outputs = preparation.apply(x, np.float64) @ self.slopes + self.intercept
        return self.likelihood.predictive(self.likelihood.link(torch.tensor(outputs))).numpy()

    def features(self, sources: Ints, covariates: Mask) -> int:
        """Count the features that have a slope, given each encoded column's input and kind."""
        used = self.preparation.scaler.columns[self.slopes.any(1)]
        return len(np.unique(sources[used[~covariates[used]]]))

    def share_of(self, columns: Mask) -> float:
        """Return the share of the slopes' size that lies on these encoded columns."""
        sizes = np.abs(self.slopes).sum(1)
        return float(sizes @ columns[self.preparation.scaler.columns] / (sizes.sum() or 1))
