"""What a network's outputs mean. All that depends on the kind of outcome is asked of these."""

from rpvbnn.likelihoods.base import Likelihood
from rpvbnn.likelihoods.categorical import Categorical

__all__ = ["Categorical", "Likelihood"]
