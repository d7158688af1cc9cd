"""Several contenders on the same repeated stratified splits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset
from rpvbnn.ensemble.metrics import majority_rate
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.errors import InputError
from rpvbnn.evaluation.contenders import run_contender
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings
from rpvbnn.training.problem import ClassWeight


@dataclass(frozen=True, eq=False)
class Comparison:
    """All but `scores` is about the first contender, with the splits' test rows end to end."""

    scores: pd.DataFrame  # a row for each split and contender
    rows: NDArray[np.int64]  # (predictions,): positions in the data
    probabilities: NDArray[np.float64]  # (predictions, classes)
    majority_rate: float  # the mean over the splits' test rows
    first_model: Ensemble | None  # that of the first split
    signals: tuple[bool | None, ...]  # each split's `signal_found`

    @property
    def splits(self) -> int:
        return len(self.signals)

    @property
    def signal_found(self) -> bool | None:
        """Whether most fits found one; None for a method that does not tell."""
        return None if None in self.signals else 2 * self.signals.count(True) > self.splits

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
    records, rows, probabilities, signals, first_model = [], [], [], [], None
    for split in range(1, splits + 1):
        split_seed = derive_seed(seed, "split", split)
        parts = [np.ravel(p.features).astype(int) for p in positions.split(test_size, split_seed)]
        train, test = map(data.take, parts)
        for place, (name, settings) in enumerate(contenders.items()):
            on_start(split, name)
            seeded = replace(settings, seed=split_seed)
            trial = run_contender(name, train, test, seeded, class_weight=class_weight)
            records.append({"split": split, "contender": name, **trial.scores})
            if place == 0:
                # With groups, a rare class can be absent from the training rows.
                widened = np.zeros((len(test), len(classes)))
                widened[:, np.searchsorted(classes, trial.classes)] = trial.probabilities
                probabilities.append(widened)
                rows.append(parts[1])
                signals.append(trial.model.findings.signal_found if trial.model else None)
                first_model = first_model or trial.model
    scores = pd.DataFrame(records).astype({"auc": float})
    majority = float(np.mean([majority_rate(data.labels[part]) for part in rows]))
    return Comparison(
        scores,
        np.concatenate(rows),
        np.vstack(probabilities),
        majority,
        first_model,
        tuple(signals),
    )


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
