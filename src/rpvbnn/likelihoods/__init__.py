"""What a network's outputs mean. All that depends on the kind of outcome is asked of these."""

from rpvbnn.likelihoods.base import Likelihood
from rpvbnn.likelihoods.categorical import Categorical
from rpvbnn.likelihoods.gaussian import Gaussian
from rpvbnn.likelihoods.survival import Survival

TASKS: dict[str, type[Likelihood]] = {kind.task: kind for kind in (Categorical, Gaussian, Survival)}

__all__ = ["TASKS", "Categorical", "Gaussian", "Likelihood", "Survival"]
