"""What a model's comparators predict for new samples."""

from dataclasses import dataclass, replace

import numpy as np

from rpvbnn.arrays import Array, dense
from rpvbnn.display.page import counted
from rpvbnn.model.comparators import ALIGNED_LASSO, COVARIATES_ALONE, LASSO
from rpvbnn.model.ensemble import Ensemble, Rows
from rpvbnn.outcomes.base import Prediction


@dataclass(frozen=True, eq=False)
class Compared:
    """The predictions of a model's comparators, by their names, and what to know of them."""

    predictions: dict[str, Prediction]
    note: str

    @classmethod
    def of(cls, model: Ensemble, rows: Rows, whole: Rows | None) -> "Compared":
        """`rows` are as the model reads them, and `whole` has all features, if the file does."""
        kept = model.comparators
        if not kept:
            return cls({}, "This model keeps no lasso to compare with; `rpvbnn fit` adds one.")
        predictions = {}
        note = "The file lacks the features outside the panel, so the lasso is not compared."
        if whole is not None:
            lasso, inputs = kept[LASSO], model.inputs
            predictions[LASSO] = _predicted(model, LASSO, whole)
            used = kept.get(ALIGNED_LASSO, lasso) if whole.is_aligned.mean() > 0.5 else lasso
            count = used.features(inputs.schema.sources, inputs.is_covariate)
            note = "The lasso was fitted on the same training samples, and kept "
            note += counted(count, "feature")
            note += " and the covariates." if inputs.covariates else "."
            if whole.absent is not None and (share := used.share_of(whole.absent)):
                note += f" The file lacks some, with {share:.0%} of its coefficients."
            if inputs.blocks and (lacking := (~inputs.present(whole.x).all(1)).sum()):
                note += (
                    f" It was fitted on all blocks, and puts an absent one at its means, as it "
                    f"must for {counted(int(lacking), 'sample')} here."
                )
            if whole.aligned:
                note += " It takes an aligned batch to have the training mix of outcomes."
        if COVARIATES_ALONE in kept:
            x = np.full((rows.x.shape[0], len(model.schema.sources)), np.nan)
            x[:, model.inputs.is_covariate] = dense(rows.x[:, model.needed[0].is_covariate])
            predictions[COVARIATES_ALONE] = _predicted(model, COVARIATES_ALONE, Rows(x))
        return cls(predictions, note)

    def take(self, rows: Array) -> "Compared":
        return replace(self, predictions={k: p.take(rows) for k, p in self.predictions.items()})


def _predicted(model: Ensemble, name: str, rows: Rows) -> Prediction:
    """As for the model, a second fit on aligned batches predicts the aligned ones."""
    plain = model.comparators[name]
    within = model.comparators.get(ALIGNED_LASSO, plain)
    predictive = plain.predictive(rows.x)
    for batch in rows.aligned:
        predictive[batch] = within.predictive(rows.x[batch], align=True)
    main, other = (plain, within) if rows.is_aligned.mean() <= 0.5 else (within, plain)
    outcome, second = (
        replace(model.outcome, likelihood=own.likelihood, held_out=None) for own in (main, other)
    )
    by_second = rows.is_aligned == (other is within)
    return replace(Prediction.of(outcome, predictive), others=[second], calibrated_by=by_second - 1)
