"""Several contenders on the same repeated stratified splits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.errors import InputError
from rpvbnn.evaluation.contenders import run_contender
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.likelihoods.class_scores import majority_rate
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings

# Above the usual 1.64, as one split's test rows train another's model, which adds variance.
_SIGNAL_Z = 2.3


@dataclass(frozen=True, eq=False)
class Comparison:
    """All but `scores` is about the first contender, with the splits' test rows end to end."""

    scores: pd.DataFrame  # a row for each split and contender
    rows: NDArray[np.int64]  # (predictions,): positions in the data
    probabilities: NDArray[np.float64]  # (predictions, classes)
    majority_rate: float  # the mean over the splits' test rows
    first_model: Ensemble | None  # that of the first split
    signal_found: bool  # whether its probabilities follow the test labels beyond chance

    @property
    def splits(self) -> int:
        return int(self.scores["split"].max())

    def summary(self) -> dict[str, dict[str, dict[str, float | None]]]:
        """By contender and score, the mean and the standard deviation over the splits."""
        return {
            str(name): {
                str(score): {"mean": _number(values.mean()), "sd": _number(values.std())}
                for score, values in rows.drop(columns=["split", "contender"]).items()
            }
            for name, rows in self.scores.groupby("contender", sort=False)
        }


def compare(
    data: Dataset,
    contenders: Mapping[str, Settings],
    *,
    splits: int,
    test_size: float,
    seed: int,
    class_weight: ClassWeight = None,
    on_start: Callable[[int, str], None] = lambda split, name: None,
) -> Comparison:
    """`on_start` hears of each fit before it begins. Splits are counted from 1."""
    if splits < 1:
        raise InputError(f"The number of splits must be at least 1; got {splits}.")
    classes = np.unique(data.labels)
    positions = Dataset(np.arange(len(data), dtype=float)[:, None], data.labels, data.groups)
    records, rows, probabilities, first_model = [], [], [], None
    for split in range(1, splits + 1):
        split_seed = derive_seed(seed, "split", split)
        parts = [np.ravel(p.features).astype(int) for p in positions.split(test_size, split_seed)]
        train, test = map(data.take, parts)
        for place, (name, settings) in enumerate(contenders.items()):
            on_start(split, name)
            seeded = settings.override({"seed": split_seed})
            outcome = run_contender(name, train, test, seeded, class_weight=class_weight)
            records.append({"split": split, "contender": name, **outcome.scores})
            if place == 0:
                # With groups, a rare class can be absent from the training rows.
                widened = np.zeros((len(test), len(classes)))
                widened[:, np.searchsorted(classes, outcome.classes)] = outcome.probabilities
                probabilities.append(widened)
                rows.append(parts[1])
                first_model = first_model or outcome.model
    scores = pd.DataFrame(records).astype({"auc": float})
    majority = float(np.mean([majority_rate(data.labels[part]) for part in rows]))
    tested, predicted = np.concatenate(rows), np.vstack(probabilities)
    units = tested if data.groups is None else data.groups[tested]
    signal = _follows(predicted, data.labels[tested, None] == classes, units)
    return Comparison(scores, tested, predicted, majority, first_model, signal)


def _follows(
    probabilities: NDArray[np.float64], truth: NDArray[np.bool_], units: NDArray[Any]
) -> bool:
    """A one-sided test of their covariance, in which a sample or group is one observation."""
    products = ((probabilities - probabilities.mean(0)) * (truth - truth.mean(0))).sum(1)
    totals = np.bincount(pd.factorize(units)[0], products)
    return bool(totals.sum() > _SIGNAL_Z * np.linalg.norm(totals))


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
