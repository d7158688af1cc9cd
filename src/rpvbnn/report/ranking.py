"""The features in the order of their importance, with their directions and their own tests."""

import numpy as np
import pandas as pd

from rpvbnn.ensemble.effects import effects_table
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.evaluation.outcomes import target_class
from rpvbnn.likelihoods import Categorical

_MOVED = {"regression": "the outcome", "survival": "the risk"}


def feature_ranking(model: Ensemble) -> pd.DataFrame:
    """Columns rank, feature, importance and stability, and then those of the effects and panel."""
    findings, names = model.findings, np.array(model.schema.names, dtype=object)
    table = pd.DataFrame(
        {"feature": names, "importance": findings.importances, "stability": findings.stability}
    )
    if (effects := effects_table(model, prefix="effect_")) is not None:
        table = table.assign(**_directions(model), q_value=effects["q_value"].to_numpy())
        table = table.join(effects.drop(columns=table.columns, errors="ignore"), on="feature")
    if model.panel is not None and findings.panel is not None:
        table = table.assign(in_panel=table.feature.isin(model.panel), chosen=findings.panel.chosen)
    table = table.iloc[np.argsort(-findings.importances, kind="stable")].reset_index(drop=True)
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def _directions(model: Ensemble) -> dict[str, np.ndarray]:
    """For the positive class or, without one, for the class that each feature moves most."""
    effects, likelihood = model.findings.effects, model.likelihood
    assert effects is not None
    if isinstance(likelihood, Categorical):
        moved = [f"class {n}" if not isinstance(n, str) else n for n in likelihood.classes.tolist()]
    else:
        moved = [_MOVED[likelihood.task]]
    rows, columns = np.arange(len(effects.slopes)), np.abs(effects.slopes).argmax(1)
    if (positive := target_class(likelihood, model.positive)) is not None:
        columns[:] = positive
    words = np.array([[f"lowers {name}", "", f"raises {name}"] for name in moved], dtype=object)
    signs = np.sign(np.nan_to_num(effects.slopes[rows, columns])).astype(int)
    return {"direction": words[columns, signs + 1], "effect_size": effects.sizes[rows, columns]}
