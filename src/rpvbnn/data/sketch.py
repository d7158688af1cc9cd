"""A table in brief: its most varied features in their natural view, for comparing whole rows."""

import numpy as np
from numpy.typing import NDArray

from rpvbnn.data.blocks import Matrix, some_rows
from rpvbnn.data.preparation import Preparation, only
from rpvbnn.data.views import View, natural_view
from rpvbnn.settings import PreprocessSettings

CLIP = 4.0
SETTINGS = PreprocessSettings(clip=CLIP, wild=3.0)
_ROWS, _FEATURES = 512, 1000


def sketch(x: Matrix, measured: NDArray[np.bool_]) -> tuple[Preparation, NDArray[np.floating]]:
    """The way to it, and the sketch (rows, at most 1,000)."""
    rows = some_rows(x, _ROWS)
    kind = natural_view(only(rows, measured)) if measured.any() else View
    preparation, scaled = Preparation.learn(rows, kind, measured, SETTINGS)
    # A feature that only a few rows have would set those rows apart.
    spread = np.abs(scaled).mean(0) ** 2 * preparation.scaler.deviation
    kept = np.sort(np.argsort(-spread, kind="stable")[:_FEATURES])
    preparation = preparation.keeping(kept)
    whole = len(rows) == x.shape[0]
    return preparation, scaled[:, kept] if whole else preparation.apply(x, np.float32)
