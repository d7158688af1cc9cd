"""What a fit found out about the dimension, the members and the features."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from rpvbnn.arrays import Floats, Ints

FALSE_DISCOVERIES = 0.1  # the bound on their expected share in a panel whose size the data set


@dataclass(frozen=True, eq=False)
class Effects:
    """The direction and size of each input column's effect. k is the number of classes, or 1."""

    slopes: Floats  # (inputs, k): the model's slope, per standard deviation
    sizes: Floats  # (inputs, k): of the column alone; Cohen's d, or a correlation
    p_values: Floats  # (inputs,); NaN, as its sizes are, for a column that cannot be tested
    columns: Ints  # (inputs,): the encoded column that stands for each
    scale: str  # names the values that were tested


@dataclass(frozen=True, eq=False)
class PanelSearch:
    """How the score grew with the size of the panel, and how often each feature was chosen."""

    sizes: Ints  # (sizes,)
    scores: Floats  # (sizes,): the held-out headline score of a ridge model on a panel of each size
    chosen: Floats  # (inputs,): the share of the folds whose own panel held each
    # (2,): the held-out headline score of the equation and of the networks, if both were tried
    rivals: Floats | None = None
    intervals: Floats | None = None  # (2, sizes): the ends of the scores' 95% intervals

    @property
    def is_empty(self) -> bool:
        """Whether the data were to set the size, and supported no feature."""
        return not len(self.sizes)


@dataclass(frozen=True)
class Dimension:
    """How many projected dimensions matter."""

    posterior: dict[int, float]
    best: int
    interval: tuple[int, int]  # holds 90% of the posterior
    has_knee: bool | None = None  # whether the evidence levels off, if that was the estimate

    @classmethod
    def of(cls, posterior: dict[int, float]) -> Self:
        """Take the likeliest dimension, and the range of the likeliest ones that hold 90%."""
        dims = sorted(posterior, key=lambda dim: -posterior[dim])
        count = np.searchsorted(np.cumsum([posterior[dim] for dim in dims]), 0.9) + 1
        return cls(posterior, dims[0], (min(dims[:count]), max(dims[:count])))


@dataclass(frozen=True, eq=False)
class Findings:
    dimension: Dimension
    neighborhood: tuple[int, int]
    null_elbo: float | None  # the log evidence of the model without features
    members: pd.DataFrame  # the table of members.csv
    curves: Floats  # (members, points, 3): epoch, log-likelihood, KL
    importances: Floats  # (input features,), summing to 1
    stability: Floats  # (input features,)
    weighted_by: str  # completes "the members were weighted ..."
    signal_found: bool | None  # None if the method cannot tell
    baseline: str  # completes "the features do better than ..."
    effects: Effects | None = None
    panel: PanelSearch | None = None
    notes: dict[str, str] = field(default_factory=dict)  # on the training rows, by their subject
    # (input features,): the more important feature that stands in for each, or -1
    stand_ins: Ints | None = None
