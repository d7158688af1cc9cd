"""What a user should hear about new samples before trusting their predictions."""

import numpy as np
from numpy.typing import NDArray

from rpvbnn.data.preparation import LEAST_BATCH
from rpvbnn.ensemble.model import Ensemble, Rows


def unusual(model: Ensemble, rows: Rows) -> NDArray[np.object_]:
    """Why each row is flagged, or ""."""
    return model.reference.reasons(rows.x, rows.aligned)


def remarks(model: Ensemble, rows: Rows, batched: bool) -> list[str]:
    """On the rows as a whole. `batched` is whether their batches were named."""
    alone, found = np.flatnonzero(~rows.is_aligned), []
    if rows.aligned:
        mix = "classes" if model.likelihood.task == "classification" else "outcomes"
        found.append(
            f"Each batch was aligned by its own rows. That assumes a mix of {mix} like that in "
            "training; for a batch with another mix, such as cases only, name no batches."
        )
    if batched and len(alone):
        found.append(
            f"{len(alone):,} samples were not aligned, as their batch has under {LEAST_BATCH} rows."
        )
    if len(alone) and (
        mismatch := model.reference.mismatch(rows.x[alone[:: 1 + len(alone) // 64]])
    ):
        found.append(mismatch)
    return found
