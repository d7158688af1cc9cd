"""Each feature on its own against the outcome, and the table of all effects."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import fdtrc

from rpvbnn.data.blocks import column_blocks
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.targets import Targets
from rpvbnn.likelihoods import Categorical


def one_feature_tests(
    x: NDArray[np.floating], targets: Targets
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The effect sizes (columns, k) and the F tests' p-values (columns,), on the units' means."""
    likelihood = targets.likelihood
    units = likelihood.units(targets.labels, targets.groups)
    means = scipy.sparse.csr_array((1 / np.bincount(units)[units], (units, np.arange(len(x)))))
    y = means @ likelihood.regressands(targets.labels)
    (count, k), shares = y.shape, y.mean(0)
    y = (y - shares) / np.maximum(y.std(0), 1e-12)
    correlations = []
    for block in column_blocks(x):
        z = means @ x[:, block]
        correlations.append((z - z.mean(0)).T @ y / count / np.maximum(z.std(0), 1e-12)[:, None])
    r, between = np.vstack(correlations).clip(-1 + 1e-9, 1 - 1e-9), max(k - 1, 1)
    if isinstance(likelihood, Categorical):
        explained = (r**2 @ (1 - shares)).clip(max=1 - 1e-9)
        sizes = r / np.sqrt((1 - r**2) * shares * (1 - shares) * count / max(count - 2, 1))
    else:
        explained, sizes = r[:, 0] ** 2, r
    if (within := count - between - 1) < 1:
        return sizes, np.ones(len(r))
    return sizes, fdtrc(between, within, explained / between / (1 - explained) * within)


def effects_table(model: Ensemble, prefix: str | None = None) -> pd.DataFrame | None:
    """A row for each input column. The slopes' columns are the classes, unless given a prefix."""
    from scipy.stats import false_discovery_control

    if (effects := model.findings.effects) is None:
        return None
    schema, columns = model.schema, dict[Any, Any]()
    if isinstance(model.likelihood, Categorical):
        classes = model.classes.tolist()
        names = classes if prefix is None else [f"{prefix}{name}" for name in classes]
        columns |= zip(names, effects.slopes.T, strict=True)
        columns |= zip([f"effect_size_{name}" for name in classes], effects.sizes.T, strict=True)
    else:
        columns |= {"effect": effects.slopes[:, 0], "effect_size": effects.sizes[:, 0]}
    columns |= {"p_value": effects.p_values, "q_value": false_discovery_control(effects.p_values)}
    if schema.levels:
        offsets = effects.columns - np.searchsorted(schema.sources, np.arange(len(schema.names)))
        pairs = zip(schema.names, offsets, strict=True)
        columns["level"] = [schema.levels.get(name, ("",))[offset] for name, offset in pairs]
    return pd.DataFrame(columns, index=pd.Index(schema.names, name="feature", dtype=object))
