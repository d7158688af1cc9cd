"""Classes: a softmax over logits, of which two classes need only one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from scipy.special import gammaln, softmax
from torch import Tensor

from rpvbnn.arrays import Array, Floats, Floats32, Ints, Mask, Reals
from rpvbnn.errors import InputError
from rpvbnn.likelihoods.base import PERFECT_SEPARATION, Likelihood

_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True, eq=False)
class Categorical(Likelihood):
    averaging_blurs = True
    output_size = 4.0

    classes: Array
    log_prior: Floats  # (classes,): their weighted frequencies in the training rows

    @classmethod
    def numbered(cls, count: int) -> Self:
        """Make the likelihood of `count` equally common classes that are numbered from 0."""
        return cls(np.arange(count), np.full(count, -np.log(count)))

    @property
    def outputs(self) -> int:  # type: ignore[override]
        return 1 if len(self.classes) == 2 else len(self.classes)

    def encode(self, labels: Array) -> Ints:
        """Return each label's index in `classes`, or -1 if it is none of them."""
        return pd.Index(self.classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))

    def link(self, raw: Tensor) -> Tensor:
        """Return logits. With one output, the first class's logit is fixed at 0."""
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
        # Over a short last axis, torch's softmax is ten times as slow.
        return outputs.movedim(-1, 0).softmax(0).movedim(0, -1).contiguous()

    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        return _own(predictive, targets).clamp(min=_LEAST_PROBABILITY).log()

    def row_scores(self, predictive: Tensor, targets: Tensor) -> dict[str, Tensor]:
        correct = predictive.argmax(-1) == targets.reshape(-1)
        return super().row_scores(predictive, targets) | {"accuracy": correct.to(predictive)}

    def uncertainty(self, predictive: Tensor) -> Tensor:
        """Return the entropy, in nats."""
        return torch.special.entr(predictive).sum(-1)

    def rescale(self, outputs: Tensor, scale: float | Tensor) -> Tensor:
        """Apply temperature scaling about the logarithms of the class frequencies."""
        log_prior = torch.tensor(self.log_prior).to(outputs)
        return log_prior + scale * (outputs - log_prior)

    def location(self, predictive: Floats) -> Floats:
        logits = np.log(predictive.clip(_LEAST_PROBABILITY))
        return logits - logits.mean(1, keepdims=True)

    def moved(self, predictive: Floats, shift: Floats) -> Floats:
        return softmax(self.location(predictive) + shift, axis=-1)

    def contrasts(self, outputs: Tensor) -> Tensor:
        return (outputs - outputs.mean(-1, keepdim=True))[..., -self.outputs :]

    def explained(self, predictive: Tensor, at: Tensor) -> Tensor:
        """Return the log-odds of the second of two classes, or of the likeliest of more."""
        chosen = at.argmax(-1) if self.outputs > 1 else torch.ones_like(at[..., 0]).long()
        own = F.one_hot(chosen, len(self.classes))
        odds = [(predictive * mask).sum(-1).clamp(min=1e-300) for mask in (own, 1 - own)]
        return odds[0].log() - odds[1].log()

    def separation(self, x: Reals, targets: Array) -> Floats:
        """Return Welch's t², or F beyond two classes (FAIR: Fan and Fan, 2008)."""
        counts = np.bincount(targets)
        members = (targets == np.flatnonzero(counts)[:, None]).astype(np.float64)  # (classes, rows)
        counts = counts[counts > 0, None]
        values = x - x[0].astype(np.float64)  # a constant feature becomes exactly 0
        means = members @ values / counts
        # Rounding can leave a perfect separator's squares just under 0.
        within = np.abs(members @ np.square(values, out=values) - counts * means**2)
        with np.errstate(all="ignore"):
            if len(counts) == 2 and counts.min() > 1:
                scores = (means[0] - means[1]) ** 2 / (within / (counts * (counts - 1))).sum(0)
            else:
                between = (counts * (means - (counts * means).sum(0) / len(x)) ** 2).sum(0)
                scores = between / (len(counts) - 1) / (within.sum(0) / (len(x) - len(counts)))
        return np.nan_to_num(scores).clip(max=PERFECT_SEPARATION)

    def regressands(self, targets: Array) -> Floats32:
        return np.eye(len(self.classes), dtype=np.float32)[targets]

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

    def null_evidence(self, targets: Array, weights: Floats32) -> float:
        """Exact, for a uniform prior on the classes' frequencies."""
        counts = np.bincount(targets, weights, len(self.classes))
        total = gammaln(len(counts)) - gammaln(counts.sum() + len(counts))
        return float(gammaln(counts + 1).sum() + total)

    def units(self, targets: Array, groups: Ints) -> Ints:
        """Count each class of a group once: a patient's tumour and normal tissue are two units."""
        return pd.factorize(groups * len(self.classes) + targets)[0]

    def predictable(self, targets: Array, folds: Ints) -> Mask:
        """Leave out any class that lies in one fold, as the fit without it never sees that one."""
        return pd.Series(folds).groupby(targets).transform("nunique").to_numpy() > 1


def _own(by_class: Tensor, targets: Tensor) -> Tensor:
    """Pick each row's entry for its own class: (..., rows, classes) to (..., rows)."""
    if targets.is_floating_point() and (targets % 1).any():
        raise InputError("The labels must be the numbers of classes, from 0; these have decimals.")
    rows, classes = by_class.shape[-2:]
    if targets.numel() != rows or ((targets < 0) | (targets >= classes)).any():
        raise InputError(f"Each row's label must be one number, from 0 to {classes - 1}.")
    index = targets.long().reshape(-1, 1).expand(*by_class.shape[:-1], 1)
    return by_class.gather(-1, index)[..., 0]
