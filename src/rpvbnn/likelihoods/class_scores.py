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
    from sklearn import metrics

    # Labels that the model does not know count as one more class, which it never predicts.
    matches = labels[:, None] == classes
    truth = np.where(matches.any(1), matches.argmax(1), len(classes))
    predicted, present = probabilities.argmax(1), np.unique(truth)
    own = (probabilities * matches).sum(1).clip(_SMALLEST_PROBABILITY)
    mixed = present[present < len(classes)] if len(present) > 1 else present[:0]
    aucs = [metrics.roc_auc_score(truth == c, probabilities[:, c]) for c in mixed]
    return {
        "accuracy": float(metrics.accuracy_score(truth, predicted)),
        "balanced_accuracy": float(
            metrics.recall_score(truth, predicted, labels=present, average="macro")
        ),
        "auc": float(np.mean(aucs)) if aucs else None,
        "log_loss": float(-np.log(own).mean()),
    }


def majority_rate(labels: NDArray[Any]) -> float:
    """The accuracy of always naming the commonest class of `labels`."""
    return float(np.unique(labels, return_counts=True)[1].max() / len(labels))
