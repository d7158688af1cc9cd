"""Chooses a short panel of features, in each fold without that fold's rows."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.findings import PanelSearch
from rpvbnn.projections.lasso import entry_order
from rpvbnn.training.tables import Table, Tables

_SIZES = (1, 2, 3, 5, 8, 10, 15, 20, 30)
_RIDGE = 0.3  # of the curve's quick model, for each row


def choose_panels(
    tables: Tables, view: str, size: int, labels: NDArray[np.generic]
) -> tuple[dict[int | None, list[str]], PanelSearch]:
    """The panel of each fold, and under None that of all rows. `labels` are as the user's."""
    table, schema, targets = tables.whole(view), tables.inputs.schema, tables.targets
    features = table.x.shape[1] - table.covariates
    sizes = np.unique(np.minimum([*_SIZES, size], features))
    inputs, panels = schema.sources[table.sources], {}
    outputs = np.zeros((len(sizes), *targets.likelihood.regressands(targets.labels).shape))
    for fold in [None, *np.unique(targets.folds).tolist()]:
        # A text column has several encoded ones, so that more may have to enter.
        spare = len(schema.sources) - len(schema.names)
        order = entry_order(tables.guide(table, fold), int(sizes[-1]) + spare)
        panels[fold] = [schema.names[i] for i in pd.unique(inputs[order])[:size]]
        for index, count in enumerate(sizes if fold is not None else ()):
            unseen = targets.folds == fold
            outputs[index, unseen] = _ridge(tables, table, order[:count], unseen)
    likelihood = targets.likelihood
    predictives = likelihood.predictive(torch.from_numpy(outputs)).numpy()
    scores = [likelihood.scores(one, labels)[likelihood.headline] for one in predictives]
    folds = [panel for fold, panel in panels.items() if fold is not None]
    chosen = np.mean([pd.Index(schema.names).isin(panel) for panel in folds], axis=0)
    return panels, PanelSearch(sizes, np.array(scores, dtype=np.float64), chosen)


def _ridge(
    tables: Tables, table: Table, columns: NDArray[np.int64], unseen: NDArray[np.bool_]
) -> NDArray[np.float64]:
    from sklearn.linear_model import Ridge

    x, y = table.keeping(columns).x, tables.targets.likelihood.regressands(tables.targets.labels)
    model = Ridge(_RIDGE * (~unseen).sum()).fit(x[~unseen].astype(np.float64), y[~unseen])
    return model.predict(x[unseen]).reshape(unseen.sum(), -1)
