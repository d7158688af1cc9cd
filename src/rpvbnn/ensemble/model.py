"""The averaged classifier: everything needed to predict, and what the fit found."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.data.dataset import Features
from rpvbnn.data.inputs import encode
from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.devices import resolve_device
from rpvbnn.ensemble.calibration import prediction_sets
from rpvbnn.ensemble.evidence import credible_interval, effective_members
from rpvbnn.ensemble.members import FittedMember
from rpvbnn.likelihoods import Categorical, Likelihood
from rpvbnn.nn.architecture import Architecture, sample_outputs
from rpvbnn.projections.basis import project_all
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
    likelihood: Likelihood
    schema: FeatureSchema
    preprocessor: Preprocessor
    components: tuple[Component, ...]
    findings: Findings

    @property
    def classes(self) -> NDArray[Any]:
        return cast(Categorical, self.likelihood).classes

    @property
    def log_prior(self) -> NDArray[np.float64]:
        return cast(Categorical, self.likelihood).log_prior

    @property
    def architecture(self) -> Architecture:
        """That of the last stage, whose members these are."""
        stage = int(self.findings.members["stage"].max())
        return Architecture(self.settings.model_in(stage), self.likelihood.outputs)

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
        likelihood, architecture = self.likelihood, self.architecture
        mean_outputs = mixture = aleatoric = x.new_zeros(())
        projected = project_all((c.fitted.projection for c in self.components), x)
        for component, inputs in zip(self.components, projected, strict=True):
            posterior = component.fitted.posterior
            network = architecture.restore(posterior).to(x)
            raw = sample_outputs(network, inputs, posterior.seed, component.draws)
            outputs = likelihood.rescale(likelihood.link(raw), component.scale)
            draws = likelihood.predictive(outputs)  # (draws, rows, k)
            mean_outputs = mean_outputs + component.weight * outputs.mean(0)
            mixture = mixture + component.weight * draws.mean(0)
            aleatoric = aleatoric + component.weight * likelihood.uncertainty(draws).mean(0)
        by_outputs = self.settings.averaging.rule == "logits"
        predictive = likelihood.predictive(mean_outputs) if by_outputs else mixture
        return predictive, likelihood.uncertainty(mixture), aleatoric


def draws_for(weight: float) -> int:
    """More posterior draws for the members that count for more."""
    return min(max(math.ceil(256 * weight), 8), 64)
