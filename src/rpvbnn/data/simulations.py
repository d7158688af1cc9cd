"""The paper's four simulations."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset
from rpvbnn.errors import InputError
from rpvbnn.seeds import generator

_BALL_DIM = 10
_BALL_NOISE = 1e-3

_Rows = tuple[NDArray[np.float64], NDArray[np.bool_]]


def simulate(
    name: str, *, seed: int = 0, embedding: str = "rotated", shuffle: bool = True
) -> Dataset:
    """Columns keep their names when shuffled: x1 to x4 decide the labels of Simulate I and II."""
    if embedding not in ("rotated", "axes"):
        raise InputError(f"data.embedding must be rotated or axes; got {embedding!r}.")
    makers: dict[str, Callable[[np.random.Generator], _Rows]] = {
        "simulate1": partial(_four_features, 3000, 20),
        "simulate2": partial(_four_features, 3000, 200),
        "simulate3": partial(_ball, 5000, 150, embedding),
        "simulate4": partial(_ball, 300, 500, embedding),
    }
    if name not in makers:
        raise InputError(f"There is no simulation {name!r}; choose from {', '.join(makers)}.")
    x, labels = makers[name](generator(seed, name))
    columns = np.arange(x.shape[1])
    if shuffle:
        columns = generator(seed, name, "columns").permutation(columns)
    frame = pd.DataFrame(x[:, columns], columns=[f"x{column + 1}" for column in columns])
    return Dataset(frame, labels.astype(np.int64))


def _four_features(rows: int, features: int, rng: np.random.Generator) -> _Rows:
    x = rng.standard_normal((rows, features))
    return x, np.exp(x[:, 0]) + x[:, 1] ** 2 + 5 * np.sin(x[:, 2] * x[:, 3]) - 3 > 0


def _ball(rows: int, features: int, embedding: str, rng: np.random.Generator) -> _Rows:
    ball = rng.standard_normal((rows, _BALL_DIM))
    radii = rng.random((rows, 1)) ** (1 / _BALL_DIM)
    x = _BALL_NOISE * rng.standard_normal((rows, features))
    x[:, :_BALL_DIM] += ball * radii / np.linalg.norm(ball, axis=1, keepdims=True)
    t = x @ rng.uniform(-0.5, 0.5, features)
    if embedding == "rotated":
        q, r = np.linalg.qr(rng.standard_normal((features, features)))
        x = x @ (q * np.sign(np.diag(r)))
    return x, np.sin(t) - np.exp(t) + 1.05 * np.cos(t) > 0
