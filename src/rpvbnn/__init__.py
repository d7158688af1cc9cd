"""Classification of wide tables by averaging variational Bayesian networks on projections."""

from typing import TYPE_CHECKING, Any

from rpvbnn.errors import InputError

if TYPE_CHECKING:
    from rpvbnn.estimator import RPVBNNClassifier

__version__ = "0.1.0"
__all__ = ["InputError", "RPVBNNClassifier", "__version__"]


def __getattr__(name: str) -> Any:
    # Deferred, so that `rpvbnn --help` and Hydra's plugin scan do not import torch.
    if name == "RPVBNNClassifier":
        from rpvbnn.estimator import RPVBNNClassifier

        return RPVBNNClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
