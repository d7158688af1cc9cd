"""The scores of a model's held-out predictions."""

import numpy as np
import pandas as pd

from rpvbnn.ensemble.model import Ensemble


def held_out_scores(model: Ensemble) -> pd.DataFrame | None:
    """A row for all samples and for each batch, each alone and, where that was fitted, aligned."""
    records = []
    for own in filter(None, (model, model.for_batches)):
        if (held_out := own.findings.held_out) is None:
            return None
        parts = {"all": np.ones(len(held_out.labels), dtype=bool)}
        if held_out.batches is not None:
            parts |= {str(name): held_out.batches == name for name in pd.unique(held_out.batches)}
        for name, rows in parts.items():
            scores = own.likelihood.scores(held_out.predictive[rows], held_out.labels[rows])
            records.append(
                {"batch": name, "aligned": own is not model, "rows": rows.sum(), **scores}
            )
    return pd.DataFrame(records).astype(dict.fromkeys(scores, float))
