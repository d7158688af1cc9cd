"""Whether ELBOs can carry the weights: had they stopped rising, and are the leaders told apart?"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_ERRORS_APART = 2.0
# In nats. Fits that three times the epochs did not improve showed rises of up to about 20.
_LEAST_RISE, _LEAST_KL_CHANGE = 30.0, 10.0
_WINDOW = 3


@dataclass(frozen=True)
class Lead:
    dims: tuple[int, int]  # of the best member and the next
    gap: float  # in nats
    error: float

    @property
    def told_apart(self) -> bool:
        return self.gap > _ERRORS_APART * self.error


def leaders(members: pd.DataFrame) -> Lead | None:
    """Of one stage. ELBOs on different folds are of different rows, so those have no leader."""
    two = members[~members.diverged & members.fold.isna()].nlargest(2, "elbo")
    if len(two) < 2:
        return None
    first, second = two["dim"].tolist()
    return Lead((first, second), float(np.ptp(two.elbo)), math.hypot(*two.elbo_se))


def late_rise(curves: NDArray[np.float64]) -> float | None:
    """The typical member's gain in ELBO over the last quarter of training, if it was still rising.

    `curves` has shape (members, points, 3). A point's log-likelihood is a single draw, and a
    falling rate lifts even a settled ELBO a little. So the KL, which is exact, must move too.
    """
    changes = []
    for curve in curves:
        points = curve[np.isfinite(curve).all(1)]
        if len(points) > 1:
            late, early = (
                points[points[:, 0] <= end * points[-1, 0]][-_WINDOW:] for end in (1, 0.75)
            )
            late = late[late[:, 0] > 0.75 * points[-1, 0]]
            changes.append(late.mean(0) - (early if len(early) else points[:1]).mean(0))
    if not changes:
        return None
    _, fit, kl = np.transpose(changes)
    rise = float(np.median(fit - kl))
    return rise if rise > _LEAST_RISE and np.median(np.abs(kl)) > _LEAST_KL_CHANGE else None
