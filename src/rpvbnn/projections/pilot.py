"""Families read off a pilot network that learns which of its inputs matter."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.data.preprocessing import class_separation
from rpvbnn.network.engine import ProjectedRows
from rpvbnn.network.layout import Architecture
from rpvbnn.network.schedule import Schedule
from rpvbnn.network.selection import select_engine
from rpvbnn.network.sensitivity import input_gradients
from rpvbnn.network.stack import BayesianStack, Network
from rpvbnn.projections.basis import Basis
from rpvbnn.projections.guide import Guide, separation, strongest
from rpvbnn.projections.principal import oriented, variance
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import ModelSettings, TrainerSettings

_MODEL = ModelSettings(hidden=32, activation="silu", prior_std=1, init_rho=-5)
_TRAINER = TrainerSettings(
    max_epochs=300, max_steps=3000, batch_size=256, lr=0.02, kl_weight=0.5, kl_warmup=0.5
)
_PILOT_FEATURES = 500
_PILOT_COMPONENTS = 32
_MOST_DIRECTIONS = 32


@dataclass(frozen=True, eq=False)
class _Pilot:
    columns: NDArray[np.int64]  # (inputs,)
    gradients: NDArray[np.float64]  # (gradients, inputs)


def sparse(guide: Guide) -> Basis:
    """The features themselves, in the order of the pilot's reliance on them."""
    pilot = guide.once(_feature_pilot)
    relevance = (pilot.gradients**2).sum(0)
    return guide.basis(pilot.columns[strongest(relevance, len(relevance))], None)


def rotation(guide: Guide) -> Basis:
    """The combinations of features along which the pilot's logits change most."""
    pilot = guide.once(_feature_pilot)
    return guide.basis(pilot.columns, _steepest(pilot.gradients))


def principal_rotation(guide: Guide) -> Basis:
    """The same for a pilot on the leading principal components, for signals spread thinly."""
    basis = guide.once(variance)
    assert basis.directions is not None
    leading = basis.directions[:_PILOT_COMPONENTS]
    scores = guide.take(basis.columns) @ leading.T
    scores -= scores.mean(0)
    gradients = _fit_pilot(guide, scores / max(scores[:, 0].std(), 1e-12))
    return guide.basis(basis.columns, _steepest(gradients) @ leading)


def _feature_pilot(guide: Guide) -> _Pilot:
    # Effects seen only jointly need many rows a feature, so with few rows little is lost by
    # screening on differences in mean or in spread.
    count = max(_PILOT_FEATURES, len(guide.labels))
    spread = guide.by_feature(lambda x: class_separation(np.abs(x), guide.labels))
    columns = np.sort(strongest(np.maximum(guide.once(separation), spread), count))
    return _Pilot(columns, _fit_pilot(guide, guide.take(columns)))


def _fit_pilot(guide: Guide, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
    """Fit on the CPU, so that projections do not depend on the accelerator; return gradients."""
    architecture = Architecture(_MODEL, guide.classes, learn_input_prior=True)
    seed = derive_seed(guide.seed, "pilot")
    stack = BayesianStack(architecture, [Network.initial(architecture, inputs.shape[1], seed)])
    x = torch.from_numpy(inputs)
    rows = ProjectedRows([x], torch.from_numpy(guide.labels), torch.from_numpy(guide.row_weights))
    schedule = Schedule(_TRAINER, len(x), seed)
    moments = torch.zeros(4, *stack.mu.shape, dtype=torch.float32)
    select_engine(stack, moments, rows, schedule).train(range(schedule.epochs))
    return input_gradients(stack, x).nan_to_num().double().numpy()


def _steepest(gradients: NDArray[np.float64]) -> NDArray[np.floating]:
    """The leading eigenvectors of the average gradient outer product. Shape (rank, inputs)."""
    return oriented(np.linalg.svd(gradients, full_matrices=False)[2][:_MOST_DIRECTIONS])
