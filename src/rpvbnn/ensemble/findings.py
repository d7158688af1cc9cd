"""What a fit found, beside what it needs to predict."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.ensemble.evidence import credible_interval


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions of the training rows by members that had not seen them."""

    predictive: NDArray[np.float64]  # (rows, k): for classes, their probabilities
    labels: NDArray[Any]  # (rows,)
    groups: NDArray[np.int64]  # (rows,): the user's, or sets of copies, or one for each row
    batches: NDArray[np.str_] | None = None  # (rows,)
    by_cohort: bool = False  # whether the folds were whole batches
    covariates_only: NDArray[np.float64] | None = None  # (rows, k): by a fit without the features


@dataclass(frozen=True, eq=False)
class Effects:
    """Each input column's direction; k is the number of classes, or 1."""

    slopes: NDArray[np.float64]  # (inputs, k): the model's, for one standard deviation
    sizes: NDArray[np.float64]  # (inputs, k): of the column alone; Cohen's d, or a correlation
    p_values: NDArray[np.float64]  # (inputs,)
    columns: NDArray[np.int64]  # (inputs,): the encoded column that stands for each


@dataclass(frozen=True, eq=False)
class PanelSearch:
    sizes: NDArray[np.int64]  # (sizes,)
    scores: NDArray[np.float64]  # (sizes,): the held-out headline score of a ridge on so many
    chosen: NDArray[np.float64]  # (inputs,): the share of the folds whose own panel held each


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
    signal_found: bool | None  # whether those predictions beat a guess without features
    effects: Effects | None = None  # the first format kept none
    panel: PanelSearch | None = None
    notes: dict[str, str] = field(default_factory=dict)  # on the training rows, by their subject

    @property
    def dim_interval(self) -> tuple[int, int]:
        return credible_interval(self.posterior)
