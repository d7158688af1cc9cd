"""The final ELBO: a pass over all training rows after the fit, with its Monte Carlo error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rpvbnn.nn.noise import ELBO_DRAWS
from rpvbnn.settings import ElboSettings

_FIRST_SAMPLES = 32


@dataclass(frozen=True)
class Elbo:
    """E_q[Σ log p(y | x, θ)] - KL(q ‖ prior), in nats, to be maximised. Never tempered."""

    log_likelihood: float
    kl: float
    se: float
    samples: int

    @property
    def value(self) -> float:
        return self.log_likelihood - self.kl


def final_elbos(
    log_likelihood: Callable[[Sequence[int], range], NDArray[np.float64]],
    kl: NDArray[np.float64],
    settings: ElboSettings,
) -> list[Elbo]:
    """Double each member's samples until its error is within tolerance or the cap is reached.

    The rule looks at one member only, so its ELBO is the same whatever it was trained beside.
    `log_likelihood(members, draws)` has shape (members, draws), and `kl` (members,).
    """
    done: dict[int, Elbo] = {}
    members = np.arange(len(kl))
    draws = np.empty((len(kl), 0))  # (members still sampling, samples)
    while len(members):
        have = draws.shape[1]
        want = min(max(_FIRST_SAMPLES, 2 * have), settings.max_samples)
        more = log_likelihood(members.tolist(), range(ELBO_DRAWS + have, ELBO_DRAWS + want))
        draws = np.hstack([draws, more])
        with np.errstate(invalid="ignore", over="ignore"):  # a diverged member's draws
            means, errors = draws.mean(1), draws.std(1, ddof=1) / np.sqrt(want)
        for member, mean, error in zip(members, means, errors, strict=True):
            done[int(member)] = Elbo(float(mean), float(kl[member]), float(error), want)
        unsettled = (errors > settings.tolerance) & (want < settings.max_samples)
        members, draws = members[unsettled], draws[unsettled]
    return [done[member] for member in range(len(kl))]
