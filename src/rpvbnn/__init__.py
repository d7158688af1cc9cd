"""Prediction from wide tables by averaging variational Bayesian networks on projections."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rpvbnn.errors import InputError

if TYPE_CHECKING:
    from rpvbnn.estimators.classifier import RPVBNNClassifier
    from rpvbnn.estimators.regressor import RPVBNNRegressor
    from rpvbnn.estimators.survival import RPVBNNSurvival
    from rpvbnn.training.module import ProjectionModule

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "ProjectionModule",
    "RPVBNNClassifier",
    "RPVBNNRegressor",
    "RPVBNNSurvival",
    "__version__",
]
_HOMES = {
    "ProjectionModule": "rpvbnn.training.module",
    "RPVBNNClassifier": "rpvbnn.estimators.classifier",
    "RPVBNNRegressor": "rpvbnn.estimators.regressor",
    "RPVBNNSurvival": "rpvbnn.estimators.survival",
}


def __getattr__(name: str) -> Any:
    # Deferred, so that `rpvbnn --help` and Hydra's plugin scan do not import torch.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
