"""Scores of predicted probabilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALLEST_PROBABILITY = 1e-6


def score(
    probabilities: NDArray[np.float64], labels: NDArray[Any], classes: NDArray[Any]
) -> dict[str, float | None]:
    """Accuracy, balanced accuracy, AUC (one against the rest, averaged) and log-loss.

    The AUC is None when the rows hold a single class.
    """
    from sklearn.metrics import roc_auc_score

    truth = labels[:, None] == classes  # (rows, classes)
    correct = classes[probabilities.argmax(1)] == labels
    mixed = np.flatnonzero(truth.any(0) & ~truth.all(0))
    aucs = [roc_auc_score(truth[:, c], probabilities[:, c]) for c in mixed]
    own = (probabilities * truth).sum(1).clip(_SMALLEST_PROBABILITY)
    return {
        "accuracy": float(correct.mean()),
        "balanced_accuracy": float(np.mean([correct[labels == c].mean() for c in set(labels)])),
        "auc": float(np.mean(aucs)) if aucs else None,
        "log_loss": float(-np.log(own).mean()),
    }


def majority_rate(labels: NDArray[Any]) -> float:
    """The accuracy of always naming the commonest class of `labels`."""
    return float(np.unique(labels, return_counts=True)[1].max() / len(labels))
