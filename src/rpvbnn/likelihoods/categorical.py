"""Classes: a softmax over logits, of which two classes need only one."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.errors import InputError
from rpvbnn.likelihoods.base import PERFECT_SEPARATION, Likelihood
from rpvbnn.likelihoods.class_scores import score

ClassWeight = Mapping[Any, float] | str | None

_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True, eq=False)
class Categorical(Likelihood):
    task = "classification"
    headline = "auc"
    sharpening = 1.15

    classes: NDArray[Any]
    log_prior: NDArray[np.float64]  # (classes,): their weighted frequencies in the training rows

    @classmethod
    def numbered(cls, count: int) -> Self:
        return cls(np.arange(count), np.full(count, -np.log(count)))

    @classmethod
    def learn(
        cls, labels: NDArray[Any], weighting: ClassWeight
    ) -> tuple[Self, NDArray[np.float32]]:
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError(
                f"The training rows hold one class only ({classes[0]}), and a classifier "
                "needs two or more. Check which column is the label."
            )
        weights = _row_weights(classes, codes, weighting)
        mass = np.bincount(codes, weights).clip(1e-9)
        return cls(classes, np.log(mass / mass.sum())), weights

    @classmethod
    def strata(cls, labels: NDArray[Any]) -> NDArray[np.int64]:
        return np.unique(labels, return_inverse=True)[1]

    @property
    def outputs(self) -> int:  # type: ignore[override]
        return 1 if len(self.classes) == 2 else len(self.classes)

    def encode(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        """Indices of `classes`, and -1 for a label that is none of them."""
        return pd.Index(self.classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))

    def link(self, raw: Tensor) -> Tensor:
        """Logits. With one output, the first class's is fixed at 0."""
        if raw.shape[-1] not in (self.outputs, len(self.classes)):
            needed = "1 or 2" if self.outputs == 1 else self.outputs
            raise InputError(
                f"The network has {raw.shape[-1]} outputs, but {len(self.classes)} classes need "
                f"{needed}. Give its last layer the width that it gets as its second argument."
            )
        return F.pad(raw, (1, 0)) if raw.shape[-1] == 1 else raw

    def log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return _own(outputs.log_softmax(-1), targets)

    def predictive(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        return _own(predictive, targets).clamp(min=_LEAST_PROBABILITY).log()

    def row_scores(self, predictive: Tensor, targets: Tensor) -> dict[str, Tensor]:
        correct = predictive.argmax(-1) == targets.reshape(-1)
        return super().row_scores(predictive, targets) | {"accuracy": correct.to(predictive)}

    def uncertainty(self, predictive: Tensor) -> Tensor:
        """The entropy, in nats."""
        return torch.special.entr(predictive).sum(-1)

    def rescale(self, outputs: Tensor, scale: float | Tensor) -> Tensor:
        """Temperature scaling, about the class frequencies."""
        log_prior = torch.tensor(self.log_prior).to(outputs)
        return log_prior + scale * (outputs - log_prior)

    def contrasts(self, outputs: Tensor) -> Tensor:
        return (outputs - outputs.mean(-1, keepdim=True))[..., -self.outputs :]

    def explained(self, predictive: Tensor, at: Tensor) -> Tensor:
        """The log-odds of the second of two classes, or of the likeliest of more."""
        chosen = at.argmax(-1) if self.outputs > 1 else torch.ones_like(at[..., 0]).long()
        own = F.one_hot(chosen, len(self.classes))
        odds = [(predictive * mask).sum(-1).clamp(min=1e-300) for mask in (own, 1 - own)]
        return odds[0].log() - odds[1].log()

    def separation(self, x: NDArray[np.floating], targets: NDArray[Any]) -> NDArray[np.float64]:
        """Welch's t², or F beyond two classes (FAIR: Fan and Fan, 2008)."""
        from scipy.stats import ttest_ind_from_stats
        from sklearn.feature_selection import f_classif

        present, counts = np.unique(targets, return_counts=True)
        values = x - x[0].astype(np.float64)  # a constant feature becomes exactly 0
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # of constant features
            if len(present) == 2 and counts.min() > 1:
                classes = (values[targets == c] for c in present)
                one, other = ((v.mean(0), v.std(0, ddof=1), len(v)) for v in classes)
                scores = ttest_ind_from_stats(*one, *other, equal_var=False).statistic ** 2
            else:  # rounding can leave a perfect separator's variance just under 0
                scores = np.abs(f_classif(values, targets)[0])
        return np.nan_to_num(scores).clip(max=PERFECT_SEPARATION)

    def regressands(self, targets: NDArray[Any]) -> NDArray[np.float32]:
        return np.eye(len(self.classes), dtype=np.float32)[targets]

    def scores(
        self, predictive: NDArray[np.float64], labels: NDArray[Any]
    ) -> dict[str, float | None]:
        return score(predictive, labels, self.classes)

    def to_json(self) -> dict[str, Any]:
        if self.classes.dtype.kind in "mMS":  # dates and bytes, which JSON lacks
            values = self.classes.astype(str).tolist()
        else:
            values = [v.item() if isinstance(v, np.generic) else v for v in self.classes.tolist()]
        if not all(isinstance(value, str | int | float) for value in values):
            raise InputError("Only text, number and boolean labels can be saved; convert them.")
        classes = {"values": values, "dtype": self.classes.dtype.str}
        return {"classes": classes, "log_prior": self.log_prior.tolist()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        classes = np.array(record["classes"]["values"], dtype=record["classes"]["dtype"])
        return cls(classes, np.array(record["log_prior"]))

    def units(self, targets: NDArray[Any], groups: NDArray[np.int64]) -> NDArray[np.int64]:
        """A patient's tumour and normal tissue are no copies, so each class counts once."""
        return pd.factorize(groups * len(self.classes) + targets)[0]

    def predictable(self, targets: NDArray[Any], folds: NDArray[np.int64]) -> NDArray[np.bool_]:
        """A class that lies in one fold is unknown to the fit that leaves it out."""
        return pd.Series(folds).groupby(targets).transform("nunique").to_numpy() > 1


def _own(by_class: Tensor, targets: Tensor) -> Tensor:
    """Each row's entry for its own class: (..., rows, classes) to (..., rows)."""
    if targets.is_floating_point() and (targets % 1).any():
        raise InputError("The labels must be the numbers of classes, from 0; these have decimals.")
    rows, classes = by_class.shape[-2:]
    if targets.numel() != rows or ((targets < 0) | (targets >= classes)).any():
        raise InputError(f"Each row's label must be one number, from 0 to {classes - 1}.")
    index = targets.long().reshape(-1, 1).expand(*by_class.shape[:-1], 1)
    return by_class.gather(-1, index)[..., 0]


def _row_weights(
    classes: NDArray[Any], codes: NDArray[np.int64], class_weight: ClassWeight
) -> NDArray[np.float32]:
    """Scaled to a mean of 1, so that weighting does not change the amount of evidence."""
    if class_weight is None:
        return np.ones(len(codes), dtype=np.float32)
    from sklearn.utils.class_weight import compute_class_weight

    names, given = classes.tolist(), class_weight
    if isinstance(class_weight, Mapping):  # by code, as scikit-learn would take "1" for 1
        given = {names.index(k) if k in names else (k,): w for k, w in class_weight.items()}
    try:
        by_class = compute_class_weight(given, classes=np.arange(len(names)), y=codes)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"class_weight must be 'balanced' or map the classes {names} to weights; "
            f"got {class_weight!r}."
        ) from error
    if not (np.isfinite(by_class).all() and by_class.min() >= 0 and by_class.max() > 0):
        raise InputError(f"Class weights must be finite, and not negative; got {class_weight}.")
    return (by_class[codes] / by_class[codes].mean()).astype(np.float32)
