"""What the outcomes share whose networks have one output: a mean, or a risk."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.errors import InputError
from rpvbnn.likelihoods.base import PERFECT_SEPARATION, Likelihood


class ScalarLikelihood(Likelihood):
    """An output of 0 is the prediction without features. A predictive is its first two moments."""

    needs_calibration = True
    outputs = 1

    def link(self, raw: Tensor) -> Tensor:
        if raw.shape[-1] != 1:
            raise InputError(
                f"The network has {raw.shape[-1]} outputs, but {self.task} needs 1. "
                "Give its last layer the width that it gets as its second argument."
            )
        return raw

    def predictive(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, outputs.square()], dim=-1)

    def uncertainty(self, predictive: Tensor) -> Tensor:
        """The variance of the output."""
        return (predictive[..., 1] - predictive[..., 0].square()).clamp(min=0)

    def rescale(self, outputs: Tensor, scale: float | Tensor) -> Tensor:
        return scale * outputs

    def contrasts(self, outputs: Tensor) -> Tensor:
        return outputs

    def explained(self, predictive: Tensor, at: Tensor) -> Tensor:
        return predictive[..., 0]

    def separation(self, x: NDArray[np.floating], targets: NDArray[Any]) -> NDArray[np.float64]:
        """The t² of each column's correlation with the regressand."""
        from sklearn.feature_selection import f_regression

        if len(x) < 3:
            return np.zeros(x.shape[1])
        with np.errstate(all="ignore"):
            scores = f_regression(x.astype(np.float64), self.regressands(targets)[:, 0])[0]
        return np.where(np.ptp(x, axis=0) > 0, np.abs(scores), 0).clip(max=PERFECT_SEPARATION)
