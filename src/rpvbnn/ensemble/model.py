"""The averaged classifier: everything needed to predict, and what the fit found."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.data.dataset import Features
from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.devices import resolve_device
from rpvbnn.ensemble.calibration import prediction_sets, rescale
from rpvbnn.ensemble.evidence import credible_interval, effective_members
from rpvbnn.ensemble.members import FittedMember
from rpvbnn.errors import InputError
from rpvbnn.network.layout import Architecture
from rpvbnn.settings import Settings

_CELLS_AT_ONCE = 1 << 24


@dataclass(frozen=True, eq=False)
class Component:
    fitted: FittedMember
    weight: float
    scale: float  # the inverse temperature
    draws: int


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions of the training rows by members that had not seen them."""

    probabilities: NDArray[np.float64]  # (rows, classes)
    labels: NDArray[np.int64]  # (rows,), as indices of the classes

    @property
    def own(self) -> NDArray[np.float64]:
        """The probability that each row's own class got."""
        return self.probabilities[np.arange(len(self.labels)), self.labels]


@dataclass(frozen=True, eq=False)
class Findings:
    best_dim: int
    neighborhood: tuple[int, int]
    posterior: dict[int, float]  # over the dimensions tried in stage 1
    members: pd.DataFrame  # the table of members.csv
    curves: NDArray[np.float64]  # (members, points, 3): epoch, log-likelihood, KL
    importances: NDArray[np.float64]  # (input features,), summing to 1
    stability: NDArray[np.float64]  # (input features,)
    held_out: HeldOut | None  # with held-out weights only
    signal_found: bool | None  # whether those predictions beat the class frequencies

    @property
    def dim_interval(self) -> tuple[int, int]:
        return credible_interval(self.posterior)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Entropies are in nats; total = aleatoric + epistemic."""

    probabilities: NDArray[np.float64]  # (rows, classes)
    total: NDArray[np.float64]  # (rows,)
    aleatoric: NDArray[np.float64]  # (rows,)

    @property
    def epistemic(self) -> NDArray[np.float64]:
        return self.total - self.aleatoric


@dataclass(frozen=True, eq=False)
class Ensemble:
    settings: Settings
    classes: NDArray[Any]
    log_prior: NDArray[np.float64]  # (classes,)
    schema: FeatureSchema
    preprocessor: Preprocessor
    components: tuple[Component, ...]
    findings: Findings

    @property
    def effective_members(self) -> float:
        return effective_members([component.weight for component in self.components])

    def predict(self, features: Features, accelerator: str = "auto") -> Prediction:
        """A DataFrame's columns are matched by name, an array's by position."""
        device = resolve_device(accelerator)
        encoded = encode(self.schema, features, self.findings.importances)
        step = max(1, _CELLS_AT_ONCE // encoded.shape[1])
        parts = []
        for start in range(0, len(encoded), step):
            # In float64, a row's result does not depend on the rows beside it.
            x = self.preprocessor.apply(encoded[start : start + step], np.float64)
            parts.append(self._average(torch.from_numpy(x).to(device)))
        probabilities, total, aleatoric = (
            torch.cat(tensors).cpu().numpy() for tensors in zip(*parts, strict=True)
        )
        return Prediction(probabilities, total, np.minimum(aleatoric, total))

    def predict_set(self, probabilities: NDArray[np.float64], alpha: float) -> NDArray[np.bool_]:
        held_out = self.findings.held_out
        return prediction_sets(probabilities, held_out.own if held_out else None, alpha)

    def _average(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        architecture = Architecture(self.settings.model, len(self.classes))
        log_prior = torch.tensor(self.log_prior).to(x)
        mean_logits, mixture = x.new_zeros(2, len(x), len(self.classes))
        aleatoric = x.new_zeros(len(x))
        for component in self.components:
            fitted = component.fitted
            logits = fitted.sample_logits(architecture, fitted.projection.apply(x), component.draws)
            logits = rescale(logits, component.scale, log_prior)  # (draws, rows, classes)
            probabilities = logits.softmax(-1)
            mean_logits += component.weight * logits.mean(0)
            mixture += component.weight * probabilities.mean(0)
            aleatoric += component.weight * _entropy(probabilities).mean(0)
        by_logits = self.settings.averaging.rule == "logits"
        return mean_logits.softmax(-1) if by_logits else mixture, _entropy(mixture), aleatoric


def draws_for(weight: float) -> int:
    """More posterior draws for the members that count for more."""
    return min(max(math.ceil(256 * weight), 8), 64)


def encode(
    schema: FeatureSchema, features: Features, importances: NDArray[np.float64] | None = None
) -> NDArray[np.floating]:
    """The numeric matrix (rows, encoded features), with NaN where a value is missing."""
    if isinstance(features, np.ndarray) and features.shape[1] != len(schema.names):
        raise InputError(
            f"The model takes {len(schema.names)} features; got {features.shape[1]}. "
            "Pass a DataFrame to have them matched by name."
        )
    if isinstance(features, np.ndarray) and schema.named:
        features = pd.DataFrame(features, columns=list(schema.names), copy=False)
    encoded = features if isinstance(features, np.ndarray) else schema.encode(features, importances)
    if np.isinf(encoded).any():
        row, column = np.argwhere(np.isinf(encoded))[0]
        name = schema.encoded_names[column]
        raise InputError(f"Row {row + 1} has an infinite value for {name}; mark it as missing.")
    return encoded


def _entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(-1)
